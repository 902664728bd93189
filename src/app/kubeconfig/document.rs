//! The generated kubeconfig: the user's own, with other servers and credentials, in a form that every client accepts.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::users;
use crate::app::offer::{Access, Offer};
use crate::app::ports::Ports;
use crate::k8s::query::escape;
use crate::k8s::yaml::Writer;
use crate::proxy::placeholder_token;
use crate::upstream::kubeconfig::Kubeconfig;
use crate::upstream::kubeconfig::document::{is_unset, items, text};
use crate::upstream::target::{OWN_EXTENSION, Server, extension};

/// The indents of an item in a list at the top, of its two keys, and of its fields.
const ITEM: usize = 2;
const KIND: usize = 4;
const FIELD: usize = 6;

/// `ca` is the proxy's, `dir` its state directory, and `mark` what commands must know of it.
pub fn generate(offer: &Offer, ports: &Ports, ca: &str, dir: &Path, mark: &Value) -> anyhow::Result<String> {
    let (real, mut out) = (&offer.kubeconfig, Writer::default());
    out.text(0, "apiVersion", "v1");
    out.text(0, "kind", "Config");
    out.text(0, "current-context", real.chosen_context().unwrap_or(""));
    let (contexts, users) = contexts_and_users(offer, ports, dir)?;
    for (key, items) in
        [("contexts", contexts), ("clusters", clusters(real, ports, ca, mark)), ("users", users)]
    {
        if items.0.is_empty() {
            out.value(0, key, &json!([]));
        } else {
            out.open(0, key);
            out.0.push_str(&items.0);
        }
    }
    for key in ["preferences", "extensions"] {
        real.setting(key).inspect(|value| out.value(0, key, value));
    }
    Ok(out.0)
}

fn clusters(real: &Kubeconfig, ports: &Ports, ca: &str, mark: &Value) -> Writer {
    let urls: HashMap<_, _> =
        ports.contexts.iter().map(|context| (context.cluster_name.as_str(), &context.url)).collect();
    let (mut out, mut authority) = (Writer::default(), Writer::default());
    authority.text(FIELD, "certificate-authority-data", &STANDARD.encode(ca));
    for entry in real.entries("cluster") {
        let (name, fields) = (entry.name, entry.fields);
        let refusing =
            || format!("{}/not-served/{}", ports.refusing_url.as_deref().unwrap_or(""), escape(name));
        out.item(ITEM, "name", name);
        out.open(KIND, "cluster");
        copy(&mut out, fields, &["disable-compression"]);
        out.text(FIELD, "server", &urls.get(name).map_or_else(refusing, |url| url.to_string()));
        out.0.push_str(&authority.0);
        extensions(&mut out, fields, mark);
    }
    out
}

/// The cluster's own, and ours: how commands find this proxy, and the apiserver behind it.
fn extensions(out: &mut Writer, cluster: &Value, mark: &Value) {
    let own = &cluster["extensions"];
    let behind = extension(own, OWN_EXTENSION).and_then(|own| own["upstream"].as_str());
    // Parsed, which drops any password.
    let server =
        Server::parse(behind.unwrap_or(text(&cluster["server"]))).ok().map(|server| server.to_string());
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
fn contexts_and_users(offer: &Offer, ports: &Ports, dir: &Path) -> anyhow::Result<(Writer, Writer)> {
    let real = &offer.kubeconfig;
    let real_users: HashMap<_, _> = real.entries("user").map(|entry| (entry.name, entry.fields)).collect();
    let tokens: HashMap<_, _> = ports
        .contexts
        .iter()
        .filter_map(|context| Some((context.name(), context.token.as_deref()?)))
        .collect();
    let mut entries: Vec<_> = real.entries("context").zip(&offer.contexts).collect();
    // So that a shared user's plain name goes to the context that it is most likely to be used with.
    entries.sort_by_key(|(entry, _)| Some(entry.name) != real.chosen_context());
    let (mut contexts, mut users, mut taken) =
        (Writer::default(), Writer::default(), HashSet::from([String::new()]));
    for (entry, offered) in entries {
        let real_name = text(&entry.fields["user"]);
        let real_user = real_users.get(real_name).copied().unwrap_or(&Value::Null);
        let mut user = match &offered.access {
            Access::Token => {
                users::with_token(real_user, tokens.get(entry.name).copied().unwrap_or_default())
            }
            Access::OwnCredentials(target) => users::own(target, dir)?,
            Access::Refused(_) => json!({"token": placeholder_token(entry.name)}),
        };
        if !is_unset(&real_user["extensions"]) {
            user["extensions"] = real_user["extensions"].clone();
        }
        let mut name = real_name.to_owned();
        while taken.contains(&name) || name != real_name && real_users.contains_key(name.as_str()) {
            name = format!("{name}@{}", entry.name);
        }
        contexts.item(ITEM, "name", entry.name);
        contexts.open(KIND, "context");
        copy(&mut contexts, entry.fields, &["cluster", "namespace", "extensions"]);
        contexts.text(FIELD, "user", &name);
        users.item(ITEM, "name", &name);
        users.value(KIND, "user", &user);
        taken.insert(name);
    }
    Ok((contexts, users))
}

/// Those of these fields that are set.
fn copy(out: &mut Writer, fields: &Value, keys: &[&str]) {
    keys.iter().filter(|key| !is_unset(&fields[key])).for_each(|key| out.value(FIELD, key, &fields[key]));
}
