//! A namespace of many kinds and awkward states is deleted and restored. `ROUND_TRIP_SEEDS=3..40` tries others.

use fastrand::Rng;

use super::snapshot::Snapshot;
use super::*;

/// Each makes something under the name that it is given.
const PIECES: [fn(&User, &str, &mut Rng); 13] = [
    |user, name, rng| {
        let flags = ["", "--server-side", "--server-side --field-manager argo"][rng.usize(..3)];
        let (kind, key) = [("ConfigMap", "data"), ("Secret", "stringData")][rng.usize(..2)];
        let manifest = format!(
            "{{apiVersion: v1, kind: {kind}, metadata: {{name: {name}}}, {key}: {{a: 'no', b: 'é<{}'}}}}",
            rng.u64(..)
        );
        user.direct(&format!("apply {flags} -f -")).stdin(manifest).ok();
        user.direct(&format!("label {kind} {name} second=writer")).ok();
    },
    |user, name, rng| {
        let replicas = rng.usize(1..4);
        user.apply(&workload(
            "Deployment",
            name,
            &format!("replicas: {replicas}, strategy: {{rollingUpdate: {{maxSurge: 1, maxUnavailable: 0}}}}"),
            "",
        ));
        until("it has its pods", || user.images(name).len() == replicas);
        // With no kubelet, a rollout stays at its first new pod.
        if rng.bool() {
            user.direct(&format!("set image deploy/{name} c=new")).ok();
            until("it has begun", || user.images(name).len() == replicas + 1);
        }
        if rng.bool() {
            user.direct(&format!("rollout pause deploy/{name}")).ok();
        }
    },
    |user, name, _| user.start_partitioned_rollout(name),
    |user, name, _| {
        user.apply(&workload("Deployment", name, "", super::workloads::SCRATCH));
        until("it has its claim", || user.direct("get pvc -o name").ok().stdout.contains(name));
    },
    |user, name, rng| {
        let kind = ["clusterip", "nodeport", "loadbalancer"][rng.usize(..3)];
        user.direct(&format!("create service {kind} {name} --tcp 80")).ok();
        user.direct(&format!("create ingress {name} --rule a/b={name}:80")).ok();
    },
    |user, name, rng| {
        user.apply(&bare_pod(name, ["", super::filled_in::SPREAD][rng.usize(..2)]));
        let (pod, direct) = (user.namespace.path(&format!("pods/{name}")), &user.cluster.direct);
        // Neither of these can come back as it was.
        _ = match rng.usize(..3) {
            0 => direct.merge(&format!("{pod}/status"), &json!({"status": {"phase": "Succeeded"}})),
            1 => direct.merge(
                &format!("{pod}/ephemeralcontainers"),
                &json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "none"}]}}),
            ),
            _ => return,
        };
    },
    |user, name, rng| user.bind(name, ["Retain", "Delete"][rng.usize(..2)], false, ""),
    |user, name, rng| {
        user.create_widget(name);
        user.direct(&format!("create secret generic {name}")).ok();
        let widget = format!("widgets.v1.NS.example.com/{name}");
        user.give_owner(&format!("secret/{name}"), &widget);
        if rng.bool() {
            user.give_owner(&widget, &format!("secret/{name}"));
        }
    },
    |user, name, rng| {
        user.direct(&format!("create job {name} --image old")).ok();
        let pod = eventually("it has its pod", || user.all(&format!("pods -l job-name={name}")).pop());
        if rng.bool() {
            let url =
                user.namespace.path(&format!("pods/{}/status", pod["metadata"]["name"].as_str().unwrap()));
            user.cluster.direct.merge(&url, &json!({"status": {"phase": "Succeeded"}}));
            user.direct(&format!("wait job/{name} --for condition=Complete --timeout 90s")).ok();
            user.direct(&format!("delete pods -l job-name={name}")).ok();
        }
        user.direct(&format!("create cronjob {name} --image old --schedule @yearly")).ok();
    },
    |user, name, _| {
        user.direct(&format!("create sa {name}")).ok();
        user.direct(&format!("create role {name} --verb get --resource pods")).ok();
        user.direct(&format!("create rolebinding {name} --role {name} --serviceaccount NS:{name}")).ok();
        user.apply(&format!(
            "{{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
               metadata: {{name: {name}, annotations: {{kubernetes.io/service-account.name: {name}}}}}}}"
        ));
        until("it has its token", || user.get(&format!("secret {name}"))["data"]["token"].is_string());
    },
    |user, name, _| user.apply(&super::workloads::POLICIES.replace("NAME", name)),
    |user, name, _| {
        user.apply(&super::filled_in::AUTOSCALER.replace("NAME", name));
        user.direct(&format!("create pdb {name} --selector app={name} --min-available 1")).ok();
        user.apply(&workload("DaemonSet", name, "", ""));
    },
    |user, name, _| {
        let patch = json!({"imagePullSecrets": [{"name": name}]});
        user.direct(&format!("patch sa default -p '{patch}'")).ok();
    },
];

fn round_trip(seed: u64) {
    let (user, mut rng) = (user(), Rng::with_seed(seed));
    user.define_widgets();
    let mut pieces: Vec<_> = (0..PIECES.len()).chain([0, 1, 5].map(|at| at + rng.usize(..2))).collect();
    rng.shuffle(&mut pieces);
    for (index, piece) in pieces.into_iter().enumerate() {
        PIECES[piece](&user, &format!("p{piece}-n{index}x"), &mut rng);
    }
    let before = Snapshot::settled(&user);

    user.proxied("delete namespace NS --wait=false").ok();
    let ran = user.tool("kubepawl undo -o json").run();
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let objects = report["objects"].as_array().unwrap();
    let told: Vec<_> = objects.iter().filter(|it| it["changes"] != json!([]) || it["reason"] != "").collect();
    println!("seed {seed}: {} objects, and of these it tells: {}", objects.len(), json!(told));
    // Or a restore that failed, and said so, would pass.
    let is_expected = |name: &str| name.starts_with("pods/p5-") || name.starts_with("secrets/p9-");
    assert!(
        told.iter().all(|it| is_expected(it["object"].as_str().unwrap()) && it["outcome"] != "failed"),
        "seed {seed}"
    );
    assert_eq!(ran.code, if told.iter().any(|it| it["outcome"] == "notRestored") { 1 } else { 3 });

    before.await_again(&user, |name, path| {
        told.iter().filter(|it| it["object"] == name).any(|it| {
            let mut reported =
                it["differences"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap());
            it["outcome"] == "notRestored"
                || reported.any(|at| format!("{path}/").starts_with(&format!("{at}/")))
        })
    });
}

#[test]
fn every_difference_after_a_round_trip_is_one_that_undo_reported() {
    let seeds = std::env::var("ROUND_TRIP_SEEDS").unwrap_or("1..3".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap()).collect();
    for some in seeds.chunks(2) {
        concurrently(some.len(), |index| round_trip(some[index]));
    }
}
