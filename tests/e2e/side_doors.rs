//! Every way in which the cluster comes to remove a guarded object, each beside what it does when it is allowed.

use crate::guards::{LABELLED, kubectl, policy, way_ahead};
use crate::support::*;

/// With all controllers, a proxy that guards `keep=true` and saves, and a namespace.
struct Lab {
    proxy: Proxy,
    namespace: Namespace<'static>,
    direct: &'static Client,
}

impl Lab {
    fn new() -> Self {
        Self::guarding(LABELLED)
    }

    fn guarding(guards: &str) -> Self {
        let cluster = fully_controlled();
        let policy =
            format!("rules: {{protect: {{guards: [{guards}]}}, undo: {{mode: enforce, secrets: true}}}}");
        Self { proxy: cluster.proxy(&policy), namespace: cluster.namespace(), direct: &cluster.direct }
    }

    fn kubectl(&self, words: &str) -> Cmd {
        kubectl(&self.proxy, &self.namespace, words)
    }

    fn keep(&self, url: &str) {
        until("it is there", || self.direct.exists(url));
        self.direct.merge(url, &json!({"metadata": {"labels": {"keep": "true"}}}));
    }

    fn is_going(&self, url: &str) -> bool {
        let reply = self.direct.get(url);
        reply.code == 404 || reply.json()["metadata"]["deletionTimestamp"].is_string()
    }

    /// The command is refused for the object at `url`. With the printed grant it passes, and the object does go.
    #[track_caller]
    fn holds(&self, command: impl Fn() -> Cmd, expected: &str, url: &str) {
        let refusal = command().fails();
        assert_has(&refusal, expected);
        assert!(!self.is_going(url));
        self.proxy.tool(&format!("kubepawl {}", way_ahead(&refusal))).ok();
        command().ok();
        until("the cluster removes it", || self.is_going(url));
    }

    #[track_caller]
    fn has_saved(&self, name: &str) {
        let cluster = fully_controlled();
        let entry = self.proxy.admin("undo -o yaml").env("KUBECONFIG", cluster.file("admin.kubeconfig")).ok();
        assert_has(&entry.stdout, &format!("name: {name}\n"));
    }

    fn workload(&self, kind: &str, more: Value) {
        let template = json!({"metadata": {"labels": {"app": "db"}}, "spec": {"containers": pod("p")["spec"]["containers"]}});
        let mut spec =
            json!({"replicas": 2, "selector": {"matchLabels": {"app": "db"}}, "template": template});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.direct.create(
            &self.namespace.group_path("apps/v1", kind),
            &json!({"metadata": {"name": "db"}, "spec": spec}),
        );
    }
}

fn gone_owner() -> Value {
    json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}])
}

#[test]
fn a_service_accounts_tokens_go_with_it_and_when_they_are_given_to_one_that_is_gone() {
    let lab = Lab::new();
    let token = |name: &str| {
        lab.direct.create(&lab.namespace.path("serviceaccounts"), &json!({"metadata": {"name": name}}));
        let metadata = json!({"name": format!("{name}-token"), "annotations": {"kubernetes.io/service-account.name": name}});
        let secret = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
        lab.direct.create(&lab.namespace.path("secrets"), &secret);
        let url = lab.namespace.path(&format!("secrets/{name}-token"));
        until("it has its token", || lab.direct.get(&url).json()["data"]["token"].is_string());
        lab.keep(&url);
        url
    };
    let (first, second) = (token("ci"), token("cd"));
    lab.holds(|| lab.kubectl("delete sa ci --cascade=orphan"), "1 guarded object: secret/ci-token", &first);
    lab.has_saved("ci-token");
    let annotate =
        || lab.kubectl("annotate secret cd-token --overwrite kubernetes.io/service-account.name=none");
    lab.holds(annotate, "its service account is gone", &second);
}

#[test]
fn a_gone_owner_is_seen_through_every_subresource_and_spelling() {
    let lab = Lab::new();
    let patch = json!({"metadata": {"ownerReferences": gone_owner()}}).to_string();
    let lower_case = patch.replace("ConfigMap", "configmap");
    for (name, flags, patch) in [
        ("a", "--subresource status --type merge", patch.clone()),
        ("b", "--type merge", lower_case),
        (
            "c",
            "--type json",
            json!([{"op": "add", "path": "/metadata/ownerReferences", "value": gone_owner()}]).to_string(),
        ),
    ] {
        let url = lab.namespace.path(&format!("resourcequotas/{name}"));
        lab.direct.create(&lab.namespace.path("resourcequotas"), &json!({"metadata": {"name": name}}));
        lab.keep(&url);
        lab.holds(
            || lab.kubectl(&format!("patch quota {name} {flags} -p")).arg(&patch),
            "all of its owners are gone",
            &url,
        );
        lab.has_saved(name);
    }
    let url = lab.namespace.path("configmaps/escaped");
    lab.namespace.config_map("escaped");
    lab.keep(&url);
    let call = lab.proxy.client.call("PATCH", &url).header("content-type", "application/merge-patch+json");
    call.body(patch.replace("ownerReferences", r"\u006fwnerReferences")).send().status(403);
}

#[test]
fn an_update_that_dooms_an_owner_or_a_namespace_is_held_for_what_would_go_with_it() {
    let lab = Lab::new();
    let owners = json!([{"apiVersion": "v1", "kind": "configmap", "name": "top", "uid": lab.namespace.config_map("top")}]);
    lab.direct.create(
        &lab.namespace.path("secrets"),
        &json!({"metadata": {"name": "s", "ownerReferences": owners}}),
    );
    let (owned, other) = (lab.namespace.path("secrets/s"), lab.namespace.path("configmaps/other"));
    lab.namespace.config_map("other");
    [&owned, &other].iter().for_each(|url| lab.keep(url));
    let doom = |object: &str, owners: Value| {
        lab.kubectl(&format!("patch {object} --type merge -p"))
            .arg(json!({"metadata": {"ownerReferences": owners}}).to_string())
    };
    lab.holds(|| doom("cm top", gone_owner()), "With it goes 1 guarded object: secret/s", &owned);
    lab.has_saved("s");
    let node = json!([{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "gone"}]);
    lab.holds(|| doom(&format!("ns {}", lab.namespace.name), node.clone()), "configmap/other", &other);
    lab.has_saved("other");
}

#[test]
fn a_guarded_object_is_not_made_for_the_cluster_to_delete_at_once() {
    let lab = Lab::guarding(&format!("{LABELLED}, {{name: volumes, match: [{{resources: [pv]}}]}}"));
    let manifest = |labels: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "labels": labels, "ownerReferences": gone_owner()}});
    for words in ["create -f -", "apply --server-side -f -"] {
        assert_has(&lab.kubectl(words).stdin(manifest(json!({"keep": "true"}))).fails(), "owners are gone");
    }
    lab.kubectl("create -f -").stdin(manifest(json!({}))).ok();
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": {"driver": "none", "volumeHandle": "v"},
        "persistentVolumeReclaimPolicy": "Delete", "claimRef": {"namespace": lab.namespace.name, "name": "c", "uid": "old"},
    });
    let volume = json!({"metadata": {"name": lab.namespace.name}, "spec": spec});
    let reply = lab.proxy.client.call("POST", "/api/v1/persistentvolumes").json(&volume).send();
    assert_has(&reply.status(403), "it would be erased");
}

#[test]
fn no_form_of_write_takes_an_object_out_of_a_guard() {
    let guards = "{name: g, against: [exec], match: [{labels: [keep=true]}], except: [{labels: [scratch]}]}";
    let lab = Lab::guarding(guards);
    let manifest = |labels: Value| json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q", "labels": labels}});
    lab.kubectl("apply --server-side -f -").stdin(manifest(json!({"keep": "true"}))).ok();
    for words in [
        "label quota q keep-",
        "label quota q keep=false --overwrite",
        "label quota q scratch=",
        r#"patch quota q --subresource status --type merge -p '{"metadata":{"labels":null}}'"#,
        r#"patch quota q --type json -p '[{"op":"remove","path":"/metadata/labels/keep"}]'"#,
        "apply --server-side -f -",
        "replace -f -",
    ] {
        assert_has(&lab.kubectl(words).stdin(manifest(json!({}))).fails(), "would end its protection");
    }
    lab.kubectl("label quota q team=a").ok();
}

#[test]
fn a_grant_is_for_one_action_and_is_used_once() {
    let lab = Lab::new();
    let (url, allow) =
        (lab.namespace.path("configmaps/m"), |words: &str| lab.proxy.tool(&format!("kubepawl {words}")).ok());
    lab.namespace.config_map("m");
    lab.keep(&url);
    allow(way_ahead(&lab.kubectl("label cm m keep-").fails()));
    lab.kubectl("delete cm m").fails();
    // Neither a dry run nor a request that the apiserver rejects uses it up.
    lab.kubectl("label cm m keep- --dry-run=server").ok();
    lab.proxy.client.try_merge(&url, &json!({"metadata": {"labels": {"keep": "not valid"}}})).status(422);
    lab.kubectl("label cm m keep-").ok();
    lab.keep(&url);
    lab.kubectl("label cm m keep-").fails();
    assert_has(&allow("allow --list").stdout, "once, for write, used");

    // With no action, it is for the first.
    allow(&format!("allow cm/m -n {}", lab.namespace.name));
    lab.kubectl("label cm m keep-").ok();
    lab.keep(&url);
    lab.kubectl("delete cm m").fails();

    let urls: Vec<_> = (0..8).map(|n| lab.namespace.path(&format!("configmaps/m{n}"))).collect();
    for (n, url) in urls.iter().enumerate() {
        lab.namespace.config_map(&format!("m{n}"));
        lab.keep(url);
    }
    allow("allow --guard labelled");
    let codes = concurrently(4, |n| lab.proxy.client.delete(&urls[n]).code);
    assert_eq!(codes.iter().filter(|code| **code == 200).count(), 1, "{codes:?}");
    // All of one command is one use.
    allow("allow --guard labelled");
    lab.kubectl("delete cm m4 m5").ok();
    lab.kubectl("delete cm m6").fails();
    allow("allow --guard labelled --for 5m");
    ["m6", "m7"].iter().for_each(|name| _ = lab.kubectl(&format!("delete cm {name}")).ok());
}

#[test]
fn a_stateful_sets_claims_are_held_when_it_is_scaled_down_with_when_scaled_delete() {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    for (words, lost) in
        [("scale sts db --replicas 1", 1), (r#"patch sts db -p '{"spec":{"ordinals":{"start":1}}}'"#, 0)]
    {
        let lab = Lab::guarding("{name: data, match: [{resources: [pvc]}]}");
        let spec = json!({
            "podManagementPolicy": "Parallel", "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
            "replicas": 3,
        });
        lab.workload("statefulsets", spec);
        until("it has its pods", || lab.direct.exists(&lab.namespace.path("pods/db-2")));
        lab.kubectl("scale sts db --replicas 2").ok();
        until("one has gone", || !lab.direct.exists(&lab.namespace.path("pods/db-2")));
        lab.kubectl(
            r#"patch sts db -p '{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Delete"}}}'"#,
        )
        .ok();
        let url = |n| lab.namespace.path(&format!("persistentvolumeclaims/data-db-{n}"));
        lab.holds(|| lab.kubectl(words), &format!("would delete pvc/data-db-{lost}."), &url(lost));
        lab.has_saved(&format!("data-db-{lost}"));
        assert!(!lab.is_going(&url(1 - lost)) && !lab.is_going(&url(2)));
    }
}

#[test]
fn a_workload_may_replace_its_pods_but_not_one_that_was_set_apart() {
    let lab = Lab::guarding(&format!("{LABELLED}, {{name: all, match: [{{labels: [app=db]}}]}}"));
    lab.workload("deployments", json!({"strategy": {"type": "Recreate"}}));
    let pods = |image: &str| {
        let items = lab.direct.get(&lab.namespace.path("pods")).json()["items"].as_array().unwrap().clone();
        let names = items.iter().filter(|pod| pod["spec"]["containers"][0]["image"] == image);
        names.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    until("it has its pods", || pods("none").len() == 2);
    lab.kubectl("set image deploy/db app=two").ok();
    until("it has new pods", || pods("two").len() == 2);
    let name = &pods("two")[0];
    let url = lab.namespace.path(&format!("pods/{name}"));
    lab.keep(&url);
    lab.kubectl("scale deploy db --replicas 3").ok();
    assert_has(&lab.kubectl("scale deploy db --replicas 1").fails(), &format!("may delete pod/{name}"));
    lab.holds(|| lab.kubectl("set image deploy/db app=three"), &format!("may delete pod/{name}"), &url);
}

#[test]
fn a_finished_job_is_held_when_it_gets_a_time_to_live() {
    let lab = Lab::new();
    let template = json!({"spec": {"restartPolicy": "Never", "containers": pod("p")["spec"]["containers"]}});
    let job = json!({"metadata": {"name": "j"}, "spec": {"completions": 0, "template": template}});
    lab.direct.create(&lab.namespace.group_path("batch/v1", "jobs"), &job);
    let url = lab.namespace.group_path("batch/v1", "jobs/j");
    lab.keep(&url);
    lab.holds(
        || lab.kubectl(r#"patch job j -p '{"spec":{"ttlSecondsAfterFinished":0}}'"#),
        "ttlSecondsAfterFinished",
        &url,
    );
}

#[test]
fn a_nodes_pods_are_held_against_its_delete_and_against_a_taint_that_evicts_them() {
    let lab = Lab::new();
    let (node, url) = (&lab.namespace.name, lab.namespace.path("pods/p"));
    lab.direct.create("/api/v1/nodes", &json!({"metadata": {"name": node}}));
    let mut manifest = pod("p");
    manifest["spec"]["nodeName"] = node.as_str().into();
    manifest["spec"]["tolerations"] = json!([{"key": "mild", "operator": "Exists"}, {"key": "node.kubernetes.io/not-ready", "operator": "Exists"}]);
    lab.direct.create(&lab.namespace.path("pods"), &manifest);
    lab.keep(&url);
    assert_has(&lab.kubectl(&format!("delete node {node}")).fails(), "1 guarded object: pod/p");
    for words in [format!("cordon {node}"), format!("taint node {node} mild=x:NoExecute")] {
        lab.kubectl(&words).ok();
    }
    lab.holds(|| lab.kubectl(&format!("taint node {node} harsh=x:NoExecute")), "would evict pod/p", &url);
    lab.has_saved("p");
}

#[test]
fn what_a_volume_owns_is_held_against_the_delete_of_its_claim() {
    let (namespace, far) = (cluster().namespace(), cluster().namespace());
    crate::guards::claim(&namespace, "c");
    let name = format!("{}-c", namespace.name);
    let uid = &cluster().direct.get(&format!("/api/v1/persistentvolumes/{name}")).json()["metadata"]["uid"];
    let owners = json!([{"apiVersion": "v1", "kind": "PersistentVolume", "name": name, "uid": uid}]);
    cluster()
        .direct
        .create(&far.path("secrets"), &json!({"metadata": {"name": "key", "ownerReferences": owners}}));
    let proxy = cluster().proxy(&policy(&format!(
        "{{name: g, match: [{{resources: [secrets], namespaces: [{}]}}]}}",
        far.name
    )));
    assert_has(&kubectl(&proxy, &namespace, "delete pvc c").fails(), "1 guarded object: secret/key");
}

#[test]
fn a_custom_type_called_events_and_an_owner_whose_kind_is_in_lower_case_are_in_the_impact() {
    let namespace = cluster().namespace();
    let group = format!("{}.example.com", namespace.name);
    cluster().define(&group, "Event", "Namespaced");
    let owner = |kind: &str, name: &str, uid: String| json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": uid}]);
    let middle = json!({"metadata": {"name": "middle", "ownerReferences": owner("configmap", "top", namespace.config_map("top"))}});
    let owners = owner("secret", "middle", cluster().direct.create(&namespace.path("secrets"), &middle));
    let event = json!({"apiVersion": format!("{group}/v1"), "kind": "Event", "metadata": {"name": "e", "ownerReferences": owners}});
    cluster().direct.create(&namespace.group_path(&format!("{group}/v1"), "events"), &event);
    let proxy = cluster().proxy(&policy(&format!("{{name: g, match: [{{resources: [events.{group}]}}]}}")));
    for url in [namespace.path("configmaps/top"), namespace.path("")] {
        assert_has(&proxy.client.delete(&url).status(403), &format!("events.{group}/e"));
    }
}

#[test]
fn an_openshift_project_is_its_namespace() {
    let namespace = cluster().namespace();
    namespace.config_map("m");
    let (own, url) =
        (namespace.path(""), format!("/apis/project.openshift.io/v1/projects/{}", namespace.name));
    let relay = relay(cluster(), move |seen| {
        let mut project = cluster().direct.get(&own).json();
        project["kind"] = "Project".into();
        seen.uri().path().contains("openshift.io/v1/projects").then(|| full(200, project.to_string()))
    });
    for (resource, expected) in [
        ("ns", "protects namespace/"),
        ("cm", "configmap/m"),
        ("projects.project.openshift.io", "protects namespace/"),
    ] {
        let proxy = relay.proxy(&policy(&format!("{{name: g, match: [{{resources: [{resource}]}}]}}")));
        assert_has(&proxy.client.delete(&url).status(403), expected);
    }
    assert!(relay.seen(&url).iter().all(|seen| seen.method() == "GET"));
}

#[test]
fn a_copy_for_debugging_and_a_create_with_no_replicas_are_held() {
    let lab = Lab::guarding("{name: g, against: [exec, scaleToZero], match: [{labels: [keep, app=web]}]}");
    ["p", "q"].iter().for_each(|name| _ = lab.namespace.pod(name));
    lab.keep(&lab.namespace.path("pods/p"));
    let debug =
        |pod: &str| lab.kubectl(&format!("debug {pod} --copy-to {pod}-copy --image none --profile general"));
    let refusal = debug("p").fails();
    assert_has(&refusal, "protects pod/p against exec");
    debug("q").ok();
    lab.proxy.tool(&format!("kubepawl {}", way_ahead(&refusal))).ok();
    debug("p").ok();
    assert_has(&lab.kubectl("create deployment web --image none --replicas 0").fails(), "scaling to zero");
    lab.kubectl("create deployment other --image none --replicas 0").ok();
    lab.kubectl("create deployment web --image none").ok();
}

#[test]
fn an_eviction_request_is_held_and_saved_as_the_eviction_of_its_pod() {
    // This apiserver is too old to have the type, so a CRD stands in for it.
    let lab = Lab::new();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "metadata": {"name": "evictionrequests.lifecycle.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "lifecycle.k8s.io", "scope": "Namespaced", "names": {"plural": "evictionrequests", "kind": "EvictionRequest"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    });
    lab.direct.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    let url = lab.namespace.group_path("lifecycle.k8s.io/v1alpha1", "evictionrequests");
    until("it is served", || lab.direct.get(&url).code == 200);
    // On no node, since the pod collector may take one on a missing node at any moment.
    let mut unscheduled = pod("p");
    unscheduled["spec"]["nodeName"] = Value::Null;
    let uid = lab.direct.create(&lab.namespace.path("pods"), &unscheduled);
    lab.keep(&lab.namespace.path("pods/p"));
    let ask = |name: &str, intent: &str, uid: &str| {
        let spec = json!({"intent": intent, "target": {"pod": {"name": "p", "uid": uid}}});
        let request = json!({"apiVersion": "lifecycle.k8s.io/v1alpha1", "kind": "EvictionRequest", "metadata": {"name": name}, "spec": spec});
        lab.proxy.client.call("POST", &url).json(&request).send()
    };
    ask("other", "Eviction", "of-an-earlier-pod").expect(201);
    ask("later", "Withdrawn", &uid).expect(201);
    lab.proxy.client.try_merge(&format!("{url}/later"), &json!({"spec": {"intent": "Eviction"}})).status(403);
    let refusal = ask("now", "Eviction", &uid).status(403);
    assert_has(&refusal, "pod/p would be evicted");
    lab.proxy.tool(&format!("kubepawl {}", way_ahead(&refusal))).ok();
    ask("now", "Eviction", &uid).expect(201);
    lab.has_saved("p");
}

#[test]
fn an_autoscaler_that_may_scale_down_is_held_for_the_claims_that_would_go() {
    let lab = Lab::guarding("{name: data, match: [{resources: [pvc]}]}");
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let spec = json!({
        "podManagementPolicy": "Parallel", "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
    });
    lab.workload("statefulsets", spec);
    until("it has its pods", || lab.direct.exists(&lab.namespace.path("pods/db-1")));
    lab.kubectl("autoscale sts db --name safe --min 2 --max 3").ok();
    lab.kubectl("delete hpa safe").ok();
    let url = lab.namespace.path("persistentvolumeclaims/data-db-1");
    let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"}, "maxReplicas": 1});
    let scaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "db"}, "spec": spec});
    lab.holds(|| lab.kubectl("create -f -").stdin(&scaler), "would delete pvc/data-db-1", &url);
}

#[test]
fn a_pod_is_held_against_adoption_by_a_workload_that_has_no_use_for_it() {
    let lab = Lab::new();
    let urls = ["a", "b"].map(|name| {
        lab.namespace.pod(name);
        lab.keep(&lab.namespace.path(&format!("pods/{name}")));
        lab.namespace.path(&format!("pods/{name}"))
    });
    lab.kubectl("label pod a app=db").ok();
    let template = json!({"metadata": {"labels": {"app": "db"}}, "spec": pod("p")["spec"]});
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["db"]}]});
    let set = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "db"}, "spec": {"replicas": 0, "selector": selector, "template": template}});
    lab.holds(|| lab.kubectl("create -f -").stdin(&set), "may delete pod/a", &urls[0]);
    lab.kubectl("label pod b team=x").ok();
    lab.holds(|| lab.kubectl("label pod b app=db"), "would adopt it", &urls[1]);
}

#[test]
fn one_grant_serves_a_run_inside_another_and_a_conflict_does_not_choose_its_action() {
    let (namespace, home) = (cluster().namespace(), Scratch::new());
    home.write(
        ".config/kubepawl/policy.yaml",
        policy("{name: g, against: [write], match: [{resources: [cm]}]}"),
    );
    namespace.config_map("m");
    let user = |words: &str| {
        cluster().tool(&format!("kubepawl {words} -n {}", namespace.name)).env("HOME", home.path(""))
    };
    user("allow cm/m").ok();
    let stale = format!("run -- kubectl delete --raw {}?uid=other", namespace.path("configmaps/m"));
    assert_has(&user(&stale).fails(), "Conflict");
    user("run -- kubepawl run -- kubectl label cm m a=b").ok();
    user("run -- kubepawl run -- kubectl label cm m c=d").fails();
}
