//! All the files of a kubeconfig as one, and the target of each of its contexts.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use serde_json::json;

use super::document;
use super::entry::Entry;
use super::source::Source;
use super::user;
use crate::k8s::yaml::flat::{Flat, Part};
use crate::k8s::{APP_VARIABLES, IN_CLUSTER};
use crate::upstream::target::{Basic, OWN_EXTENSION, Server, Target};

pub const NO_CONTEXT: &str = "the kubeconfig has no current-context; pass --context";

/// A kubeconfig as it was when it was read. A pod's service account reads as one with a single context.
pub struct Kubeconfig {
    pub source: Source,
    pub(super) files: Vec<(PathBuf, Flat)>,
}

impl Source {
    /// The context that this names, or else the current one.
    pub fn load(&self) -> anyhow::Result<Target> {
        let kubeconfig = Kubeconfig::read(self)?;
        kubeconfig.target(kubeconfig.chosen_context().context(NO_CONTEXT)?)
    }
}

impl Kubeconfig {
    pub fn read(source: &Source) -> anyhow::Result<Self> {
        let files = match source {
            Source::Kubeconfig { files, .. } => files
                .iter()
                .map(|file| Ok((file.clone(), document::read(file)?)))
                .collect::<anyhow::Result<_>>()?,
            Source::InCluster { service_account } => {
                let Target { server, namespace, .. } = in_cluster(service_account)?;
                let context = json!({"cluster": IN_CLUSTER, "user": IN_CLUSTER, "namespace": namespace});
                let document = json!({
                    "current-context": IN_CLUSTER,
                    "contexts": [{"name": IN_CLUSTER, "context": context}],
                    "clusters": [{"name": IN_CLUSTER, "cluster": {"server": server.to_string()}}],
                });
                vec![(service_account.clone(), Flat::from_json(&document))]
            }
        };
        Ok(Self { source: source.clone(), files })
    }

    /// The context that `--context` names, if it was given.
    pub fn named_context(&self) -> Option<&str> {
        match &self.source {
            Source::Kubeconfig { context, .. } => context.as_deref(),
            Source::InCluster { .. } => None,
        }
    }

    /// That, or else the current one.
    pub fn chosen_context(&self) -> Option<&str> {
        self.named_context().or(self.setting("current-context").map(Part::text))
    }

    /// A key at the top, from the first file that sets it.
    pub fn setting(&self, key: &str) -> Option<Part<'_>> {
        self.files
            .iter()
            .map(|(_, document)| document.root().get(key))
            .find(|value| !document::is_unset(*value))
    }

    /// Each `cluster`, `context` or `user`. Of entries with one name, the first file's wins whole.
    pub fn entries(&self, kind: &'static str) -> impl Iterator<Item = Entry<'_>> {
        // No file has a name twice.
        let (is_one_file, mut names) = (self.files.len() == 1, HashSet::new());
        self.entries_with_repeats(kind).filter(move |entry| is_one_file || names.insert(entry.name))
    }

    fn entries_with_repeats(&self, kind: &'static str) -> impl Iterator<Item = Entry<'_>> {
        self.files.iter().flat_map(move |(file, document)| {
            let entries = document.root().get(&format!("{kind}s")).items();
            entries.map(move |item| Entry {
                fields: item.get(kind),
                kind,
                name: item.get("name").text(),
                file,
            })
        })
    }

    pub fn find(&self, kind: &'static str, name: &str) -> anyhow::Result<Entry<'_>> {
        self.entries_with_repeats(kind).find(|entry| entry.name == name).with_context(|| {
            let names: Vec<_> = self.entries(kind).map(|entry| entry.name).collect();
            format!("the kubeconfig has no {kind} {name:?}; it has {names:?}")
        })
    }

    /// If the first file is one that a proxy generated, that proxy's state directory.
    pub fn proxy_state_dir(&self) -> Option<PathBuf> {
        let (file, document) = self.files.first()?;
        let marks = document.root().get("clusters").items().filter_map(|it| own_mark(it.get("cluster")));
        marks.map(|mark| PathBuf::from(mark.get("stateDir").text())).find(|dir| file.parent() == Some(dir))
    }

    pub fn is_of_locked_proxy(&self) -> bool {
        self.has_mark("locked")
    }

    pub fn is_of_read_only_proxy(&self) -> bool {
        self.has_mark("readOnly")
    }

    fn has_mark(&self, key: &str) -> bool {
        self.entries("cluster").filter_map(|entry| own_mark(entry.fields)).any(|mark| mark.get(key).is_true())
    }

    /// Reads the files that the context refers to, and runs nothing.
    pub fn target(&self, name: &str) -> anyhow::Result<Target> {
        if let Source::InCluster { service_account } = &self.source {
            return in_cluster(service_account);
        }
        let context = self.find("context", name)?;
        let cluster = self.find("cluster", context.fields.get("cluster").text())?;
        let mut target = read_cluster(&cluster, name)?;
        target.files.extend(self.files.iter().map(|(file, _)| file.clone()));
        target.namespace = context.text("namespace").map(Into::into);
        match self.find("user", context.fields.get("user").text()) {
            Ok(entry) => target.user = user::read(&entry, &mut target)?,
            // Over TLS, kubectl would stop here to ask for a password.
            Err(missing) => ensure!(context.text("user").is_none() || !target.server.is_tls(), missing),
        }
        // Go's HTTP client sets this before any other credential can be.
        if let Some(basic) = cluster.text("server").and_then(Basic::in_url) {
            let user = &mut target.user;
            user.entry
                .retain(|key, _| !matches!(key.as_str(), "token" | "tokenFile" | "exec" | "auth-provider"));
            user.entry.insert("username".into(), basic.name.as_str().into());
            user.entry.insert("password".into(), basic.password.as_str().into());
            (user.basic, user.token, user.login) = (Some(basic), None, None);
        }
        Ok(target)
    }
}

/// What a proxy wrote of itself among a cluster's extensions.
pub fn own_mark(cluster: Part<'_>) -> Option<Part<'_>> {
    let mut extensions = cluster.get("extensions").items();
    extensions.find(|item| item.get("name").text() == OWN_EXTENSION).map(|item| item.get("extension"))
}

fn in_cluster(dir: &Path) -> anyhow::Result<Target> {
    let variable = |name| {
        env::var(format!("{APP_VARIABLES}{name}"))
            .or_else(|_| env::var(name))
            .with_context(|| format!("{name} is not set, so this is not a pod; use `kubepawl serve`"))
    };
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let mut target = Target::new(Server::parse(&format!("https://{host}:{port}"))?, IN_CLUSTER.into());
    target.cluster = IN_CLUSTER.into();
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

fn read_cluster(cluster: &Entry<'_>, context: &str) -> anyhow::Result<Target> {
    let server = cluster.text("server").with_context(|| format!("{cluster} has no server"))?;
    let mut target = Target::new(Server::parse(server).with_context(|| cluster.to_string())?, context.into());
    target.cluster = cluster.name.into();
    let ca = cluster.pem("certificate-authority", &mut target)?;
    // For an `http://` server they are dropped, even where an `https://` proxy could use them.
    if target.server.is_tls() {
        target.ca = ca;
        target.insecure = cluster.fields.get("insecure-skip-tls-verify").is_true();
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
    target.disable_compression = cluster.fields.get("disable-compression").is_true();
    target.extensions = cluster.fields.get("extensions").to_json();
    Ok(target)
}
