//! The cryptography that every TLS connection and token uses.
//!
//! aws-lc has the most kinds of signature, and does the ciphers. But it measures CPU jitter for 50 ms before its first
//! random number, and only a variable at build time turns that off, which a repository cannot set for
//! `cargo install --git`. So key exchange, signing and rcgen use ring and libcrux, with the kernel's random numbers.

mod post_quantum;
mod random;

use std::sync::{Arc, LazyLock};

use anyhow::anyhow;
use rustls::crypto::{CryptoProvider, KeyProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::SigningKey;
use rustls::{CipherSuite, ClientConfig, ConfigBuilder, ServerConfig, WantsVerifier};

use self::random::{Kernel, random};

pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = CryptoProvider {
            kx_groups: [&[&post_quantum::X25519MlKem768 as _], ring::DEFAULT_KX_GROUPS].concat(),
            secure_random: &Kernel,
            key_provider: &Keys,
            ..rustls::crypto::aws_lc_rs::default_provider()
        };
        // Go's first choice too, and the cheapest per byte.
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        provider.into()
    });
    PROVIDER.clone()
}

/// Signing takes random numbers, so aws-lc gets only the keys that ring lacks, such as P-521 and odd sizes of RSA.
#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        ring::sign::any_supported_type(&key)
            .or_else(|_| rustls::crypto::aws_lc_rs::sign::any_supported_type(&key))
    }
}

pub fn client() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

pub fn server() -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, rustls::Error> {
    ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

/// The certificates in a PEM text. Anything else in it is skipped.
pub fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

pub fn random_token() -> anyhow::Result<String> {
    Ok(hex(&random::<32>().map_err(|_| anyhow!("the system has no randomness to give"))?))
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref())
}

/// Signs any number of texts with one key.
pub fn hmac(key: &[u8]) -> impl Fn(&[u8]) -> String + use<> {
    use aws_lc_rs::hmac::{HMAC_SHA256, Key, sign};
    let key = Key::new(HMAC_SHA256, key);
    move |text| hex(sign(&key, text).as_ref())
}

/// Whether an Authorization header carries this token. Python writes `bearer` in lower case.
pub fn is_bearer(authorization: &[u8], token: &str) -> bool {
    let (scheme, given) = authorization.split_at_checked("bearer ".len()).unwrap_or_default();
    scheme.eq_ignore_ascii_case(b"bearer ")
        && subtle::ConstantTimeEq::ct_eq(given.trim_ascii(), token.as_bytes()).into()
}

fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

#[cfg(test)]
mod tests {
    /// Test case 2 of RFC 4231. Tokens are derived with it, and must outlast an upgrade.
    #[test]
    fn one_key_signs_each_text_as_the_standard_says() {
        let sign = super::hmac(b"Jefe");
        sign(b"another");
        assert_eq!(
            sign(b"what do ya want for nothing?"),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }
}
