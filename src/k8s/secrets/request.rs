//! What a request may not do while Secrets are hidden, and how it asks for an answer that can be masked.

use http::header::{ACCEPT, ACCEPT_ENCODING, RANGE, SEC_WEBSOCKET_EXTENSIONS};
use http::{HeaderMap, HeaderValue};
use serde_json::Value;

use super::mask;
use crate::k8s::caller::header_text;
use crate::k8s::encoding::Encoding;
use crate::k8s::fields::{items, text};
use crate::k8s::request::RequestInfo;
use crate::k8s::{json, yaml};

const JSON: &str = "application/json";
/// Far more than a real object needs. Aliases could ask for any amount.
const MAX_YAML_MEMORY: usize = 16 << 20;

/// Why its URL alone rules a request out.
pub fn objection(info: &RequestInfo) -> Option<&'static str> {
    let (target, path) = (info.resource().unwrap_or_default(), info.path());
    let mentions =
        |path: &str| path.split('/').any(|part| matches!(part, "secrets" | "configmaps" | "token"));
    let behind_proxy = path.split_once("/proxy/api/").filter(|_| target.subresource == "proxy");
    if target.is("", "serviceaccounts") && target.subresource == "token" {
        Some("a token is a credential")
    } else if !info.has_clean_path() && mentions(path) || behind_proxy.is_some_and(|(_, rest)| mentions(rest))
    {
        Some("its URL may lead to a Secret in a way that cannot be followed")
    } else if path.trim_start_matches('/').split('/').next() == Some("logs") {
        Some("the apiserver's own logs may hold Secrets")
    } else {
        None
    }
}

/// Whether a write would store a mask. A helm release within it is not looked into.
pub fn has_mask(headers: &HeaderMap, body: &[u8]) -> bool {
    let decoded = || match Encoding::of(headers) {
        Some(Encoding::Protobuf | Encoding::Cbor) => None,
        Some(Encoding::Yaml) => json::from_slice(body).ok().or_else(|| {
            let documents = yaml::parse_within(str::from_utf8(body).ok()?, MAX_YAML_MEMORY).ok()?;
            Some(documents.first()?.to_json())
        }),
        // A patch's type is none of these.
        _ => body.contains(&b'\\').then(|| json::from_slice(body).ok()).flatten(),
    };
    mask::is_in(body) || decoded().is_some_and(|document: Value| mask::is_in_value(&document))
}

/// Whether it is a JSON patch that could copy a value to where it is shown, or tell if a guess is right.
pub fn patch_reads_values(body: &[u8]) -> bool {
    let is_blind = |step: &Value| match text(&step["op"]) {
        "add" | "remove" | "replace" => true,
        "test" => {
            text(&step["path"]).strip_prefix("/metadata/").is_some_and(|it| !it.starts_with("annotations"))
        }
        _ => false,
    };
    body.trim_ascii_start().starts_with(b"[")
        && !json::from_slice::<Value>(body).is_ok_and(|steps| items(&steps).iter().all(is_blind))
}

/// Asks for the same forms, such as a Table, but in JSON. Clients that prefer another encoding go by the answer's.
pub fn ask_for_json(headers: &mut HeaderMap) {
    let ranges =
        headers.get_all(ACCEPT).into_iter().flat_map(|list| list.to_str()).flat_map(|it| it.split(','));
    let in_json = |range: &str| {
        // The apiserver answers a wildcard in JSON, and ranks it below the other ranges.
        if range.contains('*') {
            return range.to_owned();
        }
        let parameters = range.split(';').skip(1).filter(|it| !it.trim().starts_with("stream="));
        [JSON].into_iter().chain(parameters).collect::<Vec<_>>().join(";")
    };
    let accept = ranges.map(in_json).collect::<Vec<_>>().join(",");
    let accept = HeaderValue::try_from(accept).ok().filter(|accept| !accept.is_empty());
    headers.insert(ACCEPT, accept.unwrap_or(HeaderValue::from_static(JSON)));
    let takes_gzip = header_text(headers, ACCEPT_ENCODING).contains("gzip");
    for name in [ACCEPT_ENCODING, RANGE, SEC_WEBSOCKET_EXTENSIONS] {
        headers.remove(name);
    }
    headers.extend(takes_gzip.then(|| (ACCEPT_ENCODING, HeaderValue::from_static("gzip"))));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::request::tests::info;

    #[test]
    fn a_url_is_ruled_out_if_its_answer_would_be_a_credential_or_could_not_be_masked() {
        for (line, is_ruled_out) in [
            ("GET /api/v1/namespaces/n/secrets/a/", false),
            ("GET /api/v1/namespaces/secrets/services/a/proxy/api/v1/query", false),
            ("POST /api/v1/namespaces/n/serviceaccounts/a/token", true),
            ("GET /api/v1/namespaces/n/configmaps/../secrets/a", true),
            ("GET /api/v1//secrets", true),
            ("GET /apis/a.io/v1/clusters/b/proxy/api/v1/secrets", true),
            ("GET /logs/audit.log", true),
        ] {
            assert_eq!(objection(&info(line)).is_some(), is_ruled_out, "{line}");
        }
    }
}
