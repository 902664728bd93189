//! `undo`, against the real controllers.

use crate::support::*;

pub const ON: &str = "rules: {undo: {mode: enforce}, protect: {guards: []}}";
/// The history's key, in a home with no keyring.
pub const KEY: &str = ".local/share/kubepawl/history.key";
pub const WITH_SECRETS: &str = "rules: {undo: {mode: enforce, secrets: true}, protect: {guards: []}}";

/// Someone with a policy, a store and a namespace of their own.
pub struct User {
    pub cluster: &'static Cluster,
    pub home: Scratch,
    pub namespace: Namespace<'static>,
}

impl User {
    pub fn new(policy: &str) -> Self {
        Self::on(controlled(), policy)
    }

    pub fn on(cluster: &'static Cluster, policy: &str) -> Self {
        let home = Scratch::new();
        home.write(".config/kubepawl/policy.yaml", policy);
        Self { cluster, home, namespace: cluster.namespace() }
    }

    /// `NS` is the namespace's name.
    pub fn tool(&self, words: &str) -> Cmd {
        self.cluster.tool(&words.replace("NS", &self.namespace.name)).env("HOME", self.home.path(""))
    }

    pub fn direct(&self, words: &str) -> Cmd {
        self.tool(&format!("kubectl -n NS {words}"))
    }

    pub fn proxied(&self, words: &str) -> Cmd {
        self.tool(&format!("kubepawl run -- kubectl -n NS {words}"))
    }

    pub fn apply(&self, manifests: &str) {
        self.direct("apply -f -").stdin(manifests.replace("NS", &self.namespace.name)).ok();
    }

    pub fn get(&self, object: &str) -> Value {
        self.direct(&format!("get {object} -o json")).json()
    }

    #[track_caller]
    pub fn undo(&self, words: &str) -> String {
        self.tool(&format!("kubepawl undo {words}")).ok().stdout
    }

    /// What it prints, given that it exits with `code`.
    #[track_caller]
    pub fn undo_ending(&self, code: i32, words: &str) -> String {
        let ran = self.tool(&format!("kubepawl undo {words}")).run();
        assert_eq!(ran.code, code, "{}{}", ran.stdout, ran.stderr);
        ran.stdout
    }

    /// Each sealed value of the store as it is on disk, and opened.
    pub fn stored(&self) -> Vec<(Vec<u8>, String)> {
        let db = rusqlite::Connection::open(self.home.path(".local/state/kubepawl/state.db")).unwrap();
        let mut query = db.prepare("SELECT body FROM bodies ORDER BY rowid").unwrap();
        let open = |sealed: Vec<u8>| {
            let clear = String::from_utf8(unseal(&self.home.path(KEY), &sealed)).unwrap();
            (sealed, clear)
        };
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).map(open).collect()
    }

    pub fn entries(&self) -> Vec<Value> {
        self.tool("kubepawl history -o json").json()["entries"].as_array().unwrap().clone()
    }
}

/// Without what the server assigns.
fn as_written(mut object: Value) -> Value {
    let uid = object["metadata"]["uid"].as_str().unwrap().to_owned();
    object.as_object_mut().unwrap().remove("status");
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| !["resourceVersion", "creationTimestamp", "generation"].contains(&key.as_str()));
    for owner in metadata.get_mut("ownerReferences").into_iter().flat_map(|all| all.as_array_mut().unwrap()) {
        owner["uid"] = Value::Null;
    }
    serde_json::from_str(&object.to_string().replace(&uid, "UID")).unwrap()
}

fn all_of(user: &User, objects: &str) -> Vec<Value> {
    user.get(objects)["items"].as_array().unwrap().iter().cloned().map(as_written).collect()
}

fn volume(name: &str, policy: &str) -> String {
    let common = "accessModes: [ReadWriteOnce], storageClassName: ''";
    format!(
        "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: NS-{name}}}, spec: {{{common}, capacity: {{storage: 1Gi}},
           nfs: {{server: 127.0.0.1, path: /}}, persistentVolumeReclaimPolicy: {policy}, claimRef: {{namespace: NS, name: {name}}}}}}}
---
{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}, labels: {{t: t}}}}, spec: {{{common}, resources: {{requests: {{storage: 1Gi}}}}}}}}"
    )
}

#[test]
fn a_namespace_of_many_kinds_comes_back_as_it_was_and_works() {
    let user = User::new(WITH_SECRETS);
    let group = format!("{}.example.com", user.namespace.name);
    controlled().define(&group, "Widget", "Namespaced");
    user.apply(&std::fs::read_to_string(repository("tests/data/shop.yaml")).unwrap());
    user.apply(&volume("data", "Retain"));
    until("it has its account", || user.direct("get sa default").run().code == 0);
    user.direct(
        r#"patch sa default -p '{"imagePullSecrets":[{"name":"pull"}],"metadata":{"labels":{"t":"t"}}}'"#,
    )
    .ok();
    user.direct("wait pvc/data --for jsonpath={.status.phase}=Bound --timeout 90s").ok();
    let kinds = format!(
        "cm,secret,sa,svc,endpoints,pod,podtemplate,rc,pvc,limits,quota,deploy,sts,ds,rs,job,cj,hpa,ing,netpol,pdb,role,rolebinding,lease,widgets.{group} -l t=t"
    );
    until("the controllers have begun", || {
        user.get("deploy web")["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "1"
    });
    let before = all_of(&user, &kinds);
    let mut kinds_made: Vec<_> = before.iter().map(|object| object["kind"].as_str()).collect();
    kinds_made.dedup();
    assert_eq!(kinds_made.len(), 25);

    user.proxied("delete namespace NS --wait=false").ok();
    assert_has(&user.undo("--dry-run"), "would restore namespace/");
    let told = user.undo("");
    assert_has(&told, &format!("restored namespace/{} in lab: ", user.namespace.name));
    assert_has(&told, "left to their controllers: ");
    assert!(!told.contains("changed: ") && !told.contains("not restored"), "{told}");
    user.direct("wait pvc/data --for jsonpath={.status.phase}=Bound --timeout 90s").ok();
    let after = all_of(&user, &kinds);
    for (now, was) in after.iter().zip(&before) {
        assert_eq!(now, was);
    }
    assert_eq!(after.len(), before.len());
    user.direct("auth can-i list secrets --as system:serviceaccount:NS:robot").ok();
    until("the pods are back", || user.get("pods -l app=web")["items"].as_array().unwrap().len() == 2);
    assert_has(&user.undo(""), "restored nothing in lab\nalready there");
}

#[test]
fn a_crd_comes_back_with_its_objects_and_their_owners() {
    let user = User::new(ON);
    let group = format!("{}.example.com", user.namespace.name);
    controlled().define(&group, "Gadget", "Namespaced");
    user.apply("{apiVersion: NS.example.com/v1, kind: Gadget, metadata: {name: a}, size: 1, status: {ready: true}}\n---\n{apiVersion: NS.example.com/v1, kind: Gadget, metadata: {name: b}}");
    let (url, names) = (
        |name: &str| user.namespace.group_path(&format!("{group}/v1"), &format!("gadgets/{name}")),
        format!("gadgets.{group}"),
    );
    let owned_by = |name: &str| {
        let uid = controlled().direct.get(&url(name)).json()["metadata"]["uid"].clone();
        json!([{"apiVersion": format!("{group}/v1"), "kind": "Gadget", "name": name, "uid": uid, "controller": true}])
    };
    for (name, owner) in [("a", "b"), ("b", "a")] {
        controlled().direct.merge(&url(name), &json!({"metadata": {"ownerReferences": owned_by(owner)}}));
    }
    let before = (as_written(user.get(&format!("crd {names}"))), all_of(&user, &names));
    user.proxied(&format!("delete crd {names}")).ok();
    assert_eq!(user.undo(""), format!("restored crd/{names} in lab: 2 Gadgets\n"));
    assert_eq!((as_written(user.get(&format!("crd {names}"))), all_of(&user, &names)), before);
    let [a, b] = ["a", "b"].map(|name| controlled().direct.get(&url(name)).json());
    assert_eq!(
        (&a["metadata"]["ownerReferences"], &b["metadata"]["ownerReferences"]),
        (&owned_by("b"), &owned_by("a"))
    );
    assert_eq!(a["status"]["ready"], true);
}

#[test]
fn dependents_come_back_under_their_new_owner_however_soon_undo_follows() {
    let user = User::new(ON);
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": user.namespace.config_map("owner")}]);
    for n in 0..20 {
        controlled().direct.create(
            &user.namespace.path("configmaps"),
            &json!({"metadata": {"name": format!("m{n}"), "ownerReferences": owners}}),
        );
    }
    user.proxied("delete cm owner --wait=false").ok();
    assert_eq!(user.undo(""), "restored configmap/owner in lab: 20 ConfigMaps\n");
    assert_eq!(
        user.get("cm m7")["metadata"]["ownerReferences"][0]["uid"],
        user.get("cm owner")["metadata"]["uid"]
    );

    user.proxied("delete cm owner --cascade=foreground").ok();
    assert_has(
        &user.undo_ending(3, "cm/m3"),
        "changed: configmap/m3: its owner ConfigMap owner is not there",
    );
    assert_has(&user.tool("kubepawl undo cm/none").fails(), "the entry has no cm/none");
    let manifests = user.undo("1 -o yaml");
    assert_eq!(user.tool("kubectl apply -f -").stdin(manifests).ok().stdout.lines().count(), 21);
}

#[test]
fn a_service_keeps_what_is_free_a_finished_job_does_not_run_and_an_erased_volume_is_told_of() {
    let user = User::new(ON);
    let service = |name: &str, port: &str| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{type: NodePort, ports: [{{name: a, port: 1{port}}}, {{name: b, port: 2}}]}}}}"
        )
    };
    user.apply(&service("web", ""));
    let nfs = "nfs: {server: 127.0.0.1, path: /}";
    user.apply(&volume("gone", "Delete").replace(nfs, "csi: {driver: example.com, volumeHandle: h}"));
    user.direct("create job done --image none").ok();
    until("it has its pod", || user.get("pods")["items"][0].is_object());
    let pod = user.get("pods")["items"][0]["metadata"]["name"].as_str().unwrap().to_owned();
    controlled().direct.merge(
        &user.namespace.path(&format!("pods/{pod}/status")),
        &json!({"status": {"phase": "Succeeded"}}),
    );
    user.direct("wait job/done --for condition=Complete --timeout 90s").ok();
    user.direct("wait pvc/gone --for jsonpath={.status.phase}=Bound --timeout 90s").ok();
    let old = user.get("svc web")["spec"].clone();

    user.proxied("delete svc/web job/done pvc/gone").ok();
    // As its driver would.
    user.direct("delete pv NS-gone").ok();
    user.apply(&service("squatter", &format!(", nodePort: {}", old["ports"][0]["nodePort"])));
    let told = user.undo_ending(1, "");
    assert_has(
        &told,
        &format!("changed: service/web: its node port {} is taken", old["ports"][0]["nodePort"]),
    );
    assert_has(&told, "was erased or deleted, so it starts empty");
    assert_has(&told, "not restored: 1 PersistentVolume (their data went with their claims)");
    let new = user.get("svc web")["spec"].clone();
    assert_eq!((&new["ports"][1], &new["clusterIP"]), (&old["ports"][1], &old["clusterIP"]));
    let job = user.get("job done");
    assert_eq!((&job["status"]["succeeded"], &job["spec"]["suspend"]), (&json!(1), &json!(false)));
    // The controller has dealt with the first Job by the time that it has made a pod for a later one.
    user.direct("create job later --image none").ok();
    until("only that has a pod", || {
        let pods = user.get("pods")["items"].clone();
        pods.as_array().unwrap().iter().map(|pod| &pod["metadata"]["labels"]["job-name"]).eq(["later"].iter())
    });
}

#[test]
fn a_claim_whose_volume_was_recycled_is_said_to_start_empty() {
    let user = User::new(ON);
    user.apply(&volume("scrubbed", "Retain"));
    user.direct("wait pvc/scrubbed --for jsonpath={.status.phase}=Bound --timeout 90s").ok();
    user.proxied("delete pvc/scrubbed").ok();
    // As the recycler leaves it. No node here could run the recycler's pod.
    let recycled = json!({"spec": {"persistentVolumeReclaimPolicy": "Recycle", "claimRef": null}});
    controlled()
        .direct
        .merge(&format!("/api/v1/persistentvolumes/{}-scrubbed", user.namespace.name), &recycled);
    assert_has(&user.undo_ending(3, ""), "was erased or deleted, so it starts empty");
}

#[test]
fn what_only_seems_to_be_a_controllers_comes_back_and_so_does_what_two_owners_kept() {
    let user = User::new(ON);
    user.apply("{apiVersion: v1, kind: Service, metadata: {name: outside}, spec: {clusterIP: None}}");
    user.apply("{apiVersion: v1, kind: Endpoints, metadata: {name: outside}, subsets: [{addresses: [{ip: 192.0.2.1}]}]}");
    user.direct("create cronjob yearly --image none --schedule @yearly").ok();
    user.direct("create job manual --from cronjob/yearly").ok();
    user.direct("create deployment web --image none --replicas 0").ok();
    let owners = json!([
        {"apiVersion": "v1", "kind": "ConfigMap", "name": "first", "uid": user.namespace.config_map("first")},
        {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": user.get("deploy web")["metadata"]["uid"], "controller": true},
    ]);
    controlled().direct.create(
        &user.namespace.path("configmaps"),
        &json!({"metadata": {"name": "shared", "ownerReferences": owners}}),
    );
    user.proxied("delete svc/outside job/manual cm/first deploy/web").ok();
    user.undo("");
    user.direct("get endpoints/outside job/manual").ok();
    let shared = user.get("cm shared");
    let uids = ["cm first", "deploy web"].map(|owner| user.get(owner)["metadata"]["uid"].clone());
    assert!(
        shared["metadata"]["ownerReferences"]
            .as_array()
            .unwrap()
            .iter()
            .all(|owner| { owner["uid"] == uids[usize::from(owner["name"] == "web")] })
    );
}

fn install(user: &User) {
    user.home.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    for (file, kind, key) in
        [("a", "ConfigMap", "data"), ("b", "ConfigMap", "data"), ("s", "Secret", "stringData")]
    {
        let manifest = format!(
            "apiVersion: v1\nkind: {kind}\nmetadata:\n  name: {file}\n{key}:\n  v: '{{{{ .Values.v }}}}'\n"
        );
        user.home.write(&format!("chart/templates/{file}.yaml"), manifest);
    }
    let hook = "{helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: hook-succeeded}";
    user.home.write(
        "chart/templates/hook.yaml",
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: hook, annotations: {hook}}}"),
    );
    for words in ["install r CHART --set v=1", "upgrade r CHART --set v=2"] {
        user.tool(&format!("helm -n NS {}", words.replace("CHART", &user.home.path("chart")))).ok();
    }
}

#[test]
fn a_helm_release_comes_back_for_an_upgrade_even_if_a_budget_stopped_its_uninstall() {
    for (limits, flags) in
        [("", ""), ("", "--keep-history"), ("{name: g, match: [{names: [b]}], max: 0}", "")]
    {
        let user = User::new(&format!("rules: {{deleteBudget: {{mode: enforce, limits: [{limits}]}}}}"));
        install(&user);
        let objects = "cm,secret -l app.kubernetes.io/managed-by=Helm";
        let before = (all_of(&user, objects), all_of(&user, "secret -l owner=helm"));
        let ran = user.tool(&format!("kubepawl run -- helm -n NS uninstall r {flags}")).run();
        let is_left = controlled().direct.exists(&user.namespace.path("configmaps/b"));
        assert_eq!([ran.stderr.contains("kubepawl: refused: "), is_left], [!limits.is_empty(); 2], "{ran:?}");
        assert!(!controlled().direct.exists(&user.namespace.path("configmaps/a")));
        assert_eq!(user.entries().iter().map(|entry| &entry["client"]).collect::<Vec<_>>(), ["Helm"]);
        user.undo("");
        assert!(!controlled().direct.exists(&user.namespace.path("configmaps/hook")));
        let records = all_of(&user, "secret -l owner=helm");
        assert_eq!(all_of(&user, objects), before.0);
        assert!(
            records.iter().map(|it| &it["data"]).eq(before.1.iter().map(|it| &it["data"])),
            "{limits} {flags}"
        );
        user.tool(&format!("helm -n NS upgrade r {} --set v=3", user.home.path("chart"))).ok();
        assert_eq!(user.get("cm a")["data"]["v"], "3");
    }
}

#[test]
fn undo_overwrites_nothing_waits_no_longer_than_told_and_goes_to_no_other_cluster() {
    let user = User::new(ON);
    user.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/x]}}");
    user.direct("create cm m --from-literal v=old").ok();
    user.proxied("delete cm held m --wait=false").ok();
    user.direct("create cm m --from-literal v=new").ok();
    let ran = user.tool("kubepawl undo --timeout 100ms").run();
    assert_has(&ran.stdout, "FAILED: 1 ConfigMap (still terminating");
    assert_eq!((ran.code, &user.get("cm m")["data"]["v"]), (1, &json!("new")));

    let elsewhere = user.tool("kubepawl undo 1").env("KUBECONFIG", cluster().file("admin.kubeconfig"));
    assert_has(&elsewhere.fails(), "no context leads there");
    let mut waiting = user.tool("kubepawl undo").spawn();
    controlled()
        .direct
        .merge(&user.namespace.path("configmaps/held"), &json!({"metadata": {"finalizers": null}}));
    assert_has(&waiting.wait().stdout, "restored configmap/held");
}

#[test]
fn a_later_cluster_at_the_same_url_gets_nothing() {
    let uid = std::sync::Arc::new(parking_lot::Mutex::new("first"));
    let current = uid.clone();
    let upstream = StandIn::start(move |seen| match seen.uri().path() {
        "/api/v1/namespaces/kube-system" => {
            full(200, json!({"metadata": {"uid": *current.lock()}}).to_string())
        }
        _ => full(200, r#"{"metadata": {"name": "n", "uid": "1"}}"#),
    });
    let proxy = upstream.proxy(ON);
    proxy.client.delete("/api/v1/nodes/n").expect(200);
    *uid.lock() = "second";
    let undo = proxy.admin(&format!("undo --kubeconfig {}", upstream.plain_kubeconfig()));
    assert_has(&undo.fails(), "is not the one that entry 1 came from");
}

#[test]
fn a_job_that_a_person_made_of_a_cron_job_comes_back_with_it_and_a_scheduled_one_does_not() {
    let user = User::new(ON);
    user.direct("create cronjob yearly --image none --schedule @yearly").ok();
    for name in ["manual", "scheduled"] {
        user.direct(&format!("create job {name} --from cronjob/yearly")).ok();
    }
    user.direct("annotate job scheduled cronjob.kubernetes.io/instantiate-").ok();
    user.proxied("delete cronjob yearly --cascade=foreground").ok();
    assert_has(&user.undo(""), "restored cronjob/yearly in lab: 1 Job\n");
    assert_eq!(user.direct("get jobs -o name").ok().stdout, "job.batch/manual\n");
}

#[test]
fn the_default_account_gets_its_fields_back_unless_someone_has_given_the_new_one_others() {
    let user = User::new(ON);
    let is_there = || until("it has its account", || user.direct("get sa default").run().code == 0);
    let pull_with = |name: &str| {
        let patch = json!({"imagePullSecrets": [{"name": name}]});
        controlled().direct.merge(&user.namespace.path("serviceaccounts/default"), &patch);
    };
    let delete = || {
        user.proxied("delete sa default --wait=false").ok();
        is_there();
    };
    let pulls_with = || user.get("sa default")["imagePullSecrets"][0]["name"].clone();
    is_there();
    delete();
    assert_eq!(user.undo("-o yaml"), "");
    pull_with("old");
    delete();
    assert_has(&user.undo("-o yaml"), "name: old");
    assert_has(&user.undo(""), "restored serviceaccount/default");
    assert_eq!(pulls_with(), "old");
    delete();
    pull_with("new");
    assert_has(&user.undo_ending(1, ""), "not restored: serviceaccount/default (another object has its name");
    assert_eq!(pulls_with(), "new");
}
