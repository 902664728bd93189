//! Finds the apiserver and the credentials for it, as kubectl does. Errors never quote a value.

pub(super) mod document;
mod entry;
mod user;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use self::document::{items, text};
use self::entry::Entry;
use super::target::{Basic, Server, Target};
use crate::k8s::SERVICE_ACCOUNT;

/// Where a [`Target`] is read from, and read again when a file changes.
#[derive(Clone, Debug)]
pub enum Source {
    Kubeconfig { files: Vec<PathBuf>, context: Option<String> },
    InCluster { service_account: PathBuf },
}

impl Source {
    /// The flag, else the files of `KUBECONFIG` that exist, else `~/.kube/config`, else the pod's own.
    pub fn find(flag: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let wanted: Vec<PathBuf> = match flag.map(|flag| flag.as_os_str().to_owned()).or(listed) {
            Some(one) if Path::new(&one).exists() => vec![one.into()],
            Some(list) => env::split_paths(&list).collect(),
            None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        let files: Vec<_> =
            wanted.iter().filter(|file| file.exists()).flat_map(std::path::absolute).collect();
        let may_be_in_pod =
            flag.is_none() && context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let says_nothing = |file: &PathBuf| {
            document::read(file)
                .is_ok_and(|it| items(&it["clusters"]).is_empty() && text(&it["current-context"]).is_empty())
        };
        if may_be_in_pod && files.iter().all(says_nothing) {
            return Ok(Self::InCluster { service_account: SERVICE_ACCOUNT.into() });
        }
        if !files.is_empty() {
            return Ok(Self::Kubeconfig { files, context: context.map(Into::into) });
        }
        let names: Vec<_> = wanted.iter().map(|file| file.display().to_string()).collect();
        bail!("no kubeconfig at {}; set KUBECONFIG or pass --kubeconfig", names.join(" or "))
    }

    pub fn load(&self) -> anyhow::Result<Target> {
        match self {
            Self::Kubeconfig { files, context } => from_files(files, context.as_deref()),
            Self::InCluster { service_account } => in_cluster(service_account),
        }
    }
}

fn in_cluster(dir: &Path) -> anyhow::Result<Target> {
    let variable = |name| {
        env::var(name)
            .with_context(|| format!("{name} is not set, so this is not a pod; use `kubepawl serve`"))
    };
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let mut target = Target::new(Server::parse(&format!("https://{host}:{port}"))?, "in-cluster".into());
    target.ca = Some(target.read(dir.join("ca.crt"))?);
    // A sidecar needs none, and a pod may have turned it off.
    if dir.join("token").exists() {
        target.user.token = Some(String::from_utf8_lossy(&target.read(dir.join("token"))?).trim().into());
        target.user.entry.insert("tokenFile".into(), dir.join("token").to_string_lossy().into());
    }
    let mounted = || fs::read_to_string(dir.join("namespace")).ok().map(|name| name.trim().into());
    target.namespace = env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty()).or_else(mounted);
    Ok(target)
}

fn from_files(files: &[PathBuf], context: Option<&str>) -> anyhow::Result<Target> {
    let documents = files.iter().map(|file| document::read(file)).collect::<anyhow::Result<Vec<_>>>()?;
    let current =
        documents.iter().map(|document| text(&document["current-context"])).find(|name| !name.is_empty());
    let name = context.or(current).context("the kubeconfig has no current-context; pass --context")?;
    let context = find(&documents, files, "context", name)?;
    let cluster = find(&documents, files, "cluster", text(&context.fields["cluster"]))?;

    let mut target = read_cluster(&cluster, name)?;
    target.files.extend_from_slice(files);
    target.namespace = context.text("namespace").map(Into::into);
    match find(&documents, files, "user", text(&context.fields["user"])) {
        Ok(entry) => target.user = user::read(&entry, &mut target)?,
        // Over TLS, kubectl would stop here to ask for a password.
        Err(missing) => ensure!(context.text("user").is_none() || !target.server.is_tls(), missing),
    }
    // Go's HTTP client sets this before any other credential can be.
    if let Some(basic) = cluster.text("server").and_then(Basic::in_url) {
        let user = &mut target.user;
        user.entry.retain(|key, _| !matches!(key.as_str(), "token" | "tokenFile" | "exec" | "auth-provider"));
        user.entry.insert("username".into(), basic.name.as_str().into());
        user.entry.insert("password".into(), basic.password.as_str().into());
        (user.basic, user.token, user.login) = (Some(basic), None, None);
    }
    Ok(target)
}

/// Of entries with one name, the first file's wins whole.
fn find<'a>(
    documents: &'a [Value],
    files: &'a [PathBuf],
    kind: &'static str,
    name: &str,
) -> anyhow::Result<Entry<'a>> {
    let mut all = documents.iter().zip(files).flat_map(|(document, file)| {
        let entries = items(&document[format!("{kind}s")]).iter();
        entries.map(move |item| Entry { fields: &item[kind], kind, name: text(&item["name"]), file })
    });
    let names: Vec<_> = all.clone().map(|entry| entry.name).collect();
    all.find(|entry| entry.name == name)
        .with_context(|| format!("the kubeconfig has no {kind} {name:?}; it has {names:?}"))
}

fn read_cluster(cluster: &Entry<'_>, context: &str) -> anyhow::Result<Target> {
    let server = cluster.text("server").with_context(|| format!("{cluster} has no server"))?;
    let mut target = Target::new(Server::parse(server).with_context(|| cluster.to_string())?, context.into());
    let ca = cluster.pem("certificate-authority", &mut target)?;
    // For an `http://` server they are dropped, even where an `https://` proxy could use them.
    if target.server.is_tls() {
        target.ca = ca;
        target.insecure = cluster.fields["insecure-skip-tls-verify"] == true;
        target.tls_server_name = cluster.text("tls-server-name").map(Into::into);
    }
    ensure!(
        !(target.insecure && target.ca.is_some()),
        "{cluster} has both a certificate authority and insecure-skip-tls-verify"
    );
    target.proxy_url = cluster.text("proxy-url").map(Into::into);
    if let Some(url) = &target.proxy_url {
        let scheme = url.split_once("://").unwrap_or_default().0.to_lowercase();
        ensure!(
            matches!(scheme.as_str(), "http" | "https" | "socks5"),
            "proxy-url of {cluster} is not an http://, https:// or socks5:// URL"
        );
    }
    target.disable_compression = cluster.fields["disable-compression"] == true;
    target.extensions = cluster.fields["extensions"].clone();
    Ok(target)
}
