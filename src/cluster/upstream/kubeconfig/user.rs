//! A kubeconfig's user: which entries kubectl refuses, and which credential it picks from the rest.

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::entry::{Entry, if_set};
use crate::cluster::upstream::login::{Interaction, Plugin, Provider};
use crate::cluster::upstream::target::{Basic, ClientCertificate, Login, Target, User};
use crate::k8s::kubeconfig::{AuthInfo, AuthProvider};

/// What client-go escapes in the key of an extra: `%`, and what a header's name cannot hold.
const ESCAPED_IN_NAMES: &AsciiSet = &{
    let (mut set, mut kept) = (NON_ALPHANUMERIC.remove(b'-'), b"!#$&'*+.^_`|~".as_slice());
    while let [byte, rest @ ..] = kept {
        (set, kept) = (set.remove(*byte), rest);
    }
    set
};

/// The user of `target`, which is told of each file that is read.
pub fn read(entry: &Entry<'_, AuthInfo>, target: &mut Target) -> anyhow::Result<User> {
    let fields = entry.fields;
    let has_basic = !fields.username.is_empty() || !fields.password.is_empty();
    ensure!(!has_basic || fields.token.is_empty(), "{entry} has both a token and a password; remove one");
    let certificate = certificate(entry, target)?;
    let plugin = plugin(entry)?;
    let mut user = User { impersonation: impersonation(entry)?, entry: fields.clone(), ..User::default() };
    // kubectl sends an `http://` server no credentials, but it does impersonate.
    if !target.server.is_tls() {
        return Ok(user);
    }
    user.certificate = certificate;
    user.token = token(entry, target)?;
    user.basic =
        if_set(&fields.username).map(|name| Basic { name: name.into(), password: fields.password.clone() });
    ensure!(
        user.token.is_none() || user.basic.is_none(),
        "{entry} has both a tokenFile and a password; remove one"
    );
    if let Some(file) = if_set(&fields.token_file) {
        user.entry.token_file = entry.resolve(file).to_string_lossy().into();
    }
    let has_header = user.token.is_some() || user.basic.is_some();
    // kubectl runs no plugin for a user that has a token, a password or a certificate.
    if let Some((plugin, exec)) = plugin.zip(user.entry.exec.as_mut()) {
        plugin.check_api_version().with_context(|| format!("exec of {entry}"))?;
        exec.command.clone_from(&plugin.command);
        user.login = (!has_header && user.certificate.is_none()).then_some(Login::Plugin(plugin));
    }
    if let Some(provider) = provider(entry)? {
        user.login = (!has_header).then_some(Login::Oidc(provider));
    }
    Ok(user)
}

/// A key without a certificate is ignored.
fn certificate(
    entry: &Entry<'_, AuthInfo>,
    target: &mut Target,
) -> anyhow::Result<Option<ClientCertificate>> {
    let AuthInfo { client_certificate, client_certificate_data, client_key, client_key_data, .. } =
        entry.fields;
    let chain = entry.pem("client-certificate", client_certificate, client_certificate_data, target)?;
    let Some(chain) = chain else { return Ok(None) };
    let key = entry.pem("client-key", client_key, client_key_data, target)?;
    let key = key.with_context(|| format!("{entry} needs both a client certificate and a client key"))?;
    Ok(Some(ClientCertificate { chain, key }))
}

/// The file's token, or `token` while the file is missing or empty.
fn token(entry: &Entry<'_, AuthInfo>, target: &mut Target) -> anyhow::Result<Option<String>> {
    let inline = if_set(&entry.fields.token).map(|token| token.trim_matches([' ', '\t']).to_owned());
    let Some(file) = if_set(&entry.fields.token_file) else { return Ok(inline) };
    let stored = target.read(entry.resolve(file)).and_then(|content| {
        let token = String::from_utf8_lossy(&content).trim().to_owned();
        ensure!(!token.is_empty(), "it is empty");
        Ok(token)
    });
    stored.or_else(|error| inline.ok_or(error)).map(Some).with_context(|| format!("the tokenFile of {entry}"))
}

fn impersonation(entry: &Entry<'_, AuthInfo>) -> anyhow::Result<HeaderMap> {
    let (fields, mut pairs) = (entry.fields, Vec::new());
    pairs.extend(if_set(&fields.as_user).map(|user| ("user".to_owned(), user)));
    pairs.extend(if_set(&fields.as_uid).map(|uid| ("uid".to_owned(), uid)));
    pairs.extend(fields.as_groups.iter().map(|group| ("group".to_owned(), group.as_str())));
    for (key, values) in &fields.as_user_extra {
        let name = format!("extra-{}", utf8_percent_encode(key, ESCAPED_IN_NAMES));
        pairs.extend(values.iter().map(|value| (name.clone(), value.as_str())));
    }
    ensure!(
        pairs.is_empty() || !fields.as_user.is_empty(),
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

fn plugin(entry: &Entry<'_, AuthInfo>) -> anyhow::Result<Option<Plugin>> {
    let Some(exec) = &entry.fields.exec else { return Ok(None) };
    ensure!(entry.fields.auth_provider.is_none(), "{entry} has both exec and auth-provider; remove one");
    let (command, api_version) = (&exec.command, &exec.api_version);
    ensure!(!command.is_empty(), "{entry} has exec but no command");
    ensure!(!api_version.is_empty(), "{entry} has exec but no apiVersion in it");
    let env: Vec<_> = exec.env.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
    ensure!(
        env.iter().all(|(name, _)| !name.is_empty()),
        "{entry} has a variable without a name in exec.env"
    );
    let has_default_mode = api_version.ends_with("/v1beta1") || api_version.ends_with("/v1alpha1");
    let interaction = match (exec.interactive_mode.as_str(), has_default_mode) {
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
        args: exec.args.clone(),
        env,
        api_version: api_version.into(),
        interaction,
        wants_cluster: exec.provide_cluster_info,
        install_hint: exec.install_hint.clone(),
    }))
}

fn provider(entry: &Entry<'_, AuthInfo>) -> anyhow::Result<Option<Provider>> {
    let Some(AuthProvider { name, config }) = &entry.fields.auth_provider else { return Ok(None) };
    ensure!(
        name == "oidc",
        "{entry} has the auth-provider {name:?}, but kubectl now has only oidc; use an exec plugin"
    );
    for key in ["idp-issuer-url", "client-id"] {
        ensure!(
            config.get(key).is_some_and(|value| !value.is_empty()),
            "the auth-provider of {entry} has no {key}"
        );
    }
    Ok(Some(Provider { config: config.clone(), user: entry.name.into(), file: entry.file.into() }))
}
