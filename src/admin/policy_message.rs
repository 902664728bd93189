//! Between a policy document and its protobuf message, by reflection, so that a new key needs no code here.
//!
//! pbjson would give protobuf's own JSON, with `MODE_WARN` and `3600s`. A policy says `warn` and `1h`.

use std::sync::LazyLock;

use prost_reflect::{
    DescriptorPool, DynamicMessage, EnumDescriptor, Kind, MessageDescriptor, Value as Field,
};
use serde_json::Value;

use super::pb;
use crate::policy::Policy;
use crate::policy::rules::units::{Period, Size};

const DURATION: &str = "google.protobuf.Duration";

fn descriptor() -> Option<MessageDescriptor> {
    static POOL: LazyLock<Option<DescriptorPool>> =
        LazyLock::new(|| DescriptorPool::decode(pb::DESCRIPTORS).ok());
    POOL.as_ref()?.get_message_by_name("kubepawl.admin.v1.Policy")
}

pub fn from_policy(policy: &Policy) -> pb::Policy {
    from_document(&policy.to_json())
}

/// Keys that the document lacks stay unset.
pub fn from_document(document: &Value) -> pb::Policy {
    let message = descriptor().map(|descriptor| message(descriptor, document));
    let mut policy: pb::Policy = message.and_then(|message| message.transcode_to().ok()).unwrap_or_default();
    // Protobuf cannot tell an empty list from none.
    if let Some(protect) = policy.rules.as_mut().and_then(|rules| rules.protect.as_mut()) {
        protect.no_guards = document["rules"]["protect"]["guards"].as_array().is_some_and(Vec::is_empty);
    }
    policy
}

/// Unset fields are left out, so they get their defaults. Nothing is validated here: `policy::read` does that.
pub fn to_document(policy: &pb::Policy) -> Value {
    let Some(mut message) = descriptor().map(DynamicMessage::new) else { return Value::Null };
    let mut document = message.transcode_from(policy).map_or(Value::Null, |()| document(&message));
    if let Some(Value::Object(protect)) = document.pointer_mut("/rules/protect")
        && protect.shift_remove("noGuards").is_some()
    {
        protect.entry("guards").or_insert(Value::Array(Vec::new()));
    }
    document
}

/// A duration as a policy would write it. One that is negative, or finer than a millisecond, keeps protobuf's form,
/// which `policy::read` refuses.
pub fn duration_text(duration: prost_types::Duration) -> String {
    match std::time::Duration::try_from(duration) {
        Ok(length) if length.subsec_nanos() % 1_000_000 == 0 => Period(length).to_string(),
        _ => duration.to_string(),
    }
}

fn message(descriptor: MessageDescriptor, document: &Value) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for described in descriptor.fields() {
        if let Some(value) = field(&described.kind(), &document[described.json_name()]) {
            message.set_field(&described, value);
        }
    }
    message
}

fn field(kind: &Kind, value: &Value) -> Option<Field> {
    Some(match (kind, value) {
        (_, Value::Array(items)) => Field::List(items.iter().filter_map(|item| field(kind, item)).collect()),
        (Kind::Message(descriptor), Value::Object(_)) => Field::Message(message(descriptor.clone(), value)),
        (Kind::Message(descriptor), Value::String(text)) => {
            let duration = prost_types::Duration::try_from(text.parse::<Period>().ok()?.0).ok()?;
            let mut message = DynamicMessage::new(descriptor.clone());
            message.transcode_from(&duration).ok()?;
            Field::Message(message)
        }
        (Kind::Enum(descriptor), Value::String(text)) => {
            let mut numbers = descriptor.values().map(|value| value.number());
            Field::EnumNumber(
                numbers.find(|number| spelling(descriptor, *number).eq_ignore_ascii_case(text))?,
            )
        }
        (Kind::Int64, Value::String(size)) => Field::I64(size.parse::<Size>().ok()?.0.try_into().ok()?),
        (Kind::Int32, _) => Field::I32(value.as_i64()?.try_into().ok()?),
        (Kind::Bool, _) => Field::Bool(value.as_bool()?),
        (Kind::String, _) => Field::String(value.as_str()?.into()),
        _ => return None,
    })
}

fn document(message: &DynamicMessage) -> Value {
    message.fields().map(|(field, set)| (field.json_name().to_owned(), value(&field.kind(), set))).collect()
}

fn value(kind: &Kind, field: &Field) -> Value {
    match (kind, field) {
        (_, Field::List(items)) => items.iter().map(|item| value(kind, item)).collect(),
        (Kind::Message(descriptor), Field::Message(message)) => match descriptor.full_name() {
            DURATION => message.transcode_to().ok().map(duration_text).into(),
            _ => document(message),
        },
        (Kind::Enum(descriptor), Field::EnumNumber(number)) => spelling(descriptor, *number).into(),
        (_, Field::Bool(flag)) => (*flag).into(),
        (_, Field::I32(number)) => (*number).into(),
        (_, Field::I64(number)) => (*number).into(),
        (_, Field::String(text)) => text.as_str().into(),
        _ => Value::Null,
    }
}

/// `MODE_WARN` is `warn`. An unknown number stays as it is, for the reader to refuse.
fn spelling(descriptor: &EnumDescriptor, number: i32) -> String {
    let Some(value) = descriptor.get_value(number) else { return number.to_string() };
    let unspecified = descriptor.default_value();
    let prefix = unspecified.name().trim_end_matches("UNSPECIFIED");
    value.name().trim_start_matches(prefix).replace('_', "").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::engine::Rules;
    use crate::policy::{Defaults, read};

    fn through_the_wire(policy: &Policy) -> Policy {
        Defaults::Personal.read_json(&to_document(&from_policy(policy))).unwrap()
    }

    #[test]
    fn every_rule_has_its_message() {
        let scope = "mode: observe, match: [{namespaces: [a], resources: [pods]}], except: [{names: [b], userAgents: [c], contexts: [d]}]";
        for name in Rules::NAMES {
            let policy = read::from_bytes(format!("rules: {{{name}: {{{scope}}}}}").as_bytes()).unwrap();
            assert_eq!(through_the_wire(&policy), policy, "{name}");
        }
    }

    #[test]
    fn every_key_survives_the_wire() {
        let text = "warnings: false
events: true
rules:
  jobDeadline: {seconds: 9}
  gracePeriod: {minSeconds: 2, stuckAfter: 1500ms, allowKubectlForce: true}
  uidPrecondition: {remember: 3s, settle: 0s, fromWatches: false, onUnknown: deny}
  undo: {mode: warn, keep: 1h, maxBytes: 3Mi, secrets: true, onFailure: deny}
  protect: {guards: [{name: g, against: [scaleToZero, removeFinalizers], message: m, wait: 4s, onlyWithData: true, exceptOwn: true,
    onUnreadable: forward, match: [{labels: [a=b], annotations: [c]}]}]}
  deleteBudget: {limits: [{name: l, message: m, shared: true, each: workload, max: 0, per: 5h, latch: true, match: [{names: [d]}], except: [{names: [e]}]}]}
cache: {discovery: {enabled: false, ttl: 6s, maxBytes: 7Ki, lastKnownGood: 8s}, namespaceProbe: {enabled: false}}";
        let policy = Defaults::Personal.read(text.as_bytes()).unwrap();
        assert_eq!(through_the_wire(&policy), policy);
        assert_eq!(
            Defaults::Sidecar.read_json(&to_document(&pb::Policy::default())).unwrap(),
            Policy::default()
        );
    }
}
