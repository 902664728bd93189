//! `policy apply`: what a merge leaves alone, and what a replacement says it drops.

use crate::support::*;

const TEAM: &str = "rules:
  gracePeriod: {stuckAfter: 5m}
  jobDeadline: {seconds: 60}
  deleteBudget: {limits: [{name: pods, match: [{resources: [pods]}], max: 20}, {name: volumes, max: 0}]}";

#[test]
fn a_merge_changes_only_the_keys_given() {
    let proxy = StandIn::agreeable().proxy(TEAM);
    let mut expected = proxy.admin("policy get -o json").json();
    let given = "{kind: Policy, cache: {}, rules: {deleteBudget: , gracePeriod: {minSeconds: 5}, jobDeadline: {mode: enforce}}}";
    proxy.admin("policy apply --merge --for 10m -f -").stdin(given).ok();
    expected["rules"]["gracePeriod"]["minSeconds"] = 5.into();
    expected["rules"]["jobDeadline"]["mode"] = "enforce".into();
    assert_eq!(proxy.admin("policy get -o json").json(), expected);

    for (given, error) in [
        ("{}", "nothing to merge"),
        ("rules: {gracePeriod: {minSecond: 5}}", "did you mean minSeconds?"),
        ("rules: {gracePeriod: {minSeconds: 0}}", "from 1"),
        ("rules: {deleteBudget: {limits: [{name: a}]}}", "needs a max"),
    ] {
        assert_has(&proxy.admin("policy apply --merge -f -").stdin(given).fails(), error);
    }
    assert_eq!(proxy.admin("policy get -o json").json(), expected);
}

#[test]
fn a_plain_apply_names_each_limit_that_it_drops() {
    let proxy = StandIn::agreeable().proxy(TEAM);
    let changed = TEAM.replace("max: 20", "max: 30");
    let said = proxy.admin("policy apply --dry-run -f -").stdin(changed).ok().stdout;
    assert_has(&said, "rules.deleteBudget.limits[pods].max: 20 -> 30\nnot applied");
    assert_has(
        &proxy.admin("policy apply -f -").stdin("{}").ok().stdout,
        "limits: DROPS pods (match: [{resources: [pods]}], max: 20, per: 1m, latch: false)\n\
         rules.deleteBudget.limits: DROPS volumes (max: 0, per: 1m, latch: false)\n",
    );
}
