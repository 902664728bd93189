//! A random graph of owners in a real cluster, made from a seed.

use fastrand::Rng;

use crate::support::*;

pub const VOLUME: &str = "PersistentVolume";
pub const CLAIM: &str = "PersistentVolumeClaim";
pub const DEFINITION: &str = "CustomResourceDefinition";

/// One object of a graph.
#[derive(Clone, Debug)]
pub struct Node {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// Its names hold its seed, so many graphs can share a cluster.
pub struct Graph<'a> {
    cluster: &'a Cluster,
    rng: Rng,
    pub seed: u64,
    /// What holds an object comes before it.
    pub nodes: Vec<Node>,
    /// The one to delete, and the value of `--cascade`.
    pub root: usize,
    pub cascade: &'static str,
    pub has_orphan_finalizers: bool,
}

impl Node {
    fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let [api_version, kind, namespace, name] = [api_version, kind, namespace, name].map(String::from);
        Self { api_version, kind, namespace, name, uid: String::new() }
    }

    fn collection(&self) -> String {
        let root = if self.api_version == "v1" { "api" } else { "apis" };
        let scope = if self.namespace.is_empty() { "" } else { "namespaces/" };
        let path =
            format!("/{root}/{}/{scope}{}/{}s", self.api_version, self.namespace, self.kind.to_lowercase());
        path.replace("//", "/")
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }

    /// As `impact` takes it.
    pub fn words(&self) -> String {
        let group = self.api_version.split_once('/').map_or(String::new(), |(group, _)| format!(".{group}"));
        format!("{}s{group}/{} -n '{}'", self.kind.to_lowercase(), self.name, self.namespace)
    }
}

impl<'a> Graph<'a> {
    /// Its volumes are directories under `disks`.
    pub fn create(cluster: &'a Cluster, seed: u64, disks: &str) -> Self {
        let mut rng = Rng::with_seed(seed);
        let cascade = rng.choice(["background", "foreground", "foreground", "orphan", "unset"]).unwrap();
        let has_orphan_finalizers = rng.bool();
        let mut graph =
            Self { cluster, rng, seed, nodes: Vec::new(), root: 0, cascade, has_orphan_finalizers };
        graph.add_objects(disks);
        // By kind first, so that the rare kinds are deleted as often as the common ones.
        let mut kinds: Vec<_> =
            graph.nodes.iter().map(|it| it.kind.clone()).filter(|it| it != VOLUME).collect();
        kinds.sort();
        kinds.dedup();
        let kind = graph.rng.choice(kinds).unwrap();
        graph.root = graph.nodes.iter().position(|node| node.kind == kind).unwrap();
        (0..graph.nodes.len()).for_each(|index| graph.link(index));
        graph
    }

    fn add(&mut self, mut node: Node, spec: Value) -> String {
        let mut object =
            json!({"apiVersion": node.api_version, "kind": node.kind, "metadata": {"name": node.name}});
        if !spec.is_null() {
            object["spec"] = spec;
        }
        node.uid = self.cluster.direct.create(&node.collection(), &object);
        self.nodes.push(node.clone());
        node.uid
    }

    /// Takes in an object that something else creates.
    pub fn adopt(&mut self, api_version: &str, kind: &str, namespace: &str, name: &str) {
        let node = Node::new(api_version, kind, namespace, name);
        let found = eventually(&node.url(), || {
            Some(self.cluster.direct.get(&node.url())).filter(|it| it.code == 200)
        });
        self.nodes.push(Node { uid: found.json()["metadata"]["uid"].as_str().unwrap().into(), ..node });
    }

    pub fn namespaces(&self) -> Vec<String> {
        self.nodes.iter().filter(|node| node.kind == "Namespace").map(|node| node.name.clone()).collect()
    }

    fn add_objects(&mut self, disks: &str) {
        let (seed, rbac) = (self.seed, "rbac.authorization.k8s.io/v1");
        self.add(Node::new(rbac, "ClusterRole", "", &format!("g{seed}")), Value::Null);
        for index in 0..self.rng.usize(1..=2) {
            self.add(Node::new("v1", "Namespace", "", &format!("g{seed}-{index}")), Value::Null);
        }
        let (group, custom) = (format!("g{seed}.example.com"), format!("g{seed}.example.com/v1"));
        let mut types = vec![("v1", "ConfigMap", true), ("v1", CLAIM, true), ("batch/v1", "Job", true)];
        types.extend([("v1", "ReplicationController", true), (rbac, "ClusterRole", false)]);
        for (kind, scope) in [("Widget", "Namespaced"), ("Gadget", "Cluster")] {
            if self.rng.bool() {
                self.cluster.define(&group, kind, scope);
                self.adopt(
                    "apiextensions.k8s.io/v1",
                    DEFINITION,
                    "",
                    &format!("{}s.{group}", kind.to_lowercase()),
                );
                types.extend([(&*custom, kind, scope == "Namespaced"); 2]);
            }
        }
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": "none"}]});
        for index in 0..self.rng.usize(8..20) {
            let (api_version, kind, is_namespaced) = *self.rng.choice(&types).unwrap();
            let namespace =
                if is_namespaced { self.rng.choice(self.namespaces()).unwrap() } else { String::new() };
            let node = Node::new(api_version, kind, &namespace, &format!("g{seed}-o{index}"));
            match kind {
                CLAIM => self.add_claim(node, disks),
                "Job" => _ = self.add(node, json!({"suspend": true, "template": {"spec": pod}})),
                "ReplicationController" => {
                    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": pod["containers"]}});
                    self.add(node, json!({"replicas": 0, "template": template}));
                }
                _ => _ = self.add(node, Value::Null),
            }
        }
    }

    fn add_claim(&mut self, claim: Node, disks: &str) {
        let (Node { namespace, name, .. }, size) = (claim.clone(), json!({"storage": "1Gi"}));
        let modes = ["ReadWriteOnce"];
        let uid = self
            .add(claim, json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name}));
        let spec = json!({
            "accessModes": modes, "capacity": size, "hostPath": {"path": format!("{disks}/{name}")},
            "persistentVolumeReclaimPolicy": self.rng.choice(["Delete", "Delete", "Retain"]),
            "claimRef": {"namespace": namespace, "name": name, "uid": uid},
        });
        self.add(Node::new("v1", VOLUME, "", &name), spec);
    }

    /// Gives an object its owners and finalizers.
    fn link(&mut self, index: usize) {
        let (node, rng) = (&self.nodes[index], &mut self.rng);
        let may_own = |owner: &usize| ["", &node.namespace].contains(&&*self.nodes[*owner].namespace);
        let possible: Vec<_> = (0..self.nodes.len()).filter(may_own).collect();
        let earlier = &possible[..possible.partition_point(|owner| *owner < index)];
        // A bound volume that is deleted only waits for its claim.
        let count = if node.kind == VOLUME { 0 } else { rng.choice([0, 1, 1, 1, 1, 2, 2, 3]).unwrap() };
        let pick = |_| match (rng.u8(..8), rng.choice(earlier)) {
            (0 | 1, _) if possible.contains(&self.root) => self.root,
            (2..=6, Some(owner)) => *owner,
            _ => *rng.choice(&possible).unwrap(),
        };
        let mut owners: Vec<_> = (0..count).map(pick).collect();
        // A reference that the collector cannot resolve.
        if node.kind == "ClusterRole" && !self.has_orphan_finalizers && self.cascade == "background" {
            owners.extend(self.nodes.iter().position(|it| it.kind == "ConfigMap").filter(|_| rng.bool()));
        }
        owners.sort_unstable();
        owners.dedup();
        let is_resolvable = owners.iter().all(|owner| possible.contains(owner));
        let reference = |owner: usize| {
            let Node { api_version, kind, name, uid, .. } = &self.nodes[owner];
            // An owner can wait for ever in a cycle, or for an object that the collector leaves alone.
            let blocks = owner < index && possible.contains(&owner) && rng.u8(..4) > 0 && is_resolvable;
            json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "blockOwnerDeletion": blocks})
        };
        let references: Value = owners.into_iter().map(reference).collect();
        let object = self.cluster.direct.get(&node.url()).json();
        let mut finalizers = object["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
        match rng.u8(..10) {
            0 | 1 if self.has_orphan_finalizers => finalizers.push("orphan".into()),
            2 => finalizers.push("foregroundDeletion".into()),
            _ => {}
        }
        let patch = json!({"metadata": {"ownerReferences": references, "finalizers": finalizers}});
        self.cluster.direct.merge(&node.url(), &patch);
    }

    /// The objects that are still there.
    pub fn read(&self) -> Vec<Value> {
        let read = |node: &Node| {
            let reply = self.cluster.direct.get(&node.url());
            (reply.code != 404).then(|| reply.expect(200).json())
        };
        self.nodes.iter().filter_map(read).collect()
    }

    pub fn delete_root(&self) {
        let options = match self.cascade {
            "unset" => json!({}),
            word => json!({"propagationPolicy": word[..1].to_uppercase() + &word[1..]}),
        };
        self.cluster.direct.call("DELETE", &self.nodes[self.root].url()).json(&options).send().expect(200);
    }
}
