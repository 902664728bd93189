//! The names that a certificate is for, and those that an authority may vouch for.

use std::mem::discriminant;
use std::net::IpAddr;

use anyhow::{bail, ensure};
use rustls::pki_types::ServerName;
use x509_parser::prelude::{GeneralName, GeneralSubtree, NameConstraints};

use super::certificate::Certificate;

/// Succeeds if the certificate is for this server. As in Go, the common name does not count.
pub fn check_server(certificate: &Certificate<'_>, server: &ServerName<'_>) -> anyhow::Result<()> {
    let is_for_server = |name: &GeneralName<'_>| match (name, server) {
        (GeneralName::DNSName(pattern), ServerName::DnsName(host)) => covers(pattern, host.as_ref()),
        (GeneralName::IPAddress(bytes), ServerName::IpAddress(ip)) => {
            address(bytes) == Some(IpAddr::from(*ip).to_canonical())
        }
        _ => false,
    };
    if certificate.names().iter().any(is_for_server) {
        return Ok(());
    }
    let names: Vec<_> = certificate.names().iter().filter_map(text).take(8).collect();
    let wanted = server.to_str();
    ensure!(!names.is_empty(), "{certificate} is not valid for name {wanted:?}: it has no subjectAltName");
    bail!("{certificate} is not valid for name {wanted:?}, but for {names:?}; see tls-server-name")
}

/// Succeeds if every name in `path` is one that the authority may vouch for.
pub fn check_constraints(
    authority: &Certificate<'_>,
    constraints: &NameConstraints<'_>,
    path: &[&Certificate<'_>],
) -> anyhow::Result<()> {
    let permitted = constraints.permitted_subtrees.as_deref().unwrap_or_default();
    let excluded = constraints.excluded_subtrees.as_deref().unwrap_or_default();
    let is_critical = authority.x509.name_constraints().ok().flatten().is_some_and(|own| own.critical);
    ensure!(
        !is_critical || permitted.iter().chain(excluded).all(|subtree| can_be_constrained(&subtree.base)),
        "{authority} has a critical name constraint of an unknown kind"
    );
    for name in path.iter().flat_map(|below| below.names()).filter(|name| can_be_constrained(name)) {
        let is_alike = |subtree: &&GeneralSubtree<'_>| discriminant(&subtree.base) == discriminant(name);
        let permitted: Vec<_> = permitted.iter().filter(is_alike).collect();
        let is_permitted =
            permitted.is_empty() || permitted.iter().any(|subtree| is_within(name, &subtree.base));
        let is_excluded = excluded.iter().any(|subtree| overlaps(name, &subtree.base));
        ensure!(
            is_permitted && !is_excluded,
            "the name constraints of {authority} forbid {:?}",
            text(name).unwrap_or_default()
        );
    }
    Ok(())
}

fn can_be_constrained(name: &GeneralName<'_>) -> bool {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    matches!(name, DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_))
}

/// A wildcard stands for exactly one label, the first.
fn covers(pattern: &str, host: &str) -> bool {
    let host = host.trim_end_matches('.');
    match pattern.strip_prefix("*.") {
        Some(parent) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent)),
        None => pattern.eq_ignore_ascii_case(host),
    }
}

fn overlaps(name: &GeneralName<'_>, base: &GeneralName<'_>) -> bool {
    is_within(name, base)
        || matches!((name, base), (GeneralName::DNSName(pattern), GeneralName::DNSName(host)) if covers(pattern, host))
}

fn is_within(name: &GeneralName<'_>, base: &GeneralName<'_>) -> bool {
    match (name, base) {
        (GeneralName::DNSName(host), GeneralName::DNSName(domain)) => is_in_domain(host, domain),
        (GeneralName::IPAddress(ip), GeneralName::IPAddress(range)) => {
            let (network, mask) = range.split_at(range.len() / 2);
            ip.len() == network.len() && (0..ip.len()).all(|at| (ip[at] ^ network[at]) & mask[at] == 0)
        }
        (GeneralName::RFC822Name(mailbox), GeneralName::RFC822Name(base)) => {
            mailbox == base || mailbox.rsplit_once('@').is_some_and(|(_, host)| is_in_domain(host, base))
        }
        (GeneralName::URI(uri), GeneralName::URI(domain)) => uri
            .parse::<http::Uri>()
            .is_ok_and(|uri| uri.host().is_some_and(|host| is_in_domain(host, domain))),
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

fn text(name: &GeneralName<'_>) -> Option<String> {
    match name {
        GeneralName::DNSName(text) | GeneralName::RFC822Name(text) | GeneralName::URI(text) => {
            Some((*text).into())
        }
        GeneralName::IPAddress(bytes) => address(bytes).map(|ip| ip.to_string()),
        _ => None,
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
