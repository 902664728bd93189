//! One X.509 certificate, held to the form that Go demands.

use std::fmt;

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, ECDSA_P521_SHA512_ASN1, ParsedPublicKey,
    VerificationAlgorithm,
};
use x509_parser::prelude::{FromDer, X509Certificate, X509Version};

use super::der::{INTEGER, Reader, SEQUENCE, SET, nested, plain, require};
use super::extensions::Extensions;
use super::syntax::is_made_of;

/// A certificate that Go would parse.
pub struct Certificate<'a> {
    pub der: &'a [u8],
    pub x509: X509Certificate<'a>,
    /// Empty before version 3, whatever the certificate carries.
    pub extensions: Extensions<'a>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> anyhow::Result<Self> {
        let parsed = X509Certificate::from_der(der).ok().filter(|(rest, _)| rest.is_empty());
        let (_, x509) = parsed.context("it is not an X.509 certificate")?;
        let mut this = Self { der, x509, extensions: Extensions::default() };
        this.extensions = this.read().map_err(|fault| anyhow!("{this} {fault}"))?;
        Ok(this)
    }

    fn read(&self) -> anyhow::Result<Extensions<'a>> {
        let fields = Fields::split(self.der).context("is damaged")?;
        ensure!(fields.version <= 3, "has the unknown version {}", fields.version);
        ensure!(fields.serial[0] < 0x80, "has a negative serial number");
        ensure!(fields.algorithms[0] == fields.algorithms[1], "names two different signature algorithms");
        check_name(fields.issuer).context("has a damaged issuer")?;
        check_name(fields.subject).context("has a damaged subject")?;
        check_dates(fields.dates).context("has a damaged date")?;
        check_key(fields.key).context("has a damaged key, or one on an unknown curve")?;
        Extensions::parse(fields.extensions)
    }

    /// Whether it is from before a certificate could say that it is a CA.
    pub fn predates_extensions(&self) -> bool {
        self.x509.version() != X509Version::V3
    }

    /// Whether the two are issues of one certificate, of which a path may hold only one.
    pub fn is_same_party_as(&self, other: &Certificate<'_>) -> bool {
        self.x509.subject().as_raw() == other.x509.subject().as_raw()
            && self.x509.public_key().raw == other.x509.public_key().raw
            && self.extensions.encoded_names == other.extensions.encoded_names
    }
}

impl fmt::Display for Certificate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.x509.subject().iter_common_name().find_map(|name| name.as_str().ok());
        write!(f, "the certificate {:?}", name.unwrap_or("").chars().take(64).collect::<String>())
    }
}

/// The parts of a certificate, still encoded.
struct Fields<'a> {
    version: u64,
    serial: &'a [u8],
    /// The signature's algorithm, as named inside and outside of what is signed.
    algorithms: [&'a [u8]; 2],
    issuer: Reader<'a>,
    dates: Reader<'a>,
    subject: Reader<'a>,
    key: Reader<'a>,
    extensions: Reader<'a>,
}

impl<'a> Fields<'a> {
    fn split(der: &'a [u8]) -> Option<Self> {
        let mut whole = Reader(der).enter(SEQUENCE)?;
        let mut signed = whole.enter(SEQUENCE)?;
        let version = signed.optional(nested(0), Reader::enter)?;
        let mut fields = Self {
            version: version.map_or(Some(0), |mut version| version.count(INTEGER))? + 1,
            serial: signed.digits(INTEGER)?,
            algorithms: [signed.content(SEQUENCE)?, whole.content(SEQUENCE)?],
            issuer: signed.enter(SEQUENCE)?,
            dates: signed.enter(SEQUENCE)?,
            subject: signed.enter(SEQUENCE)?,
            key: signed.enter(SEQUENCE)?,
            extensions: Reader::default(),
        };
        whole.whole_bytes()?;
        if fields.version == 3 {
            for unique_id in [plain(1), plain(2)] {
                signed.optional(unique_id, Reader::content)?;
            }
            if let Some(mut wrapper) = signed.optional(nested(3), Reader::enter)? {
                fields.extensions = wrapper.enter(SEQUENCE)?;
            }
        }
        Some(fields)
    }
}

fn check_name(name: Reader<'_>) -> Option<()> {
    let check_attribute = |set: &mut Reader<'_>| {
        let mut attribute = set.enter(SEQUENCE)?;
        attribute.oid()?;
        attribute.any().and_then(|(tag, content)| require(is_string(tag, content)))
    };
    name.all(|sets| sets.enter(SET)?.all(check_attribute)).map(drop)
}

fn is_string(tag: u8, content: &[u8]) -> bool {
    const UTF8: u8 = 12;
    const NUMERIC: u8 = 18;
    const PRINTABLE: u8 = 19;
    const TELETEX: u8 = 20;
    const ASCII: u8 = 22;
    const UCS2: u8 = 30;
    let is_ucs2 =
        |unit: &[u8]| matches!(unit, [_, _]) && !is_reserved(u16::from_be_bytes([unit[0], unit[1]]));
    match tag {
        UTF8 => str::from_utf8(content).is_ok(),
        NUMERIC => content.iter().all(|byte| matches!(byte, b'0'..=b'9' | b' ')),
        PRINTABLE => str::from_utf8(content).is_ok_and(|text| is_made_of(text, " &'()*+,-./:=?")),
        TELETEX => true,
        ASCII => content.is_ascii(),
        UCS2 => content.chunks(2).all(is_ucs2),
        _ => false,
    }
}

fn is_reserved(unit: u16) -> bool {
    matches!(unit, 0xd800..=0xdfff | 0xfdd0..=0xfdef | 0xfffe..)
}

/// Only the form. x509-parser has checked the calendar.
fn check_dates(dates: Reader<'_>) -> Option<()> {
    const SHORT_YEAR: u8 = 23;
    const FULL_YEAR: u8 = 24;
    let check_date = |dates: &mut Reader<'_>| {
        let (tag, text) = dates.any()?;
        let digits = text.strip_suffix(b"Z").filter(|digits| digits.iter().all(u8::is_ascii_digit))?;
        require(matches!((tag, digits.len()), (SHORT_YEAR, 10 | 12) | (FULL_YEAR, 14)))
    };
    dates.all(check_date).map(drop)
}

/// A key of an unknown kind passes, since it is an obstacle only once it has signed something.
fn check_key(mut info: Reader<'_>) -> Option<()> {
    const RSA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 1];
    const ELLIPTIC: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 2, 1];
    const X25519: &[u8] = &[0x2b, 0x65, 110];
    const ED25519: &[u8] = &[0x2b, 0x65, 112];
    const NULL: &[u8] = &[5, 0];
    let (mut algorithm, key) = (info.enter(SEQUENCE)?, info.whole_bytes()?);
    match algorithm.oid()? {
        RSA => {
            let mut numbers = Reader(key).enter(SEQUENCE)?;
            let (modulus, exponent) = (numbers.digits(INTEGER)?, numbers.count(INTEGER)?);
            require(algorithm.0 == NULL && modulus[0] < 0x80 && modulus != [0] && exponent > 0)
        }
        ELLIPTIC => check_point(algorithm.oid()?, key),
        X25519 | ED25519 => require(algorithm.is_empty() && key.len() == 32),
        _ => Some(()),
    }
}

fn check_point(curve: &[u8], point: &[u8]) -> Option<()> {
    const P224: &[u8] = &[0x2b, 0x81, 4, 0, 33];
    const P256: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 3, 1, 7];
    const P384: &[u8] = &[0x2b, 0x81, 4, 0, 34];
    const P521: &[u8] = &[0x2b, 0x81, 4, 0, 35];
    // aws-lc takes a compressed point, and Go does not.
    require(point.first() == Some(&4))?;
    let algorithm: &'static dyn VerificationAlgorithm = match curve {
        P224 => return require(point.len() == 57),
        P256 => &ECDSA_P256_SHA256_ASN1,
        P384 => &ECDSA_P384_SHA384_ASN1,
        P521 => &ECDSA_P521_SHA512_ASN1,
        _ => return None,
    };
    require(ParsedPublicKey::new(algorithm, point).is_ok())
}
