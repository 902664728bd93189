//! Versions, statuses, managers, and what the server or admission filled in.

use super::*;

pub const SPREAD: &str = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
    [{topologyKey: zone, labelSelector: {}, matchLabelKeys: [v]}]}}, topologySpreadConstraints:
    [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {}, matchLabelKeys: [v]}]";
pub const AUTOSCALER: &str = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: NAME}, spec:
    {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: none},
     metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 50}}}]}}";

#[test]
fn an_autoscaler_that_was_deleted_as_v1_comes_back_whole_also_from_an_entry_with_a_v1_body() {
    let user = user();
    user.apply(&AUTOSCALER.replace("NAME", "h"));
    let spec = user.get("hpa h")["spec"].clone();
    for is_v1_saved in [false, true] {
        let v1 = user.get("hpa.v1.autoscaling h").to_string();
        user.proxied("delete hpa.v1.autoscaling h").ok();
        if is_v1_saved {
            // As version 0.2.0 saved it.
            let store = rusqlite::Connection::open(user.home.path(".local/state/kubepawl/state.db")).unwrap();
            let last = "UPDATE bodies SET body = ?, checksum = NULL WHERE save = (SELECT max(id) FROM saves)";
            assert_eq!(store.execute(last, [v1.as_bytes()]), Ok(1));
        }
        assert_eq!(user.undo(""), "restored horizontalpodautoscaler/h in lab\n");
        assert_eq!(user.get("hpa h")["spec"], spec);
    }
}

#[test]
fn a_custom_object_keeps_its_status_and_a_field_that_its_preferred_version_lacks_or_undo_says_not() {
    let user = user();
    user.define_widgets();
    user.create_widget("w");
    for object in ["widgets.NS.example.com w", "crd widgets.NS.example.com"] {
        user.proxied(&format!("delete {object}")).ok();
        user.undo("");
        let widget = user.cluster.direct.get(&user.widget("w")).json();
        assert_eq!(
            (&widget["spec"]["legacy"], &widget["status"]["externalId"]),
            (&json!("kept"), &json!("vol-123"))
        );
    }

    user.proxied("delete widgets.NS.example.com w").ok();
    user.namespace.allow(
        "--user alice",
        "get,create,patch",
        &format!("widgets.{}.example.com", user.namespace.name),
    );
    let as_alice = format!("--kubeconfig {}", user.cluster.file("alice.kubeconfig"));
    assert_has(&user.undo_ending(3, &as_alice), "its status was refused");

    user.direct("delete widgets.NS.example.com w").ok();
    let unserve = json!([{"op": "replace", "path": "/spec/versions/0/served", "value": false}]);
    user.direct(&format!("patch crd widgets.NS.example.com --type json -p '{unserve}'")).ok();
    until("v1 has gone", || user.direct("get --raw /apis/NS.example.com/v1").run().code != 0);
    assert_has(&user.undo_ending(3, ""), "spec.legacy is missing");
}

#[test]
fn a_service_whose_health_check_port_is_taken_gets_another_and_keeps_the_rest() {
    let user = user();
    let service = |name: &str, spec: &str| {
        format!("{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{{spec}}}}}")
    };
    user.apply(&service("web", "type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 1}]"));
    let old = user.get("svc web")["spec"].clone();
    let port = &old["healthCheckNodePort"];
    user.proxied("delete svc web").ok();
    user.apply(&service("squatter", &format!("type: NodePort, ports: [{{port: 1, nodePort: {port}}}]")));
    let expected = format!(
        "restored service/web in lab\nchanged: service/web: its node port {port} is taken, so it has a new one\n"
    );
    assert_eq!(user.undo_ending(3, ""), expected);
    let new = user.get("svc web")["spec"].clone();
    assert_eq!((&new["ports"], &new["clusterIP"]), (&old["ports"], &old["clusterIP"]));
}

#[test]
fn a_pod_does_without_what_the_server_merged_and_what_admission_now_refuses() {
    let user = user();
    let class = |value: u32| _ = user.direct(&format!("create priorityclass NS --value {value}")).ok();
    let is_admitted_with = |value: u32| {
        let ran = user
            .direct("create --dry-run=server -o json -f -")
            .stdin(bare_pod("p", &format!("priorityClassName: {}", user.namespace.name)))
            .run();
        ran.stdout.contains(&format!("\"priority\": {value},"))
    };
    class(1);
    until("the class is known", || is_admitted_with(1));
    user.apply(&bare_pod("spread", SPREAD));
    user.apply(&bare_pod("ranked", "priorityClassName: NS"));
    let spec = user.get("pod spread")["spec"].clone();
    user.proxied("delete pod spread ranked").ok();
    user.direct("delete priorityclass NS").ok();
    class(2);
    until("the new class is known", || is_admitted_with(2));

    let told = user.undo_ending(3, "");
    assert!(
        told.starts_with("restored 2 Pods in lab\nchanged: pod/ranked: ") && !told.contains("spread"),
        "{told}"
    );
    assert_has(&told, "spec.priority differs");
    assert_eq!(user.get("pod spread")["spec"], spec);
}

#[test]
fn the_default_account_has_its_own_managers_so_that_the_next_apply_prunes_and_does_not_conflict() {
    let user = user();
    let apply = |fields: &str| {
        let manifest =
            format!("{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: default}}, {fields}}}");
        user.direct("apply --server-side --field-manager argo -f -").stdin(manifest).ok();
    };
    apply("imagePullSecrets: [{name: old}], automountServiceAccountToken: false");
    let managers = || user.get("sa default --show-managed-fields")["metadata"]["managedFields"].clone();
    let before = managers();
    user.proxied("delete sa default --wait=false").ok();
    until("it has a new one", || user.direct("get sa default").run().code == 0);
    user.undo("");
    assert_eq!(managers(), before);
    apply("imagePullSecrets: [{name: new}]");
    assert_eq!(user.get("sa default")["automountServiceAccountToken"], Value::Null);
}

#[test]
fn an_object_that_is_nested_200_deep_is_restored_and_read_back() {
    let user = user();
    user.cluster.define(&format!("{}.example.com", user.namespace.name), "Widget", "Namespaced");
    let deep = format!("{}1{}", r#"{"a":"#.repeat(200), "}".repeat(200));
    let widget = format!(
        r#"{{"apiVersion":"{}.example.com/v1","kind":"Widget","metadata":{{"name":"w"}},"spec":{deep}}}"#,
        user.namespace.name
    );
    user.cluster
        .direct
        .call("POST", &user.widget(""))
        .body(widget)
        .header("content-type", "application/json")
        .send()
        .expect(201);
    user.proxied(&format!("delete --raw {}", user.widget("w"))).ok();
    user.undo("");
    assert_has(&user.cluster.direct.get(&user.widget("w")).text(), &deep);
}
