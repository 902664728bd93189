//! Which plugins run, and what they may answer, is as in kubectl.

use crate::support::Expect::{Prints, Refused};
use crate::support::*;

const VERSION: &str = "client.authentication.k8s.io/v1beta1";

fn with_plugin(upstream: &StandIn, status: Value) -> String {
    let answer = json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}).to_string();
    upstream
        .kubeconfig(json!({}), json!({"exec": {"apiVersion": VERSION, "command": "echo", "args": [answer]}}))
}

fn echoing_the_token() -> StandIn {
    StandIn::start(|request| full(200, request.headers()["authorization"].as_bytes().to_vec()))
}

#[test]
fn a_token_may_expire_at_any_time_that_kubectl_reads() {
    let (upstream, works) = (echoing_the_token(), Prints("Bearer issued"));
    let rows = [
        ("9999-12-31T23:59:59Z", works),
        ("9999-12-31T23:59:59.999999999-12:00", works),
        ("2999-01-01T00:00:00.1234567890123Z", works),
        ("2999-01-01T1:00:00,5+24:00", works),
        ("0001-01-01T00:00:00Z", works),
        ("0000-01-01T00:00:00Z", works),
        ("10000-01-01T00:00:00Z", Refused("expirationTimestamp")),
        ("2999-01-01T00:00:00", Refused("expirationTimestamp")),
    ];
    assert_no_row_departs(rows.map(|(time, expect)| {
        let kubeconfig = with_plugin(&upstream, json!({"token": "issued", "expirationTimestamp": time}));
        (time.into(), both_ways(&kubeconfig, "", "get --raw /probe", expect))
    }));
}

/// kubectl reads these keys from 1.35 on, so there is no direct run to compare with.
#[test]
fn the_kuberc_that_a_flag_names_wins_over_the_others() {
    let upstream = echoing_the_token();
    let kubeconfig = with_plugin(&upstream, json!({"token": "issued"}));
    let head = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\ncredentialPluginPolicy:";
    let deny = upstream.files.write("deny", format!("{head} DenyAll"));
    let allow = format!("{head} Allowlist\ncredentialPluginAllowlist: [{{name: echo, command: echo}}]");
    let allow = upstream.files.write("allow", allow);
    let run = |ours: &str, kubectls: &str, variable: &str| {
        let words = format!("run --kubeconfig {kubeconfig} {ours} -- kubectl get --raw /probe {kubectls}");
        kubepawl(&words).env("KUBERC", variable)
    };
    assert_has(&run("", &format!("--kuberc {deny}"), &allow).fails(), "DenyAll");
    assert_has(&run(&format!("--kuberc {deny}"), &format!("--kuberc {allow}"), "").fails(), "DenyAll");
    assert_has(&run(&format!("--kuberc {allow}"), "", "off").fails(), "KUBERC=off");
    assert_eq!(run("", &format!("--kuberc={allow}"), &deny).ok().stdout, "Bearer issued");
}
