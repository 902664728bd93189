//! What a namespace or a pod can do to the fleet's policy, and what the injector tells of the pods that lack it.

use super::*;

const FLOOR: &str = "rules: {gracePeriod: {minSeconds: 3}, deleteBudget: {limits: [{name: pods, max: 5, latch: true, shared: true}]}}";

impl Fleet {
    fn set_floor(&self, text: &str) {
        let map = self.home.path("configmaps/kubepawl-policy");
        cluster().direct.merge(&map, &json!({"data": {"policy.yaml": text}}));
    }

    /// Of the pod `p`, once its source is this one.
    fn await_policy(&self, source: &str, min_seconds: u32) -> Value {
        eventually(&format!("the policy is from {source}, with {min_seconds}"), || {
            let annotations =
                cluster().direct.get(&self.apps.path("pods/p")).json()["metadata"]["annotations"].take();
            let rules = &rules_in(&annotations)["gracePeriod"];
            (annotations["kubepawl/policy-source"] == source && rules["minSeconds"] == min_seconds)
                .then_some(annotations)
        })
    }
}

fn rules_in(annotations: &Value) -> Value {
    let text = annotations["kubepawl/policy"].as_str().unwrap();
    kubepawl("policy check -o json -f -").stdin(text).json()["policy"]["rules"].take()
}

fn variable(pod: &Value, name: &str) -> Value {
    let env = pod["spec"]["initContainers"][0]["env"].as_array().unwrap();
    env.iter().find(|it| it["name"] == name).map_or(Value::Null, |it| it["value"].clone())
}

#[test]
fn the_example_policy_adds_to_the_fleets_and_an_invalid_one_leaves_the_fleets_with_an_alert() {
    let fleet = Fleet::install(json!({}));
    let (direct, (injector, _)) = (&cluster().direct, fleet.start());
    fleet.set_floor(FLOOR);
    direct.create(&fleet.apps.path("pods"), &app(json!({"name": "p"})));
    let floor = rules_in(&fleet.await_policy("fleet", 3))["deleteBudget"]["limits"][0].take();

    let example = std::fs::read_to_string(repository("deploy/example/controller.yaml")).unwrap();
    let example = example.split("---\n").find(|document| document.contains("kind: ConfigMap")).unwrap();
    let applied = cluster().tool(&format!("kubectl -n {} apply -f -", fleet.apps.name)).stdin(example).ok();
    assert_has(&applied.stderr, "the fleet's of that name stays, and this one is pods.own");
    let limits = rules_in(&fleet.await_policy("fleet + own", 5))["deleteBudget"]["limits"].take();
    assert_eq!((&limits[0], &limits[1]["max"]), (&floor, &json!(20)));

    let doubtful = json!({"data": {"policy.yaml": "rules: {emptyName: {except: [{names: []}]}}"}});
    let tried = format!(
        "kubectl -n {} patch configmap kubepawl-policy --dry-run=server -p '{doubtful}'",
        fleet.apps.name
    );
    assert_has(&cluster().tool(&tried).ok().stderr, "its list of names is empty");

    drop(injector);
    direct.merge(
        &fleet.apps.path("configmaps/kubepawl-policy"),
        &json!({"data": {"policy.yaml": "rulez: {}"}}),
    );
    direct.create(&fleet.apps.path("pods"), &app(json!({"name": "unseen"})));
    // With no token it has no use for a sidecar, and is not counted.
    fleet.apps.pod("tokenless");
    let (counting, _) = fleet.replica("--metrics-listen 127.0.0.1:0");
    let address = counting.stderr().split_once("metrics=\"").unwrap().1.split_once('"').unwrap().0.to_owned();
    let metrics = || Client::new(&format!("http://{address}"), "").get("/metrics").text();
    for name in ["policy_invalid", "pods_without_sidecar"] {
        until(name, || {
            metrics()
                .contains(&format!("kubepawl_injector_{name}{{pod_namespace=\"{}\"}} 1", fleet.apps.name))
        });
    }
    let alerts = std::fs::read_to_string(repository("deploy/chart/files/alerts.yaml")).unwrap();
    for name in alerts.split(['(', ')']).filter(|word| word.starts_with("kubepawl_injector_")) {
        assert_has(&metrics(), &format!("\n{name}{{"));
    }
    let _injector = fleet.start();
    assert_eq!(fleet.admit(&app(json!({}))).json()["metadata"]["annotations"]["kubepawl/policy"], FLOOR);
    assert_has(fleet.await_policy("fleet + own", 5)["kubepawl/policy-problem"].as_str().unwrap(), "rulez");
    fleet.set_floor(&FLOOR.replace("minSeconds: 3", "minSeconds: 8"));
    fleet.await_policy("fleet + own", 8);
}

#[test]
fn no_annotation_takes_a_pod_below_the_floor_and_a_copy_for_debugging_has_it_too() {
    let fleet = Fleet::install(json!({}));
    let (direct, _injector) = (&cluster().direct, fleet.start());
    let env =
        "KUBEPAWL_MODE=observe\nKUBEPAWL_WORKLOAD=other\nKUBEPAWL_LOG_LEVEL=debug\nKUBEPAWL_MAX_REMEMBERED=0";
    let annotations =
        json!({"kubepawl/env": env, "kubepawl/policy-configmap": "own", "kubepawl/policy": "{}"});
    let owners = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "u", "controller": true}]);
    let metadata = json!({"name": "p", "labels": {"kubepawl/inject": "true"}, "annotations": annotations, "ownerReferences": owners});
    let created = direct.call("POST", &fleet.apps.path("pods")).json(&app(metadata)).send().expect(201);
    assert_has(&created.header("warning"), "KUBEPAWL_MODE is left out");
    fleet.set_floor(FLOOR);
    fleet.await_policy("fleet + mounted", 3);

    // Then only its volume tells that the copy is the injector's.
    direct.merge(&fleet.apps.path(""), &json!({"metadata": {"labels": null}}));
    until("the namespace's label is gone", || !is_injected(&fleet.admit(&app(json!({}))).json()));
    cluster()
        .tool(&format!(
            "kubectl -n {} debug p --copy-to copy --profile general --image other",
            fleet.apps.name
        ))
        .ok();
    for name in ["p", "copy"] {
        let pod = direct.get(&fleet.apps.path(&format!("pods/{name}"))).json();
        let found = ["MODE", "MAX_REMEMBERED", "WORKLOAD", "LOG_LEVEL", "POLICY_FLOOR"]
            .map(|it| variable(&pod, &format!("KUBEPAWL_{it}")));
        assert_eq!(
            json!(found),
            json!([null, null, "statefulset/db", "debug", "/etc/kubepawl/floor.yaml"]),
            "{name}"
        );
        assert_eq!(pod["metadata"]["annotations"]["kubepawl/policy"], FLOOR);
        assert_has(&pod["spec"]["volumes"].to_string(), "\"name\":\"own\"");
        assert!(pod["spec"]["initContainers"][0]["startupProbe"].is_object());
    }
}
