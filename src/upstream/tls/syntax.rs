//! The forms that Go demands of the domains, mailboxes and URIs in a certificate.

use std::net::Ipv6Addr;

use super::der::require;
use crate::k8s::query::has_valid_escapes;

/// No label may be empty, so there is no dot at the end. Go lets the empty domain pass.
pub fn is_domain(text: &str) -> bool {
    text.is_empty() || text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.split('.').any(str::is_empty)
}

/// In a constraint, a domain may start with a dot.
pub fn is_domain_constraint(text: &str) -> bool {
    text != "." && is_domain(text.strip_prefix('.').unwrap_or(text))
}

/// The local part without its quoting, and the domain.
pub fn mailbox(text: &str) -> Option<(String, &str)> {
    let is_quoted = text.starts_with('"');
    let mut rest = text[usize::from(is_quoted)..].chars();
    let mut local = String::new();
    loop {
        match (rest.next()?, is_quoted) {
            ('"', true) => break require(rest.next() == Some('@'))?,
            ('@', false) => break require(!local.split('.').any(str::is_empty))?,
            ('\\', _) => local.push(rest.next().filter(|escaped| !"\0\n\r".contains(*escaped))?),
            ('\0' | '\t' | '\n' | '\r', true) => return None,
            (other, true) => local.push(other),
            (other, false) => {
                require(other.is_ascii_graphic() && !"\"(),:;<>[]".contains(other))?;
                local.push(other);
            }
        }
    }
    is_domain(rest.as_str()).then_some((local, rest.as_str()))
}

/// A URI's host, which is empty if it has none. `None` if it is not a URI.
pub fn uri_host(uri: &str) -> Option<&str> {
    let (uri, fragment) = uri.split_once('#').unwrap_or((uri, ""));
    require(has_valid_escapes(fragment) && !uri.contains(|letter: char| letter.is_ascii_control()))?;
    let mut rest = uri.split('?').next()?;
    if let Some((scheme, after)) = rest.split_once(':').filter(|(scheme, _)| !scheme.contains('/')) {
        require(scheme.starts_with(|first: char| first.is_ascii_alphabetic()) && is_made_of(scheme, "+-."))?;
        if !after.starts_with('/') {
            return Some("");
        }
        rest = after;
    }
    require(has_valid_escapes(rest))?;
    let Some(rest) = rest.strip_prefix("//") else { return Some("") };
    let authority = rest.split('/').next()?;
    let (user, place) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (host, port) = place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, ""));
    let is_host = match host.strip_prefix('[') {
        Some(address) => address.strip_suffix(']')?.parse::<Ipv6Addr>().is_ok(),
        None => is_made_of(host, "-._~!$&'()*+,;=<>\""),
    };
    let is_port = port.bytes().all(|byte| byte.is_ascii_digit());
    (is_host && is_port && is_domain(place) && is_made_of(user, "-._~!$&'()*+,;=:%@")).then_some(host)
}

/// Whether it holds only letters, digits and these marks.
pub fn is_made_of(text: &str, marks: &str) -> bool {
    text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_gives_its_host() {
        for (uri, host) in [
            ("spiffe://cluster.local/ns/a b?%", Some("cluster.local")),
            ("https://me:pw@a.test:8443#top", Some("a.test")),
            ("https://[::1]:1/", Some("[::1]")),
            ("urn:x:%", Some("")),
            ("a/b:c", Some("")),
            ("1a:b", None),
            ("http://a b/", None),
            ("http://a.test./", None),
            ("http://a.test:x/", None),
            ("http://a.test/%zz", None),
            ("http://[a.test]/", None),
        ] {
            assert_eq!(uri_host(uri), host, "{uri}");
        }
    }

    #[test]
    fn a_mailbox_loses_its_quoting() {
        for text in ["a.b@c.test", r#""a.b"@c.test"#, r"a.\b@c.test"] {
            assert_eq!(mailbox(text), Some(("a.b".into(), "c.test")), "{text}");
        }
        for text in ["", "a", "@c.test", "a..b@c.test", "a b@c.test", "\"a@c.test", "a@c.test."] {
            assert_eq!(mailbox(text), None, "{text}");
        }
    }
}
