//! Which program a request comes from, as far as its credentials tell.
//!
//! A program rotates its token while its watches stay on the old one, and uses a User-Agent for each of its
//! libraries. So neither counts: only who the token says it is. Each kubectl command stands alone.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::HeaderMap;
use http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL};
use parking_lot::Mutex;

use super::caller::{Identity, KUBECTL_SESSION, digest, header_text};
use super::jwt;

/// How a client that cannot set headers on a WebSocket sends its token.
const BEARER_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";

/// Who a request's pins belong to, as a keyed digest. UIDs that one program was shown pin only its own deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Program {
    pub id: u128,
    /// For a kubectl command, the program that has the same credentials and may have started it.
    pub parent: Option<u128>,
    /// Whether its token names a subject, as a service account's does.
    pub has_subject: bool,
}

/// Spares a connection the decoding of its token at each request.
#[derive(Default)]
pub struct Programs {
    last: Mutex<Option<(Identity, Program)>>,
}

impl Programs {
    pub fn of(&self, headers: &HeaderMap) -> Program {
        let program = if headers.contains_key(SEC_WEBSOCKET_PROTOCOL) {
            identify(headers)
        } else {
            let (identity, mut last) = (Identity::of(headers), self.last.lock());
            let known = last.filter(|(known, _)| *known == identity);
            last.insert(known.unwrap_or_else(|| (identity, identify(headers)))).1
        };
        let Some(session) = headers.get(KUBECTL_SESSION) else { return program };
        Program {
            id: digest([&program.id.to_le_bytes(), session.as_bytes()]),
            parent: Some(program.id),
            ..program
        }
    }
}

fn identify(headers: &HeaderMap) -> Program {
    let token = token(headers);
    let subject = subject(&token);
    let credentials = match &subject {
        Some(subject) => digest([b"subject".as_slice(), subject.as_bytes()]),
        None => digest([b"token".as_slice(), &token]),
    };
    let id = digest(
        [credentials, Identity::impersonation(headers)].map(u128::to_le_bytes).iter().map(|id| &id[..]),
    );
    Program { id, parent: None, has_subject: subject.is_some() }
}

/// The bearer token, or else the whole of the Authorization header.
fn token(headers: &HeaderMap) -> Vec<u8> {
    let Some(given) = headers.get(AUTHORIZATION).map(|value| value.as_bytes()) else {
        let mut protocols = header_text(headers, SEC_WEBSOCKET_PROTOCOL).split(',');
        let encoded = protocols.find_map(|protocol| protocol.trim().strip_prefix(BEARER_PROTOCOL));
        return encoded.and_then(|encoded| URL_SAFE_NO_PAD.decode(encoded).ok()).unwrap_or_default();
    };
    match given.split_at_checked("bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"bearer ") => token.trim_ascii().into(),
        _ => given.into(),
    }
}

/// A JWT's claims, less those that are new at each renewal.
///
/// The signature is the apiserver's to check. A forged token is shown nothing, so it teaches nothing, and its
/// delete gets a 401 that reveals no pin.
fn subject(token: &[u8]) -> Option<String> {
    let claims = jwt::claims(token)?;
    let (issuer, subject) = claims["iss"].as_str().zip(claims["sub"].as_str())?;
    // Two pods of one service account are two programs, and a re-created account is another identity.
    let bound = |to: &str| &claims["kubernetes.io"][to]["uid"];
    Some(serde_json::json!([issuer, subject, bound("serviceaccount"), bound("pod")]).to_string())
}

#[cfg(test)]
mod tests {
    use http::HeaderName;
    use serde_json::json;

    use super::*;

    fn jwt(subject: &str, pod: &str, issued: u8) -> String {
        let claims =
            json!({"iss": "i", "sub": subject, "iat": issued, "kubernetes.io": {"pod": {"uid": pod}}});
        format!("h.{}.s{issued}", URL_SAFE_NO_PAD.encode(claims.to_string()))
    }

    #[test]
    fn a_program_is_its_subject_whatever_its_token_and_user_agent() {
        let programs = Programs::default();
        let of = |pairs: &[(&'static str, &str)]| {
            programs.of(&pairs
                .iter()
                .map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()))
                .collect())
        };
        let bearer = |token: &str| format!("Bearer {token}");
        let first = bearer(&jwt("a", "p", 1));
        let program = of(&[("authorization", &first), ("user-agent", "kopf")]);
        let in_protocol = format!("x, {BEARER_PROTOCOL}{}", URL_SAFE_NO_PAD.encode(jwt("a", "p", 3)));
        assert_eq!(of(&[("authorization", &format!("bearer {}", jwt("a", "p", 2)))]), program);
        assert_eq!(of(&[("sec-websocket-protocol", &in_protocol)]), program);
        for other in [
            of(&[("authorization", &bearer(&jwt("b", "p", 1)))]),
            of(&[("authorization", &bearer(&jwt("a", "q", 1)))]),
            of(&[("authorization", &first), ("impersonate-user", "u")]),
            of(&[("authorization", "Bearer opaque")]),
            of(&[]),
        ] {
            assert_ne!(other.id, program.id);
        }
        let command = of(&[("authorization", &first), ("kubectl-session", "1")]);
        assert!(command.id != program.id && command.parent == Some(program.id));
    }
}
