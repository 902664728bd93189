//! Secrets as a client wrote them: in kubectl's record of the last apply, and in the manifests of a helm release.

use serde_json::Value;

use super::mask::{self, ENCODED_MASK, MASK};
use crate::k8s::{json, yaml};

/// Tools know their Secrets by these annotations, which hold only names.
const HARMLESS: [&str; 4] =
    ["meta.helm.sh/", "helm.sh/", "kubernetes.io/service-account.", "cert-manager.io/"];

pub fn is_harmless_annotation(key: &str) -> bool {
    HARMLESS.iter().any(|start| key.starts_with(start))
}

/// It stays a Secret in JSON, since `kubectl apply` learns from it which keys to remove.
pub fn last_applied(annotation: &str) -> String {
    match json::from_slice(annotation.as_bytes()) {
        Ok(mut secret @ Value::Object(_)) => {
            mask_secret(&mut secret);
            serde_json::to_string(&secret).unwrap_or_default() + "\n"
        }
        _ => MASK.into(),
    }
}

/// A field that is misspelt holds a value all the same, so only the known ones stay.
fn mask_secret(secret: &mut Value) {
    for (key, field) in secret.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "apiVersion" | "kind" | "type" | "immutable" => {}
            "metadata" => {
                let annotations = field.get_mut("annotations").and_then(Value::as_object_mut).into_iter();
                let doubtful = annotations.flatten().filter(|(key, _)| !is_harmless_annotation(key));
                doubtful.for_each(|(_, annotation)| mask::all_of(annotation, MASK));
            }
            "data" => mask::all_of(field, ENCODED_MASK),
            _ => mask::all_of(field, MASK),
        }
    }
}

/// Masks the Secrets at any depth, as in a List or in an operator's object. Says whether there were any.
fn mask_within(value: &mut Value) -> bool {
    if value["kind"] == "Secret" && (value["apiVersion"] == "v1" || value["apiVersion"].is_null()) {
        let before = value.clone();
        // A reference to a Secret has these two fields too, and its name is no secret.
        if value.get("metadata").is_some() || value.get("name").is_none() {
            mask_secret(value);
        }
        return *value != before;
    }
    let any = |found, inner| mask_within(inner) | found;
    match value {
        Value::Object(fields) => fields.values_mut().fold(false, any),
        Value::Array(items) => items.iter_mut().fold(false, any),
        _ => false,
    }
}

/// The documents of a release. Those that hold no Secret stay as they are.
pub fn documents(manifest: &str) -> String {
    // helm splits the manifest in the same plain way.
    manifest.split("\n---").map(document).collect::<Vec<_>>().join("\n---")
}

fn document(text: &str) -> String {
    if !text.contains("Secret") {
        return text.into();
    }
    let masked = match yaml::manifest::read(text) {
        Ok(mut object) => {
            // A Secret's comments go even if it has no values, since one may be a value that was commented out.
            if !mask_within(&mut object) && object["kind"] != "Secret" && !object.is_null() {
                return text.into();
            }
            if object.is_null() { format!("# {MASK}\n") } else { yaml::to_string(&object) }
        }
        Err(_) => format!("# {MASK}\n"),
    };
    let is_heading = |line: &&str| matches!(line.trim(), "" | "---") || line.starts_with("# Source: ");
    text.split_inclusive('\n').take_while(is_heading).chain([masked.as_str()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_documents_that_hold_a_secret_change() {
        let other = "\n# Source: a\nkind: Issuer # as written\nref: {apiVersion: v1, kind: Secret, name: db}";
        for secret in [
            "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {a: hunter2}",
            "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\n# stringData: {a: hunter2}",
            "apiVersion: v1\nkind: Secret\nmetadata: {annotations: {a: hunter2}}\nstringdata: {a: hunter2}",
            "kind: List\nitems: [{apiVersion: v1, kind: Secret, data: {a: hunter2}}]",
            "# kind: Secret\n# data: {a: hunter2}",
            "kind: Secret\ndata: {a: [hunter2",
        ] {
            let masked = documents(&format!("---\n# Source: b\n{secret}\n---{other}"));
            assert!(!masked.contains("hunter2"), "{masked}");
            assert!(masked.starts_with("---\n# Source: b\n") && masked.ends_with(other), "{masked}");
        }
    }
}
