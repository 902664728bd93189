//! Certificates that openssl will not write are accepted and refused as kubectl accepts and refuses them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData, SigningKey};

use crate::support::Expect::{Prints, Refused};
use crate::support::*;

type Der = Vec<u8>;

const WORKS: Expect = Prints("reached");
const MAILBOX: u8 = 0x81;
const DNS: u8 = 0x82;
const URI: u8 = 0x86;
const IP: u8 = 0x87;
const PERMITTED: u8 = 0xa0;
const EXCLUDED: u8 = 0xa1;
const SHA256: u8 = 2;
const SHA384: u8 = 3;

fn der(tag: u8, content: impl AsRef<[u8]>) -> Der {
    let content = content.as_ref();
    let head = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![tag, short],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&head, content].concat()
}

fn sequence(parts: &[Der]) -> Der {
    der(0x30, parts.concat())
}

/// The extension 2.5.29.`number`.
fn extension(number: u8, value: Der) -> Der {
    sequence(&[der(6, [0x55, 0x1d, number]), der(4, value)])
}

fn authority() -> Der {
    extension(19, sequence(&[der(1, [0xff])]))
}

fn here_and(others: &[Der]) -> Der {
    extension(17, sequence(&[der(IP, [127, 0, 0, 1]), others.concat()]))
}

fn constraint(list: u8, base: Der) -> Der {
    extension(30, sequence(&[der(list, sequence(&[base]))]))
}

/// A certificate to be made. Those with the same subject have the same key.
#[derive(Clone)]
struct Draft {
    subject: Der,
    version: u8,
    inner_hash: u8,
    extensions: Vec<Der>,
}

fn draft(name: &str, extensions: &[Der]) -> Draft {
    Draft { subject: der(12, name), version: 3, inner_hash: SHA256, extensions: extensions.into() }
}

impl Draft {
    fn issue(&self, serial: u8, key: &KeyPair, issuer: &Self, signer: &KeyPair) -> String {
        let ecdsa = |hash| sequence(&[der(6, [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, hash])]);
        let name = |of: &Self| sequence(&[der(0x31, sequence(&[der(6, [0x55, 4, 3]), of.subject.clone()]))]);
        let signed = sequence(&[
            if self.version == 1 { Der::new() } else { der(0xa0, der(2, [self.version - 1])) },
            der(2, [serial]),
            ecdsa(self.inner_hash),
            name(issuer),
            sequence(&[der(23, "200101000000Z"), der(24, "29990101000000Z")]),
            name(self),
            key.subject_public_key_info(),
            der(0xa3, sequence(&self.extensions)),
        ]);
        let signature = der(3, [vec![0], signer.sign(&signed).unwrap()].concat());
        let text = STANDARD.encode(sequence(&[signed, ecdsa(SHA256), signature]));
        format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
    }
}

/// Each signs the next. The first is the root, and the last is the server.
fn chain(drafts: &[Draft]) -> Pki {
    let keys: Vec<_> =
        drafts.iter().map(|_| KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()).collect();
    let key = |n: usize| &keys[drafts.iter().position(|first| first.subject == drafts[n].subject).unwrap()];
    let issue = |n: usize| {
        let above = n.saturating_sub(1);
        drafts[n].issue(u8::try_from(n + 1).unwrap(), key(n), &drafts[above], key(above))
    };
    let certificate = (1..drafts.len()).rev().map(issue).collect();
    Pki { ca: issue(0), certificate, key: key(drafts.len() - 1).serialize_pem() }
}

fn compare<'a>(rows: impl IntoIterator<Item = (&'a str, Vec<Draft>, Expect<'a>)>) {
    assert_no_row_departs(rows.into_iter().map(|(row, drafts, expect)| {
        let upstream = StandIn::start_with(&chain(&drafts), &["h2"], |_| full(200, "reached"));
        let kubeconfig = upstream.kubeconfig(json!({}), json!({"token": "t"}));
        (row.into(), both_ways(&kubeconfig, "", "get --raw /probe", expect))
    }));
}

#[test]
fn versions_and_reissues_count_as_in_kubectl() {
    let (root, middle) = (draft("root", &[authority()]), draft("middle", &[authority()]));
    let server = draft("server", &[here_and(&[])]);
    let through = |middle| vec![root.clone(), middle, server.clone()];
    let serving = |server| vec![root.clone(), server];
    let under = |root| vec![root, server.clone()];
    let own = draft("own", &[authority(), here_and(&[])]);
    let any_policy = sequence(&[sequence(&[der(6, [0x55, 0x1d, 32, 0]), der(6, [0x2a, 3])])]);
    let (mapping, policy) =
        (extension(33, any_policy), extension(32, sequence(&[sequence(&[der(6, [0x2a, 3])])])));
    compare([
        ("version 3", through(middle.clone()), WORKS),
        ("a v1 intermediate", through(Draft { version: 1, ..middle.clone() }), Refused("not marked as a CA")),
        ("a v2 intermediate", through(Draft { version: 2, ..middle }), Refused("not marked as a CA")),
        ("a v1 server", serving(Draft { version: 1, ..server.clone() }), Refused("no subjectAltName")),
        ("a v2 root", under(Draft { version: 2, ..draft("root", &[extension(19, sequence(&[]))]) }), WORKS),
        ("a v4 root", under(Draft { version: 4, ..root.clone() }), Refused("unknown version 4")),
        ("two algorithms", serving(Draft { inner_hash: SHA384, ..server.clone() }), Refused("two different")),
        ("a bad subject", serving(Draft { subject: der(19, "a_b"), ..server.clone() }), Refused("subject")),
        ("reissued", vec![own.clone(), own.clone()], Refused("unknown authority")),
        ("reissued with a name", vec![draft("own", &[authority()]), own], WORKS),
        ("an idle mapping", through(draft("middle", &[authority(), mapping.clone()])), WORKS),
        ("anyPolicy", through(draft("middle", &[authority(), policy, mapping])), Refused("anyPolicy")),
    ]);
}

#[test]
fn the_same_extensions_are_damaged() {
    let named = |tag, name: &str| vec![here_and(&[der(tag, name)])];
    let with = |number, value| vec![here_and(&[]), extension(number, value)];
    let (policy, damaged) = (sequence(&[der(6, [0x2a, 3])]), Refused("damaged extension"));
    let rows = [
        ("a name beyond ASCII", named(DNS, "bücher.test"), damaged),
        ("a name that ends in a dot", named(DNS, "a.test."), WORKS),
        ("an address of 5 bytes", named(IP, "12345"), damaged),
        ("a bad URI", named(URI, "http://a b/%zz"), damaged),
        ("a good URI", named(URI, "spiffe://a.test/b"), WORKS),
        ("one policy", with(32, der(0x30, &policy)), WORKS),
        ("a policy twice", with(32, sequence(&[policy.clone(), policy])), damaged),
        ("the authority's key id", with(35, der(4, "x")), damaged),
        ("a revocation list", with(31, sequence(&[der(4, "x")])), damaged),
        ("no extended usage", with(37, sequence(&[])), WORKS),
    ];
    compare(rows.map(|(row, extensions, expect)| {
        (row, vec![draft("root", &[authority()]), draft("server", &extensions)], expect)
    }));
}

#[test]
fn no_name_slips_past_a_constraint() {
    let (forbidden, damaged) = (Refused("name constraints"), Refused("damaged extension 2.5.29.30"));
    let excluding = |tag, base: &str| constraint(EXCLUDED, der(tag, base));
    let loopback = sequence(&[der(IP, [127, 0, 0, 0, 255, 0, 0, 0])]);
    let subtrees = [sequence(&[der(DNS, "a.test")]), der(4, "x"), loopback].concat();
    let none = Der::new;
    let rows = [
        ("a dot at the end", excluding(DNS, "bad.test"), der(DNS, "x.bad.test."), forbidden),
        ("a URN", excluding(URI, "bad.test"), der(URI, "urn:x:y"), forbidden),
        ("a URN, unconstrained", excluding(DNS, "bad.test"), der(URI, "urn:x:y"), WORKS),
        ("a URI with an address", excluding(URI, "bad.test"), der(URI, "https://127.0.0.1/"), forbidden),
        ("another URI", excluding(URI, "bad.test"), der(URI, "https://good.test:1/"), WORKS),
        ("a quoted mailbox", excluding(MAILBOX, "a@bad.test"), der(MAILBOX, "\"a\"@BAD.test"), forbidden),
        ("no mailbox", excluding(DNS, "bad.test"), der(MAILBOX, "a"), forbidden),
        ("a damaged subtree", extension(30, sequence(&[der(EXCLUDED, subtrees)])), none(), damaged),
        ("no subtree", extension(30, sequence(&[])), none(), damaged),
        ("a bad domain", excluding(DNS, "bad..test"), none(), damaged),
        ("no mask", constraint(EXCLUDED, der(IP, [127, 0, 0, 1])), none(), damaged),
        (
            "a mask with a gap",
            constraint(PERMITTED, der(IP, [127, 9, 0, 0, 255, 0, 255, 0])),
            none(),
            damaged,
        ),
    ];
    compare(rows.map(|(row, constraint, name, expect)| {
        (row, vec![draft("root", &[authority(), constraint]), draft("server", &[here_and(&[name])])], expect)
    }));
}
