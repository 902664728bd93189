//! The extensions of a certificate. Each that Go knows is read whole, or the certificate is refused.

use std::collections::HashSet;
use std::net::IpAddr;

use anyhow::{Context, ensure};
use x509_parser::asn1_rs::Oid;

use super::der::{INTEGER, OCTET_STRING, OID, Reader, SEQUENCE, nested, plain, require};
use super::syntax;

const SUBJECT_KEY_ID: &[u8] = &[0x55, 0x1d, 14];
const KEY_USAGE: &[u8] = &[0x55, 0x1d, 15];
const ALTERNATIVE_NAMES: &[u8] = &[0x55, 0x1d, 17];
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 19];
const NAME_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 30];
const REVOCATION_LISTS: &[u8] = &[0x55, 0x1d, 31];
const POLICIES: &[u8] = &[0x55, 0x1d, 32];
const POLICY_MAPPINGS: &[u8] = &[0x55, 0x1d, 33];
const AUTHORITY_KEY_ID: &[u8] = &[0x55, 0x1d, 35];
const POLICY_CONSTRAINTS: &[u8] = &[0x55, 0x1d, 36];
const EXTENDED_KEY_USAGE: &[u8] = &[0x55, 0x1d, 37];
const INHIBIT_ANY_POLICY: &[u8] = &[0x55, 0x1d, 54];
const AUTHORITY_ACCESS: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 1, 1];

const ANY_POLICY: &[u8] = &[0x55, 0x1d, 32, 0];
const ANY_USAGE: &[u8] = &[0x55, 0x1d, 37, 0];
const SERVER_AUTH: &[u8] = &[0x2b, 6, 1, 5, 5, 7, 3, 1];
const KEY_CERT_SIGN: u8 = 0x04;

const MAILBOX: u8 = plain(1);
const DNS: u8 = plain(2);
const URI: u8 = plain(6);
const IP: u8 = plain(7);

/// A name of a kind that Go reads. In a constraint it stands for a range of names.
#[derive(Clone, Copy)]
pub enum Name<'a> {
    Dns(&'a str),
    Ip(&'a [u8]),
    Mailbox(&'a str),
    Uri(&'a str),
}

/// The names that an authority may vouch for.
pub struct Constraints<'a> {
    pub permitted: Vec<Name<'a>>,
    pub excluded: Vec<Name<'a>>,
}

/// What verification needs to know. The default is a certificate with no extensions.
#[derive(Default)]
pub struct Extensions<'a> {
    pub names: Vec<Name<'a>>,
    /// With the kinds of name that are not read.
    pub encoded_names: Option<&'a [u8]>,
    pub constraints: Option<Constraints<'a>>,
    pub is_authority: Option<bool>,
    pub max_path_length: Option<u64>,
    pub forbids_signing: bool,
    pub forbids_serving: bool,
    pub requires_policy: bool,
    pub has_policies: bool,
    pub maps_any_policy: bool,
    /// The identifier of a critical extension that is not wholly understood.
    pub unknown_critical: Option<String>,
}

impl<'a> Extensions<'a> {
    /// An error completes a sentence about the certificate.
    pub fn parse(list: Reader<'a>) -> anyhow::Result<Self> {
        let entries = list.all(|list| {
            let mut entry = list.enter(SEQUENCE)?;
            Some((entry.oid()?, entry.flag()?, entry.enter(OCTET_STRING)?))
        });
        let (mut this, mut seen) = (Self::default(), HashSet::new());
        for (oid, is_critical, value) in entries.context("has damaged extensions")? {
            let id = Oid::new(oid.into());
            ensure!(seen.insert(oid), "has the extension {id} twice");
            ensure!(
                !is_critical || ![SUBJECT_KEY_ID, AUTHORITY_KEY_ID, AUTHORITY_ACCESS].contains(&oid),
                "has the extension {id}, which must not be critical"
            );
            let is_understood =
                this.read(oid, value).with_context(|| format!("has the damaged extension {id}"))?;
            if is_critical && !is_understood {
                this.unknown_critical = Some(id.to_string());
            }
        }
        Ok(this)
    }

    /// Says whether the extension was understood. `None` if it is damaged.
    fn read(&mut self, oid: &[u8], mut value: Reader<'a>) -> Option<bool> {
        match oid {
            ALTERNATIVE_NAMES => {
                self.encoded_names = Some(value.0);
                self.names = value.enter(SEQUENCE)?.all(name)?.into_iter().flatten().collect();
                require(self.names.iter().all(is_alternative_name))?;
                return Some(!self.names.is_empty());
            }
            NAME_CONSTRAINTS => return self.read_constraints(value),
            BASIC_CONSTRAINTS => {
                let mut fields = value.enter(SEQUENCE)?;
                self.is_authority = Some(fields.flag()?);
                self.max_path_length = fields.optional(INTEGER, Reader::count)?;
            }
            KEY_USAGE => {
                let bits = value.bits()?;
                let [first, second] = [0, 1].map(|at| bits.get(at).copied().unwrap_or(0));
                // Only nine bits have a meaning, and to set none of them restricts nothing.
                self.forbids_signing = first & KEY_CERT_SIGN == 0 && (first != 0 || second >= 0x80);
            }
            EXTENDED_KEY_USAGE => {
                let usages = value.enter(SEQUENCE)?.all(Reader::oid)?;
                self.forbids_serving =
                    !usages.is_empty() && !usages.contains(&ANY_USAGE) && !usages.contains(&SERVER_AUTH);
            }
            POLICIES => {
                let mut seen = HashSet::new();
                value.enter(SEQUENCE)?.all(|list| require(seen.insert(list.enter(SEQUENCE)?.long_oid()?)))?;
                self.has_policies = !seen.is_empty();
            }
            POLICY_MAPPINGS => {
                let pairs = value.enter(SEQUENCE)?.all(|list| {
                    let mut pair = list.enter(SEQUENCE)?;
                    Some([pair.content(OID)?, pair.content(OID)?])
                })?;
                self.maps_any_policy = pairs.as_flattened().contains(&ANY_POLICY);
            }
            POLICY_CONSTRAINTS => {
                let mut fields = value.enter(SEQUENCE)?;
                self.requires_policy = fields.optional(plain(0), Reader::count)?.is_some();
                fields.optional(plain(1), Reader::count)?;
            }
            INHIBIT_ANY_POLICY => _ = value.count(INTEGER)?,
            SUBJECT_KEY_ID => _ = value.content(OCTET_STRING)?,
            AUTHORITY_KEY_ID => _ = value.enter(SEQUENCE)?.optional(plain(0), Reader::content)?,
            REVOCATION_LISTS => _ = value.enter(SEQUENCE)?.all(skip_revocation_list)?,
            AUTHORITY_ACCESS => _ = value.enter(SEQUENCE)?.all(skip_access_method)?,
            _ => return Some(false),
        }
        Some(true)
    }

    fn read_constraints(&mut self, mut value: Reader<'a>) -> Option<bool> {
        let mut fields = value.enter(SEQUENCE)?;
        let mut subtrees = |number| {
            let list = fields.optional(nested(number), Reader::enter)?.unwrap_or_default();
            list.all(|list| name(&mut list.enter(SEQUENCE)?))
        };
        let (permitted, excluded) = (subtrees(0)?, subtrees(1)?);
        let all = [permitted.as_slice(), &excluded].concat();
        require(value.is_empty() && fields.is_empty() && !all.is_empty())?;
        require(all.iter().flatten().all(is_constraint))?;
        let [permitted, excluded] = [permitted, excluded].map(|list| list.into_iter().flatten().collect());
        self.constraints = Some(Constraints { permitted, excluded });
        Some(all.iter().all(Option::is_some))
    }
}

/// The inner `None` is a name of a kind that is not read.
fn name<'a>(list: &mut Reader<'a>) -> Option<Option<Name<'a>>> {
    let (tag, content) = list.any()?;
    let text = str::from_utf8(content).ok().filter(|text| text.is_ascii());
    Some(match tag {
        DNS => Some(Name::Dns(text?)),
        IP => Some(Name::Ip(content)),
        MAILBOX => Some(Name::Mailbox(text?)),
        URI => Some(Name::Uri(text?)),
        _ => None,
    })
}

/// Go looks closer at a domain or a mailbox only where there are constraints.
fn is_alternative_name(name: &Name<'_>) -> bool {
    match name {
        Name::Dns(_) | Name::Mailbox(_) => true,
        Name::Ip(address) => matches!(address.len(), 4 | 16),
        Name::Uri(uri) => syntax::uri_host(uri).is_some(),
    }
}

fn is_constraint(name: &Name<'_>) -> bool {
    match name {
        Name::Mailbox(text) if text.contains('@') => syntax::mailbox(text).is_some(),
        Name::Dns(domain) | Name::Mailbox(domain) => syntax::is_domain_constraint(domain),
        Name::Uri(domain) => syntax::is_domain_constraint(domain) && domain.parse::<IpAddr>().is_err(),
        Name::Ip(range) => matches!(range.len(), 8 | 32) && is_prefix_mask(&range[range.len() / 2..]),
    }
}

fn is_prefix_mask(mask: &[u8]) -> bool {
    let bits = mask.iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte)) << (128 - 8 * mask.len());
    bits.leading_ones() == bits.count_ones()
}

fn skip_revocation_list(list: &mut Reader<'_>) -> Option<()> {
    if let Some(mut place) = list.enter(SEQUENCE)?.optional(nested(0), Reader::enter)? {
        place.enter(nested(0))?.all(Reader::any)?;
    }
    Some(())
}

fn skip_access_method(list: &mut Reader<'_>) -> Option<()> {
    let mut method = list.enter(SEQUENCE)?;
    method.oid()?;
    method.optional(URI, Reader::content).map(drop)
}
