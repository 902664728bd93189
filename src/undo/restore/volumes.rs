//! Claims and their volumes: the one place where an undo can save data, or lose it.

use serde_json::{Value, json};

use super::api::Api;
use super::managers;
use super::manifest::remove;
use super::outcome::{Change, Fate};
use super::saved::{Saved, is_terminating};
use crate::cluster::client::Rejected;
use crate::k8s::discovery::CLAIMS;
use crate::k8s::fields::text;
use crate::k8s::query::escape;
use crate::k8s::volume::goes_with_claim;

/// On a volume that an undo has set to Retain: its own policy. It is in the cluster so that any later undo finds it.
const OWN_POLICY: &str = "kubepawl/reclaim-policy";
/// Beside that, if the claim had gone already.
const CAME_LATE: &str = "kubepawl/retained-late";
const POLICY: &str = "persistentVolumeReclaimPolicy";
/// What a claim has from its binding.
pub const BINDING: [&str; 2] = ["/spec/volumeName", "/metadata/annotations"];
pub const ERASED: &str = "their data went with their claims";

/// The volume that a saved claim was bound to, or that a saved volume is.
pub fn name_of<'a>(saved: &'a Saved<'_>) -> Option<&'a str> {
    match saved.built_in() {
        CLAIMS => saved.body["spec"]["volumeName"].as_str().filter(|name| !name.is_empty()),
        "persistentvolumes" => Some(&saved.about.name),
        _ => None,
    }
}

fn url(name: &str) -> String {
    format!("/api/v1/persistentvolumes/{}", escape(name))
}

/// The claim that a volume names, whatever its UID.
async fn claim_of(api: &Api<'_>, volume: &Value) -> Result<Value, Rejected> {
    let [namespace, name] = ["namespace", "name"].map(|key| escape(text(&volume["spec"]["claimRef"][key])));
    Ok(api.get(&format!("/api/v1/namespaces/{namespace}/{CLAIMS}/{name}")).await?.unwrap_or_default())
}

/// As whoever wrote the policy, so that the volume gets no new manager.
async fn patch(api: &Api<'_>, volume: &Value, annotations: Value, spec: Value) -> Result<Value, Rejected> {
    let owns_policy = |entry: &&Value| entry["fieldsV1"]["f:spec"][format!("f:{POLICY}")].is_object();
    let author = managers::of(volume).iter().find(owns_policy).map_or("kubepawl", |it| text(&it["manager"]));
    let patch =
        json!({"metadata": {"uid": volume["metadata"]["uid"], "annotations": annotations}, "spec": spec});
    api.patch_as(&url(text(&volume["metadata"]["name"])), author, &patch).await
}

/// Sets the volume to Retain, if it would be erased with the saved claim. Returns whether its data is surely safe by that.
pub async fn retain(api: &Api<'_>, saved: &Saved<'_>) -> Result<bool, Rejected> {
    let Some(name) = name_of(saved) else { return Ok(false) };
    let volume = api.get(&url(name)).await?.unwrap_or_default();
    let claim = &volume["spec"]["claimRef"]["uid"];
    let is_its_own = match saved.built_in() {
        CLAIMS => *claim == saved.about.uid,
        _ => claim.is_string() && volume["metadata"]["uid"] == saved.about.uid && is_terminating(&volume),
    };
    if !is_its_own || !goes_with_claim(&volume) {
        return Ok(is_its_own && volume["metadata"]["annotations"][CAME_LATE].is_null());
    }
    let (policy, is_bound) = (&volume["spec"][POLICY], volume["status"]["phase"] == "Bound");
    // The recycler starts at once, and leaves the volume looking sound.
    if !is_bound && policy == "Recycle" {
        return Ok(false);
    }
    // Nothing erases a volume before it is released, so the phase that the write itself saw tells.
    let marks = json!({OWN_POLICY: policy, CAME_LATE: (!is_bound).then_some("true")});
    let is_in_time =
        patch(api, &volume, marks, json!({POLICY: "Retain"})).await?["status"]["phase"] == "Bound";
    if is_bound && !is_in_time {
        patch(api, &volume, json!({CAME_LATE: "true"}), json!({})).await?;
    }
    Ok(is_in_time)
}

/// What has become of a claim's volume.
#[derive(Debug, PartialEq)]
enum Volume {
    /// It still names an old claim of this name.
    Released,
    Free,
    Gone,
    Anothers,
}

fn state(volume: &Value, namespace: &str, claim: &str) -> Volume {
    let bound_to = &volume["spec"]["claimRef"];
    let is_released = bound_to["uid"].is_string();
    if volume.is_null() || is_terminating(volume) {
        Volume::Gone
    } else if !bound_to.is_null() && (bound_to["name"] != claim || bound_to["namespace"] != namespace) {
        Volume::Anothers
    // A recycled volume stays, but empty and with no word of its claim.
    } else if volume["spec"][POLICY] == "Recycle" && bound_to.is_null()
        || is_released && goes_with_claim(volume)
    {
        Volume::Gone
    } else if is_released {
        Volume::Released
    } else {
        Volume::Free
    }
}

/// Frees the claim's volume for it. If there is none to have, takes it out of `manifest` and says why.
pub async fn free_for(
    api: &Api<'_>,
    claim: &Saved<'_>,
    manifest: &mut Value,
) -> Result<Option<String>, Rejected> {
    let Some(name) = name_of(claim) else { return Ok(None) };
    let volume = api.get(&url(name)).await?.unwrap_or_default();
    let lost = match state(&volume, &claim.about.namespace, &claim.about.name) {
        Volume::Free => return Ok(None),
        // The volume stays reserved for the name.
        Volume::Released => {
            let freed = json!({"claimRef": {"uid": null, "resourceVersion": null}});
            return patch(api, &volume, json!({}), freed).await.map(|_| None);
        }
        lost => lost,
    };
    remove(manifest, "/spec", &["volumeName"]);
    remove(manifest, "/metadata/annotations", &["volume.kubernetes.io/selected-node"]);
    Ok(Some(loss_in_words(name, &lost)))
}

/// What [`free_for`] would say after [`retain`], with nothing changed.
pub async fn loss(api: &Api<'_>, claim: &Saved<'_>) -> Option<String> {
    let name = name_of(claim)?;
    let mut volume = api.get(&url(name)).await.ok()?.unwrap_or_default();
    let can_be_retained = volume["spec"][POLICY] != "Recycle" || volume["status"]["phase"] == "Bound";
    if volume["spec"]["claimRef"]["uid"] == claim.about.uid && can_be_retained {
        volume["spec"][POLICY] = "Retain".into();
    }
    let state = state(&volume, &claim.about.namespace, &claim.about.name);
    matches!(state, Volume::Gone | Volume::Anothers).then(|| loss_in_words(name, &state))
}

fn loss_in_words(name: &str, lost: &Volume) -> String {
    let fate = if *lost == Volume::Anothers { "is another claim's now" } else { "was erased or deleted" };
    format!("its volume {name} {fate}")
}

/// Ties a volume that was deleted to its claim. Returns what the user must know.
pub async fn before_volume(
    api: &Api<'_>,
    saved: &Saved<'_>,
    manifest: &mut Value,
    was_retained: bool,
) -> Option<Change> {
    let (old, is_erasable) = (&saved.body["spec"]["claimRef"]["uid"], goes_with_claim(&saved.body));
    old.as_str()?;
    let claim = claim_of(api, &saved.body).await.unwrap_or_default();
    // A claim that has lost its volume takes it back only if it names that claim's UID.
    if claim["spec"]["volumeName"] == saved.about.name && !is_terminating(&claim) {
        manifest["spec"]["claimRef"]["uid"] = claim["metadata"]["uid"].clone();
    } else if saved.body["status"]["phase"] != "Bound" && !is_erasable {
        manifest["spec"]["claimRef"]["uid"] = old.clone();
    }
    let text = "its claim was deleted too, so its storage may have been erased; check its data";
    (is_erasable && !was_retained && claim["metadata"]["uid"] != *old).then(|| Change::new(text, &[]))
}

/// Of a volume that was expected to go with its claim. It is never created, since it would point at nothing.
pub async fn fate_of_erased(api: &Api<'_>, saved: &Saved<'_>) -> Result<Fate, Rejected> {
    let (live, was) = (api.get(&saved.url()).await?.unwrap_or_default(), &saved.body["spec"]["claimRef"]);
    let is_emptied = live["spec"][POLICY] == "Recycle" && live["status"]["phase"] != "Bound";
    let is_kept = live["metadata"]["uid"] == saved.about.uid
        && !is_terminating(&live)
        && ["namespace", "name"].iter().all(|key| live["spec"]["claimRef"][key] == was[key]);
    Ok(if is_kept && !is_emptied { Fate::AlreadyThere } else { Fate::Lost(ERASED.into()) })
}

/// Gives a retained volume its own policy again, once a claim that is there to stay has it.
pub async fn put_policy_back(api: &Api<'_>, claim: &Value) -> Vec<Change> {
    let name = text(&claim["spec"]["volumeName"]);
    let Ok(Some(volume)) = api.get(&url(name)).await else { return Vec::new() };
    let marks = &volume["metadata"]["annotations"];
    let Some(policy) = marks[OWN_POLICY].as_str() else { return Vec::new() };
    let is_bound = volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"] && !is_terminating(&volume);
    let unmarked = json!({OWN_POLICY: null, CAME_LATE: null});
    let is_put_back = is_bound && patch(api, &volume, unmarked, json!({POLICY: policy})).await.is_ok();
    let late =
        format!("pv/{name} was released before undo retained it, so erasing may have begun; check its data");
    let kept = format!("pv/{name} has the reclaim policy Retain, and had {policy}");
    let texts = [marks[CAME_LATE].is_string().then_some(late), (!is_put_back).then_some(kept)];
    texts.into_iter().flatten().map(|text| Change::new(text, &[])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_gets_its_volume_only_if_that_has_its_data_and_no_other_claim() {
        let own = json!({"namespace": "n", "name": "c", "uid": "1"});
        let cases = [
            ("Retain", own.clone(), Volume::Released),
            ("Retain", Value::Null, Volume::Free),
            ("Retain", json!({"namespace": "other", "name": "c"}), Volume::Anothers),
            ("Delete", own.clone(), Volume::Gone),
            ("Delete", json!({"namespace": "n", "name": "c"}), Volume::Free),
            ("Recycle", own, Volume::Gone),
            ("Recycle", Value::Null, Volume::Gone),
        ];
        for (policy, claim, expected) in cases {
            let metadata = json!({"annotations": {"pv.kubernetes.io/provisioned-by": "d"}});
            let volume =
                json!({"metadata": metadata, "spec": {POLICY: policy, "claimRef": claim, "nfs": {}}});
            assert_eq!(state(&volume, "n", "c"), expected, "{volume}");
        }
    }
}
