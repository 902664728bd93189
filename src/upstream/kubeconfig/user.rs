//! A kubeconfig's user: which entries kubectl refuses, and which credential it picks from the rest.

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::entry::Entry;
use crate::k8s::fields::{items, text};
use crate::upstream::exec::{Interaction, Plugin};
use crate::upstream::oidc::Provider;
use crate::upstream::target::{Basic, ClientCertificate, Login, Target, User};

/// What client-go escapes in the key of an extra: `%`, and what a header's name cannot hold.
const ESCAPED_IN_NAMES: &AsciiSet = &{
    let (mut set, mut kept) = (NON_ALPHANUMERIC.remove(b'-'), b"!#$&'*+.^_`|~".as_slice());
    while let [byte, rest @ ..] = kept {
        (set, kept) = (set.remove(*byte), rest);
    }
    set
};

/// The user of `target`, which is told of each file that is read.
pub fn read(entry: &Entry<'_>, target: &mut Target) -> anyhow::Result<User> {
    let has_basic = entry.text("username").or(entry.text("password")).is_some();
    ensure!(
        !(has_basic && entry.text("token").is_some()),
        "{entry} has both a token and a password; remove one"
    );
    let certificate = certificate(entry, target)?;
    let plugin = plugin(entry)?;
    let mut user = User {
        impersonation: impersonation(entry)?,
        entry: entry.fields.as_object().cloned().unwrap_or_default(),
        ..User::default()
    };
    // kubectl sends an `http://` server no credentials, but it does impersonate.
    if !target.server.is_tls() {
        return Ok(user);
    }
    user.certificate = certificate;
    user.token = token(entry, target)?;
    user.basic = entry
        .text("username")
        .map(|name| Basic { name: name.into(), password: text(&entry.fields["password"]).into() });
    ensure!(
        user.token.is_none() || user.basic.is_none(),
        "{entry} has both a tokenFile and a password; remove one"
    );
    if let Some(file) = entry.path("tokenFile") {
        user.entry["tokenFile"] = file.to_string_lossy().into();
    }
    let has_header = user.token.is_some() || user.basic.is_some();
    if let Some(plugin) = plugin {
        plugin.check_api_version().with_context(|| format!("exec of {entry}"))?;
        user.entry["exec"]["command"] = plugin.command.as_str().into();
        user.login = (!has_header && user.certificate.is_none()).then_some(Login::Plugin(plugin));
    }
    if let Some(provider) = provider(entry)? {
        user.login = (!has_header).then_some(Login::Oidc(provider));
    }
    Ok(user)
}

/// A key without a certificate is ignored.
fn certificate(entry: &Entry<'_>, target: &mut Target) -> anyhow::Result<Option<ClientCertificate>> {
    let Some(chain) = entry.pem("client-certificate", target)? else { return Ok(None) };
    let key = entry.pem("client-key", target)?;
    let key = key.with_context(|| format!("{entry} needs both a client certificate and a client key"))?;
    Ok(Some(ClientCertificate { chain, key }))
}

/// The file's token, or `token` while the file is missing or empty.
fn token(entry: &Entry<'_>, target: &mut Target) -> anyhow::Result<Option<String>> {
    let inline = entry.text("token").map(|token| token.trim_matches([' ', '\t']).to_owned());
    let Some(file) = entry.path("tokenFile") else { return Ok(inline) };
    let stored = target.read(file).and_then(|content| {
        let token = String::from_utf8_lossy(&content).trim().to_owned();
        ensure!(!token.is_empty(), "it is empty");
        Ok(token)
    });
    stored.or_else(|error| inline.ok_or(error)).map(Some).with_context(|| format!("the tokenFile of {entry}"))
}

fn impersonation(entry: &Entry<'_>) -> anyhow::Result<HeaderMap> {
    let mut pairs = Vec::new();
    pairs.extend(entry.text("as").map(|user| ("user".to_owned(), user)));
    pairs.extend(entry.text("as-uid").map(|uid| ("uid".to_owned(), uid)));
    pairs.extend(items(&entry.fields["as-groups"]).iter().map(|group| ("group".to_owned(), text(group))));
    for (key, values) in entry.fields["as-user-extra"].as_object().into_iter().flatten() {
        let name = format!("extra-{}", utf8_percent_encode(key, ESCAPED_IN_NAMES));
        pairs.extend(items(values).iter().map(|value| (name.clone(), text(value))));
    }
    ensure!(
        pairs.is_empty() || entry.text("as").is_some(),
        "{entry} has as-uid, as-groups or as-user-extra, but no user to impersonate in `as`"
    );
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let value = HeaderValue::from_bytes(value.as_bytes()).ok();
        let value = value
            .with_context(|| format!("the {name} that {entry} impersonates must be one line of text"))?;
        headers.append(HeaderName::try_from(format!("impersonate-{name}"))?, value);
    }
    Ok(headers)
}

fn plugin(entry: &Entry<'_>) -> anyhow::Result<Option<Plugin>> {
    let exec = &entry.fields["exec"];
    if exec.is_null() {
        return Ok(None);
    }
    ensure!(entry.fields["auth-provider"].is_null(), "{entry} has both exec and auth-provider; remove one");
    let (command, api_version) = (text(&exec["command"]), text(&exec["apiVersion"]));
    ensure!(!command.is_empty(), "{entry} has exec but no command");
    ensure!(!api_version.is_empty(), "{entry} has exec but no apiVersion in it");
    let pair = |pair: &Value| (text(&pair["name"]).to_owned(), text(&pair["value"]).to_owned());
    let env: Vec<_> = items(&exec["env"]).iter().map(pair).collect();
    ensure!(
        env.iter().all(|(name, _)| !name.is_empty()),
        "{entry} has a variable without a name in exec.env"
    );
    let has_default_mode = api_version.ends_with("/v1beta1") || api_version.ends_with("/v1alpha1");
    let interaction = match (text(&exec["interactiveMode"]), has_default_mode) {
        ("Never", _) => Interaction::Never,
        ("IfAvailable", _) | ("", true) => Interaction::IfAvailable,
        ("Always", _) => Interaction::Always,
        _ => bail!("{entry} must set exec.interactiveMode to Never, IfAvailable or Always"),
    };
    Ok(Some(Plugin {
        // A bare name is looked up on PATH.
        command: if command.contains('/') {
            entry.resolve(command).to_string_lossy().into()
        } else {
            command.into()
        },
        args: items(&exec["args"]).iter().map(|arg| text(arg).into()).collect(),
        env,
        api_version: api_version.into(),
        interaction,
        wants_cluster: exec["provideClusterInfo"] == true,
        install_hint: text(&exec["installHint"]).into(),
    }))
}

fn provider(entry: &Entry<'_>) -> anyhow::Result<Option<Provider>> {
    let provider = &entry.fields["auth-provider"];
    if provider.is_null() {
        return Ok(None);
    }
    let name = text(&provider["name"]);
    ensure!(
        name == "oidc",
        "{entry} has the auth-provider {name:?}, but only oidc is left; use an exec plugin"
    );
    for key in ["idp-issuer-url", "client-id"] {
        ensure!(!text(&provider["config"][key]).is_empty(), "the auth-provider of {entry} has no {key}");
    }
    Ok(Some(Provider {
        config: provider["config"].clone(),
        user: entry.name.into(),
        file: entry.file.into(),
    }))
}
