//! The names that a certificate is for, and those that an authority may vouch for.

use std::mem::discriminant;
use std::net::IpAddr;

use anyhow::{bail, ensure};
use rustls::pki_types::ServerName;

use super::certificate::Certificate;
use super::extensions::{Constraints, Name};
use super::syntax;

/// Succeeds if the certificate is for this server. As in Go, the common name does not count.
pub fn check_server(certificate: &Certificate<'_>, server: &ServerName<'_>) -> anyhow::Result<()> {
    let is_for_server = |name: &Name<'_>| match (name, server) {
        (Name::Dns(pattern), ServerName::DnsName(host)) => covers(pattern, host.as_ref()),
        (Name::Ip(bytes), ServerName::IpAddress(ip)) => {
            address(bytes) == Some(IpAddr::from(*ip).to_canonical())
        }
        _ => false,
    };
    if certificate.extensions.names.iter().any(is_for_server) {
        return Ok(());
    }
    let names: Vec<_> = certificate.extensions.names.iter().filter_map(text).take(8).collect();
    let wanted = server.to_str();
    ensure!(!names.is_empty(), "{certificate} is not valid for name {wanted:?}: it has no subjectAltName");
    bail!("{certificate} is not valid for name {wanted:?}, but for {names:?}; see tls-server-name")
}

/// Succeeds if every name in `path` is one that the authority may vouch for.
pub fn check_constraints(authority: &Certificate<'_>, path: &[&Certificate<'_>]) -> anyhow::Result<()> {
    let Some(constraints) = &authority.extensions.constraints else { return Ok(()) };
    for name in path.iter().flat_map(|below| &below.extensions.names) {
        ensure!(
            is_allowed(name, constraints),
            "the name constraints of {authority} forbid {:?}",
            text(name).unwrap_or_default()
        );
    }
    Ok(())
}

/// A name that cannot be compared is refused, or it would slip past every exclusion.
fn is_allowed(name: &Name<'_>, Constraints { permitted, excluded }: &Constraints<'_>) -> bool {
    let is_alike = |base: &Name<'_>| discriminant(base) == discriminant(name);
    let can_be_compared = match name {
        Name::Dns(host) => syntax::is_domain(host),
        Name::Ip(_) => true,
        Name::Mailbox(mailbox) => syntax::mailbox(mailbox).is_some(),
        Name::Uri(uri) => uri_domain(uri).is_some() || !permitted.iter().chain(excluded).any(is_alike),
    };
    let is_permitted = !permitted.iter().any(is_alike) || permitted.iter().any(|base| is_within(name, base));
    can_be_compared && is_permitted && !excluded.iter().any(|base| overlaps(name, base))
}

/// `None` if the URI has no host, or an address for one.
fn uri_domain(uri: &str) -> Option<&str> {
    let is_address = |host: &str| host.starts_with('[') || host.parse::<IpAddr>().is_ok();
    syntax::uri_host(uri).filter(|host| !host.is_empty() && syntax::is_domain(host) && !is_address(host))
}

/// A wildcard stands for exactly one label, the first.
fn covers(pattern: &str, host: &str) -> bool {
    let host = host.trim_end_matches('.');
    match pattern.strip_prefix("*.") {
        Some(parent) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent)),
        None => pattern.eq_ignore_ascii_case(host),
    }
}

fn overlaps(name: &Name<'_>, base: &Name<'_>) -> bool {
    is_within(name, base)
        || matches!((name, base), (Name::Dns(pattern), Name::Dns(host)) if covers(pattern, host))
}

fn is_within(name: &Name<'_>, base: &Name<'_>) -> bool {
    match (name, base) {
        (Name::Dns(host), Name::Dns(domain)) => is_in_domain(host, domain),
        (Name::Ip(ip), Name::Ip(range)) => {
            let (network, mask) = range.split_at(range.len() / 2);
            ip.len() == network.len() && (0..ip.len()).all(|at| (ip[at] ^ network[at]) & mask[at] == 0)
        }
        (Name::Mailbox(mailbox), Name::Mailbox(base)) => {
            syntax::mailbox(mailbox).is_some_and(|(local, host)| match syntax::mailbox(base) {
                Some((only, domain)) => local == only && host.eq_ignore_ascii_case(domain),
                None => is_in_domain(host, base),
            })
        }
        (Name::Uri(uri), Name::Uri(domain)) => uri_domain(uri).is_some_and(|host| is_in_domain(host, domain)),
        _ => false,
    }
}

/// A domain that starts with a dot holds only its subdomains.
fn is_in_domain(host: &str, domain: &str) -> bool {
    let (host, domain) = (host.to_ascii_lowercase(), domain.to_ascii_lowercase());
    domain.is_empty() || host == domain || host.ends_with(&format!(".{}", domain.trim_start_matches('.')))
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_canonical())
}

fn text(name: &Name<'_>) -> Option<String> {
    match name {
        Name::Dns(text) | Name::Mailbox(text) | Name::Uri(text) => Some((*text).into()),
        Name::Ip(bytes) => address(bytes).map(|ip| ip.to_string()),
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
            ("*.a.test", "x.y.a.test", false),
            ("x*.a.test", "xy.a.test", false),
            ("*", "test", false),
        ] {
            assert_eq!(covers(pattern, host), expected, "{pattern} {host}");
        }
    }

    #[test]
    fn a_domain_ends_at_a_label() {
        for (host, domain, expected) in [
            ("a.test", "a.test", true),
            ("x.a.test", "A.test", true),
            ("xa.test", "a.test", false),
            ("a.test", ".a.test", false),
            ("x.a.test", ".a.test", true),
        ] {
            assert_eq!(is_in_domain(host, domain), expected, "{host} {domain}");
        }
    }
}
