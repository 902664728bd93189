//! TLS towards the apiserver, accepting what kubectl accepts.

mod certificate;
mod chain;
mod der;
mod extensions;
mod names;
mod signature;
mod syntax;

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError,
    ProtocolVersion, SignatureScheme,
};

use self::certificate::Certificate;
use super::target::{ClientCertificate, Target};
use crate::crypto::{self, certificates};

/// The settings for a connection to this target, with no protocols on offer yet.
pub fn client_config(
    target: &Target,
    certificate: Option<&ClientCertificate>,
) -> anyhow::Result<ClientConfig> {
    let roots = if target.insecure { None } else { Some(roots(target.ca.as_deref())?) };
    let builder =
        crypto::client()?.dangerous().with_custom_certificate_verifier(Arc::new(Verifier { roots }));
    Ok(match certificate {
        Some(pair) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key_pair(pair)?))),
        None => builder.with_no_client_auth(),
    })
}

fn roots(pem: Option<&[u8]>) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let Some(pem) = pem else {
        let roots = rustls_native_certs::load_native_certs().certs;
        ensure!(!roots.is_empty(), "there is no certificate authority, and the system trusts none");
        return Ok(roots);
    };
    let mut roots = certificates(pem);
    let mut fault = None;
    roots.retain(|root| Certificate::parse(root).map_err(|error| fault = Some(error)).is_ok());
    let cause = fault.map(|fault| format!(": {fault}")).unwrap_or_default();
    ensure!(!roots.is_empty(), "the certificate authority holds no valid PEM certificate{cause}");
    Ok(roots)
}

/// Built by hand because rustls's own check cannot parse the version 1 certificates of `openssl x509 -req`.
fn key_pair(pair: &ClientCertificate) -> anyhow::Result<CertifiedKey> {
    let chain = certificates(&pair.chain);
    let leaf = chain.first().context("the client certificate is not PEM")?;
    let leaf = Certificate::parse(leaf).context("the client certificate cannot be used")?;
    let labelled = PrivateKeyDer::from_pem_slice(&pair.key)
        .ok()
        .context("the client key is not an unencrypted PEM key")?;
    // Go goes by what a key holds, and not by its PEM label.
    let key = PrivateKeyDer::try_from(labelled.secret_der())
        .ok()
        .and_then(|key| aws_lc_rs::sign::any_supported_type(&key).ok())
        .with_context(|| format!("the client key is not {}", signature::SUPPORTED_KEYS))?;
    ensure!(
        key.public_key().is_none_or(|public| *public == *leaf.x509.public_key().raw),
        "the client key does not belong to the client certificate"
    );
    Ok(CertifiedKey::new(chain, key))
}

/// The user and the groups that the apiserver reads from a client certificate.
pub fn subject(pair: &ClientCertificate) -> Option<(String, Vec<String>)> {
    let chain = certificates(&pair.chain);
    let leaf = Certificate::parse(chain.first()?).ok()?;
    let subject = leaf.x509.subject();
    let groups = subject.iter_organization().flat_map(|group| group.as_str()).map(Into::into).collect();
    Some((subject.iter_common_name().last()?.as_str().ok()?.into(), groups))
}

/// A failed handshake in words. rustls would print our own reasons with `Debug`.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    let cause = error.chain().find_map(|mut cause| {
        // `io::Error::source` skips the error that it wraps.
        while let Some(inner) = cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()) {
            cause = inner;
        }
        cause.downcast_ref::<Error>()
    });
    match cause {
        Some(Error::InvalidCertificate(CertificateError::Other(reason))) => {
            anyhow!("invalid peer certificate: {reason}")
        }
        Some(Error::AlertReceived(
            AlertDescription::HandshakeFailure | AlertDescription::ProtocolVersion,
        )) => {
            anyhow!(
                "the server refused the handshake; it may want a client certificate, or lack TLS 1.2 or 1.3 \
                 with ECDHE (X25519, P-256 or P-384) and AES-GCM or ChaCha20"
            )
        }
        Some(Error::InvalidMessage(_)) => anyhow!("the server does not speak TLS; is it an http:// server?"),
        _ => error,
    }
}

/// Go's rules in place of the Web PKI's, which are stricter about a server and laxer about a root.
#[derive(Debug)]
struct Verifier {
    /// `None` is `insecure-skip-tls-verify`.
    roots: Option<Vec<CertificateDer<'static>>>,
}

fn invalid(reason: anyhow::Error) -> Error {
    let reason: Box<dyn std::error::Error + Send + Sync> = format!("{reason:#}").into();
    CertificateError::Other(OtherError(reason.into())).into()
}

fn verify_handshake(
    version: ProtocolVersion,
    message: &[u8],
    leaf: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let leaf = Certificate::parse(leaf).map_err(invalid)?;
    signature::check_handshake(version, message, &leaf, signed).map_err(invalid)?;
    Ok(HandshakeSignatureValid::assertion())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.roots {
            Some(roots) => chain::verify(leaf, intermediates, roots, name, now),
            // Go parses all that the server sends, even when it verifies nothing.
            None => intermediates.iter().try_for_each(|der| Certificate::parse(der).map(drop)),
        }
        .map_err(invalid)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_handshake(ProtocolVersion::TLSv1_2, message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_handshake(ProtocolVersion::TLSv1_3, message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto::provider().signature_verification_algorithms.supported_schemes()
    }
}
