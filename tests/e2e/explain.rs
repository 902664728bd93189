//! `explain` and live traffic give one answer.

use crate::support::*;

const MODES: [&str; 5] = ["disabled", "observe", "warn", "enforce", "enforce"];

fn pick<'a>(rng: &mut fastrand::Rng, all: &[&'a str]) -> &'a str {
    all[rng.usize(..all.len())]
}

fn random_policy(rng: &mut fastrand::Rng, round: u64) -> String {
    let mut rules = json!({});
    for rule in ["deleteOptions", "gracePeriod", "uidPrecondition", "deleteBudget", "emptyName"] {
        rules[rule] = json!({"mode": pick(rng, &MODES)});
    }
    rules["gracePeriod"]["stuckAfter"] = json!("1h");
    rules["deleteBudget"]["limits"] = json!([
        {"name": format!("few{round}"), "max": rng.u8(1..5), "per": "1h", "latch": rng.bool()},
        {"name": "none", "max": 0, "match": [{"names": [pick(rng, &["a", "z"])]}]},
    ]);
    json!({"rules": rules}).to_string()
}

/// Without the figures, since a wait is shorter by the time of the second answer.
fn wording(text: &str) -> String {
    let text = text.split("; wait ").next().unwrap();
    text.trim_start_matches("kubepawl: ").chars().filter(|c| !c.is_ascii_digit()).collect()
}

#[test]
fn explain_says_what_live_traffic_then_does() {
    let (proxy, mut refusals) = (cluster().proxy(""), 0);
    for round in 0..12 {
        let (rng, namespace) = (&mut fastrand::Rng::with_seed(round), cluster().namespace());
        proxy.admin("policy apply -f -").stdin(random_policy(rng, round)).ok();
        for name in ["a", "b", "c", "d"] {
            namespace.config_map(name);
            namespace.pod(name);
        }
        for step in 0..8 {
            let (resource, name) =
                (pick(rng, &["pods", "configmaps"]), pick(rng, &["/a", "/b", "/c", "/x", "", "/"]));
            let object = format!("{}{name}", namespace.path(resource));
            let query = pick(rng, &["", "?dryRun=All", "?limit=1", "?gracePeriodSeconds=0", "?uid=other"]);
            let (url, body) =
                (format!("{object}{query}"), pick(rng, &["", "", "{}", r#"{"dryRun":["All"]}"#]));
            let found = cluster().direct.get(&object).json();
            let (uid, is_terminating) =
                (&found["metadata"]["uid"], found["metadata"]["deletionTimestamp"].is_string());
            let facts = json!({"uid": uid, "notFound": found["code"] == 404, "pod": {}});
            let body_base64 = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, body);
            let request = json!({"method": "DELETE", "url": url, "body": body_base64});
            let explained = proxy.grpcurl("Explain", &json!({"request": request, "facts": facts})).json();

            let client = proxy.client.with("kubectl-session", &format!("{round}-{step}"));
            let live = client.call("DELETE", &url).body(body).send();
            let case =
                format!("round {round}, {url} {body}, terminating {is_terminating}: {explained} {live:?}");
            if let Some(message) = explained["refusal"]["message"].as_str() {
                assert_eq!(explained["refusal"]["code"], live.code, "{case}");
                assert_eq!(wording(message), wording(&live.status(live.code)), "{case}");
                refusals += 1;
                continue;
            }
            assert!(!live.text().contains("kubepawl"), "{case}");
            let sent = explained["request"]["body"].as_str().unwrap_or("");
            let sent = base64::Engine::decode(&base64::engine::general_purpose::STANDARD, sent).unwrap();
            let (sent, received) =
                (serde_json::from_slice(&sent).unwrap_or(Value::Null), cluster().received(&live));
            for option in ["gracePeriodSeconds", "preconditions", "dryRun"] {
                assert_eq!(sent[option], received[option], "{case}");
            }
        }
    }
    assert!(refusals >= 10, "{refusals}");
}
