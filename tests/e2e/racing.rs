//! Racing writers behind several proxies, with the garbage collector at work.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;

use crate::support::*;

const POLICY: &str = "rules: {protect: {guards: [{name: g, match: [{labels: [keep]}]}]}, undo: {mode: enforce, secrets: true}}";
const TYPES: [(&str, &str); 2] = [("configmaps", "ConfigMap"), ("secrets", "Secret")];

/// What the writers were told.
#[derive(Default)]
struct Told {
    /// A reference to each object that was made, by its path.
    made: BTreeMap<String, Value>,
    guarded: HashSet<String>,
    /// Those that their own create may have left to the collector, and so were never there to be saved.
    stillborn: HashSet<String>,
    warnings: Vec<String>,
    refusals: usize,
}

struct Writer<'a> {
    client: &'a Client,
    namespace: &'a Namespace<'a>,
    told: &'a Mutex<Told>,
    random: fastrand::Rng,
}

impl Writer<'_> {
    /// Of the latest few, so that the writers meet.
    fn pick(&mut self) -> Option<(String, Value)> {
        let told = self.told.lock();
        let mut all: Vec<_> = told.made.iter().collect();
        all.sort_by_key(|(_, reference)| reference["name"].as_str());
        let (path, reference) = self.random.choice(&all[all.len().saturating_sub(6)..])?;
        Some((path.to_string(), (*reference).clone()))
    }

    fn owners(&mut self) -> Vec<Value> {
        let mut owners: Vec<_> = (0..self.random.usize(..3)).filter_map(|_| Some(self.pick()?.1)).collect();
        owners.dedup();
        owners
    }

    fn create(&mut self, name: &str) -> Reply {
        let ((plural, kind), owners) = (TYPES[self.random.usize(..2)], self.owners());
        let labels = if self.random.usize(..5) == 0 { json!({"keep": ""}) } else { json!({}) };
        let object = json!({"metadata": {"name": name, "labels": labels, "ownerReferences": owners}});
        let reply = self.client.call("POST", &self.namespace.path(plural)).json(&object).send();
        if reply.code == 201 {
            let (path, uid) =
                (self.namespace.path(&format!("{plural}/{name}")), &reply.json()["metadata"]["uid"]);
            let is_stillborn = !owners.is_empty() && !self.is_kept(&object, 0);
            let mut told = self.told.lock();
            told.stillborn.extend(is_stillborn.then(|| path.clone()));
            told.guarded.extend(labels.get("keep").map(|_| path.clone()));
            told.made.insert(path, json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": uid}));
        }
        reply
    }

    fn is_kept(&self, object: &Value, depth: usize) -> bool {
        is_kept(self.namespace, object, depth)
    }

    fn step(&mut self, name: &str) {
        let reply = match (self.random.usize(..10), self.pick()) {
            (0..3, _) | (_, None) => self.create(name),
            (3, Some((path, _))) => {
                let reply = self.client.try_merge(&path, &json!({"metadata": {"labels": {"keep": ""}}}));
                self.told.lock().guarded.extend((reply.code == 200).then_some(path));
                reply
            }
            (4, Some((path, _))) => {
                self.client.try_merge(&path, &json!({"metadata": {"labels": {"keep": null}}}))
            }
            (5 | 6, Some((path, _))) => {
                self.client.try_merge(&path, &json!({"metadata": {"ownerReferences": self.owners()}}))
            }
            (_, Some((path, _))) => self.client.delete(&path),
        };
        assert!(matches!(reply.code, 200 | 201 | 403 | 404 | 409 | 429), "{}", reply.text());
        let mut told = self.told.lock();
        told.refusals += usize::from(reply.code == 403);
        told.warnings.extend(Some(reply.header("warning")).filter(|warning| warning.contains("kubepawl")));
    }
}

/// Whether the collector leaves it: it has no owners, or one that is left itself. A circle of owners stays.
fn is_kept(namespace: &Namespace<'_>, object: &Value, depth: usize) -> bool {
    let owners = object["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
    let stays = |owner: &Value| {
        let (plural, _) = TYPES.iter().find(|(_, kind)| owner["kind"] == *kind).unwrap();
        let reply = controlled()
            .direct
            .get(&namespace.path(&format!("{plural}/{}", owner["name"].as_str().unwrap())));
        reply.code == 200 && is_kept(namespace, &reply.json(), depth + 1)
    };
    owners.is_empty() || depth > 12 || owners.iter().any(stays)
}

#[test]
fn whatever_the_order_no_guarded_object_goes_and_nothing_goes_unsaved() {
    let seeds = std::env::var("RACING_SEEDS").map_or(3, |count| count.parse().unwrap());
    let (cluster, home) = (controlled(), Scratch::new());
    let policy = home.write("policy.yaml", POLICY);
    let user = |words: &str| cluster.tool(&format!("kubepawl {words}")).env("HOME", home.path(""));
    // Each `run` lasts as long as its command, and all share the user's store.
    let runs: Vec<_> = (0..3)
        .map(|_| user(&format!("run --policy {policy} -- sh -c 'echo $KUBECONFIG; exec sleep 3600'")).spawn())
        .collect();
    let clients: Vec<_> = runs
        .iter()
        .map(|run| {
            Client::of_kubeconfig(&eventually("it serves", || {
                run.stdout().strip_suffix('\n').map(String::from)
            }))
        })
        .collect();
    let (mut gone, mut refusals) = (0, 0);
    for seed in 0..seeds {
        let (namespace, told) = (cluster.namespace(), Mutex::<Told>::default());
        concurrently(6, |n| {
            let random = fastrand::Rng::with_seed(seed * 6 + n as u64);
            let mut writer = Writer { client: &clients[n % 3], namespace: &namespace, told: &told, random };
            (0..20).for_each(|step| writer.step(&format!("s{seed}-{step:02}-{n}")));
        });
        let told = told.into_inner();
        let is_settled = |path: &String| {
            let reply = cluster.direct.get(path);
            reply.code == 404 || is_kept(&namespace, &reply.json(), 0)
        };
        until("the collector is done", || told.made.keys().all(is_settled));

        let history = user("history -o json").json();
        let ids = history["entries"].as_array().unwrap().iter().map(|entry| entry["id"].to_string());
        let saved: String = ids.map(|id| user(&format!("history {id} -o json")).ok().stdout).collect();
        for (path, reference) in told.made.iter().filter(|(path, _)| !cluster.direct.exists(path)) {
            assert!(!told.guarded.contains(path), "seed {seed}: {path} was guarded; {:?}", told.warnings);
            let is_saved = saved.contains(reference["uid"].as_str().unwrap());
            assert!(
                is_saved || told.stillborn.contains(path),
                "seed {seed}: {path} went unsaved; {:?}",
                told.warnings
            );
            gone += 1;
        }
        refusals += told.refusals;
        user("history --purge").ok();
    }
    assert!(gone > 10 && refusals > 10, "the writers hardly met: {gone} went, {refusals} were refused");
}
