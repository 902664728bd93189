//! What is known of how helm keeps its releases.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::Value;

use super::body::{Document, Kind, Schema, field};
use super::encoding::Encoding;
use super::fields::{items, text};
use super::object::Owner;
use super::request::Resource;
use super::yaml;

/// A record holds at most 1 MiB, and manifests shrink to about a twentieth.
const MAX_RELEASE: u64 = 64 << 20;

/// helm keeps 10 records of a release, unless it is told otherwise.
const MAX_RECORDS: usize = 1000;

/// How its User-Agent begins.
pub const AGENT: &str = "Helm/";

/// The label that it puts on each object of a release.
pub const MANAGED: &str = "app.kubernetes.io/managed-by=Helm";

/// How the name of each record begins.
pub const RECORD_PREFIX: &str = "sh.helm.release.v1.";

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
    let rest = object.name.strip_prefix(RECORD_PREFIX).filter(|_| is_storage)?;
    Some(rest.rsplit_once(".v").map_or(rest, |(release, _)| release))
}

/// Whether it is helm that asks about one of its records.
pub fn is_its_own_record(user_agent: &str, object: Resource<'_>) -> bool {
    user_agent.starts_with(AGENT) && is_record(object)
}

/// Whether it is the record of an install, an upgrade or a rollback that is under way.
pub fn is_pending(record: &Value) -> bool {
    record["metadata"]["labels"]["status"].as_str().is_some_and(|status| status.starts_with("pending-"))
}

/// The name of a record, and those that the earlier revisions of its release would have.
pub fn records_up_to(name: &str) -> impl Iterator<Item = String> {
    let (stem, revision) = name.rsplit_once(".v").unwrap_or_default();
    let revisions = (1..=revision.parse::<u32>().unwrap_or(0)).rev().take(MAX_RECORDS);
    revisions.map(move |revision| format!("{stem}.v{revision}"))
}

/// helm deletes such an object only when it has run, or to make it again.
pub fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/hook"].is_string()
}

/// The release in a record's `data.release`.
pub fn release_json(encoded: &[u8]) -> Option<Vec<u8>> {
    let once = BASE64_STANDARD.decode(encoded).ok()?;
    // helm encodes it, and JSON does so again if the record is a Secret.
    let zipped = BASE64_STANDARD.decode(&once).unwrap_or(once);
    let mut json = Vec::new();
    GzDecoder::new(&zipped[..]).take(MAX_RELEASE).read_to_end(&mut json).ok()?;
    Some(json)
}

/// What an uninstall deletes, each object with its namespace, from the body that writes the release's record.
pub fn uninstalled_by(encoding: Option<Encoding>, record: Bytes) -> Option<Vec<(String, Owner)>> {
    #[derive(Deserialize)]
    struct Release {
        namespace: String,
        manifest: String,
    }
    const RECORD: Schema = &[field(2, "data", Kind::TextMap)];
    let record = Document::read(encoding, record, RECORD).ok()?;
    let json = release_json(record.fields()["data"]["release"].as_str()?.as_bytes())?;
    let Release { namespace, manifest } = super::json::from_slice(&json).ok()?;
    // helm splits the manifest in the same plain way.
    let documents = manifest.split("\n---").filter_map(|document| yaml::manifest::read(document).ok());
    let objects =
        documents.flat_map(|it| if it["items"].is_array() { items(&it["items"]).to_vec() } else { vec![it] });
    let is_kept = |it: &Value| {
        text(&it["metadata"]["annotations"]["helm.sh/resource-policy"]).trim().eq_ignore_ascii_case("keep")
    };
    let named = |object: Value| {
        let [api_version, kind, name] = [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]]
            .map(|it| text(it).to_owned());
        let own = object["metadata"]["namespace"].as_str().filter(|own| !own.is_empty());
        (own.unwrap_or(&namespace).to_owned(), Owner { api_version, kind, name, ..Owner::default() })
    };
    Some(objects.filter(|it| it.is_object() && !is_kept(it)).map(named).collect())
}
