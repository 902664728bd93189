use http::StatusCode;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::k8s::arbitrary;
use crate::k8s::body::Unreadable;
use crate::k8s::delete::Delete;
use crate::k8s::request::{Action, Removal};
use crate::policy::rules::cases::request;
use crate::policy::rules::decision::Outcome::*;
use crate::policy::rules::facts::{Found, Source};

const FORCE: &str = "DELETE /api/v1/namespaces/n/pods/p?gracePeriodSeconds=0";

fn with_uid() -> Facts {
    Facts { uid: Found::Yes(("u".into(), Source::Lookup)), ..Facts::default() }
}

fn outcomes(plan: &Plan) -> Vec<Outcome> {
    plan.decisions.iter().map(|decision| decision.outcome).collect()
}

fn warnings(plan: &Plan) -> Vec<&str> {
    plan.decisions.iter().filter_map(|decision| decision.warning.as_deref()).collect()
}

fn in_mode(mode: Mode) -> Rules {
    let mut rules = Rules::default();
    rules.override_mode(mode);
    rules
}

#[test]
fn only_enforce_changes_a_request_and_only_observe_is_silent() {
    let clamped =
        r#"{"kind":"DeleteOptions","apiVersion":"v1","gracePeriodSeconds":1,"preconditions":{"uid":"u"}}"#;
    for (mode, expected, warned, body) in [
        (Mode::Disabled, vec![], 0, ""),
        (Mode::Observe, vec![WouldChange; 3], 0, ""),
        (Mode::Warn, vec![WouldChange; 3], 1, ""),
        (Mode::Enforce, vec![Changed; 3], 1, clamped),
    ] {
        let plan = in_mode(mode).decide(&request(FORCE, ""), &with_uid());
        assert_eq!((outcomes(&plan), warnings(&plan).len()), (expected, warned));
        assert_eq!(plan.request.body, body);
    }
}

#[test]
fn a_body_built_for_another_rule_keeps_the_querys_dry_run() {
    let mut rules = Rules::default();
    rules.delete_options.mode = Mode::Disabled;
    let plan = rules.decide(&request("DELETE /api/v1/nodes/n?dryRun=All", ""), &with_uid());
    let options = plan.request.delete().unwrap().options();
    assert_eq!(*options, json!({"preconditions": {"uid": "u"}, "dryRun": ["All"]}));
}

#[test]
fn a_dry_run_is_warned_of_the_refusal_even_if_a_later_rule_makes_it_one() {
    let decide = |query: &str| {
        let line = format!("DELETE /api/v1/namespaces/n/secrets/{query}");
        in_mode(Mode::Enforce).decide(&request(&line, "{}"), &Facts::default())
    };
    assert_eq!((outcomes(&decide("")), decide("").refusal.is_some()), (vec![Refused], true));
    let plan = decide("?dryRun=All");
    assert_eq!((outcomes(&plan), &plan.refusal), (vec![WouldRefuse, Changed], &None));
    assert!(warnings(&plan)[0].starts_with("would refuse this if it were not a dry run"));
}

#[test]
fn an_unreadable_delete_is_noted_once_under_the_first_rule_that_would_have_read_it() {
    let mut rules = Rules::default();
    let noted_by = |rules: &Rules| {
        let plan = rules.decide(&request(FORCE, "["), &with_uid());
        plan.decisions.iter().map(|decision| decision.rule).collect::<Vec<_>>()
    };
    assert_eq!(noted_by(&rules), ["deleteOptions"]);
    rules.delete_options.mode = Mode::Disabled;
    assert_eq!(noted_by(&rules), ["gracePeriod"]);
}

#[test]
fn a_read_costs_no_facts_and_a_disabled_rule_asks_for_none() {
    assert!(!Rules::default().concern(request("GET /api/v1/pods", "").head()));
    let mut rules = Rules::default();
    assert_eq!(rules.needs(&request(FORCE, "")), Needs { uid: true, pods: true, ..Needs::default() });
    rules.uid_precondition.mode = Mode::Disabled;
    assert_eq!(rules.needs(&request(FORCE, "")), Needs { pods: true, ..Needs::default() });
}

#[test]
fn a_rule_can_judge_any_request_by_what_it_does() {
    #[derive(Default, Serialize, JsonSchema)]
    struct OnlyLook {}

    impl Rule for OnlyLook {
        const NAME: &str = "onlyLook";
        const SUMMARY: &str = "";
        const DEFAULT_MODE: Mode = Mode::Enforce;

        fn concerns(&self, head: Head<'_>) -> bool {
            !matches!(head.info.action, Action::Read | Action::Review)
        }

        fn check(&self, _: Case<'_>) -> Vec<Finding> {
            vec![Finding::Refuse(Status::new(StatusCode::FORBIDDEN, "no"))]
        }
    }

    for (line, refused) in [
        ("GET /api/v1/namespaces/n/pods/p/log", false),
        ("GET /api/v1/namespaces/n/pods/p/exec?dryRun=All", true),
        ("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", false),
        ("PATCH /api/v1/nodes/n", true),
        ("PATCH /api/v1/nodes/n?dryRun=All", false),
    ] {
        let plan = decide(&[&Configured::<OnlyLook>::default()], &request(line, ""), &Facts::default());
        assert_eq!(plan.refusal.is_some(), refused, "{line}");
    }
}

/// What the apiserver would read of what is sent.
fn as_received(sent: &Request) -> Result<Delete, Unreadable> {
    Delete::read(Removal::Object, sent.query(), sent.encoding(), sent.body.clone())
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn unknown_fields_survive_and_deciding_twice_is_deciding_once(
        unknown in arbitrary::json(), grace in prop::option::of(0..3u8), dry_run: bool,
    ) {
        let options = json!({"gracePeriodSeconds": grace, "dryRun": dry_run.then_some(["All"])});
        for (content_type, body) in arbitrary::delete_bodies(&options, &unknown) {
            let asked = request(&format!("{FORCE} content-type:{content_type}"), body);
            let once = Rules::default().decide(&asked, &with_uid()).request;
            prop_assert_eq!(&Rules::default().decide(&once, &with_uid()).request.body, &once.body);
            let received = as_received(&once).unwrap();
            prop_assert_eq!(received.grace_period(), grace.map(|seconds| i64::from(seconds.max(1))));
            prop_assert_eq!((received.is_dry_run(), received.uid()), (dry_run, Some("u")));
            prop_assert!(arbitrary::keeps_unknown(content_type, &once.body, &unknown));
        }
    }

    #[test]
    fn no_damage_to_a_body_panics_or_loses_a_dry_run(
        unknown in arbitrary::json(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
        in_query: bool,
    ) {
        let options = json!({"gracePeriodSeconds": 0, "dryRun": (!in_query).then_some(["All"])});
        let query = if in_query { "&dryRun=All" } else { "" };
        for (content_type, mut body) in arbitrary::delete_bodies(&options, &unknown) {
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut body) = *byte);
            let asked = request(&format!("{FORCE}{query} content-type:{content_type}"), body);
            let plan = Rules::default().decide(&asked, &with_uid());
            if plan.request.body != asked.body {
                let was_added = plan.decisions.iter().any(|made| made.after == "dryRun=All");
                prop_assert_eq!(as_received(&plan.request).unwrap().is_dry_run(), asked.is_dry_run() || was_added);
            }
        }
    }
}
