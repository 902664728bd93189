//! All the files of a kubeconfig as one, and the target of each of its contexts.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context as _, ensure};

use super::document;
use super::entry::{Entry, if_set};
use super::source::Source;
use super::user;
use crate::cluster::upstream::target::{Basic, Server, Target};
use crate::k8s::kubeconfig::{AuthInfo, Cluster, Config, Context, NamedCluster, NamedContext, ProxyMark};
use crate::k8s::{APP_VARIABLES, IN_CLUSTER};

pub const NO_CONTEXT: &str = "the kubeconfig has no current-context; pass --context";

/// A kubeconfig as it was when it was read. A pod's service account reads as one with a single context.
pub struct Kubeconfig {
    pub source: Source,
    pub(super) files: Vec<(PathBuf, Config)>,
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
                let name = || IN_CLUSTER.to_owned();
                let namespace = namespace.unwrap_or_default();
                let context = Context { cluster: name(), user: name(), namespace, ..Context::default() };
                let cluster = Cluster { server: server.to_string(), ..Cluster::default() };
                let config = Config {
                    current_context: name(),
                    contexts: vec![NamedContext { name: name(), context }],
                    clusters: vec![NamedCluster { name: name(), cluster }],
                    ..Config::default()
                };
                vec![(service_account.clone(), config)]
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

    /// The context that `--context` names, or else the current one.
    pub fn chosen_context(&self) -> Option<&str> {
        self.named_context().or(self.setting(|file| &file.current_context).map(String::as_str))
    }

    /// A field at the top, from the first file that sets it.
    pub fn setting<T: Default + PartialEq>(&self, field: fn(&Config) -> &T) -> Option<&T> {
        self.files.iter().map(|(_, config)| field(config)).find(|value| **value != T::default())
    }

    pub fn contexts(&self) -> impl Iterator<Item = Entry<'_, Context>> {
        self.entries("context", |file| &file.contexts, |item| (&item.name, &item.context))
    }

    pub fn clusters(&self) -> impl Iterator<Item = Entry<'_, Cluster>> {
        self.entries("cluster", |file| &file.clusters, |item| (&item.name, &item.cluster))
    }

    pub fn users(&self) -> impl Iterator<Item = Entry<'_, AuthInfo>> {
        self.entries("user", |file| &file.users, |item| (&item.name, &item.user))
    }

    /// If several files have an entry of one name, the first is taken whole, as in kubectl.
    fn entries<Named: 'static, T: 'static>(
        &self,
        kind: &'static str,
        list: fn(&Config) -> &[Named],
        split: fn(&Named) -> (&str, &T),
    ) -> impl Iterator<Item = Entry<'_, T>> {
        let all = self.files.iter().flat_map(move |(file, config)| {
            list(config).iter().map(split).map(move |(name, fields)| Entry { fields, kind, name, file })
        });
        // No file has a name twice.
        let (is_one_file, mut names) = (self.files.len() == 1, HashSet::new());
        all.filter(move |entry| is_one_file || names.insert(entry.name))
    }

    pub fn context(&self, name: &str) -> anyhow::Result<Entry<'_, Context>> {
        find("context", self.contexts(), name)
    }

    /// If the first file is one that a proxy generated, that proxy's state directory.
    pub fn proxy_state_dir(&self) -> Option<PathBuf> {
        let (file, config) = self.files.first()?;
        let marks = config.clusters.iter().filter_map(|item| ProxyMark::among(&item.cluster.extensions));
        marks.map(|mark| PathBuf::from(mark.state_dir)).find(|dir| file.parent() == Some(dir))
    }

    /// Whether any cluster's server is something other than a kubepawl.
    pub fn has_cluster_without_proxy(&self) -> bool {
        self.clusters().any(|entry| ProxyMark::among(&entry.fields.extensions).is_none())
    }

    /// What is said of themselves by the proxies that a process is behind: those that its kubeconfig points at, and that
    /// of the `run` that started it. So another kubeconfig does not take it out of that `run`'s limits.
    pub fn proxies_around(own: Option<&Self>) -> Vec<ProxyMark> {
        let file = env::var_os("KUBEPAWL_RUN").map(PathBuf::from);
        let of_run =
            file.and_then(|file| Self::read(&Source::Kubeconfig { files: vec![file], context: None }).ok());
        own.into_iter().chain(&of_run).flat_map(Self::marks).collect()
    }

    fn marks(&self) -> impl Iterator<Item = ProxyMark> {
        self.clusters().filter_map(|entry| ProxyMark::among(&entry.fields.extensions))
    }

    /// Reads the files that the context refers to, and runs nothing.
    pub fn target(&self, name: &str) -> anyhow::Result<Target> {
        if let Source::InCluster { service_account } = &self.source {
            return in_cluster(service_account);
        }
        let context = self.context(name)?.fields;
        let cluster = find("cluster", self.clusters(), &context.cluster)?;
        let mut target = read_cluster(&cluster, name)?;
        target.files.extend(self.files.iter().map(|(file, _)| file.clone()));
        target.namespace = if_set(&context.namespace).map(Into::into);
        match find("user", self.users(), &context.user) {
            Ok(entry) => target.user = user::read(&entry, &mut target)?,
            // Over TLS, kubectl would stop here to ask for a password.
            Err(missing) => ensure!(context.user.is_empty() || !target.server.is_tls(), missing),
        }
        // A `user:password@` in the server's URL wins, since Go's HTTP client sets it before any other credential.
        if let Some(basic) = Basic::in_url(&cluster.fields.server) {
            let user = &mut target.user;
            let Basic { name: username, password } = basic.clone();
            user.entry = AuthInfo { username, password, ..user.entry.without_credentials() };
            (user.basic, user.token, user.login) = (Some(basic), None, None);
        }
        Ok(target)
    }
}

fn find<'a, T>(
    kind: &str,
    entries: impl Iterator<Item = Entry<'a, T>>,
    name: &str,
) -> anyhow::Result<Entry<'a, T>> {
    let mut others = Vec::new();
    for entry in entries {
        if entry.name == name {
            return Ok(entry);
        }
        others.push(entry.name);
    }
    anyhow::bail!("the kubeconfig has no {kind} {name:?}; it has {others:?}")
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
        target.user.entry.token_file = dir.join("token").to_string_lossy().into();
    }
    let mounted = || fs::read_to_string(dir.join("namespace")).ok().map(|name| name.trim().into());
    target.namespace = env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty()).or_else(mounted);
    Ok(target)
}

fn read_cluster(cluster: &Entry<'_, Cluster>, context: &str) -> anyhow::Result<Target> {
    let fields = cluster.fields;
    let server = if_set(&fields.server).with_context(|| format!("{cluster} has no server"))?;
    let mut target = Target::new(Server::parse(server).with_context(|| cluster.to_string())?, context.into());
    target.cluster = cluster.name.into();
    let (file, data) = (&fields.certificate_authority, &fields.certificate_authority_data);
    let ca = cluster.pem("certificate-authority", file, data, &mut target)?;
    // For an `http://` server they are dropped, even where an `https://` proxy could use them.
    if target.server.is_tls() {
        target.ca = ca;
        target.insecure = fields.insecure_skip_tls_verify;
        target.tls_server_name = if_set(&fields.tls_server_name).map(Into::into);
    }
    ensure!(
        !(target.insecure && target.ca.is_some()),
        "{cluster} has both a certificate authority and insecure-skip-tls-verify"
    );
    target.proxy_url = if_set(&fields.proxy_url).map(Into::into);
    if let Some(url) = &target.proxy_url {
        let scheme = url.split_once("://").unwrap_or_default().0.to_lowercase();
        ensure!(
            matches!(scheme.as_str(), "http" | "https" | "socks5"),
            "proxy-url of {cluster} is not an http://, https:// or socks5:// URL"
        );
    }
    target.disable_compression = fields.disable_compression;
    target.extensions = fields.extensions.clone();
    Ok(target)
}
