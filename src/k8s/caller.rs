//! Who is asking, as a keyed digest, so that no credential is kept in a cache or a store.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName};
use siphasher::sip128::{Hasher128, SipHasher13};

/// The name of the kubectl command, such as `kubectl delete`.
pub const KUBECTL_COMMAND: HeaderName = HeaderName::from_static("kubectl-command");
/// A value that is new with each kubectl command.
pub const KUBECTL_SESSION: HeaderName = HeaderName::from_static("kubectl-session");
/// In nested `run`s, tells the outer proxy which command a request is part of. Nobody else can guess its value.
pub const COMMAND: HeaderName = HeaderName::from_static("kubepawl-command");

/// The User-Agent of our own requests.
pub const OWN_AGENT: &str = concat!("kubepawl/", env!("CARGO_PKG_VERSION"));

/// What joins a request to its entry in the audit log.
pub const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");

/// Credentials and impersonation: requests with one identity have the same rights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity(pub u128);

/// An identity, a User-Agent and a kubectl session: the requests of one command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caller(pub u128);

/// Whether the apiserver takes this header into account when it decides who is asking.
pub fn is_identity_header(name: &HeaderName) -> bool {
    name == AUTHORIZATION || name.as_str().starts_with("impersonate-")
}

impl Identity {
    pub fn of(headers: &HeaderMap) -> Self {
        Self::of_headers(headers, is_identity_header)
    }

    /// A digest of whom the caller acts as, apart from who it is.
    pub fn impersonation(headers: &HeaderMap) -> u128 {
        Self::of_headers(headers, |name| name != AUTHORIZATION && is_identity_header(name)).0
    }

    fn of_headers(headers: &HeaderMap, counts: impl Fn(&HeaderName) -> bool) -> Self {
        // Go sends headers in a random order. The order among one name's values does count.
        let digests = headers.keys().filter(|name| counts(name)).map(|name| {
            let values = headers.get_all(name).into_iter().map(|value| value.as_bytes());
            digest([name.as_str().as_bytes()].into_iter().chain(values))
        });
        Self(digests.fold(0, u128::wrapping_add))
    }
}

impl Caller {
    pub fn of(headers: &HeaderMap) -> Self {
        let identity = Identity::of(headers);
        let header = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
        Self(digest([&identity.0.to_le_bytes(), header(USER_AGENT), header(KUBECTL_SESSION)]))
    }
}

/// A header's first value. One that is absent, or not text, is empty.
pub fn header_text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("")
}

/// The user that a request asks to act as, cut to a length fit for a log. Empty if there is none.
pub fn impersonated_user(headers: &HeaderMap) -> String {
    let user = headers.get("impersonate-user").map_or(&[][..], |user| user.as_bytes());
    String::from_utf8_lossy(&user[..user.len().min(512)]).into()
}

/// A digest under a key that never leaves the process, so nobody can craft a collision.
pub fn digest<'a>(fields: impl IntoIterator<Item = &'a [u8]>) -> u128 {
    static KEYED: LazyLock<SipHasher13> = LazyLock::new(|| {
        let random = RandomState::new();
        SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1))
    });
    let mut hasher = *KEYED;
    for field in fields {
        hasher.write_usize(field.len());
        hasher.write(field);
    }
    hasher.finish128().as_u128()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(pairs: &[(&'static str, &str)]) -> (Identity, Caller) {
        let headers = pairs.iter().map(|(k, v)| (HeaderName::from_static(k), v.parse().unwrap())).collect();
        let identity = Identity::of(&headers);
        (identity, Caller::of(&headers))
    }

    #[test]
    fn rights_decide_the_identity_and_the_program_decides_the_caller() {
        let (token, user) = (("authorization", "Bearer a"), ("impersonate-user", "u"));
        let base = of(&[token, user]);
        assert_eq!(of(&[user, ("accept", "*/*"), token]), base);
        assert_ne!(of(&[token]).0, base.0);
        assert_ne!(of(&[token, ("impersonate-group", "u")]).0, base.0);
        assert_ne!(of(&[("authorization", "Bearer b"), user]).0, base.0);
        for header in [("user-agent", "x"), ("kubectl-session", "x")] {
            let other = of(&[token, user, header]);
            assert_eq!(other.0, base.0);
            assert_ne!(other.1, base.1);
        }
    }
}
