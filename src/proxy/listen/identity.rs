//! What running clients rely on across a restart: the proxy's CA, tokens and ports.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

use crate::cluster::crypto;
use crate::store::files::{self, Stored};

const FILE: &str = "identity.json";

/// What is stored, so that a restarted proxy is the same one to its clients.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// PEM.
    pub ca_certificate: String,
    ca_key: String,
    /// The token of `context`. Those of other contexts are derived from the key.
    token: String,
    /// The port of `context`'s cluster.
    port: Option<u16>,
    /// The first context that was served. Release 0.1 did not note it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// By the cluster's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    ports: BTreeMap<String, u16>,
}

/// rcgen would choose P-384, which adds milliseconds to each start and to each handshake.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn authority() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "kubepawl CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

impl Identity {
    /// The stored one, or else a new one. With it comes the report on a damaged file.
    pub fn load(state_dir: &Path) -> anyhow::Result<(Self, Option<String>)> {
        let file = state_dir.join(FILE);
        let damaged = match files::load::<Self>(&file)? {
            Stored::Found(identity)
                if KeyPair::from_pem(&identity.ca_key).is_ok() && !identity.token.is_empty() =>
            {
                return Ok((identity, None));
            }
            Stored::Found(_) => Some(files::set_aside(&file, "its key or token is invalid")?),
            Stored::Damaged(report) => Some(report),
            Stored::Missing => None,
        };
        Ok((Self::generate()?, damaged))
    }

    pub fn generate() -> anyhow::Result<Self> {
        let key = new_key()?;
        let ca_certificate = authority().self_signed(&key)?.pem();
        Ok(Self {
            ca_certificate,
            ca_key: key.serialize_pem(),
            token: crypto::random_token()?,
            port: None,
            context: None,
            ports: BTreeMap::new(),
        })
    }

    /// A function from a context's name to its token. No token reveals another.
    pub fn tokens(&self) -> impl Fn(&str) -> String {
        let derive = crypto::hmac(self.ca_key.as_bytes());
        move |context| {
            if self.context.as_deref() == Some(context) {
                self.token.clone()
            } else {
                derive(context.as_bytes())
            }
        }
    }

    /// Where running clients expect the cluster that has these contexts.
    pub fn port_of(&self, cluster: &str, contexts: &[String]) -> Option<u16> {
        let first_context_port = self
            .port
            .filter(|port| self.is_first_among(contexts) && !self.ports.values().any(|own| own == port));
        self.ports.get(cluster).copied().or(first_context_port)
    }

    pub fn stored_ports(&self) -> impl Iterator<Item = u16> {
        self.port.iter().chain(self.ports.values()).copied()
    }

    pub fn set_port(&mut self, cluster: &str, contexts: &[String], port: u16) {
        if self.is_first_among(contexts) {
            self.port = Some(port);
        } else if self.port == Some(port) {
            self.port = None;
        }
        self.ports.retain(|_, own| *own != port);
        self.ports.insert(cluster.into(), port);
    }

    fn is_first_among(&self, contexts: &[String]) -> bool {
        self.context.as_ref().is_some_and(|first| contexts.contains(first))
    }

    pub fn store(&self, state_dir: &Path) -> anyhow::Result<()> {
        files::store(&state_dir.join(FILE), self)
    }

    /// TLS under a new certificate, for loopback and for this address.
    pub fn acceptor(&self, address: IpAddr) -> anyhow::Result<TlsAcceptor> {
        let mut params = CertificateParams::new(
            ["127.0.0.1", "::1", "localhost", &address.to_string()].map(String::from),
        )?;
        params.distinguished_name.push(DnType::CommonName, "kubepawl");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later insist on it.
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate =
            params.signed_by(&key, &Issuer::new(authority(), KeyPair::from_pem(&self.ca_key)?))?;
        let mut config: ServerConfig =
            crypto::server()?.with_no_client_auth().with_single_cert(vec![certificate.into()], key.into())?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config.ignore_client_order = true;
        Ok(Arc::new(config).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_stored_identity_opens() {
        let (dir, made) = (tempfile::tempdir().unwrap(), Identity::generate().unwrap());
        let stored = serde_json::json!({"version": 1, "caCertificate": made.ca_certificate, "caKey": made.ca_key, "token": "t", "port": 20001});
        std::fs::write(dir.path().join(FILE), stored.to_string()).unwrap();
        let (identity, damaged) = Identity::load(dir.path()).unwrap();
        assert!(identity == Identity { token: "t".into(), port: Some(20001), ..made } && damaged.is_none());
    }
}
