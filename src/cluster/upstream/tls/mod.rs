//! TLS towards the apiserver: the settings for a connection, and its failures in words.

mod name;
mod verifier;

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, Error};

pub use self::name::to_announce;
use self::verifier::{SUPPORTED_KEYS, Verifier, parse};
use super::target::{ClientCertificate, Target};
use crate::cluster::crypto::{self, certificates};

/// The settings for a connection to `name`, with this target's certificate authority and no protocols on offer yet.
pub fn client_config(
    target: &Target,
    name: &str,
    certificate: Option<&ClientCertificate>,
) -> anyhow::Result<ClientConfig> {
    let roots = if target.insecure { None } else { Some(roots(target.ca.as_deref())?) };
    let verifier = Verifier { name: name.into(), roots };
    let builder = crypto::client()?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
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
    roots.retain(|root| webpki::anchor_from_trusted_cert(root).is_ok());
    ensure!(!roots.is_empty(), "the certificate authority holds no valid PEM certificate");
    Ok(roots)
}

/// Built by hand because rustls's own check cannot parse the version 1 certificates of `openssl x509 -req`.
fn key_pair(pair: &ClientCertificate) -> anyhow::Result<CertifiedKey> {
    let chain = certificates(&pair.chain);
    let leaf = chain.first().context("the client certificate is not PEM")?;
    let leaf = parse(leaf).context("the client certificate cannot be used")?;
    let labelled = PrivateKeyDer::from_pem_slice(&pair.key)
        .ok()
        .context("the client key is not an unencrypted PEM key")?;
    // Go goes by what a key holds, and not by its PEM label.
    let key = PrivateKeyDer::try_from(labelled.secret_der())
        .ok()
        .and_then(|key| crypto::provider().key_provider.load_private_key(key.clone_key()).ok())
        .with_context(|| format!("the client key is not {SUPPORTED_KEYS}"))?;
    ensure!(
        key.public_key().is_none_or(|public| *public == *leaf.public_key().raw),
        "the client key does not belong to the client certificate"
    );
    Ok(CertifiedKey::new(chain, key))
}

/// The user and the groups that the apiserver reads from a client certificate.
pub fn subject(pair: &ClientCertificate) -> Option<(String, Vec<String>)> {
    let chain = certificates(&pair.chain);
    let leaf = parse(chain.first()?).ok()?;
    let subject = leaf.subject();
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
