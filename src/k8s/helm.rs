//! What is known of how helm keeps its releases.

use serde_json::Value;

use super::request::Resource;

/// How its User-Agent begins.
pub const AGENT: &str = "Helm/";

/// The values of a record's `status` label during an uninstall, and after one that keeps history.
pub const UNINSTALLING: &str = "uninstalling";
pub const UNINSTALLED: &str = "uninstalled";

/// Whether it holds one revision of a release, and so the values of that release's Secrets.
pub fn is_record(object: Resource<'_>) -> bool {
    release_of(object).is_some()
}

/// The name of the release, if the object is one of its records: `web` for `sh.helm.release.v1.web.v3`.
pub fn release_of(object: Resource<'_>) -> Option<&str> {
    let is_storage = object.is("", "secrets") || object.is("", "configmaps");
    let rest = object.name.strip_prefix("sh.helm.release.v1.").filter(|_| is_storage)?;
    Some(rest.rsplit_once(".v").map_or(rest, |(release, _)| release))
}

/// helm deletes such an object only when it has run, or to make it again.
pub fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/hook"].is_string()
}
