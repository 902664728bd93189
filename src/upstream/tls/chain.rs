//! Looks for a path from a server's certificate to a trusted one, by the rules of Go's `crypto/x509`.
//!
//! webpki cannot be told to do this. It refuses a server that is marked as a CA, and it never looks at a
//! root's dates, key usage or path length.

use anyhow::{anyhow, bail, ensure};
use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};

use super::certificate::Certificate;
use super::{names, signature};

/// Bounds the work that a tangle of cross-signed certificates can cause.
const MAX_SIGNATURE_CHECKS: usize = 100;

/// A certificate that may have signed another.
struct Issuer<'a> {
    certificate: Certificate<'a>,
    is_trusted: bool,
}

/// A depth-first search through the issuers.
struct Search<'a> {
    issuers: &'a [Issuer<'a>],
    now: i64,
    checks_left: usize,
}

/// Succeeds if `leaf` is for this server and leads to one of `roots`.
pub fn verify(
    leaf: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    roots: &[CertificateDer<'_>],
    name: &ServerName<'_>,
    now: UnixTime,
) -> anyhow::Result<()> {
    let now = i64::try_from(now.as_secs())?;
    let server = Certificate::parse(leaf)?;
    check_alone(&server, now)?;
    names::check_server(&server, name)?;
    let trusted = roots.iter().flat_map(|root| Certificate::parse(root));
    let mut issuers: Vec<_> = trusted.map(|certificate| Issuer { certificate, is_trusted: true }).collect();
    for der in intermediates {
        issuers.push(Issuer { certificate: Certificate::parse(der)?, is_trusted: false });
    }
    if roots.contains(leaf) {
        return Ok(());
    }
    Search { issuers: &issuers, now, checks_left: MAX_SIGNATURE_CHECKS }.complete(&[], &server)
}

impl Search<'_> {
    /// Finds the rest of a path that has come through `below` to `child`. Fails with the first obstacle.
    fn complete(&mut self, below: &[&Certificate<'_>], child: &Certificate<'_>) -> anyhow::Result<()> {
        let path = [below, &[child]].concat();
        let mut obstacle = None;
        for issuer in self.issuers {
            let parent = &issuer.certificate;
            if parent.x509.subject().as_raw() != child.x509.issuer().as_raw()
                || path.iter().any(|passed| passed.is_same_party_as(parent))
            {
                continue;
            }
            ensure!(self.checks_left > 0, "the server's certificates form too many paths");
            self.checks_left -= 1;
            match self.go_through(issuer, child, &path) {
                Ok(()) => return Ok(()),
                Err(error) => obstacle = obstacle.or(Some(error)),
            }
        }
        Err(obstacle.unwrap_or_else(|| anyhow!("{child} is signed by an unknown authority")))
    }

    fn go_through(
        &mut self,
        issuer: &Issuer<'_>,
        child: &Certificate<'_>,
        path: &[&Certificate<'_>],
    ) -> anyhow::Result<()> {
        signature::check_issued(child, &issuer.certificate)?;
        check_alone(&issuer.certificate, self.now)?;
        check_authority(issuer, path)?;
        if issuer.is_trusted { Ok(()) } else { self.complete(path, &issuer.certificate) }
    }
}

/// What holds for each certificate of a path, the root too.
fn check_alone(certificate: &Certificate<'_>, now: i64) -> anyhow::Result<()> {
    let validity = certificate.x509.validity();
    let (from, to) = (validity.not_before.timestamp(), validity.not_after.timestamp());
    ensure!(now >= from, "{certificate} is not valid until {}", Timestamp::from_second(from)?);
    ensure!(now <= to, "{certificate} expired at {}", Timestamp::from_second(to)?);
    let extensions = &certificate.extensions;
    ensure!(!extensions.forbids_serving, "the extended key usage of {certificate} lacks serverAuth");
    ensure!(
        !extensions.requires_policy,
        "{certificate} requires an explicit policy, which kubepawl cannot check"
    );
    if let Some(id) = &extensions.unknown_critical {
        bail!("{certificate} has the unknown critical extension {id}");
    }
    Ok(())
}

/// Whether the issuer may vouch for `path`, which starts at the server.
fn check_authority(issuer: &Issuer<'_>, path: &[&Certificate<'_>]) -> anyhow::Result<()> {
    let (certificate, extensions) = (&issuer.certificate, &issuer.certificate.extensions);
    ensure!(
        extensions.is_authority.unwrap_or(issuer.is_trusted && certificate.predates_extensions()),
        "{certificate} has signed another, but is not marked as a CA"
    );
    ensure!(
        extensions.max_path_length.is_none_or(|most| path.len() as u64 - 1 <= most),
        "the path length that {certificate} allows is exceeded"
    );
    ensure!(!extensions.forbids_signing, "the key usage of {certificate} lacks keyCertSign");
    ensure!(
        issuer.is_trusted || !(extensions.has_policies && extensions.maps_any_policy),
        "{certificate} maps a policy to or from anyPolicy"
    );
    names::check_constraints(certificate, path)
}
