//! The generated kubeconfig: the user's own, with other servers and credentials, in a form that every client accepts.

use std::ops::Range;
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
use crate::k8s::yaml::flat::{Kind, Part};
use crate::proxy::placeholder_token;
use crate::upstream::kubeconfig::document::is_unset;
use crate::upstream::kubeconfig::own_mark;
use crate::upstream::target::{OWN_EXTENSION, Server, User};

/// The indents of an item in a list at the top, of its two keys, and of its fields.
const ITEM: usize = 2;
const KIND: usize = 4;
const FIELD: usize = 6;
/// About what a cluster with one context adds to the text, apart from the CA.
const ENTRIES_LENGTH: usize = 500;
/// As long as nearly every real one, which then takes its place without moving the rest.
const SOME_URL: &str = "https://127.0.0.1:00000";

/// All but the proxy's addresses, so that it can be written while the ports are being bound.
pub struct Draft<'a> {
    text: String,
    /// Each cluster's name, and where [`SOME_URL`] stands for its port's.
    servers: Vec<(&'a str, Range<usize>)>,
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
        let (real, mut authority, mut users) = (&offer.kubeconfig, Writer::default(), Writer::default());
        authority.text(FIELD, "certificate-authority-data", &STANDARD.encode(ca));
        let mut marked = Writer::default();
        marked.item(FIELD + ITEM, "name", OWN_EXTENSION);
        marked.value(FIELD + KIND, "extension", mark);
        let clusters: Vec<_> = real.entries("cluster").collect();
        let mut out = Writer(String::with_capacity(clusters.len() * (ENTRIES_LENGTH + authority.0.len())));
        out.text(0, "apiVersion", "v1");
        out.text(0, "kind", "Config");
        out.text(0, "current-context", real.chosen_context().unwrap_or(""));
        open_list(&mut out, "contexts", offer.contexts.is_empty());
        contexts_and_users(&mut out, &mut users, offer, tokens, dir)?;
        open_list(&mut out, "clusters", clusters.is_empty());
        let served: HashSet<_> =
            offer.contexts.iter().filter(|it| it.is_served()).map(|it| it.cluster.as_str()).collect();
        let mut servers = Vec::with_capacity(clusters.len());
        for entry in clusters {
            out.item(ITEM, "name", entry.name);
            out.open(KIND, "cluster");
            copy(&mut out, entry.fields, &["disable-compression"]);
            let line = out.0.len();
            if served.contains(entry.name) {
                out.text(FIELD, "server", SOME_URL);
            } else {
                out.text(FIELD, "server", &format!("{SOME_URL}/not-served/{}", escape(entry.name)));
            }
            // Quoted, as any address would be, and none needs an escape.
            let start = line + FIELD + "server: \"".len();
            servers.push((entry.name, start..start + SOME_URL.len()));
            out.0.push_str(&authority.0);
            extensions(&mut out, entry.fields, &marked.0);
        }
        open_list(&mut out, "users", users.0.is_empty());
        out.0.push_str(&users.0);
        for key in ["preferences", "extensions"] {
            real.setting(key).inspect(|value| out.value(0, key, &value.to_json()));
        }
        Ok(Self { text: out.0, servers })
    }

    pub fn finish(mut self, ports: &Ports) -> String {
        let urls: HashMap<_, _> =
            ports.contexts.iter().map(|context| (context.cluster_name.as_str(), &context.url)).collect();
        let refusing = ports.refusing_url.as_deref().unwrap_or("");
        // From the end, so that the places of the others stay true.
        for (name, place) in self.servers.into_iter().rev() {
            self.text.replace_range(place, urls.get(name).map_or(refusing, |url| url));
        }
        self.text
    }
}

fn open_list(out: &mut Writer, key: &'static str, is_empty: bool) {
    if is_empty { out.value(0, key, &json!([])) } else { out.open(0, key) }
}

/// The cluster's, and ours: `own_item` is the YAML that tells commands of this proxy. It gains the apiserver behind it.
fn extensions(out: &mut Writer, cluster: Part<'_>, own_item: &str) {
    let behind = own_mark(cluster).map(|mark| mark.get("upstream").text()).filter(|url| !url.is_empty());
    // Parsed, which drops any password.
    let server =
        Server::parse(behind.unwrap_or(cluster.get("server").text())).ok().map(|server| server.to_string());
    out.open(FIELD, "extensions");
    for item in cluster.get("extensions").items().filter(|item| item.get("name").text() != OWN_EXTENSION) {
        out.whole_item(FIELD + ITEM, &item.to_json());
    }
    out.0.push_str(own_item);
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
        let real_user = real_users.get(real_name).copied().unwrap_or(Part::null());
        let mut name = real_name.to_owned();
        while taken.contains(&name) || name != real_name && real_users.contains_key(name.as_str()) {
            name = format!("{name}@{}", entry.name);
        }
        contexts.item(ITEM, "name", entry.name);
        contexts.open(KIND, "context");
        copy(contexts, entry.fields, &["cluster", "namespace", "extensions"]);
        contexts.text(FIELD, "user", &name);
        users.item(ITEM, "name", &name);
        match &offered.access {
            Access::Token => {
                user_with_token(users, real_user, tokens.get(entry.name).map_or("", String::as_str));
                // kubectl's `--as` flags are merged with these.
                copy(users, real_user, &User::IMPERSONATION_KEYS);
            }
            Access::OwnCredentials(target) => users.value(KIND, "user", &users::own(target, dir)?),
            Access::Refused(_) => user_with_token(users, real_user, &placeholder_token(entry.name)),
        }
        taken.insert(name);
    }
    Ok(())
}

fn user_with_token(out: &mut Writer, real: Part<'_>, token: &str) {
    out.open(KIND, "user");
    out.text(FIELD, "token", token);
    copy(out, real, &["extensions"]);
}

/// Those of these fields that are set.
fn copy(out: &mut Writer, fields: Part<'_>, keys: &[&'static str]) {
    for key in keys {
        let value = fields.get(key);
        match value.kind() {
            _ if is_unset(value) => {}
            Kind::Text(text) => out.text(FIELD, key, text),
            _ => out.value(FIELD, key, &value.to_json()),
        }
    }
}
