//! Cases for `protect`.

use std::sync::Arc;

use super::*;
use crate::k8s::discovery::{Kind, VOLUMES};
use crate::k8s::graph::Item;
use crate::k8s::impact::{Gone, Impact, Link, Unknown};
use crate::k8s::object::Metadata;
use crate::policy::rules::cases::request;
use crate::policy::rules::facts::{Found, Trial};

fn protect(guards: &str) -> Protect {
    let text = format!("rules: {{protect: {{guards: [{guards}]}}}}");
    crate::policy::read::from_bytes(text.as_bytes()).unwrap().rules.protect.settings
}

fn kind(plural: &str, kind: &str) -> Arc<Kind> {
    Kind { name: plural.into(), plural: plural.into(), kind: kind.into(), ..Kind::default() }.into()
}

/// Each object's UID is its name.
fn shop() -> Impact {
    let gone = |kind: Arc<Kind>, name: &str, link, cause| {
        let namespace = if link == Link::Contained { "shop" } else { "" }.into();
        let metadata = Metadata { name: name.into(), uid: name.into(), namespace, ..Metadata::default() };
        Gone { item: Item { kind, metadata }.into(), link, cause }
    };
    let mut all = vec![gone(kind("namespaces", "Namespace"), "shop", Link::Named, None)];
    all.extend(["orders", "ledger"].map(|it| {
        gone(kind("persistentvolumeclaims", "PersistentVolumeClaim"), it, Link::Contained, Some(0))
    }));
    all.extend(["a", "b"].map(|it| gone(kind("pods", "Pod"), it, Link::Contained, Some(0))));
    all.push(gone(kind("secrets", "Secret"), "s", Link::Contained, Some(0)));
    all.extend([1, 2].map(|claim| {
        gone(kind(VOLUMES, "PersistentVolume"), &format!("v{claim}"), Link::Volume, Some(claim))
    }));
    Impact { gone: all, ..Impact::default() }
}

/// The refusal, or else the other findings.
fn verdict(rule: &Protect, request: &Request, facts: &Facts) -> String {
    let findings = rule.check(Case { request, facts, scope: &Scope::default() });
    let text = |finding| match finding {
        Finding::Refuse(status) => Some(status.message),
        Finding::Pass(_) => Some("lifted".into()),
        Finding::Note(_) => Some("note".into()),
        _ => None,
    };
    findings.into_iter().filter_map(text).collect()
}

#[test]
fn a_refusal_says_who_holds_what_and_how_to_go_ahead_unless_locked() {
    let rule = protect("{name: data, match: [{resources: [ns, pvc, pv]}], message: Ask first}");
    let mut request = request("DELETE /api/v1/namespaces/shop", "");
    request.contexts = ["my prod".to_owned()].into();
    let facts = Facts { impact: Found::Yes(shop().into()), ..Facts::default() };
    let held = "my prod: guard \"data\" protects namespace/shop. With it go 2 Pods, 1 Secret and 2 guarded objects: \
        pvc/orders, pvc/ledger (their volumes would be erased). Ask first.";
    assert_eq!(
        verdict(&rule, &request, &facts),
        format!("{held} To go ahead: kubepawl allow namespace/shop --context 'my prod' --action delete")
    );
    request.is_locked = true;
    assert_eq!(verdict(&rule, &request, &facts), held);
}

#[test]
fn a_grant_lifts_its_object_and_what_goes_with_that_or_its_guard() {
    let (rule, request) = (
        protect("{name: data, match: [{resources: [pvc, pv]}]}"),
        request("DELETE /api/v1/namespaces/shop", ""),
    );
    for (uids, guard, is_lifted) in [
        ("shop", "", true),
        ("orders ledger", "", true),
        ("orders", "", false),
        ("", "data", true),
        ("", "other", false),
    ] {
        let grants = uids
            .split(' ')
            .map(|uid| Grant { uid: uid.into(), guard: guard.into(), ..Grant::default() })
            .collect();
        let verdict = verdict(
            &rule,
            &request,
            &Facts { impact: Found::Yes(shop().into()), grants, ..Facts::default() },
        );
        assert_eq!(verdict.starts_with("lifted"), is_lifted, "{uids} {guard}: {verdict}");
    }
}

#[test]
fn an_unknown_that_a_guard_could_match_refuses() {
    for (selector, link, lasts, expected) in [
        ("resources: [secrets]", Link::Owned, true, "guard"),
        ("resources: [configmaps]", Link::Contained, true, ""),
        ("namespaces: [other]", Link::Contained, true, ""),
        ("labels: [keep]", Link::Contained, true, "guard"),
        ("labels: [keep]", Link::Owned, false, "guard"),
        ("labels: [keep]", Link::Owned, true, "note"),
        ("labels: [keep]", Link::Volume, true, "note"),
        ("resources: [secrets]", Link::Volume, true, "guard"),
    ] {
        let (kind, what, why) = (Some(kind("secrets", "Secret")), "secrets".into(), String::new());
        let unknown =
            vec![Unknown { kind, what, namespace: "shop".into(), link, why, lasts, is_forbidden: false }];
        let impact = Impact { gone: shop().gone[..2].into(), unknown, ..Impact::default() };
        let (rule, facts) = (
            protect(&format!("{{name: g, match: [{{{selector}}}]}}")),
            Facts { impact: Found::Yes(impact.into()), ..Facts::default() },
        );
        let verdict = verdict(&rule, &request("DELETE /api/v1/namespaces/shop", ""), &facts);
        assert_eq!(verdict.split(' ').next().unwrap(), expected, "{selector} {link:?} {lasts}");
    }
}

#[test]
fn only_a_request_that_a_guard_could_match_concerns_it() {
    for (guard, line, expected) in [
        ("match: [{resources: [ns, crd]}]", "DELETE /api/v1/namespaces/n/pods/p", false),
        ("match: [{resources: [pv]}]", "DELETE /api/v1/namespaces/n/pods/p", true),
        ("match: [{namespaces: [prod]}]", "DELETE /api/v1/namespaces/n/pods/p", false),
        (
            "match: [{namespaces: [prod]}]",
            "DELETE /apis/apiextensions.k8s.io/v1/customresourcedefinitions/c",
            true,
        ),
        ("match: [{contexts: [prod]}]", "DELETE /api/v1/namespaces/n", false),
        (
            "match: [{resources: [secrets]}], except: [{namespaces: [n]}]",
            "DELETE /api/v1/namespaces/n/pods/p",
            false,
        ),
        ("match: [{resources: [pods]}]", "GET /api/v1/namespaces/n/pods/p", false),
        ("against: [read], match: [{namespaces: [prod]}]", "GET /api/v1/secrets", true),
        ("against: [read], match: [{namespaces: [prod]}]", "GET /api/v1/nodes", false),
        ("against: [read]", "GET /apis", false),
        ("against: [write]", "POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", false),
        ("against: [write]", "POST /api/v1/namespaces/n/pods/p/eviction", true),
        (
            "against: [exec], match: [{names: [web]}]",
            "GET /api/v1/namespaces/n/services/https:web:443/proxy",
            true,
        ),
        ("against: [scaleToZero]", "PUT /apis/apps/v1/namespaces/n/deployments/d/status", false),
    ] {
        assert_eq!(
            protect(&format!("{{name: g, {guard}}}")).concerns(request(line, "").head()),
            expected,
            "{guard}: {line}"
        );
    }
}

#[test]
fn a_write_is_held_for_what_its_dry_run_shows_or_if_there_was_none() {
    let (rule, request) =
        (protect("{name: g, against: [removeFinalizers]}"), request("PATCH /api/v1/nodes/n", ""));
    let dropping = |names: &[&str]| {
        Found::Yes(Trial {
            dropped_finalizers: names.iter().map(|it| it.to_string()).collect(),
            scales_to_zero: true,
            labels: Default::default(),
        })
    };
    for (trial, is_held) in
        [(dropping(&["a"]), true), (dropping(&[]), false), (Found::No, false), (Found::unknown("x"), true)]
    {
        assert_eq!(!verdict(&rule, &request, &Facts { trial, ..Facts::default() }).is_empty(), is_held);
    }
}

#[test]
fn a_guard_against_deletes_looks_only_at_writes_that_can_remove_something() {
    let (rule, merge) = (protect("{name: g}"), "content-type:application/merge-patch+json");
    for (line, body, is_tried) in [
        ("/api/v1/namespaces/n/configmaps/m", r#"{"metadata": {"labels": {}}}"#, false),
        ("/api/v1/namespaces/n/configmaps/m", r#"{"data": {"a": "ownerReferences"}}"#, false),
        ("/api/v1/namespaces/n/pods/p/status", r#"{"metadata": {"ownerReferences": []}}"#, true),
        ("/api/v1/nodes/n/status", r#"{"status": {}}"#, false),
        ("/api/v1/persistentvolumes/v", r#"{"spec": {}}"#, true),
        ("/apis/apps/v1/namespaces/n/statefulsets/s/scale", "{}", true),
    ] {
        let mut needs = Needs::default();
        rule.needs(&request(&format!("PATCH {line} {merge}"), body), &mut needs);
        assert_eq!((needs.trial, needs.subjects), (is_tried, is_tried), "{line} {body}");
    }
}

#[test]
fn a_grant_lifts_only_the_gravest_action_of_a_request() {
    let rule = protect("{name: g, against: [write, removeFinalizers]}");
    let trial =
        Trial { dropped_finalizers: vec!["a".into()], scales_to_zero: false, labels: Default::default() };
    for (action, is_lifted) in [
        (Some(Against::RemoveFinalizers), true),
        (None, true),
        (Some(Against::Write), false),
        (Some(Against::Delete), false),
    ] {
        let grants = vec![Grant { guard: "g".into(), action, ..Grant::default() }];
        let facts = Facts { trial: Found::Yes(trial.clone()), impact: Found::No, grants, ..Facts::default() };
        let verdict = verdict(&rule, &request("PATCH /api/v1/nodes/n", ""), &facts);
        assert_eq!(verdict == "lifted", is_lifted, "{action:?}: {verdict}");
        assert!(is_lifted || verdict.ends_with("--action removeFinalizers"), "{verdict}");
    }
}
