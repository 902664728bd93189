//! `undo` says only what it has checked. With all controllers running.

mod after_changes;
mod filled_in;
mod interrupted;
mod plain_words;
mod round_trip;
mod snapshot;
mod volumes;
mod workloads;

use crate::support::*;
use crate::undo::{User, WITH_SECRETS};

const CONTAINERS: &str = "containers: [{name: c, image: old}]";

fn user() -> User {
    User::on(fully_controlled(), WITH_SECRETS)
}

/// `more` goes into its spec, and `pod` into its pods'.
fn workload(kind: &str, name: &str, more: &str, pod: &str) -> String {
    format!(
        "{{apiVersion: apps/v1, kind: {kind}, metadata: {{name: {name}}}, spec: {{selector: {{matchLabels: {{app: {name}}}}},
           template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{containers: [{{name: c, image: old, args: ['a && b <c']}}], {pod}}}}}, {more}}}}}"
    )
}

fn bare_pod(name: &str, more: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{v: a}}}}, spec: {{{CONTAINERS}, {more}}}}}"
    )
}

impl User {
    fn all(&self, objects: &str) -> Vec<Value> {
        self.get(objects)["items"].as_array().unwrap().clone()
    }

    /// Those of a workload's pods, in the order of their names.
    fn images(&self, app: &str) -> Vec<String> {
        let pods = self.all(&format!("pods -l app={app}"));
        pods.iter().map(|pod| pod["spec"]["containers"][0]["image"].as_str().unwrap().into()).collect()
    }

    /// Of three pods, with only the last one updated.
    fn start_partitioned_rollout(&self, name: &str) {
        let spec =
            "replicas: 3, podManagementPolicy: Parallel, updateStrategy: {rollingUpdate: {partition: 2}}";
        self.apply(&workload("StatefulSet", name, spec, ""));
        until("it has its pods", || self.images(name).len() == 3);
        self.direct(&format!("set image sts/{name} c=new")).ok();
        until("one is updated", || {
            let status = &self.get(&format!("sts {name}"))["status"];
            self.images(name) == ["old", "old", "new"]
                && status["updatedReplicas"] == 1
                && status["replicas"] == 3
        });
    }

    /// Widgets of the group `NS.example.com`, with a status subresource. `v2` is preferred, and lacks `spec.legacy`.
    fn define_widgets(&self) {
        let version = |name: &str, fields: &str| {
            format!(
                "{{name: {name}, served: true, storage: {}, subresources: {{status: {{}}}}, schema: {{openAPIV3Schema: {{type: object, properties:
                   {{spec: {{type: object, properties: {{size: {{type: integer}}, {fields}}}}}, status: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}}}}",
                name == "v1"
            )
        };
        self.apply(&format!(
            "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: widgets.NS.example.com}}, spec:
               {{group: NS.example.com, scope: Namespaced, names: {{plural: widgets, kind: Widget}}, versions: [{}, {}]}}}}",
            version("v1", "legacy: {type: string}"),
            version("v2", "")
        ));
        until("it is served", || self.cluster.direct.get(&self.widget("")).code == 200);
        until("it is discovered", || self.direct("get widgets.NS.example.com").run().code == 0);
    }

    fn widget(&self, rest: &str) -> String {
        let version = format!("{}.example.com/v1", self.namespace.name);
        self.namespace.group_path(&version, format!("widgets/{rest}").trim_end_matches('/'))
    }

    /// With a status that an operator might have written.
    fn create_widget(&self, name: &str) {
        let version = format!("{}.example.com/v1", self.namespace.name);
        let spec = json!({"size": 1, "legacy": "kept"});
        let widget =
            json!({"apiVersion": version, "kind": "Widget", "metadata": {"name": name}, "spec": spec});
        self.cluster.direct.create(&self.widget(""), &widget);
        let status = json!({"status": {"externalId": "vol-123"}});
        self.cluster.direct.merge(&self.widget(&format!("{name}/status?fieldManager=operator")), &status);
    }

    /// A reference to an object such as `cm/m`.
    fn reference(&self, object: &str) -> Value {
        let Value::Object(it) = self.get(object) else { panic!("{object}") };
        json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it["metadata"]["name"], "uid": it["metadata"]["uid"]})
    }

    fn give_owner(&self, object: &str, owner: &str) {
        let patch = json!({"metadata": {"ownerReferences": [self.reference(owner)]}});
        self.direct(&format!("patch {object} --type merge -p '{patch}'")).ok();
    }

    /// `sts/db` and its claim `data-db-0`, whose volume stays.
    fn make_and_delete_stateful_set(&self) {
        self.bind("data-db-0", "Retain", false, "");
        let template = "volumeClaimTemplates: [{metadata: {name: data}, spec:
        {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]";
        self.apply(&workload("StatefulSet", "db", template, ""));
        self.proxied("delete sts/db pvc/data-db-0 --cascade=foreground").ok();
    }

    /// A claim, bound to the volume `NS-name`, which is a CSI driver's or else static NFS.
    fn bind(&self, name: &str, policy: &str, is_csi: bool, claim: &str) {
        let (annotations, source) = match is_csi {
            true => (
                "pv.kubernetes.io/provisioned-by: example.com",
                "csi: {driver: example.com, volumeHandle: h}",
            ),
            false => ("", "nfs: {server: 127.0.0.1, path: /}"),
        };
        let common = "accessModes: [ReadWriteOnce], storageClassName: ''";
        self.apply(&format!(
            "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: NS-{name}, annotations: {{{annotations}}}}}, spec: {{{common},
               capacity: {{storage: 1Gi}}, {source}, persistentVolumeReclaimPolicy: {policy}, claimRef: {{namespace: NS, name: {name}}}}}}}"
        ));
        self.await_phase(&format!("pv/NS-{name}"), "Available");
        self.apply(&format!(
            "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}}}, spec: {{{common}, resources: {{requests: {{storage: 1Gi}}}}, {claim}}}}}"
        ));
        self.await_phase(&format!("pvc/{name}"), "Bound");
    }

    fn await_phase(&self, object: &str, phase: &str) {
        until(&format!("{object} is {phase}"), || self.get(object)["status"]["phase"] == phase);
    }
}

#[test]
fn what_was_replaced_is_not_called_restored_and_no_value_is_shown() {
    let user = user();
    let secret = |value| {
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{a: {value}}}}}")
    };
    user.apply(&secret("hunter2"));
    user.proxied("delete secret s").ok();
    user.direct("create -f -").stdin(secret("other")).ok();
    let told = user.undo_ending(1, "");
    assert_has(&told, "not restored: secret/s (another object has its name");
    assert_has(&told, "data.a differs");
    let json = user.undo_ending(1, "-o json");
    let object = &serde_json::from_str::<Value>(&json).unwrap()["objects"][0];
    assert_eq!(object["outcome"], "notRestored");
    assert!(
        object["differences"].as_array().unwrap().contains(&json!({"path": "/data/a", "change": "changed"}))
    );
    assert!(!(told + &json).contains("aHVudGVyMg"));

    user.direct("delete secret s").ok();
    assert_eq!(user.undo(""), "restored secret/s in lab\n");
}

#[test]
fn a_bare_undo_takes_the_last_entry_of_the_current_context_only() {
    let (user, other) = (user(), cluster().namespace());
    let both = user.home.write("both", {
        let there = std::fs::read_to_string(cluster().file("root.kubeconfig")).unwrap();
        there.replace(": lab", ": there")
    });
    let files = format!("{}:{both}", user.cluster.file("admin.kubeconfig"));
    let run = |words: &str| user.tool(words).env("KUBECONFIG", &files);
    let delete_there = || {
        other.config_map("m");
        run(&format!("kubepawl run --context there -- kubectl -n {} delete cm m", other.name)).ok();
    };
    delete_there();
    assert_has(&run("kubepawl undo").fails(), "nothing was saved in \"lab\"");
    user.namespace.config_map("here");
    user.proxied("delete cm here").ok();
    delete_there();
    assert_eq!(run("kubepawl undo").ok().stdout, "restored configmap/here in lab\n");
    assert!(!cluster().direct.exists(&other.path("configmaps/m")));
    assert_eq!(run("kubepawl undo --context there").ok().stdout, "restored configmap/m in there\n");
}

#[test]
fn what_was_not_saved_makes_the_exit_status_1() {
    let user = User::on(fully_controlled(), &WITH_SECRETS.replace("true", "false"));
    user.direct("create secret generic s").ok();
    user.proxied("delete secret s").ok();
    assert_has(&user.undo_ending(1, ""), "not restored: 1 Secret (undo.secrets is off)");
}
