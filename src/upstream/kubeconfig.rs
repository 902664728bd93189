//! Finds the apiserver and the credentials for it, as kubectl does. Errors never quote a value.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};

use super::target::{ClientCertificate, Server, Target, User};
use crate::k8s::{SERVICE_ACCOUNT, yaml};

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
        if !files.is_empty() {
            return Ok(Self::Kubeconfig { files, context: context.map(Into::into) });
        }
        if flag.is_none() && context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            return Ok(Self::InCluster { service_account: SERVICE_ACCOUNT.into() });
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
    target.namespace = fs::read_to_string(dir.join("namespace")).ok().map(|name| name.trim().into());
    Ok(target)
}

/// A named cluster, user or context, and the file that it came from.
struct Entry<'a> {
    fields: &'a Value,
    kind: &'static str,
    name: &'a str,
    file: &'a Path,
}

fn from_files(files: &[PathBuf], context: Option<&str>) -> anyhow::Result<Target> {
    let read = |file: &PathBuf| -> anyhow::Result<Value> {
        let document =
            yaml::parse_one(&yaml::decode(&fs::read(file)?)?)?.map_or(Value::Null, |node| node.to_json());
        ensure!(document.is_object() || document.is_null(), "it does not hold keys and values");
        Ok(document)
    };
    let documents = files
        .iter()
        .map(|file| read(file).with_context(|| format!("cannot read the kubeconfig {}", file.display())));
    let documents = documents.collect::<anyhow::Result<Vec<_>>>()?;
    // Of entries with one name, the first file's wins whole.
    let find = |kind: &'static str, name: &str| {
        let mut all = documents.iter().zip(files).flat_map(|(document, file)| {
            let items = document[format!("{kind}s")].as_array().into_iter().flatten();
            items.filter_map(move |item| {
                Some(Entry { fields: &item[kind], kind, name: item["name"].as_str()?, file })
            })
        });
        let names: Vec<_> = all.clone().map(|entry| entry.name).collect();
        all.find(|entry| entry.name == name)
            .with_context(|| format!("the kubeconfig has no {kind} {name:?}; it has {names:?}"))
    };
    let current = documents
        .iter()
        .find_map(|document| document["current-context"].as_str().filter(|name| !name.is_empty()));
    let context = find(
        "context",
        context.or(current).context("the kubeconfig has no current-context; pass --context")?,
    )?;
    let cluster = find("cluster", context.required("cluster")?)?;

    let server = Server::parse(cluster.required("server")?).with_context(|| cluster.place())?;
    let mut target = Target::new(server, context.name.into());
    target.files = files.to_vec();
    target.namespace = context.text("namespace")?.map(Into::into);
    target.ca = cluster.material("certificate-authority", &mut target)?;
    target.insecure = cluster.fields["insecure-skip-tls-verify"] == true;
    ensure!(
        !(target.insecure && target.ca.is_some()),
        "{} has both a certificate authority and insecure-skip-tls-verify",
        cluster.place()
    );
    target.tls_server_name = cluster.text("tls-server-name")?.map(Into::into);
    target.proxy_url = cluster.text("proxy-url")?.map(Into::into);
    target.extensions = cluster.fields["extensions"].clone();
    if let Some(name) = context.text("user")? {
        target.user = user(&find("user", name)?, &mut target)?;
    }
    Ok(target)
}

fn user(entry: &Entry<'_>, target: &mut Target) -> anyhow::Result<User> {
    let mut user =
        User { entry: entry.fields.as_object().cloned().unwrap_or_else(Map::new), ..User::default() };
    user.certificate =
        match (entry.material("client-certificate", target)?, entry.material("client-key", target)?) {
            (Some(chain), Some(key)) => Some(ClientCertificate { chain, key }),
            (None, None) => None,
            _ => bail!("{} needs both a client certificate and a client key", entry.place()),
        };
    user.token = entry.text("token")?.map(|token| token.trim().into());
    if let Some(file) = entry.path("tokenFile")? {
        user.entry.insert("tokenFile".into(), file.to_string_lossy().into());
        let token = String::from_utf8_lossy(&target.read(file)?).trim().to_owned();
        ensure!(!token.is_empty(), "the tokenFile of {} is empty", entry.place());
        user.token = Some(token);
    }
    if let Some(name) = entry.text("username")? {
        user.basic = Some(STANDARD.encode(format!("{name}:{}", entry.text("password")?.unwrap_or(""))));
    }
    let provider = &entry.fields["auth-provider"];
    if !provider.is_null() {
        let token = provider["config"]["id-token"].as_str();
        user.token = Some(
            token
                .with_context(|| {
                    format!("the auth-provider of {} has no id-token; use an exec plugin", entry.place())
                })?
                .into(),
        );
    }
    if let Some(exec) = user.entry.get_mut("exec").filter(|exec| !exec.is_null()) {
        let command =
            exec["command"].as_str().with_context(|| format!("{} has exec but no command", entry.place()))?;
        // A bare name is looked up on PATH.
        if command.contains('/') {
            exec["command"] = entry.file.with_file_name(command).to_string_lossy().into();
        }
        user.exec = Some(exec.clone());
    }
    Ok(user)
}

impl<'a> Entry<'a> {
    fn place(&self) -> String {
        format!("{} {:?} in {}", self.kind, self.name, self.file.display())
    }

    fn text(&self, key: &str) -> anyhow::Result<Option<&'a str>> {
        match &self.fields[key] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            _ => bail!("{key} of {} must be text; put it in quotes", self.place()),
        }
    }

    fn required(&self, key: &str) -> anyhow::Result<&'a str> {
        self.text(key)?.with_context(|| format!("{} has no {key}", self.place()))
    }

    /// A relative path starts at the kubeconfig that names it.
    fn path(&self, key: &str) -> anyhow::Result<Option<PathBuf>> {
        Ok(self.text(key)?.map(|path| self.file.with_file_name(path)))
    }

    /// PEM that is given inline as `KEY-data`, or in the file `KEY`.
    fn material(&self, key: &str, target: &mut Target) -> anyhow::Result<Option<Vec<u8>>> {
        if let Some(data) = self.text(&format!("{key}-data"))? {
            let pem = STANDARD.decode(data.split_whitespace().collect::<String>()).ok();
            return pem.with_context(|| format!("{key}-data of {} is not base64", self.place())).map(Some);
        }
        self.path(key)?
            .map(|file| target.read(file))
            .transpose()
            .with_context(|| format!("{key} of {}", self.place()))
    }
}
