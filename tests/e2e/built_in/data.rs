//! What the guard `data` protects, and what it lets go.

use super::*;

const PROTECTS: &str = "guard \"data\" protects";

#[test]
fn a_claim_or_a_volume_is_guarded_only_if_its_data_would_be_erased() {
    let laptop = Laptop::new();
    let (erased, retained) =
        (laptop.bound_claim("erased", "Delete"), laptop.bound_claim("retained", "Retain"));
    laptop.tool("kubectl create -f -").stdin(claim("unbound")).ok();
    let delete = |object: &str| laptop.behind(&format!("kubectl delete {object} --wait=false"));
    assert_has(&delete("pvc/erased").fails(), PROTECTS);
    assert_has(&delete(&format!("pv/{erased}")).fails(), PROTECTS);
    let strip = r#"kubectl patch pvc erased --type merge -p '{"metadata": {"finalizers": null}}'"#;
    assert_has(&laptop.behind(strip).fails(), "the removal of the finalizer");
    for object in ["pvc/unbound", "pvc/retained", &format!("pv/{retained}")] {
        assert_eq!(delete(object).ok().stderr, "", "{object}");
    }
}

#[test]
fn a_namespace_or_a_crd_is_guarded_only_while_it_holds_something() {
    let laptop = Laptop::new();
    let name = &laptop.namespace.name;
    until("it is furnished", || laptop.has("configmaps/kube-root-ca.crt"));
    let group = format!("{name}.example.com");
    fully_controlled().define(&group, "Widget", "Namespaced");
    let widgets = laptop.namespace.group_path(&format!("{group}/v1"), "widgets");
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}});
    fully_controlled().direct.create(&widgets, &widget);
    let deletes = [format!("crd widgets.{group}"), format!("namespace {name}")];
    let delete = |object| laptop.behind(&format!("kubectl delete {object} --wait=false"));
    // The guard `labelled` must not be what has every type listed.
    let alone = laptop
        .home
        .write("alone.yaml", "rules: {protect: {guards: [{name: labelled, match: [{resources: [nodes]}]}]}}");
    for object in &deletes {
        assert_has(&delete(object).fails(), PROTECTS);
        assert_has(&delete(object).env("KUBEPAWL_POLICY", &alone).fails(), PROTECTS);
    }
    fully_controlled().direct.delete(&format!("{widgets}/w")).expect(200);
    for object in deletes.iter().rev() {
        assert_eq!(delete(object).ok().stderr, "", "{object}");
    }
}

#[test]
fn a_job_tears_down_what_it_has_made_and_nothing_older() {
    let laptop = Laptop::new();
    let name = format!("{}-job", laptop.namespace.name);
    let job = |script: &str| laptop.behind("bash -ec").arg(script);
    let make = format!("kubectl create namespace {name}; kubectl create configmap a -n {name}");
    let ran = job(&format!("{make}; kubectl delete namespace {name} --wait=false")).ok();
    assert_eq!(ran.stderr, "");

    laptop.namespace.config_map("old");
    let old = &laptop.namespace.name;
    let applied =
        format!("kubectl create namespace {old} --dry-run=client -o yaml | kubectl apply --server-side -f -");
    assert_has(&job(&format!("{applied}; kubectl delete namespace {old}")).fails(), PROTECTS);

    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "my-db"}, "spec": {
        "selector": deployment("db")["spec"]["selector"], "template": deployment("db")["spec"]["template"],
        "volumeClaimTemplates": [claim("data")]}});
    laptop.volume_for("data-my-db-0", "Delete");
    let bound = "until kubectl get pvc data-my-db-0 2>/dev/null | grep -q Bound; do sleep 0.1; done";
    let script = format!("kubectl create -f {}; {bound}", laptop.home.write("set.json", set.to_string()));
    job(&format!("{script}; kubectl delete statefulset/my-db pvc/data-my-db-0 --wait=false")).ok();
}

#[test]
fn a_new_claim_that_names_an_old_volume_is_not_the_jobs_own() {
    let laptop = Laptop::new();
    let mut adopting = claim("adopted");
    let volume = laptop.volume_for("adopted", "Delete");
    let made = fully_controlled().direct.get(&format!("/api/v1/persistentvolumes/{volume}")).json();
    let made: jiff::Timestamp = made["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
    until("a later second has begun", || jiff::Timestamp::now().as_second() > made.as_second());
    adopting["spec"]["volumeName"] = volume.into();
    let script = "kubectl create -f -; kubectl wait pvc/adopted --for 'jsonpath={.status.phase}=Bound'; kubectl delete pvc adopted";
    assert_has(&laptop.behind("bash -ec").arg(script).stdin(adopting).fails(), PROTECTS);
}

#[test]
fn a_failed_atomic_install_rolls_back_its_own_claim_with_or_without_a_terminal() {
    let laptop = Laptop::new();
    for name in ["job", "person"] {
        laptop.volume_for(name, "Delete");
        let chart = laptop.chart(name, &[claim(name), deployment(name)]);
        let install = format!("kubepawl run -- helm install {name} {chart} --atomic --timeout 3s");
        let said = match name {
            "job" => laptop.tool(&install).fails(),
            _ => laptop.types(&[(&format!("{install}\n"), "prompt>")]),
        };
        assert!(!said.contains("guard") && !laptop.has(&format!("persistentvolumeclaims/{name}")), "{said}");
        assert_has(&laptop.tool(&format!("helm status {name}")).fails(), "not found");
    }
}

#[test]
fn a_guard_can_go_by_annotations_and_refuses_to_have_them_taken_off() {
    let laptop = Laptop::new();
    let guards =
        "rules: {protect: {guards: [{name: kept, match: [{annotations: [helm.sh/resource-policy=keep]}]}]}}";
    laptop.home.write(".config/kubepawl/policy.yaml", guards);
    laptop.config_maps(&["a", "b", "c"], "c");
    laptop.tool("kubectl annotate configmap a helm.sh/resource-policy=keep").ok();
    laptop.tool("kubectl label configmap b helm.sh/resource-policy=keep").ok();
    assert_has(&laptop.behind("kubectl delete configmap a").fails(), "guard \"kept\" protects");
    assert_has(
        &laptop.behind("kubectl annotate configmap a helm.sh/resource-policy-").fails(),
        "end its protection",
    );
    laptop.behind("kubectl annotate configmap a other=1").ok();
    laptop.behind("kubectl delete configmap b").ok();
    assert_has(&laptop.behind("kubectl delete configmap c").fails(), "guard \"labelled\" protects");
    laptop.home.write(".config/kubepawl/policy.yaml", "rules: {protect: {guards: []}}");
    laptop.behind("kubectl delete configmap a c").ok();
}

#[test]
fn a_policy_that_is_applied_gets_the_defaults_of_its_own_proxy() {
    let kubeconfig = cluster().file("admin.kubeconfig");
    let personal = Proxy::start(&kubeconfig, "", "--defaults personal", &[]);
    for (proxy, text, guards, undo) in [
        (&personal, "rules: {protect: {guards: []}}", 0, "enforce"),
        (&personal, "rules: {protect: {guards: [{name: mine}]}}", 3, "enforce"),
        (&personal, "{}", 2, "enforce"),
        (&cluster().passthrough(""), "{}", 0, "disabled"),
    ] {
        proxy.admin("policy apply -f -").stdin(text).ok();
        let rules = &proxy.admin("policy get -o json").json()["rules"];
        assert_eq!(
            (rules["protect"]["guards"].as_array().unwrap().len(), &rules["undo"]["mode"]),
            (guards, &undo.into()),
            "{text}"
        );
    }
}
