//! A kubeconfig's user: which entries kubectl refuses, and which credential it picks from the rest.

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::entry::Entry;
use crate::k8s::yaml::flat::Part;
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
        entry: entry.fields.entries().map(|(key, value)| (key.into(), value.to_json())).collect(),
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
        .map(|name| Basic { name: name.into(), password: entry.fields.get("password").text().into() });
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
    pairs.extend(entry.fields.get("as-groups").items().map(|group| ("group".to_owned(), group.text())));
    for (key, values) in entry.fields.get("as-user-extra").entries() {
        let name = format!("extra-{}", utf8_percent_encode(key, ESCAPED_IN_NAMES));
        pairs.extend(values.items().map(|value| (name.clone(), value.text())));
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
    let exec = entry.fields.get("exec");
    if exec.is_null() {
        return Ok(None);
    }
    ensure!(
        entry.fields.get("auth-provider").is_null(),
        "{entry} has both exec and auth-provider; remove one"
    );
    let (command, api_version) = (exec.get("command").text(), exec.get("apiVersion").text());
    ensure!(!command.is_empty(), "{entry} has exec but no command");
    ensure!(!api_version.is_empty(), "{entry} has exec but no apiVersion in it");
    let pair = |pair: Part<'_>| (pair.get("name").text().to_owned(), pair.get("value").text().to_owned());
    let env: Vec<_> = exec.get("env").items().map(pair).collect();
    ensure!(
        env.iter().all(|(name, _)| !name.is_empty()),
        "{entry} has a variable without a name in exec.env"
    );
    let has_default_mode = api_version.ends_with("/v1beta1") || api_version.ends_with("/v1alpha1");
    let interaction = match (exec.get("interactiveMode").text(), has_default_mode) {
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
        args: exec.get("args").items().map(|arg| arg.text().into()).collect(),
        env,
        api_version: api_version.into(),
        interaction,
        wants_cluster: exec.get("provideClusterInfo").is_true(),
        install_hint: exec.get("installHint").text().into(),
    }))
}

fn provider(entry: &Entry<'_>) -> anyhow::Result<Option<Provider>> {
    let provider = entry.fields.get("auth-provider");
    if provider.is_null() {
        return Ok(None);
    }
    let name = provider.get("name").text();
    ensure!(
        name == "oidc",
        "{entry} has the auth-provider {name:?}, but only oidc is left; use an exec plugin"
    );
    for key in ["idp-issuer-url", "client-id"] {
        ensure!(
            !provider.get("config").get(key).text().is_empty(),
            "the auth-provider of {entry} has no {key}"
        );
    }
    Ok(Some(Provider {
        config: provider.get("config").to_json(),
        user: entry.name.into(),
        file: entry.file.into(),
    }))
}
