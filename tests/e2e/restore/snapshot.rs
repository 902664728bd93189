//! A namespace as plain lines, for a comparison that shares nothing with the product's.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const TYPES: [(&str, &str); 8] = [
    (
        "api/v1",
        "configmaps secrets serviceaccounts services endpoints pods persistentvolumeclaims limitranges resourcequotas",
    ),
    ("apis/apps/v1", "deployments replicasets statefulsets daemonsets controllerrevisions"),
    ("apis/batch/v1", "jobs cronjobs"),
    ("apis/autoscaling/v2", "horizontalpodautoscalers"),
    ("apis/networking.k8s.io/v1", "networkpolicies ingresses"),
    ("apis/policy/v1", "poddisruptionbudgets"),
    ("apis/rbac.authorization.k8s.io/v1", "roles rolebindings"),
    ("apis/NS.example.com/v1", "widgets"),
];

/// By an object's name as `undo -o json` has it, the value at each JSON pointer.
#[derive(Debug, PartialEq)]
pub struct Snapshot(BTreeMap<String, BTreeMap<String, String>>);

impl Snapshot {
    pub fn of(user: &User) -> Self {
        let (namespace, mut objects) = (&user.namespace.name, Vec::new());
        for (root, resources) in TYPES {
            let root = root.replace("NS", namespace);
            let group = root
                .strip_prefix("apis/")
                .map_or(String::new(), |it| format!(".{}", it.split('/').next().unwrap()));
            for resource in resources.split(' ') {
                let list = user.cluster.direct.get(&format!("/{root}/namespaces/{namespace}/{resource}"));
                let list = if list.code == 404 { Value::Null } else { list.expect(200).json() };
                for object in list["items"].as_array().into_iter().flatten() {
                    objects.push((
                        format!("{resource}{group}/{}", object["metadata"]["name"].as_str().unwrap()),
                        object.clone(),
                    ));
                }
            }
        }
        let uids: Vec<_> =
            objects.iter().map(|(name, it)| (it["metadata"]["uid"].as_str().unwrap(), name)).collect();
        let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, object) in &objects {
            // A UID that is no object's stays, and so shows as a difference.
            let text = uids.iter().fold(object.to_string(), |text, (uid, name)| text.replace(uid, name));
            let object: Value = serde_json::from_str(&text).unwrap();
            let owner = &object["metadata"]["ownerReferences"][0];
            let is_generated = name.starts_with("pods/") && owner["controller"] == true
                || name.starts_with("persistentvolumeclaims/") && owner["kind"] == "Pod";
            if is_generated {
                let owner = if owner["kind"] == "Pod" { "pods" } else { owner["uid"].as_str().unwrap() };
                let image = object["spec"]["containers"][0]["image"].as_str().unwrap_or("scratch");
                all.entry(owner.into())
                    .or_default()
                    .entry(format!("/made/{image}"))
                    .or_insert(String::new())
                    .push('+');
            } else {
                flatten("", &essence(name, object), all.entry(name.clone()).or_default());
            }
        }
        Self(all)
    }

    /// Once controllers change nothing more.
    pub fn settled(user: &User) -> Self {
        let mut last = Self::of(user);
        until("it has settled", || std::mem::replace(&mut last, Self::of(user)) == last);
        last
    }

    /// Each object and pointer at which the two differ. The pointer is empty for an object that only one has.
    pub fn differences(&self, other: &Self) -> Vec<(String, String)> {
        let mut found = Vec::new();
        for name in self.0.keys().chain(other.0.keys()).collect::<BTreeSet<_>>() {
            let (Some(a), Some(b)) = (self.0.get(name), other.0.get(name)) else {
                found.push((name.clone(), String::new()));
                continue;
            };
            let paths = a.keys().chain(b.keys()).filter(|path| a.get(*path) != b.get(*path));
            found.extend(paths.collect::<BTreeSet<_>>().into_iter().map(|path| (name.clone(), path.clone())));
        }
        found
    }

    /// Waits until the namespace differs from this only where `is_excused`.
    #[track_caller]
    pub fn await_again(&self, user: &User, is_excused: impl Fn(&str, &str) -> bool) {
        let (start, mut left) = (std::time::Instant::now(), Vec::new());
        until("it is as it was", || {
            left = self.differences(&Self::settled(user));
            left.retain(|(name, path)| !is_excused(name, path));
            left.is_empty() || start.elapsed() > PATIENCE / 3
        });
        assert!(left.is_empty(), "these differ: {left:#?}");
    }
}

/// Without what is new in every new object, and with the managers by name.
fn essence(name: &str, mut object: Value) -> Value {
    let status = object.as_object_mut().unwrap().remove("status").unwrap_or_default();
    object["status"] = match name.split(['.', '/']).next().unwrap() {
        "widgets" => status,
        "persistentvolumeclaims" => status["phase"].clone(),
        "statefulsets" => json!([status["currentRevision"], status["updateRevision"]]),
        "jobs" => status["succeeded"].clone(),
        _ => Value::Null,
    };
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.retain(|key, _| !["resourceVersion", "creationTimestamp", "generation"].contains(&key.as_str()));
    let managers = metadata.remove("managedFields").unwrap_or_default();
    for entry in managers.as_array().into_iter().flatten().filter(|it| it["subresource"] != "status") {
        let key = format!("{} {}", entry["manager"], entry["operation"]);
        object["managers"][key] = entry["fieldsV1"].clone();
    }
    if name.starts_with("endpoints/") && object["managers"].to_string().contains("kube-controller-manager") {
        return object["subsets"].take();
    }
    object
}

fn flatten(path: &str, value: &Value, into: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => fields
            .iter()
            .for_each(|(key, it)| flatten(&format!("{path}/{}", key.replace('/', "~1")), it, into)),
        Value::Array(list) => {
            list.iter().enumerate().for_each(|(n, it)| flatten(&format!("{path}/{n}"), it, into))
        }
        _ => _ = into.insert(path.into(), value.to_string()),
    }
}
