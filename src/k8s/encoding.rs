//! The encodings that the apiserver speaks.

use http::HeaderMap;
use http::header::CONTENT_TYPE;

/// What a protobuf object starts with.
pub const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

/// The format of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Yaml,
    Cbor,
    Protobuf,
}

impl Encoding {
    /// No Content-Type means JSON. Case and parameters do not count.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        const KNOWN: [(&str, Encoding); 8] = [
            ("application/json", Encoding::Json),
            ("application/vnd.kubernetes.protobuf", Encoding::Protobuf),
            ("", Encoding::Json),
            ("application/yaml", Encoding::Yaml),
            ("application/apply-patch+yaml", Encoding::Yaml),
            ("application/cbor", Encoding::Cbor),
            ("application/cbor-seq", Encoding::Cbor),
            ("application/apply-patch+cbor", Encoding::Cbor),
        ];
        let media_type = media_type(headers)?;
        KNOWN.iter().find(|(name, _)| name.eq_ignore_ascii_case(media_type)).map(|(_, encoding)| *encoding)
    }
}

/// The forms of a PATCH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patch {
    Json,
    /// A JSON merge patch, or a strategic one.
    Merge,
    Apply,
}

impl Patch {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        match media_type(headers)?.strip_prefix("application/")? {
            "json-patch+json" => Some(Self::Json),
            "merge-patch+json" | "strategic-merge-patch+json" => Some(Self::Merge),
            other => other.starts_with("apply-patch+").then_some(Self::Apply),
        }
    }
}

/// Whether a PATCH is a server-side apply.
pub fn is_apply(headers: &HeaderMap) -> bool {
    Patch::of(headers) == Some(Patch::Apply)
}

fn media_type(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    // A parameter need not be text.
    str::from_utf8(value.split(|byte| *byte == b';').next()?).ok().map(str::trim)
}
