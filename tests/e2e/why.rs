//! `why`, on blockers outside the stuck object. Real controllers do the waiting.

use base64::Engine;

use crate::support::*;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
const VOLUMES: &str = "/api/v1/persistentvolumes";

/// More controllers, while a test runs.
fn start_controllers(cluster: &Cluster, names: &str) -> Running {
    let flags = "--secure-port 0 --leader-elect=false --kube-api-qps 500 --kube-api-burst 500";
    tool(&format!("kube-controller-manager {flags} --controllers {names} --kubeconfig"))
        .arg(cluster.file("admin.kubeconfig"))
        .spawn()
}

fn why(namespace: &Namespace<'_>, words: &str) -> Cmd {
    controlled().tool(&format!("kubepawl why {words} -n {}", namespace.name))
}

/// Runs the printed commands that have this text.
#[track_caller]
fn follow(cluster: &Cluster, report: &str, text: &str) {
    let commands = report.lines().filter_map(|line| Some(line.split_once("$ kubectl ")?.1));
    let chosen: Vec<_> = commands.filter(|command| command.contains(text)).collect();
    assert!(!chosen.is_empty(), "no command has {text:?}:\n{report}");
    chosen.iter().for_each(|command| _ = cluster.tool("sh -c").arg(format!("kubectl {command}")).ok());
}

fn await_gone(path: &str) {
    until(&format!("{path} goes"), || !controlled().direct.exists(path));
}

/// A ConfigMap that is being deleted, and that a finalizer holds.
fn stuck_map(cluster: &Cluster, namespace: &Namespace<'_>, name: &str) {
    let map = json!({"metadata": {"name": name, "finalizers": ["gone.test/a"]}});
    cluster.direct.create(&namespace.path("configmaps"), &map);
    cluster.direct.delete(&namespace.path(&format!("configmaps/{name}"))).expect(200);
}

fn claim(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

/// The name of a node that exists, so that its pods are not collected.
fn live_node() -> Value {
    controlled().direct.call("POST", "/api/v1/nodes").json(&json!({"metadata": {"name": "why"}})).send();
    "why".into()
}

/// Returns its UID.
fn placed_pod(namespace: &Namespace<'_>, name: &str, field: &str, value: Value) -> String {
    let mut pod = pod(name);
    (pod["spec"]["nodeName"], pod["spec"][field]) = (live_node(), value);
    controlled().direct.create(&namespace.path("pods"), &pod)
}

fn only_in(namespace: &Namespace<'_>) -> Value {
    json!({"matchLabels": {"kubernetes.io/metadata.name": namespace.name}})
}

fn rules(operation: &str, resource: &str) -> Value {
    json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}])
}

/// Creates a configuration that has the namespace's name, with a webhook for that namespace alone.
fn webhook(namespace: &Namespace<'_>, sort: &str, rules: Value, client: Value) {
    let hook = json!({
        "name": format!("{}.hook.test", namespace.name), "clientConfig": client, "rules": rules,
        "namespaceSelector": only_in(namespace), "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    let configuration = json!({"metadata": {"name": namespace.name}, "webhooks": [hook]});
    controlled().direct.create(&format!("{ADMISSION}/{sort}webhookconfigurations"), &configuration);
}

fn dead_service(namespace: &Namespace<'_>) -> Value {
    json!({"service": {"namespace": namespace.name, "name": "gone"}})
}

/// Admission learns of its configuration a little later.
fn await_refusal(cluster: &Cluster, words: &str) {
    until("it is refused", || cluster.tool(&format!("kubectl {words} --dry-run=server")).run().code != 0);
}

fn await_message(cluster: &Cluster, path: &str, text: &str) {
    until(text, || cluster.direct.get(path).expect(200).text().contains(text));
}

#[test]
fn a_volume_is_traced_to_its_claim_its_pod_and_its_attachment() {
    let (direct, namespace) = (&controlled().direct, controlled().namespace());
    let (name, attacher) = (&namespace.name, "external-attacher/csi-test");
    let (volume, data) = (format!("{VOLUMES}/{name}"), namespace.path("persistentvolumeclaims/data"));
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": {"driver": "csi.test", "volumeHandle": name},
        "claimRef": {"namespace": name, "name": "data"},
    });
    direct.create(VOLUMES, &json!({"metadata": {"name": name, "finalizers": [attacher]}, "spec": spec}));
    direct.create(&namespace.path("persistentvolumeclaims"), &claim("data"));
    let spec = json!({"attacher": "csi.test", "nodeName": "why", "source": {"persistentVolumeName": name}});
    direct.create(
        "/apis/storage.k8s.io/v1/volumeattachments",
        &json!({"metadata": {"name": name}, "spec": spec}),
    );
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    placed_pod(&namespace, "build", "volumes", volumes.clone());
    direct.merge(&namespace.path("pods/build/status"), &json!({"status": {"phase": "Failed"}}));
    let mut unscheduled = pod("unscheduled");
    (unscheduled["spec"]["nodeName"], unscheduled["spec"]["volumes"]) = (Value::Null, volumes);
    direct.create(&namespace.path("pods"), &unscheduled);
    until("it is bound", || direct.get(&volume).json()["status"]["phase"] == "Bound");

    direct.delete(&volume).expect(200);
    let report = why(&namespace, &format!("pv/{name}")).ok().stdout;
    assert_has(&report, &format!("├─ persistentvolumeclaims/data in {name}: it is bound to the volume"));
    assert_has(&report, "│    ├─ pods/build: it is Failed, and uses the claim");
    assert_has(
        &report,
        &format!("volumeattachments.storage.k8s.io/{name}: it attaches the volume to node why"),
    );
    assert!(!report.contains(" patch ") && !report.contains("unscheduled"), "{report}");
    assert!(!direct.get(&data).text().contains("deletionTimestamp"), "the dry run deleted the claim");

    let offers_retain_before = |object: &str, fix: &str| {
        direct.merge(&volume, &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
        let erasing = why(&namespace, object).ok().stdout;
        assert_has(erasing.split_once(fix).unwrap().0, "Retain");
        follow(controlled(), &erasing, "persistentVolumeReclaimPolicy");
        assert_eq!(direct.get(&volume).json()["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    };
    offers_retain_before(&format!("pv/{name}"), "delete persistentvolumeclaims/data");
    follow(controlled(), &report, "delete persistentvolumeclaims/data");
    offers_retain_before(&format!("pv/{name}"), "delete pods/build");
    offers_retain_before("pvc/data", "delete pods/build");
    let held = why(&namespace, "pvc/data -o json").json()["causes"][0].take();
    let pod = &held["blockedBy"][0];
    assert_eq!([&held["kind"], &pod["kind"], &pod["object"]], ["inUse", "holder", "pods/build"]);
    assert_eq!(pod["fixes"][0]["dryRun"]["outcome"], "passes");
    namespace.allow("--user alice", "get", "persistentvolumeclaims");
    let blind =
        why(&namespace, "pvc/data").env("KUBECONFIG", controlled().file("alice.kubeconfig")).ok().stdout;
    assert_has(&blind, "what uses it could not be seen");
    // She cannot read the volume, so Retain comes first. The causes offer no patch.
    let causes = blind.split_once("\n1. ").unwrap().1;
    assert!(!causes.contains(" patch ") && !held.to_string().contains(" patch "), "{blind}{held}");
    assert!(!blind.contains("/metadata/finalizers"), "{blind}");

    follow(controlled(), &report, "delete pods/build");
    follow(controlled(), &report, "delete volumeattachments");
    until("only the absent driver holds it", || {
        direct.get(&volume).json()["metadata"]["finalizers"] == json!([attacher])
    });
    follow(controlled(), &why(&namespace, &format!("pv/{name}")).ok().stdout, attacher);
    await_gone(&volume);
}

/// Binds a new claim to a volume that is erased with it. Returns the volume as reports name it.
fn bound_claim(namespace: &Namespace<'_>, name: &str, owners: Value) -> String {
    let (direct, volume) = (&controlled().direct, format!("{}-{name}", namespace.name));
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": {"driver": "csi.test", "volumeHandle": volume},
        "claimRef": {"namespace": namespace.name, "name": name}, "persistentVolumeReclaimPolicy": "Delete",
    });
    direct.create(VOLUMES, &json!({"metadata": {"name": volume}, "spec": spec}));
    let mut claim = claim(name);
    (claim["metadata"]["ownerReferences"], claim["spec"]["volumeName"]) = (owners, volume.as_str().into());
    direct.create(&namespace.path("persistentvolumeclaims"), &claim);
    let path = namespace.path(&format!("persistentvolumeclaims/{name}"));
    until("it is bound", || direct.get(&path).json()["status"]["phase"] == "Bound");
    format!("persistentvolumes/{volume}")
}

fn owned_by(kind: &str, name: &str, uid: &str) -> Value {
    json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": uid}])
}

/// The volumes that the report's precaution names.
fn retained(report: &Value) -> Vec<String> {
    let words = report["precaution"]["command"].as_str().unwrap_or_default().split(' ');
    words.filter(|word| word.starts_with("persistentvolumes/")).map(String::from).collect()
}

#[test]
fn retain_is_offered_for_the_claims_that_a_pod_holds_up() {
    let (direct, namespace) = (&controlled().direct, controlled().namespace());
    let [data, kept, spare] =
        ["data", "kept", "spare"].map(|name| bound_claim(&namespace, name, Value::Null));
    let mount = |name: &str| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
    let scratch = json!({"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}});
    let uid = placed_pod(&namespace, "db", "volumes", json!([mount("data"), mount("kept"), scratch]));
    bound_claim(&namespace, "db-tmp", owned_by("Pod", "db", &uid));
    direct.delete(&namespace.path("pods/db")).expect(200);
    let report = || why(&namespace, "pod/db -o json").json();
    assert_eq!(report()["precaution"], Value::Null);

    direct.delete(&namespace.path("persistentvolumeclaims/data")).expect(200);
    assert_eq!(retained(&report()), [data.as_str()]);

    namespace.allow("--user alice", "get,list", "pods,persistentvolumeclaims,namespaces");
    direct.delete(&namespace.path("")).expect(200);
    let alices =
        why(&namespace, "pod/db -o json").env("KUBECONFIG", controlled().file("alice.kubeconfig")).json();
    assert_has(
        &alices["unseenForPrecaution"].to_string(),
        "persistentvolumeclaims across the cluster: not allowed",
    );
    let named = retained(&report());
    assert!([data, kept, spare].iter().all(|volume| named.contains(volume)), "{named:?}");
}

#[test]
fn retain_is_offered_for_a_stuck_owners_claims_even_to_one_who_cannot_read_volumes() {
    let (direct, namespace) = (&controlled().direct, controlled().namespace());
    let metadata = json!({"name": "db", "finalizers": ["gone.test/a"]});
    let top = direct.create(&namespace.path("configmaps"), &json!({"metadata": metadata}));
    let metadata = json!({"name": "part", "ownerReferences": owned_by("ConfigMap", "db", &top)});
    let part = direct.create(&namespace.path("configmaps"), &json!({"metadata": metadata}));
    let data = bound_claim(&namespace, "data", owned_by("ConfigMap", "part", &part));
    bound_claim(&namespace, "unowned", Value::Null);
    direct.delete(&namespace.path("configmaps/db")).expect(200);
    assert_eq!(retained(&why(&namespace, "cm/db -o json").json()), [data.as_str()]);

    let as_alice =
        || why(&namespace, "cm/db -o json").env("KUBECONFIG", controlled().file("alice.kubeconfig")).json();
    namespace.allow("--user alice", "get,list", "configmaps");
    let unseen = as_alice()["unseenForPrecaution"].take();
    assert_eq!(unseen, json!(["persistentvolumeclaims: not allowed", "pods: not allowed"]));
    namespace.allow("--user alice", "get,list", "persistentvolumeclaims");
    let report = as_alice();
    assert_eq!(retained(&report), [data]);
    assert_has(report["precaution"]["risk"].as_str().unwrap(), "A volume that you cannot read");
    assert_eq!(report["precaution"]["dryRun"]["outcome"], "fails");
    assert_eq!(report["unseen"], json!([]));
}

#[test]
fn retain_is_offered_for_the_deleted_claims_of_a_stuck_owners_many_pods() {
    let (direct, namespace) = (&controlled().direct, controlled().namespace());
    let metadata = json!({"name": "db", "finalizers": ["gone.test/a"]});
    let owners = owned_by(
        "ConfigMap",
        "db",
        &direct.create(&namespace.path("configmaps"), &json!({"metadata": metadata})),
    );
    let data = bound_claim(&namespace, "data", Value::Null);
    // Enough of them that they are listed, and not read one by one.
    for name in (0..21).map(|n| format!("db-{n}")) {
        placed_pod(
            &namespace,
            &name,
            "volumes",
            json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]),
        );
        direct.merge(
            &namespace.path(&format!("pods/{name}")),
            &json!({"metadata": {"ownerReferences": owners}}),
        );
    }
    direct.delete(&namespace.path("configmaps/db")).expect(200);
    let report = || why(&namespace, "cm/db -o json").json();
    assert_eq!(report()["precaution"], Value::Null);
    direct.delete(&namespace.path("persistentvolumeclaims/data")).expect(200);
    assert_eq!(retained(&report()), [data]);
}

#[test]
fn retain_is_offered_for_all_of_a_scale_down_that_one_pod_holds_up() {
    let (direct, namespace) = (&controlled().direct, controlled().namespace());
    let volumes = [0, 1, 2].map(|n| bound_claim(&namespace, &format!("d-db-{n}"), Value::Null));
    let labels = json!({"app": "db"});
    let mut template = json!({"metadata": {"labels": labels}, "spec": pod("db")["spec"]});
    template["spec"]["nodeName"] = live_node();
    let spec = json!({
        "replicas": 3, "selector": {"matchLabels": labels}, "template": template, "volumeClaimTemplates": [claim("d")],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
    });
    let sets = namespace.group_path("apps/v1", "statefulsets");
    direct.create(&sets, &json!({"metadata": {"name": "db"}, "spec": spec}));
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    for path in [0, 1, 2].map(|n| namespace.path(&format!("pods/db-{n}"))) {
        until("the next pod is there", || direct.exists(&path));
        direct.merge(&format!("{path}/status"), &ready);
    }
    direct.merge(&format!("{sets}/db"), &json!({"spec": {"replicas": 1}}));
    await_message(controlled(), &namespace.path("pods/db-2"), "deletionTimestamp");
    assert_eq!(retained(&why(&namespace, "pod/db-2 -o json").json()), volumes[1..]);
}

#[test]
fn a_class_a_device_claim_and_an_address_range_are_traced_to_their_users() {
    let (direct, namespace) = (&controlled().direct, controlled().namespace());
    let _controllers = start_controllers(
        controlled(),
        "volumeattributesclass-protection-controller,resourceclaim-controller,service-cidr-controller",
    );
    let name = &namespace.name;
    let holder_of = |path: &str, object: &str, finalizer: &str| {
        await_message(controlled(), path, finalizer);
        direct.delete(path).expect(200);
        let cause = why(&namespace, &format!("{object} -o json")).json()["causes"][0].take();
        assert!(cause["kind"] == "inUse" && !cause.to_string().contains(" patch "), "{cause}");
        cause["blockedBy"][0]["object"].clone()
    };

    let classes = "/apis/storage.k8s.io/v1/volumeattributesclasses";
    direct.create(
        classes,
        &json!({"metadata": {"name": name}, "driverName": "csi.test", "parameters": {"a": "b"}}),
    );
    let mut fast = claim("fast");
    fast["spec"]["volumeAttributesClassName"] = name.as_str().into();
    direct.create(&namespace.path("persistentvolumeclaims"), &fast);

    let devices = namespace.group_path("resource.k8s.io/v1", "resourceclaims");
    let finalizer = "resource.kubernetes.io/delete-protection";
    direct.create(&devices, &json!({"metadata": {"name": "gpu", "finalizers": [finalizer]}, "spec": {}}));
    let uid =
        placed_pod(&namespace, "train", "resourceClaims", json!([{"name": "c", "resourceClaimName": "gpu"}]));
    let reserved =
        json!({"allocation": {}, "reservedFor": [{"resource": "pods", "name": "train", "uid": uid}]});
    direct.merge(&format!("{devices}/gpu/status"), &json!({"status": reserved}));

    let ranges = "/apis/networking.k8s.io/v1/servicecidrs";
    direct.create(ranges, &json!({"metadata": {"name": name}, "spec": {"cidrs": ["127.98.0.0/30"]}}));
    let service =
        json!({"metadata": {"name": "web"}, "spec": {"clusterIP": "127.98.0.1", "ports": [{"port": 80}]}});
    until("the range is in use", || {
        direct.call("POST", &namespace.path("services")).json(&service).send().code == 201
    });

    let class = holder_of(&format!("{classes}/{name}"), &format!("vac/{name}"), "vac-protection");
    assert_eq!(class, "persistentvolumeclaims/fast");
    bound_claim(&namespace, "live", Value::Null);
    let change = json!({"spec": {"volumeAttributesClassName": name}});
    direct.merge(&namespace.path("persistentvolumeclaims/live"), &change);
    let report = why(&namespace, &format!("vac/{name}")).ok().stdout;
    assert!(report.contains("persistentvolumeclaims/live") && !report.contains("Retain"), "{report}");
    assert_eq!(holder_of(&format!("{devices}/gpu"), "resourceclaim/gpu", finalizer), "pods/train");
    let range =
        holder_of(&format!("{ranges}/{name}"), &format!("servicecidr/{name}"), "service-cidr-finalizer");
    assert_eq!(range, "services/web");

    direct.delete(&namespace.path("pods/train?gracePeriodSeconds=0")).expect(200);
    await_gone(&format!("{devices}/gpu"));
}

#[test]
fn a_dead_webhook_is_named_and_the_patch_is_said_to_fail() {
    let namespace = controlled().namespace();
    let name = &namespace.name;
    stuck_map(controlled(), &namespace, "c");
    webhook(&namespace, "mutating", rules("UPDATE", "configmaps"), dead_service(&namespace));
    await_refusal(controlled(), &format!("-n {name} label cm/c a=b"));
    let report = why(&namespace, "cm/c").ok().stdout;
    assert_has(
        &report,
        &format!(
            "1. mutatingwebhookconfigurations.admissionregistration.k8s.io/{name}: its webhook {name}.hook.test does not"
        ),
    );
    assert_has(&report, &format!("its Service is {name}/gone, which does not exist"));
    assert_has(&report, "dry run: FAILS: Internal error occurred: failed calling webhook");

    follow(controlled(), &report, "failurePolicy");
    until("the patch would pass", || !why(&namespace, "cm/c").ok().stdout.contains("FAILS"));
    follow(controlled(), &report, "gone.test/a");
    await_gone(&namespace.path("configmaps/c"));
}

#[test]
fn a_webhook_that_denies_only_the_controller_is_found_in_its_report() {
    let server = StandIn::start(|request| {
        let review: Value = serde_json::from_slice(request.body()).unwrap();
        let is_allowed = !review["request"]["userInfo"]["username"].as_str().unwrap().contains("admin");
        let response =
            json!({"uid": review["request"]["uid"], "allowed": is_allowed, "status": {"message": "keep it"}});
        full(
            200,
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
                .to_string(),
        )
    });
    let namespace = controlled().namespace();
    let name = &namespace.name;
    controlled().direct.create(&namespace.path("secrets"), &json!({"metadata": {"name": "s"}}));
    let ca = base64::engine::general_purpose::STANDARD.encode(server.files.read("ca.crt"));
    let client = json!({"url": format!("https://127.0.0.1:{}/", server.port), "caBundle": ca});
    webhook(&namespace, "validating", rules("DELETE", "secrets"), client);
    await_refusal(controlled(), &format!("-n {name} delete secret/s"));
    controlled().direct.delete(&namespace.path("")).expect(200);
    await_message(controlled(), &namespace.path(""), "keep it");

    // The controllers are `admin`, so the dry runs of `root` pass.
    let report =
        why(&namespace, &format!("ns/{name}")).env("KUBECONFIG", controlled().file("root.kubeconfig"));
    let report = report.ok().stdout;
    assert_has(&report, &format!("/{name}: its webhook {name}.hook.test denies a change"));
    assert!(!report.contains("FAILS"), "{report}");
    follow(controlled(), &report, "patch validatingwebhookconfigurations");
    await_gone(&namespace.path(""));
}

#[test]
fn a_policy_that_keeps_an_empty_namespace_is_named_with_its_binding() {
    let (direct, namespace) = (&controlled().direct, controlled().namespace());
    let name = &namespace.name;
    let constraints = json!({"resourceRules": rules("UPDATE", "namespaces/finalize"), "namespaceSelector": only_in(&namespace)});
    let spec = json!({"matchConstraints": constraints, "validations": [{"expression": "false", "message": "never"}]});
    direct.create(
        &format!("{ADMISSION}/validatingadmissionpolicies"),
        &json!({"metadata": {"name": name}, "spec": spec}),
    );
    let binding = json!({"metadata": {"name": format!("{name}-b")}, "spec": {"policyName": name, "validationActions": ["Deny"]}});
    direct.create(&format!("{ADMISSION}/validatingadmissionpolicybindings"), &binding);
    until("it is refused", || {
        let whole = direct.get(&namespace.path("")).json();
        direct
            .call("PUT", &namespace.path("finalize?dryRun=All"))
            .json(&whole)
            .send()
            .text()
            .contains("never")
    });
    direct.delete(&namespace.path("")).expect(200);
    await_message(controlled(), &namespace.path(""), "ContentRemoved");

    let report = why(&namespace, &format!("ns/{name}")).ok().stdout;
    assert_has(
        &report,
        &format!("1. validatingadmissionpolicies.admissionregistration.k8s.io/{name}: it denies"),
    );
    follow(
        controlled(),
        &report,
        &format!("patch validatingadmissionpolicybindings.admissionregistration.k8s.io/{name}-b"),
    );
    await_gone(&namespace.path(""));
}

#[test]
fn like_objects_make_one_stanza_whose_patch_spares_a_replacement() {
    let (direct, namespace) = (&controlled().direct, controlled().namespace());
    let maps = namespace.path("configmaps");
    let owner = direct.create(&maps, &json!({"metadata": {"name": "owner"}}));
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner, "blockOwnerDeletion": true}]);
    for n in 10..35 {
        let metadata =
            json!({"name": format!("c{n}"), "finalizers": ["gone.test/a"], "ownerReferences": owners});
        direct.create(&maps, &json!({"metadata": metadata}));
    }
    direct.delete(&format!("{maps}/owner?propagationPolicy=Foreground"));
    let count_terminating = || {
        let all = direct.get(&maps).json()["items"].take();
        all.as_array().unwrap().iter().filter(|map| map["metadata"]["deletionTimestamp"].is_string()).count()
    };
    until("all are deleted", || count_terminating() == 26);
    let report = why(&namespace, "cm/owner").ok().stdout;
    assert_has(&report, "├─ 25 objects (for up to ");
    assert_has(&report, "and 5 more");
    assert_eq!((report.matches("├─").count(), count_terminating()), (1, 26), "{report}");
    let each = why(&namespace, "cm/owner -o json").json()["causes"][0]["blockedBy"].take();
    let outcomes: Vec<_> = each
        .as_array()
        .unwrap()
        .iter()
        .map(|cause| cause["fixes"][1]["dryRun"]["outcome"].as_str().unwrap())
        .collect();
    assert_eq!(outcomes, [["passes"; 20].as_slice(), &["notTried"; 5]].concat());

    let replacement = json!({"metadata": {"name": "c10", "finalizers": ["gone.test/a"]}});
    direct.merge(&format!("{maps}/c10"), &json!({"metadata": {"finalizers": null}}));
    direct.create(&maps, &replacement);
    let patch = report.lines().find(|line| line.contains("patch configmaps/c10")).unwrap();
    controlled().tool("sh -c").arg(patch.split_once("$ ").unwrap().1).fails();
    assert_eq!(direct.get(&format!("{maps}/c10")).json()["metadata"]["finalizers"], json!(["gone.test/a"]));
    assert_eq!(count_terminating(), 6);
}

/// A dead conversion webhook breaks lists across namespaces, so this needs a cluster of its own.
#[test]
fn all_that_is_stuck_is_listed_and_a_dead_conversion_webhook_is_named() {
    let own = Cluster::start(&[], "");
    let _controllers = start_controllers(&own, "namespace");
    let everything = || own.tool("kubepawl why -A").ok().stdout;
    let (direct, held, live) = (&own.direct, own.namespace(), own.namespace());
    let mut slow = pod("slow");
    slow["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    direct.create(&live.path("pods"), &slow);
    direct.delete(&live.path("pods/slow")).expect(200);
    assert_eq!(everything(), "Nothing was seen that is stuck.\n");
    assert_has(&own.tool("kubepawl why -A pod/slow").fails(), "cannot be used with");

    own.define("c.test", "Widget", "Namespaced");
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.c.test";
    let widget = json!({"apiVersion": "c.test/v1", "kind": "Widget", "metadata": {"name": "w"}});
    direct.create(&held.group_path("c.test/v1", "widgets"), &widget);
    let stored = direct.get(crd).json()["spec"]["versions"][0].take();
    let newer = json!({"name": "v2", "served": true, "storage": false, "schema": stored["schema"]});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": dead_service(&live)});
    let conversion = json!({"strategy": "Webhook", "webhook": webhook});
    direct.merge(crd, &json!({"spec": {"versions": [stored, newer], "conversion": conversion}}));
    await_refusal(&own, &format!("-n {} delete widget/w", held.name));
    let guarded = own.proxy(&crate::guards::policy("{name: g, match: [{labels: [keep]}]}"));
    held.config_map("unrelated");
    let reply = guarded.client.delete(&held.path("configmaps/unrelated")).expect(200);
    assert_has(&reply.header("warning"), "could not look for dependents among widgets.c.test");
    (0..12).for_each(|n| stuck_map(&own, &live, &format!("c{n}")));
    stuck_map(&own, &held, "inside");
    direct.delete(&held.path("")).expect(200);
    await_message(&own, &held.path(""), "conversion webhook");

    let (report, blame) =
        (everything(), "1. customresourcedefinitions.apiextensions.k8s.io/widgets.c.test: its conversion");
    assert_has(&report, blame);
    assert_has(&report, &format!("2. namespaces/{} (for ", held.name));
    assert_has(&report, &format!("├─ configmaps/inside in {} (for ", held.name));
    assert_has(&report, "3. 12 objects (for up to ");
    assert!(!report.contains("\n4. ") && !report.contains("slow"), "{report}");
    assert_has(&own.tool(&format!("kubepawl why ns/{}", held.name)).ok().stdout, blame);
    assert_has(&own.tool(&format!("kubepawl why widget/w -n {}", held.name)).fails(), blame);

    follow(&own, &report, "--type=json");
    until("the namespace goes", || !direct.exists(&held.path("")));
    assert_eq!(everything(), "Nothing was seen that is stuck.\n");
}

#[test]
fn retain_comes_first_for_a_claim_that_a_finalizer_holds_or_that_is_in_a_stuck_namespace() {
    let namespace = cluster().namespace();
    let (direct, name) = (&cluster().direct, &namespace.name);
    let why = |object: &str| cluster().tool(&format!("kubepawl why {object} -n {name}")).ok().stdout;
    ["held", "idle"].iter().for_each(|it| crate::guards::claim(&namespace, it));
    let held = namespace.path("persistentvolumeclaims/held");
    direct.merge(&held, &json!({"metadata": {"finalizers": ["gone.test/a"]}}));
    direct.delete(&held).expect(200);
    let before_causes = |report: &str| report.split_once("\n1. ").unwrap().0.to_owned();
    assert_has(&before_causes(&why("pvc/held")), &format!("patch persistentvolumes/{name}-held --type"));

    direct.delete(&namespace.path("")).expect(200);
    let first = before_causes(&why(&format!("ns/{name}")));
    assert_has(&first, &format!("persistentvolumes/{name}-held persistentvolumes/{name}-idle"));
    assert_has(&first, "dry run: passes");
    follow(cluster(), &first, "Retain");
    assert!(!why(&format!("ns/{name}")).contains("Retain"));
}
