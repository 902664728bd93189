//! The generated kubeconfig: the user's own, with other servers and credentials, in a form that every client accepts.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use foldhash::{HashMap, HashSet};
use serde_json::{Value, json};

use super::users;
use crate::app::offer::{Access, Offer};
use crate::app::ports::{Ports, Tokens};
use crate::k8s::query::escape;
use crate::k8s::yaml::Writer;
use crate::proxy::placeholder_token;
use crate::upstream::kubeconfig::document::{field, is_unset, items, text};
use crate::upstream::target::{OWN_EXTENSION, Server, extension};

/// The indents of an item in a list at the top, of its two keys, and of its fields.
const ITEM: usize = 2;
const KIND: usize = 4;
const FIELD: usize = 6;
/// The usual length of the line with a cluster's server.
const SERVER_LINE: usize = 48;

/// All but the proxy's addresses, so that it can be written while the ports are being bound.
pub struct Draft<'a> {
    /// Up to the first cluster.
    head: Writer,
    clusters: Writer,
    /// Each cluster's name, and where in `clusters` its server goes.
    gaps: Vec<(&'a str, usize)>,
    /// What follows each server.
    authority: Writer,
    tail: Writer,
}

impl<'a> Draft<'a> {
    /// `ca` is the proxy's, `dir` its state directory, and `mark` what commands must know of it.
    pub fn new(
        offer: &'a Offer,
        tokens: &Tokens,
        ca: &str,
        dir: &Path,
        mark: &Value,
    ) -> anyhow::Result<Self> {
        let real = &offer.kubeconfig;
        let [mut head, mut clusters, mut authority, mut tail] = std::array::from_fn(|_| Writer::default());
        head.text(0, "apiVersion", "v1");
        head.text(0, "kind", "Config");
        head.text(0, "current-context", real.chosen_context().unwrap_or(""));
        open_list(&mut head, "contexts", offer.contexts.is_empty());
        open_list(&mut tail, "users", offer.contexts.is_empty());
        contexts_and_users(&mut head, &mut tail, offer, tokens, dir)?;
        let mut gaps = Vec::new();
        for entry in real.entries("cluster") {
            clusters.item(ITEM, "name", entry.name);
            clusters.open(KIND, "cluster");
            copy(&mut clusters, entry.fields, &["disable-compression"]);
            gaps.push((entry.name, clusters.0.len()));
            extensions(&mut clusters, entry.fields, mark);
        }
        open_list(&mut head, "clusters", gaps.is_empty());
        authority.text(FIELD, "certificate-authority-data", &STANDARD.encode(ca));
        for key in ["preferences", "extensions"] {
            real.setting(key).inspect(|value| tail.value(0, key, value));
        }
        Ok(Self { head, clusters, gaps, authority, tail })
    }

    pub fn finish(self, ports: &Ports) -> String {
        let Self { head: mut out, clusters, gaps, authority, tail } = self;
        let urls: HashMap<_, _> =
            ports.contexts.iter().map(|context| (context.cluster_name.as_str(), &context.url)).collect();
        out.0.reserve(clusters.0.len() + gaps.len() * (SERVER_LINE + authority.0.len()) + tail.0.len());
        let mut copied = 0;
        for (name, gap) in gaps {
            out.0.push_str(&clusters.0[copied..gap]);
            copied = gap;
            match urls.get(name) {
                Some(url) => out.text(FIELD, "server", url),
                None => {
                    let refusing = ports.refusing_url.as_deref().unwrap_or("");
                    out.text(FIELD, "server", &format!("{refusing}/not-served/{}", escape(name)));
                }
            }
            out.0.push_str(&authority.0);
        }
        out.0.extend([&clusters.0[copied..], &tail.0]);
        out.0
    }
}

fn open_list(out: &mut Writer, key: &str, is_empty: bool) {
    if is_empty { out.value(0, key, &json!([])) } else { out.open(0, key) }
}

/// The cluster's own, and ours: how commands find this proxy, and the apiserver behind it.
fn extensions(out: &mut Writer, cluster: &Value, mark: &Value) {
    let own = field(cluster, "extensions");
    let behind = extension(own, OWN_EXTENSION).and_then(|own| own["upstream"].as_str());
    // Parsed, which drops any password.
    let server =
        Server::parse(behind.unwrap_or(text(field(cluster, "server")))).ok().map(|server| server.to_string());
    out.open(FIELD, "extensions");
    for item in items(own).iter().filter(|item| item["name"] != OWN_EXTENSION) {
        out.whole_item(FIELD + ITEM, item);
    }
    out.item(FIELD + ITEM, "name", OWN_EXTENSION);
    out.open(FIELD + KIND, "extension");
    mark.as_object().into_iter().flatten().for_each(|(key, value)| out.value(2 * FIELD, key, value));
    // Not `server`: scripts take the proxy's address from the only line with that key.
    out.value(2 * FIELD, "upstream", &server.into());
}

/// Each context has a user to itself, because its token must gain no other.
fn contexts_and_users(
    contexts: &mut Writer,
    users: &mut Writer,
    offer: &Offer,
    tokens: &Tokens,
    dir: &Path,
) -> anyhow::Result<()> {
    let (real, chosen) = (&offer.kubeconfig, offer.kubeconfig.chosen_context());
    let real_users: HashMap<_, _> = real.entries("user").map(|entry| (entry.name, entry.fields)).collect();
    let mut entries: Vec<_> = real.entries("context").zip(&offer.contexts).collect();
    // So that a shared user's plain name goes to the context that it is most likely to be used with.
    entries.sort_by_key(|(entry, _)| Some(entry.name) != chosen);
    let mut taken = HashSet::from_iter([String::new()]);
    for (entry, offered) in entries {
        let real_name = entry.text("user").unwrap_or("");
        let real_user = real_users.get(real_name).copied().unwrap_or(&Value::Null);
        let mut user = match &offered.access {
            Access::Token => users::with_token(real_user, tokens.get(entry.name).map_or("", String::as_str)),
            Access::OwnCredentials(target) => users::own(target, dir)?,
            Access::Refused(_) => json!({"token": placeholder_token(entry.name)}),
        };
        if !is_unset(field(real_user, "extensions")) {
            user["extensions"] = real_user["extensions"].clone();
        }
        let mut name = real_name.to_owned();
        while taken.contains(&name) || name != real_name && real_users.contains_key(name.as_str()) {
            name = format!("{name}@{}", entry.name);
        }
        contexts.item(ITEM, "name", entry.name);
        contexts.open(KIND, "context");
        copy(contexts, entry.fields, &["cluster", "namespace", "extensions"]);
        contexts.text(FIELD, "user", &name);
        users.item(ITEM, "name", &name);
        users.value(KIND, "user", &user);
        taken.insert(name);
    }
    Ok(())
}

/// Those of these fields that are set.
fn copy(out: &mut Writer, fields: &Value, keys: &[&str]) {
    keys.iter()
        .filter(|key| !is_unset(field(fields, key)))
        .for_each(|key| out.value(FIELD, key, &fields[key]));
}
