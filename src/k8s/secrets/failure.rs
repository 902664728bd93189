//! The apiserver's errors. That of a bad patch quotes the whole patched object, and admission may quote any of it.

use http::StatusCode;
use serde_json::{Value, json};

use crate::k8s::fields::{items, text};
use crate::k8s::json;
use crate::k8s::status::told;

const WITHHELD: &str =
    "the apiserver rejected this, and its words are withheld because they may quote a hidden value";

/// The Status to show in place of the answer to a failed change of a Secret. `None` if the answer quotes no object.
pub fn without_quotes(code: StatusCode, answer: &[u8]) -> Option<Value> {
    let status: Value = json::from_slice(answer).unwrap_or_default();
    let message = text(&status["message"]);
    // RBAC and an outer proxy refuse before they look at the object.
    let is_about_the_caller = message.contains(" is forbidden: User \"") || message.starts_with(&told(""));
    if matches!(code.as_u16(), 401 | 404 | 405 | 409 | 415 | 429) || code == 403 && is_about_the_caller {
        return None;
    }
    let (details, message) = (&status["details"], told(WITHHELD));
    let cause =
        |it: &Value| json!({"reason": text(&it["reason"]), "field": text(&it["field"]), "message": message});
    let causes: Vec<_> = items(&details["causes"]).iter().map(cause).collect();
    Some(json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "message": message,
        "reason": text(&status["reason"]), "code": code.as_u16(),
        "details": {"name": text(&details["name"]), "kind": text(&details["kind"]), "causes": causes},
    }))
}
