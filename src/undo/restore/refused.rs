//! What a refused object can do without: that which the server or admission filled in, and will fill in again.

use http::StatusCode;
use json_patch::jsonptr::PointerBuf;
use json_patch::{PatchOperation, RemoveOperation};
use serde_json::Value;

use super::compare::is_under;
use super::managers;
use super::manifest::remove;
use super::outcome::Change;
use crate::cluster::client::Rejected;

/// Takes something out of `manifest`, so that another create is worth trying. `None` if there is nothing to take.
///
/// A refusal that names no field may pass by itself, so it costs the object its filled-in fields only on the last try.
pub fn give_up(
    manifest: &mut Value,
    managers: &[Value],
    rejected: &Rejected,
    is_last_try: bool,
) -> Option<Vec<Change>> {
    let named: Vec<_> = rejected.fields.iter().map(|field| pointer(field)).collect();
    if let Some(change) = give_up_taken(manifest, rejected, &named) {
        return Some(vec![change]);
    }
    let refusals = [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY];
    let all =
        managers::filled_in(managers, manifest).filter(|_| refusals.into_iter().any(|it| rejected.is(it)))?;
    let is_named = |path: &&PointerBuf| {
        named.iter().any(|field| is_under(field, path.as_str()) || is_under(path.as_str(), field))
    };
    let blamed: Vec<_> = all.iter().filter(is_named).cloned().collect();
    let dropped = if blamed.is_empty() && is_last_try { all } else { blamed };
    // From the end, so that the indexes of the others hold.
    let removals: Vec<_> =
        dropped.into_iter().rev().map(|path| PatchOperation::Remove(RemoveOperation { path })).collect();
    // They may well be filled in as before. If not, the comparison names them.
    (!removals.is_empty() && json_patch::patch(manifest, &removals).is_ok()).then(Vec::new)
}

/// From `spec.ports[0].nodePort`.
fn pointer(field: &str) -> String {
    format!("/{}", field.replace(['.', '['], "/").replace(']', ""))
}

/// A Service gives up an address or a port that is taken, even one that its author chose.
fn give_up_taken(manifest: &mut Value, rejected: &Rejected, named: &[String]) -> Option<Change> {
    if manifest["apiVersion"] != "v1" || manifest["kind"] != "Service" {
        return None;
    }
    // For this one the apiserver answers 500, and names no field.
    let health_check = ["/spec/healthCheckNodePort".to_owned()];
    let named = if rejected.is(StatusCode::INTERNAL_SERVER_ERROR) { &health_check } else { named };
    named.iter().find_map(|path| {
        let (parent, keys, what) = match path.rsplit_once('/')? {
            _ if path.starts_with("/spec/clusterIP") => {
                ("/spec", vec!["clusterIP", "clusterIPs"], "cluster IP")
            }
            (parent, key @ ("nodePort" | "healthCheckNodePort")) => (parent, vec![key], "node port"),
            _ => return None,
        };
        let explains: Vec<_> = keys.iter().map(|key| format!("{parent}/{key}")).collect();
        let old = manifest.pointer(&explains[0])?.to_string().replace('"', "");
        remove(manifest, parent, &keys);
        Some(Change { text: format!("its {what} {old} is taken, so it has a new one"), explains })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refused_object_gives_up_what_is_blamed_then_all_that_was_filled_in_and_never_its_authors_fields() {
        let spec = json!({"own": 1, "a": {"b": 1}, "clusterIP": "x", "healthCheckNodePort": 1});
        let managers = [json!({"apiVersion": "v1", "fieldsV1": {"f:spec": {"f:own": {}}}})];
        // The kind, the status, the field that it names, whether it is the last try, and the keys that stay.
        let cases = [
            ("Service", 422, "spec.clusterIPs", false, Some("a healthCheckNodePort own")),
            ("Service", 500, "", false, Some("a clusterIP own")),
            ("Pod", 422, "spec.a.b", false, Some("clusterIP healthCheckNodePort own")),
            ("Pod", 422, "spec.own", false, None),
            ("Pod", 403, "", false, None),
            ("Pod", 403, "", true, Some("own")),
            ("Pod", 500, "", true, None),
        ];
        for (kind, status, field, is_last_try, expected) in cases {
            let mut manifest = json!({"apiVersion": "v1", "kind": kind, "spec": spec});
            let fields = field.split_whitespace().map(String::from).collect();
            let rejected =
                Rejected { status: StatusCode::from_u16(status).ok(), message: String::new(), fields };
            let kept = give_up(&mut manifest, &managers, &rejected, is_last_try).map(|_| {
                manifest.sort_all_objects();
                manifest["spec"].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
            });
            assert_eq!(kept.as_deref(), expected, "{kind} {status} {field}");
        }
    }
}
