//! The objects that a generated request may hit, put back after each one that does.

use std::collections::BTreeMap;

use crate::support::*;

const COLLECTIONS: [(&str, &[&str]); 5] = [
    ("/api/v1/namespaces/NS/pods", &["p"]),
    ("/api/v1/namespaces/NS/configmaps", &["a", "b"]),
    ("/apis/rbac.authorization.k8s.io/v1/namespaces/NS/roles", &["a", "a#2"]),
    ("/apis/odd.test/v1/namespaces/NS/widgets", &["a", "b"]),
    ("/apis/odd.test/v1/things", &["a", "b"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Terminating,
    Gone,
}

/// What a request did. An object that it left alone is not in it.
pub type Damage = BTreeMap<String, Fate>;

pub struct World<'a> {
    cluster: &'a Cluster,
    namespace: String,
    revision: Value,
}

impl<'a> World<'a> {
    /// It needs a cluster to itself: it has cluster-scoped objects, and takes any write for a request's.
    pub fn new(cluster: &'a Cluster) -> Self {
        cluster.define("odd.test", "Widget", "Namespaced");
        cluster.define("odd.test", "Thing", "Cluster");
        let mut world = Self { cluster, namespace: cluster.namespace().name, revision: Value::Null };
        world.survey_and_restore("");
        world
    }

    /// Sends the request, and puts back what it deleted.
    pub fn try_out(&mut self, client: &mut RawClient, request: &RawRequest) -> (RawReply, Damage) {
        let mut request = request.clone();
        while let Some(at) = memchr::memmem::find(&request.url, b"/NS") {
            request.url.splice(at + 1..at + 3, self.namespace.bytes());
        }
        // A caller of its own, so that it is not pinned to what an earlier request deleted.
        request.headers.push(("kubectl-session", fastrand::u64(..).to_string()));
        let reply = client.send(&request);
        // These are given before anything is deleted. If that is ever wrong, `is_untouched` says so.
        if matches!(reply.code, 301 | 400 | 403 | 404 | 405 | 406 | 415 | 417 | 422) {
            return (reply, Damage::new());
        }
        (reply, self.survey_and_restore(&String::from_utf8_lossy(&request.url)))
    }

    /// Whether all is as it was last put back.
    pub fn is_untouched(&mut self) -> bool {
        self.latest_revision() == self.revision || self.survey_and_restore("").is_empty()
    }

    /// Any write to the cluster changes it.
    fn latest_revision(&self) -> Value {
        let list = self.cluster.direct.get("/api/v1/podtemplates?limit=1").expect(200);
        list.json()["metadata"]["resourceVersion"].take()
    }

    /// Looks at the resources that a URL names, or else at all.
    fn survey_and_restore(&mut self, url: &str) -> Damage {
        let (direct, mut damage) = (&self.cluster.direct, Damage::new());
        let namespace = direct.get(&format!("/api/v1/namespaces/{}", self.namespace)).json();
        if namespace["status"]["phase"] != "Active" {
            self.namespace = self.cluster.namespace().name;
            self.survey_and_restore("");
            return [("the namespace".into(), Fate::Terminating)].into();
        }
        let is_named = |collection: &str| url.contains(collection.rsplit('/').next().unwrap());
        let names_any = COLLECTIONS.iter().any(|(collection, _)| is_named(collection));
        for (collection, names) in COLLECTIONS.into_iter().filter(|(path, _)| !names_any || is_named(path)) {
            let path = collection.replace("NS", &self.namespace);
            let list = direct.get(&path).expect(200).json();
            for name in names {
                let mut items = list["items"].as_array().into_iter().flatten();
                let fate = match items.find(|item| item["metadata"]["name"] == *name) {
                    None => Fate::Gone,
                    Some(item) if item["metadata"]["deletionTimestamp"].is_null() => continue,
                    Some(_) => Fate::Terminating,
                };
                damage.insert(format!("{collection}/{name}"), fate);
                self.restore(&path, name, fate);
            }
        }
        self.revision = self.latest_revision();
        damage
    }

    fn restore(&self, collection: &str, name: &str, fate: Fate) {
        let (direct, url) = (&self.cluster.direct, format!("{collection}/{}", name.replace('#', "%23")));
        if fate == Fate::Terminating {
            direct.merge(&url, &json!({"metadata": {"finalizers": null}}));
            direct.delete(&format!("{url}?gracePeriodSeconds=0&propagationPolicy=Background"));
        }
        let mut object = match collection.rsplit('/').next().unwrap() {
            "pods" => pod(name),
            "widgets" => json!({"apiVersion": "odd.test/v1", "kind": "Widget"}),
            "things" => json!({"apiVersion": "odd.test/v1", "kind": "Thing"}),
            _ => json!({}),
        };
        object["metadata"] = json!({"name": name, "labels": {"name": name.replace('#', "")}});
        direct.create(collection, &object);
    }
}
