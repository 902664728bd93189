//! Checks a server's certificate. Chains, signatures and name constraints are webpki's work.
//!
//! We add two things that clusters present and webpki refuses: a certificate that is its own authority, and under
//! `insecure-skip-tls-verify` one of X.509 version 1. We also check the root, of which webpki reads only name and key.

use std::cell::Cell;

use anyhow::{Context, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity, VerifiedPath};
use x509_parser::prelude::{FromDer, X509Certificate, X509Extension, X509Version};
use x509_parser::public_key::PublicKey;

use super::name;
use crate::cluster::crypto;
use crate::k8s::time;

pub const SUPPORTED_KEYS: &str = "RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519";

/// The check of one server.
#[derive(Debug)]
pub struct Verifier {
    /// Not the name that rustls passes, which may only resemble it.
    pub name: String,
    /// `None` is `insecure-skip-tls-verify`.
    pub roots: Option<Vec<CertificateDer<'static>>>,
}

pub fn parse(der: &[u8]) -> anyhow::Result<X509Certificate<'_>> {
    Ok(X509Certificate::from_der(der).ok().context("it is not an X.509 certificate")?.1)
}

/// Puts the certificate's name before what is wrong with it.
fn blame(certificate: &X509Certificate<'_>, fault: impl std::fmt::Display) -> anyhow::Error {
    let name = certificate.subject().iter_common_name().find_map(|name| name.as_str().ok());
    anyhow!("the certificate {:?} {fault}", name.unwrap_or("").chars().take(64).collect::<String>())
}

impl Verifier {
    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> anyhow::Result<()> {
        let Some(roots) = &self.roots else { return Ok(()) };
        let server = parse(leaf)?;
        check_usable(&server, now)
            .and_then(|()| name::check(&server, &self.name))
            .map_err(|it| blame(&server, it))?;
        // A kubeconfig may pin the server's own certificate, as Teleport's local proxy does with one that is a CA.
        if roots.contains(leaf) {
            return Ok(());
        }
        let (roots, anchors): (Vec<_>, Vec<_>) = roots
            .iter()
            .filter_map(|root| Some((root, webpki::anchor_from_trusted_cert(root).ok()?)))
            .unzip();
        // Asked of each path, since a bundle may hold an expired root beside its renewal.
        let fault_of_root = Cell::new(None);
        let has_sound_root = |path: &VerifiedPath<'_>| {
            let index = anchors.iter().position(|anchor| std::ptr::eq(anchor, path.anchor()));
            let root =
                index.and_then(|index| parse(roots[index]).ok()).ok_or(webpki::Error::UnknownIssuer)?;
            check_root(&root, path.intermediate_certificates().count(), now).map_err(|fault| {
                fault_of_root.set(Some(blame(&root, fault)));
                webpki::Error::UnknownIssuer
            })
        };
        let (algorithms, usage) =
            (crypto::provider().signature_verification_algorithms.all, KeyUsage::server_auth());
        let verified = EndEntityCert::try_from(leaf).and_then(|leaf| {
            leaf.verify_for_usage(
                algorithms,
                &anchors,
                intermediates,
                now,
                usage,
                None,
                Some(&has_sound_root),
            )
            .map(drop)
        });
        verified.map_err(|error| fault_of_root.take().unwrap_or_else(|| blame(&server, in_words(&error))))
    }
}

fn check_usable(certificate: &X509Certificate<'_>, now: UnixTime) -> anyhow::Result<()> {
    let (validity, now) = (certificate.validity(), i64::try_from(now.as_secs())?);
    let (from, to) = (validity.not_before.timestamp(), validity.not_after.timestamp());
    ensure!(now >= from, "is not valid until {}", time::from_seconds(from));
    ensure!(now <= to, "expired at {}", time::from_seconds(to));
    let usage = certificate.extended_key_usage().ok().flatten();
    ensure!(
        usage.is_none_or(|it| it.value.server_auth || it.value.any),
        "lacks the extended key usage serverAuth"
    );
    Ok(())
}

fn check_root(root: &X509Certificate<'_>, intermediates: usize, now: UnixTime) -> anyhow::Result<()> {
    check_usable(root, now)?;
    // Otherwise a server whose certificate is pinned could vouch for any other. X.509 version 1 has no CA mark.
    ensure!(
        root.is_ca() || root.version() != X509Version::V3,
        "has signed another, but is not marked as a CA"
    );
    let most = root.basic_constraints().ok().flatten().and_then(|it| it.value.path_len_constraint);
    ensure!(most.is_none_or(|most| intermediates <= most as usize), "allows a shorter path length");
    let usage = root.key_usage().ok().flatten();
    ensure!(usage.is_none_or(|it| it.value.key_cert_sign()), "lacks the key usage keyCertSign");
    let is_unknown = |it: &X509Extension<'_>| it.parsed_extension().unsupported();
    ensure!(
        !root.extensions().iter().any(|it| it.critical && is_unknown(it)),
        "has an unknown critical extension"
    );
    Ok(())
}

/// What is wrong with the server's certificate. webpki does not say which link of the chain it refused.
fn in_words(error: &webpki::Error) -> String {
    use webpki::Error::*;
    let at = |when: &UnixTime| time::from_seconds(when.as_secs().try_into().unwrap_or(i64::MAX));
    match error {
        UnknownIssuer => "is signed by an unknown authority".into(),
        InvalidSignatureForPublicKey | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            format!("is signed by an unknown authority, or with a key that is not {SUPPORTED_KEYS}")
        }
        UnsupportedSignatureAlgorithmContext(_) => {
            "or an issuer is signed with SHA-1, MD5 or another unsupported algorithm".into()
        }
        CaUsedAsEndEntity => {
            "is marked as a CA; issue it with CA:FALSE, or make it the kubeconfig's certificate-authority"
                .into()
        }
        EndEntityUsedAsCa => "has an issuer that is not marked as a CA".into(),
        CertExpired { not_after, .. } => format!("has an issuer that expired at {}", at(not_after)),
        CertNotValidYet { not_before, .. } => {
            format!("has an issuer that is not valid until {}", at(not_before))
        }
        PathLenConstraintViolated => "has an issuer that allows a shorter path length".into(),
        RequiredEkuNotFoundContext(_) | EmptyEkuExtension => {
            "or an issuer lacks the extended key usage serverAuth".into()
        }
        UnsupportedCriticalExtension => "or an issuer has an unknown critical extension".into(),
        UnsupportedCertVersion => "or an issuer is not of X.509 version 3".into(),
        NameConstraintViolation => {
            "has a name that its issuer's name constraints forbid, or cannot judge".into()
        }
        MalformedDnsIdentifier => {
            "has a DNS name that its issuer's name constraints cannot judge, such as an IP \
            address or *.svc; issue it without that name, or make it the kubeconfig's certificate-authority"
                .into()
        }
        MaximumNameConstraintComparisonsExceeded => {
            "has too many names and name constraints to compare".into()
        }
        MaximumPathDepthExceeded | MaximumPathBuildCallsExceeded | MaximumSignatureChecksExceeded => {
            "has too many issuers".into()
        }
        other => format!("or an issuer is damaged ({other})"),
    }
}

/// Succeeds if the server holds the key of its certificate. By the bare key, since webpki reads only version 3.
fn check_key(
    leaf: &CertificateDer<'_>,
    has_signed: impl FnOnce(&SubjectPublicKeyInfoDer<'_>) -> bool,
) -> Result<HandshakeSignatureValid, Error> {
    let server = parse(leaf).map_err(invalid)?;
    if has_signed(&server.public_key().raw.into()) {
        return Ok(HandshakeSignatureValid::assertion());
    }
    let fault = match server.public_key().parsed() {
        Ok(PublicKey::RSA(key)) if !(2048..=8192).contains(&key.key_size()) => {
            format!("has a key that is not {SUPPORTED_KEYS}")
        }
        _ => "came from a server that lacks the key of it".into(),
    };
    Err(invalid(blame(&server, fault)))
}

fn invalid(reason: anyhow::Error) -> Error {
    let reason: Box<dyn std::error::Error + Send + Sync> = format!("{reason:#}").into();
    CertificateError::Other(OtherError(reason.into())).into()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _announced: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(leaf, intermediates, now).map(|()| ServerCertVerified::assertion()).map_err(invalid)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // In TLS 1.2 a scheme does not name the curve, so it has several algorithms.
        let schemes = crypto::provider().signature_verification_algorithms.mapping.iter();
        let mut algorithms = schemes.filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|(_, all)| *all);
        check_key(leaf, |key| {
            RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
                algorithms
                    .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
            })
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = crypto::provider().signature_verification_algorithms;
        check_key(leaf, |key| {
            rustls::crypto::verify_tls13_signature_with_raw_key(message, key, signed, &algorithms).is_ok()
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto::provider().signature_verification_algorithms.supported_schemes()
    }
}
