//! The certificates in the injector's Secret, and when they are replaced. It does no I/O.
//!
//! Each is self-signed. The bundle trusts the previous one, the current one and the next, so at a rotation no
//! replica serves a certificate that the apiserver does not know.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use base64::prelude::*;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tokio_rustls::TlsAcceptor;

use crate::cluster::crypto;

const DAY: SignedDuration = SignedDuration::from_hours(24);
const ROTATION_DAYS: i32 = 90;
/// A certificate spends one rotation period as `next.crt` and one as `tls.crt`. The rest is a margin for outages.
const LIFETIME_DAYS: i32 = 4 * ROTATION_DAYS;

/// The Secret's data. It is not `Debug`, since it holds keys.
#[derive(Default)]
pub struct Keys(BTreeMap<String, String>);

impl Keys {
    pub fn of(secret: &Value) -> Self {
        let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
        let data = secret["data"].as_object().into_iter().flatten();
        Self(data.filter_map(|(name, value)| Some((name.clone(), decode(value)?))).collect())
    }

    pub fn to_data(&self) -> Value {
        self.0.iter().map(|(name, text)| (name.clone(), BASE64_STANDARD.encode(text))).collect()
    }

    fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// As a webhook's `caBundle`.
    pub fn bundle(&self) -> String {
        BASE64_STANDARD.encode(["previous.crt", "tls.crt", "next.crt"].map(|name| self.text(name)).concat())
    }

    pub fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        self.acceptor_of("tls")
    }

    fn acceptor_of(&self, pair: &str) -> anyhow::Result<TlsAcceptor> {
        let chain = crypto::certificates(self.text(&format!("{pair}.crt")).as_bytes());
        let key = PrivateKeyDer::from_pem_slice(self.text(&format!("{pair}.key")).as_bytes()).ok();
        let key = key.with_context(|| format!("the Secret has no key under {pair}.key"))?;
        Ok(Arc::new(crypto::server()?.with_no_client_auth().with_single_cert(chain, key)?).into())
    }

    /// The Secret's new data, if a rotation is due or what it has is unusable.
    pub fn renewed(&self, host: &str, now: Timestamp) -> anyhow::Result<Option<Self>> {
        let is_usable = self.text("host") == host && self.acceptor().and(self.acceptor_of("next")).is_ok();
        let due = self.text("rotate-after").parse::<Timestamp>().ok().filter(|_| is_usable);
        if due.is_some_and(|due| now < due) {
            return Ok(None);
        }
        // The next certificate is trusted already, so it takes over, unless the rotation is a whole period late.
        let (certificate, key) = match due.filter(|due| now.duration_since(*due) < DAY * ROTATION_DAYS) {
            Some(_) => (self.text("next.crt").into(), self.text("next.key").into()),
            None => generate(host, now)?,
        };
        let (next_certificate, next_key) = generate(host, now)?;
        let data = [
            ("previous.crt", self.text("tls.crt").into()),
            ("tls.crt", certificate),
            ("tls.key", key),
            ("next.crt", next_certificate),
            ("next.key", next_key),
            ("host", host.into()),
            ("rotate-after", (now + DAY * ROTATION_DAYS).to_string()),
        ];
        Ok(Some(Self(data.map(|(name, text)| (name.into(), text)).into())))
    }
}

/// A certificate and its key, in PEM.
fn generate(host: &str, now: Timestamp) -> anyhow::Result<(String, String)> {
    let midnight = |time: Timestamp| {
        let date = TimeZone::UTC.to_datetime(time).date();
        rcgen::date_time_ymd(date.year().into(), date.month().unsigned_abs(), date.day().unsigned_abs())
    };
    let mut params = CertificateParams::new([host.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, format!("kubepawl injector {now}"));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    (params.not_before, params.not_after) = (midnight(now - DAY), midnight(now + DAY * LIFETIME_DAYS));
    let key = KeyPair::generate()?;
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_long_the_injector_was_away_it_serves_a_certificate_that_outlasts_the_next_rotation() {
        let start = Timestamp::now();
        let first = Keys::default().renewed("host", start).unwrap().unwrap();
        for (days, serves) in [(89, "tls.crt"), (90, "next.crt"), (179, "next.crt"), (180, ""), (2000, "")] {
            let now = start + DAY * days;
            let renewed = first.renewed("host", now).unwrap();
            let served = renewed.as_ref().unwrap_or(&first).text("tls.crt");
            let known = ["tls.crt", "next.crt"].into_iter().find(|name| first.text(name) == served);
            assert_eq!(known.unwrap_or(""), serves, "{days}");
            let der = crypto::certificates(served.as_bytes()).remove(0);
            let end = x509_parser::parse_x509_certificate(&der).unwrap().1.validity().not_after.timestamp();
            assert!(end > (now + DAY * ROTATION_DAYS).as_second(), "{days}");
        }
    }

    #[test]
    fn a_damaged_secret_or_another_host_gets_new_certificates() {
        let now = Timestamp::now();
        let made = || Keys::default().renewed("host", now).unwrap().unwrap();
        assert!(made().renewed("other", now).unwrap().is_some());
        for name in ["tls.crt", "tls.key", "next.crt", "next.key", "rotate-after"] {
            let mut keys = made();
            keys.0.insert(name.into(), "damaged".into());
            assert!(keys.renewed("host", now).unwrap().unwrap().acceptor().is_ok(), "{name}");
        }
    }
}
