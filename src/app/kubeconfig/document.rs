//! The generated kubeconfig: the user's own, with other servers and credentials, in a form that every client accepts.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::users;
use crate::app::ports::{Ports, Tokens};
use crate::app::served::{Access, ServedContexts};
use crate::cluster::upstream::target::Server;
use crate::k8s::kubeconfig::{
    AuthInfo, Cluster, Config, Context, NamedAuthInfo, NamedCluster, NamedContext, NamedExtension,
    OWN_EXTENSION, ProxyMark,
};
use crate::k8s::query::escape;
use crate::k8s::yaml;
use crate::proxy::placeholder_token;

/// As YAML. `ca` is the proxy's, `dir` its state directory, and `mark` what commands must know of it.
pub fn generate(
    served: &ServedContexts,
    ports: &Ports,
    tokens: &Tokens,
    ca: &str,
    dir: &Path,
    mark: &ProxyMark,
) -> anyhow::Result<String> {
    let real = &served.kubeconfig;
    let (contexts, users) = contexts_and_users(served, tokens, dir)?;
    let config = Config {
        api_version: "v1".into(),
        kind: "Config".into(),
        current_context: real.chosen_context().unwrap_or("").into(),
        contexts,
        clusters: clusters(served, ports, ca, mark)?,
        users,
        preferences: real.setting(|file| &file.preferences).cloned().unwrap_or_default(),
        extensions: real.setting(|file| &file.extensions).cloned().unwrap_or_default(),
    };
    Ok(yaml::to_string(&serde_json::to_value(config)?))
}

fn clusters(
    served: &ServedContexts,
    ports: &Ports,
    ca: &str,
    mark: &ProxyMark,
) -> anyhow::Result<Vec<NamedCluster>> {
    let urls: HashMap<_, _> =
        ports.contexts.iter().map(|context| (context.cluster_name.as_str(), &context.url)).collect();
    let refusing = ports.refusing_url.as_deref().unwrap_or("");
    let mut clusters = Vec::new();
    for entry in served.kubeconfig.clusters() {
        // A cluster that is not served points at a port that refuses, so that no client goes around the proxy.
        let server = match urls.get(entry.name) {
            Some(url) => url.to_string(),
            None => format!("{refusing}/not-served/{}", escape(entry.name)),
        };
        let cluster = Cluster {
            server,
            certificate_authority_data: STANDARD.encode(ca),
            disable_compression: entry.fields.disable_compression,
            extensions: marked_extensions(entry.fields, mark)?,
            ..Cluster::default()
        };
        clusters.push(NamedCluster { name: entry.name.into(), cluster });
    }
    Ok(clusters)
}

/// The cluster's own extensions, and our [`ProxyMark`]. Behind another proxy, the mark still names the real apiserver.
fn marked_extensions(real: &Cluster, mark: &ProxyMark) -> anyhow::Result<Vec<NamedExtension>> {
    let behind = ProxyMark::among(&real.extensions).map(|outer| outer.upstream).filter(|url| !url.is_empty());
    // Parsed, which drops any password.
    let upstream = Server::parse(behind.as_ref().unwrap_or(&real.server)).map(|server| server.to_string());
    let extension =
        serde_json::to_value(ProxyMark { upstream: upstream.unwrap_or_default(), ..mark.clone() })?;
    let others = real.extensions.iter().filter(|item| item.name != OWN_EXTENSION).cloned();
    Ok(others.chain([NamedExtension { name: OWN_EXTENSION.into(), extension }]).collect())
}

/// Each context gets a user of its own, even where the real ones share one, because each has its own token.
fn contexts_and_users(
    served: &ServedContexts,
    tokens: &Tokens,
    dir: &Path,
) -> anyhow::Result<(Vec<NamedContext>, Vec<NamedAuthInfo>)> {
    let (real, chosen) = (&served.kubeconfig, served.kubeconfig.chosen_context());
    let real_users: HashMap<_, _> = real.users().map(|entry| (entry.name, entry.fields)).collect();
    let mut entries: Vec<_> = real.contexts().zip(&served.contexts).collect();
    // Of contexts that share a user, the first keeps its name and the others get `USER@CONTEXT`. So the chosen context
    // goes first.
    entries.sort_by_key(|(entry, _)| Some(entry.name) != chosen);
    let (mut contexts, mut users, mut taken) = (Vec::new(), Vec::new(), HashSet::from([String::new()]));
    for (entry, context) in entries {
        let real_name = entry.fields.user.as_str();
        let mut name = real_name.to_owned();
        while taken.contains(&name) || name != real_name && real_users.contains_key(name.as_str()) {
            name = format!("{name}@{}", entry.name);
        }
        taken.insert(name.clone());
        // The user's impersonation settings are kept, since kubectl merges its `--as` flags with them.
        let kept = real_users.get(real_name).map(|user| user.without_credentials()).unwrap_or_default();
        let user = match &context.access {
            Access::Token => AuthInfo { token: tokens.get(entry.name).cloned().unwrap_or_default(), ..kept },
            Access::OwnCredentials(target) => users::own(target, dir)?,
            Access::Refused(_) => AuthInfo {
                token: placeholder_token(entry.name),
                extensions: kept.extensions,
                ..AuthInfo::default()
            },
        };
        let context = Context { user: name.clone(), ..entry.fields.clone() };
        contexts.push(NamedContext { name: entry.name.into(), context });
        users.push(NamedAuthInfo { name, user });
    }
    Ok((contexts, users))
}
