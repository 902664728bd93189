//! The signatures on certificates and on handshakes. The mathematics is aws-lc's.

use anyhow::{Context, bail, ensure};
use rustls::pki_types::SignatureVerificationAlgorithm;
use rustls::{DigitallySignedStruct, ProtocolVersion, SignatureScheme};
use x509_parser::public_key::PublicKey;

use super::certificate::Certificate;
use super::der::{Reader, SEQUENCE};
use crate::crypto;

pub const SUPPORTED_KEYS: &str = "RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519";

/// Succeeds if `parent`'s key signed `child`.
pub fn check_issued(child: &Certificate<'_>, parent: &Certificate<'_>) -> anyhow::Result<()> {
    let named = field(child.der, 1);
    let all = crypto::provider().signature_verification_algorithms.all;
    let algorithms: Vec<_> =
        all.iter().copied().filter(|algorithm| Some(&*algorithm.signature_alg_id()) == named).collect();
    ensure!(!algorithms.is_empty(), "{child} is signed with SHA-1, MD5 or another unsupported algorithm");
    let (message, signature) = (child.x509.tbs_certificate.as_ref(), &child.x509.signature_value.data);
    ensure!(
        has_signed(parent, &algorithms, message, signature)?,
        "{child} is signed by an unknown authority, which only has the name of {parent}"
    );
    Ok(())
}

/// Succeeds if the server holds the key of its certificate.
pub fn check_handshake(
    version: ProtocolVersion,
    message: &[u8],
    server: &Certificate<'_>,
    signed: &DigitallySignedStruct,
) -> anyhow::Result<()> {
    use SignatureScheme::{RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512};
    let mapping = crypto::provider().signature_verification_algorithms.mapping;
    let offered = mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
    let mut algorithms = offered.context("the server signed with a scheme that was not offered")?.1;
    // TLS 1.3 drops PKCS #1, and ties each scheme to the one curve that rustls lists first.
    if version == ProtocolVersion::TLSv1_3 {
        ensure!(
            !matches!(signed.scheme, RSA_PKCS1_SHA256 | RSA_PKCS1_SHA384 | RSA_PKCS1_SHA512),
            "the server signed with a scheme that TLS 1.3 forbids"
        );
        algorithms = algorithms.get(..1).unwrap_or_default();
    }
    ensure!(
        has_signed(server, algorithms, message, signed.signature())?,
        "the server lacks the key of {server}"
    );
    Ok(())
}

/// Fails if the signer's key is of a kind that nothing here can check.
fn has_signed(
    signer: &Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> anyhow::Result<bool> {
    let key = signer.x509.public_key();
    let kind = field(key.raw, 0);
    let fits =
        |algorithm: &&dyn SignatureVerificationAlgorithm| Some(&*algorithm.public_key_alg_id()) == kind;
    let bytes = &key.subject_public_key.data;
    if algorithms
        .iter()
        .copied()
        .filter(fits)
        .any(|algorithm| algorithm.verify_signature(bytes, message, signature).is_ok())
    {
        return Ok(true);
    }
    let has_odd_size =
        matches!(key.parsed(), Ok(PublicKey::RSA(rsa)) if !(2048..=8192).contains(&rsa.key_size()));
    if has_odd_size || !crypto::provider().signature_verification_algorithms.all.iter().any(fits) {
        bail!("the key of {signer} is not {SUPPORTED_KEYS}");
    }
    Ok(false)
}

/// The content of one field of a DER sequence, which is the form that rustls names algorithms in.
fn field(sequence: &[u8], index: usize) -> Option<&[u8]> {
    Reader(sequence).enter(SEQUENCE)?.all(Reader::any)?.get(index).map(|(_, content)| *content)
}
