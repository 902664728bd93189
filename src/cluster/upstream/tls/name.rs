//! The server's name. rustls and webpki refuse some that Go takes and clusters use, such as Teleport's
//! `kube.127.0.0.1`, whose last label is a number, or `*.local`, a wildcard under one label.

use std::net::IpAddr;

use anyhow::{bail, ensure};
use rustls::pki_types::ServerName;
use x509_parser::prelude::{GeneralName, X509Certificate};

/// The name for the handshake's SNI. One that rustls will not send keeps as much of its start as it can, since
/// Teleport routes by the first label.
pub fn to_announce(name: &str) -> anyhow::Result<ServerName<'static>> {
    if let Some(address) = address(name) {
        return Ok(address.into());
    }
    let ends = [name.len()].into_iter().chain(name.rmatch_indices('.').map(|(at, _)| at));
    let shortened = ends.map(|end| format!("{}.invalid", &name[..end]));
    let nearest = [name.to_owned()].into_iter().chain(shortened).find_map(|it| ServerName::try_from(it).ok());
    Ok(nearest.map_or_else(|| ServerName::try_from("invalid"), Ok)?)
}

/// Succeeds if the certificate is for this name. As in Go, the common name does not count.
pub fn check(certificate: &X509Certificate<'_>, name: &str) -> anyhow::Result<()> {
    let listed = certificate.subject_alternative_name().ok().flatten();
    let mut others = Vec::new();
    for entry in listed.iter().flat_map(|extension| &extension.value.general_names) {
        let (fits, text) = match entry {
            GeneralName::DNSName(pattern) => {
                (address(name).is_none() && covers(pattern, name), pattern.to_string())
            }
            // `::ffff:10.0.0.1` does not stand for `10.0.0.1` here, or it would slip past the constraints on IPv4.
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
                let Ok(listed) = v4.or(<[u8; 16]>::try_from(*bytes).map(IpAddr::from)) else { continue };
                (address(name) == Some(listed), listed.to_string())
            }
            _ => continue,
        };
        if fits {
            return Ok(());
        }
        others.push(text);
    }
    ensure!(!others.is_empty(), "is not valid for name {name:?}: it has no subjectAltName");
    others.truncate(8);
    bail!("is not valid for name {name:?}, but for {others:?}; see tls-server-name")
}

fn address(name: &str) -> Option<IpAddr> {
    let bare = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(name);
    bare.parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// A wildcard stands for exactly one label, the first.
fn covers(pattern: &str, name: &str) -> bool {
    let host = name.strip_suffix('.').unwrap_or(name);
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(parent), Some((label, rest))) => !label.is_empty() && rest.eq_ignore_ascii_case(parent),
        _ => pattern.eq_ignore_ascii_case(host) || pattern.eq_ignore_ascii_case(name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_one_label() {
        for (pattern, host, expected) in [
            ("API.test", "api.test.", true),
            ("*.a.test", "x.A.test", true),
            ("*.a.test", "a.test", false),
            ("*.a.test", ".a.test", false),
            ("*.a.test", "x.y.a.test", false),
            ("x*.a.test", "xy.a.test", false),
            ("*", "test", false),
        ] {
            assert_eq!(covers(pattern, host), expected, "{pattern} {host}");
        }
    }

    #[test]
    fn a_name_that_rustls_will_not_send_keeps_its_start() {
        for (name, announced) in [
            ("api.test", "api.test"),
            ("[::1]", "::1"),
            ("kube.127.0.0.1", "kube.127.0.0.1.invalid"),
            ("kube.a-.test", "kube.invalid"),
            ("api:6443", "invalid"),
        ] {
            assert_eq!(to_announce(name).unwrap().to_str(), announced);
        }
    }
}
