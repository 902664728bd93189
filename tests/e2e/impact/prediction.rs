//! What `impact` predicts, against what the real controllers then delete.
//!
//! `IMPACT_SEED` and `IMPACT_GRAPHS` choose the graphs. Each has a seed of its own, so one that fails runs alone with
//! its seed and a count of 1.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;

use super::graph::{CLAIM, DEFINITION, Graph, Node, VOLUME};
use crate::support::*;

/// How many graphs share a cluster. Their CRDs slow the namespace controller.
const BATCH: usize = 15;

/// What came of all the graphs.
#[derive(Debug, Default)]
struct Tally {
    went_by_link: BTreeMap<String, usize>,
    stayed: usize,
    uncertain_went: usize,
    uncertain_stayed: usize,
    faults: usize,
}

#[test]
fn on_random_graphs_what_is_predicted_is_what_the_controllers_delete() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, count) = (setting("IMPACT_SEED", 1), setting("IMPACT_GRAPHS", BATCH as u64));
    let mut tally = Tally::default();
    for seeds in (first..first + count).collect::<Vec<_>>().chunks(BATCH) {
        try_graphs(seeds, &mut tally);
        eprintln!("seeds {first} to {}: {tally:?}", seeds.last().unwrap());
    }
    assert_eq!(tally.faults, 0);
    if count >= BATCH as u64 {
        assert_eq!(tally.went_by_link.len(), 5, "some way of going was not tried");
        let went: usize = tally.went_by_link.values().sum();
        assert!((tally.uncertain_went + tally.uncertain_stayed) * 5 < went, "too little is certain");
    }
}

#[test]
fn a_crd_takes_its_dependents_along_though_it_is_asked_to_orphan_them() {
    let (cluster, namespace) = (controlled(), controlled().namespace());
    let group = format!("{}.example.com", namespace.name);
    cluster.define(&group, "Widget", "Cluster");
    let name = format!("widgets.{group}");
    let uid = &cluster.tool(&format!("kubectl get crd/{name} -o json")).json()["metadata"]["uid"];
    let owner =
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": DEFINITION, "name": name, "uid": uid});
    let metadata = json!({"name": "owned", "ownerReferences": [owner]});
    cluster.direct.create(&namespace.path("configmaps"), &json!({"metadata": metadata}));
    let said = cluster.tool(&format!("kubepawl impact crd/{name} --cascade orphan")).ok().stdout;
    assert_has(&said, &format!("configmap/owned -n {}\n", namespace.name));
    cluster.tool(&format!("kubectl delete crd/{name} --cascade=orphan")).ok();
    until("the dependent goes", || !cluster.direct.exists(&namespace.path("configmaps/owned")));
}

fn try_graphs(seeds: &[u64], tally: &mut Tally) {
    // The volume controller erases a host path only under /tmp.
    let (cluster, disks) = (Cluster::start(&["--controllers"], ""), tempfile::tempdir_in("/tmp").unwrap());
    // The collector learns of CRDs when it starts, and otherwise only every 30 s.
    cluster.signal("controllers", Signal::KILL);
    let create = |index: usize| Graph::create(&cluster, seeds[index], disks.path().to_str().unwrap());
    let mut graphs = concurrently(seeds.len(), create);
    cluster.start_again("controllers");
    wait_for_the_collector(&cluster);
    for graph in &mut graphs {
        for namespace in graph.namespaces() {
            graph.adopt("v1", "ServiceAccount", &namespace, "default");
            graph.adopt("v1", "ConfigMap", &namespace, "kube-root-ca.crt");
        }
    }
    let predict = |graph: &Graph<'_>| {
        let before = when_quiet(graph);
        assert_eq!(before.len(), graph.nodes.len(), "seed {}", graph.seed);
        let root = graph.nodes[graph.root].words();
        (before, cluster.tool(&format!("kubepawl impact {root} --cascade {} -o json", graph.cascade)).json())
    };
    let predictions: Vec<_> = graphs.iter().map(predict).collect();
    graphs.iter().for_each(Graph::delete_root);
    for (graph, (before, report)) in graphs.iter().zip(predictions) {
        let faults = compare(graph, &report, tally);
        if !faults.is_empty() {
            tally.faults += faults.len();
            let root = graph.nodes[graph.root].words();
            eprintln!(
                "seed {}, {root} --cascade {}: {faults:#?}\n{}",
                graph.seed,
                graph.cascade,
                sketch(&before)
            );
        }
    }
}

/// It takes events in order, so once it has collected a new object it knows of all the older ones. The first may
/// be part of its initial lists.
fn wait_for_the_collector(cluster: &Cluster) {
    let namespace = cluster.namespace();
    let absent = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "absent"}]);
    for _ in 0..2 {
        let metadata = json!({"name": "stray", "ownerReferences": absent});
        cluster.direct.create(&namespace.path("configmaps"), &json!({"metadata": metadata}));
        until("the collector runs", || !cluster.direct.exists(&namespace.path("configmaps/stray")));
    }
}

/// The graph's objects, once no controller has work left on them and two readings agree.
fn when_quiet(graph: &Graph<'_>) -> Vec<Value> {
    let mut last = Last(Vec::new());
    eventually(&format!("the controllers are done with seed {}", graph.seed), || {
        let now = graph.read();
        let is_quiet = now == last.0 && now.iter().all(|object| is_settled(object, &now, &graph.nodes));
        last.0 = now;
        is_quiet.then(|| last.0.clone())
    })
}

/// A reading, which is shown if the wait fails.
struct Last(Vec<Value>);

impl Drop for Last {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", sketch(&self.0));
        }
    }
}

fn is_settled(object: &Value, all: &[Value], nodes: &[Node]) -> bool {
    let (metadata, spec, phase) = (&object["metadata"], &object["spec"], &object["status"]["phase"]);
    let exists = |uid: &Value| all.iter().any(|other| other["metadata"]["uid"] == *uid);
    let owners = || metadata["ownerReferences"].as_array().into_iter().flatten().map(|owner| &owner["uid"]);
    let is_namespaced = |uid: &Value| nodes.iter().any(|node| *uid == node.uid && !node.namespace.is_empty());
    let is_unresolvable = metadata["namespace"].is_null() && owners().any(is_namespaced);
    let is_in_phase = match object["kind"].as_str().unwrap() {
        VOLUME if !exists(&spec["claimRef"]["uid"]) => {
            spec["persistentVolumeReclaimPolicy"] == "Retain" && phase == "Released"
        }
        VOLUME | CLAIM => phase == "Bound",
        _ => true,
    };
    // The collector deletes an object whose owner has gone, or else takes the reference out.
    metadata["deletionTimestamp"].is_null() && is_in_phase && (is_unresolvable || owners().all(exists))
}

fn compare(graph: &Graph<'_>, report: &Value, tally: &mut Tally) -> Vec<String> {
    let uid = |value: &Value| value["uid"].as_str().unwrap().to_owned();
    let left: BTreeSet<_> = when_quiet(graph).iter().map(|object| uid(&object["metadata"])).collect();
    let mut predicted: BTreeMap<_, _> =
        report["objects"].as_array().unwrap().iter().map(|it| (uid(it), it)).collect();
    assert_eq!(report["unknown"], json!([]));
    let mut faults = Vec::new();
    for node in &graph.nodes {
        let mut fault = |what| faults.push(format!("{} {what}", node.words()));
        match (predicted.remove(&node.uid), left.contains(&node.uid)) {
            (None, true) => tally.stayed += 1,
            (None, false) => fault("went, and was not predicted"),
            (Some(object), true) if object["certain"] == true => fault("was predicted, and stayed"),
            (Some(object), false) if object["certain"] == true => {
                *tally.went_by_link.entry(object["link"].as_str().unwrap().into()).or_default() += 1;
            }
            _ if !graph.has_orphan_finalizers && graph.cascade != "orphan" => {
                fault("is in no race, and uncertain")
            }
            (Some(_), true) => tally.uncertain_stayed += 1,
            (Some(_), false) => tally.uncertain_went += 1,
        }
    }
    faults.extend(predicted.values().map(|object| format!("{} is not in the graph", object["name"])));
    faults
}

/// A line for each object. `!` marks an owner that waits.
fn sketch(objects: &[Value]) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let owner = |it: &Value| {
        format!(
            "{}/{}{}",
            text(&it["kind"]),
            text(&it["name"]),
            if it["blockOwnerDeletion"] == true { "!" } else { "" }
        )
    };
    let line = |object: &Value| {
        let metadata = &object["metadata"];
        let owners: Vec<_> =
            metadata["ownerReferences"].as_array().into_iter().flatten().map(owner).collect();
        let [kind, name, namespace, deleted] =
            [&object["kind"], &metadata["name"], &metadata["namespace"], &metadata["deletionTimestamp"]]
                .map(text);
        format!("  {kind}/{name} {namespace} {deleted} {} of {owners:?}\n", metadata["finalizers"])
    };
    objects.iter().map(line).collect()
}
