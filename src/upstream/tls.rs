//! TLS towards the apiserver, accepting what kubectl accepts.

use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::target::{ClientCertificate, Target};
use crate::crypto::{self, certificates};

pub fn client_config(
    target: &Target,
    certificate: Option<&ClientCertificate>,
) -> anyhow::Result<ClientConfig> {
    let trust = match &target.ca {
        _ if target.insecure => None,
        Some(pem) => Some(
            Trust::new(certificates(pem))
                .context("the certificate authority holds no valid PEM certificate")?,
        ),
        None => Some(
            Trust::new(rustls_native_certs::load_native_certs().certs)
                .context("there is no certificate authority, and the system trusts none")?,
        ),
    };
    let verifier = Verifier { trust, algorithms: crypto::provider().signature_verification_algorithms };
    let builder = crypto::client()?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some(ClientCertificate { chain, key }) = certificate else {
        return Ok(builder.with_no_client_auth());
    };
    let chain = certificates(chain);
    ensure!(!chain.is_empty(), "the client certificate is not PEM");
    let key =
        PrivateKeyDer::from_pem_slice(key).ok().context("the client key is not an unencrypted PEM key")?;
    let key = aws_lc_rs::sign::any_supported_type(&key)
        .context("the client key is not RSA (2048 bits or more), P-256, P-384 or Ed25519")?;
    // Built by hand because rustls' own check cannot parse the version 1 certificates that `openssl x509 -req` makes.
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)))))
}

#[derive(Debug)]
struct Trust {
    chains: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl Trust {
    fn new(roots: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        Some(Self {
            chains: WebPkiServerVerifier::builder_with_provider(store.into(), crypto::provider())
                .build()
                .ok()?,
            roots,
        })
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` is `insecure-skip-tls-verify`.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        match trust.chains.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // Go accepts a server whose own certificate is the authority. Its dates were checked first.
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)))
                if trust.roots.contains(leaf) =>
            {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
