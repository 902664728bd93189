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
use crate::proxy::placeholder_token;
use crate::upstream::kubeconfig::Kubeconfig;
use crate::upstream::kubeconfig::document::{is_unset, items, text};
use crate::upstream::target::{OWN_EXTENSION, Server, extension};

/// `ca` is the proxy's, `dir` its state directory, and `mark` what commands must know of it.
pub fn generate(offer: &Offer, ports: &Ports, ca: &str, dir: &Path, mark: &Value) -> anyhow::Result<Value> {
    let real = &offer.kubeconfig;
    let (contexts, users) = contexts_and_users(offer, ports, dir)?;
    let mut document =
        json!({"apiVersion": "v1", "kind": "Config", "current-context": real.chosen_context().unwrap_or("")});
    document["contexts"] = contexts.into();
    document["clusters"] = clusters(real, ports, &STANDARD.encode(ca), mark).into();
    document["users"] = users.into();
    for key in ["preferences", "extensions"] {
        real.setting(key).inspect(|&value| document[key] = value.clone());
    }
    Ok(document)
}

fn clusters(real: &Kubeconfig, ports: &Ports, ca: &str, mark: &Value) -> Vec<Value> {
    let urls: HashMap<_, _> =
        ports.contexts.iter().map(|context| (context.cluster_name.as_str(), &context.url)).collect();
    let cluster = |name: &str, fields: &Value| {
        let refusing =
            || format!("{}/not-served/{}", ports.refusing_url.as_deref().unwrap_or(""), escape(name));
        let mut cluster = some_of(fields, &["disable-compression"]);
        cluster["server"] = urls.get(name).map_or_else(refusing, |url| url.to_string()).into();
        cluster["certificate-authority-data"] = ca.into();
        cluster["extensions"] = extensions(fields, mark);
        named(name, "cluster", cluster)
    };
    real.entries("cluster").map(|entry| cluster(entry.name, entry.fields)).collect()
}

/// The cluster's own, and ours: how commands find this proxy, and the apiserver behind it.
fn extensions(cluster: &Value, mark: &Value) -> Value {
    let behind = extension(&cluster["extensions"], OWN_EXTENSION).and_then(|own| own["upstream"].as_str());
    // Parsed, which drops any password.
    let server =
        Server::parse(behind.unwrap_or(text(&cluster["server"]))).ok().map(|server| server.to_string());
    let mut mark = mark.clone();
    // Not `server`: scripts take the proxy's address from the only line with that key.
    mark["upstream"] = server.into();
    let own = named(OWN_EXTENSION, "extension", mark);
    items(&cluster["extensions"])
        .iter()
        .filter(|item| item["name"] != OWN_EXTENSION)
        .cloned()
        .chain([own])
        .collect()
}

/// Each context has a user to itself, because its token must gain no other.
fn contexts_and_users(offer: &Offer, ports: &Ports, dir: &Path) -> anyhow::Result<(Vec<Value>, Vec<Value>)> {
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
    let (mut contexts, mut users, mut taken) = (Vec::new(), Vec::new(), HashSet::from([String::new()]));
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
        let mut context = some_of(entry.fields, &["cluster", "namespace", "extensions"]);
        context["user"] = name.as_str().into();
        contexts.push(named(entry.name, "context", context));
        users.push(named(&name, "user", user));
        taken.insert(name);
    }
    Ok((contexts, users))
}

/// An item of one of a kubeconfig's lists. `json!` would copy the fields.
pub fn named(name: &str, kind: &str, fields: Value) -> Value {
    [("name", name.into()), (kind, fields)].into_iter().collect()
}

fn some_of(fields: &Value, keys: &[&str]) -> Value {
    keys.iter().filter(|key| !is_unset(&fields[key])).map(|key| (*key, fields[key].clone())).collect()
}
