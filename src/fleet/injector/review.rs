//! Answers an AdmissionReview. A pod is always allowed; a policy only if it is valid.

use base64::prelude::*;
use serde_json::{Value, json};

use super::api::room_in;
use super::assignment::{self, CONFIG_MAP};
use super::health::Health;
use super::pod;
use super::policies::Policies;
use super::settings::Settings;
use crate::cluster::client::Client;
use crate::cluster::upstream::Upstream;
use crate::fleet::manifest::sidecar_position;
use crate::k8s::status::told;
use crate::policy::{lint, read};

/// All of a pod that injection changes.
const PARTS: [&str; 5] = [
    "/metadata/labels",
    "/metadata/annotations",
    "/spec/initContainers",
    "/spec/containers",
    "/spec/volumes",
];

/// What a review is answered from.
pub struct Reviewer {
    pub settings: Settings,
    pub policies: Policies,
    pub health: Health,
    pub upstream: Upstream,
}

impl Reviewer {
    /// `None` if it is not a review.
    pub async fn answer(&self, body: &[u8]) -> Option<Value> {
        let review: Value = crate::k8s::json::from_slice(body).ok()?;
        let (request, object) = (&review["request"], &review["request"]["object"]);
        let mut response = json!({"uid": request["uid"].as_str()?, "allowed": true});
        let is_map = |key: &str| object["metadata"][key].is_object() || object["metadata"][key].is_null();
        if !(object["metadata"].is_object() && is_map("labels") && is_map("annotations")) {
            return None;
        }
        let (namespace, policies) = (request["namespace"].as_str()?, self.policies.known()?);
        let mut notes = Vec::new();
        if object["kind"] == "Pod" && request["operation"] == "CREATE" {
            let room = room_in(&Client::own(&self.upstream).patient(), namespace).await;
            let admitted;
            (admitted, notes) = pod::admit(object, namespace, &policies, &room, &self.settings);
            if admitted != *object {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = BASE64_STANDARD.encode(patch(object, &admitted).to_string()).into();
                if request["dryRun"] != true {
                    self.health.count_admission(sidecar_position(&admitted["spec"]).is_some());
                }
            }
        } else if object["kind"] == "ConfigMap"
            && object["metadata"]["name"] == CONFIG_MAP
            // One that is invalid already must still be able to lose a finalizer.
            && (request["oldObject"].is_null() || request["oldObject"]["data"] != object["data"])
        {
            let is_the_fleets = namespace == self.settings.namespace;
            let warnings = |text: &str| {
                let overruled = if is_the_fleets { Vec::new() } else { policies.combine(text)?.notes };
                Ok([lint::warnings(&read::from_bytes(text.as_bytes())?), overruled].concat())
            };
            match assignment::read(object).and_then(warnings) {
                Ok(warnings) => notes = warnings,
                Err(error) => {
                    response["allowed"] = false.into();
                    response["status"] =
                        json!({"code": 400, "message": format!("the policy is invalid: {error:#}")});
                }
            }
        }
        // The apiserver drops a warning that has a control character.
        response["warnings"] = notes.iter().map(|note| told(note)).collect();
        Some(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }
}

/// `add` replaces a member that is there.
fn patch(before: &Value, after: &Value) -> Value {
    let changed = PARTS.into_iter().filter(|path| before.pointer(path) != after.pointer(path));
    changed.map(|path| json!({"op": "add", "path": path, "value": after.pointer(path)})).collect()
}
