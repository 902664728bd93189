//! Random commands, other people's changes after them, and then an undo. `UNDO_SEED` and `UNDO_CASES` choose them.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

/// A field that can be set and removed: where its map or list is, and its key there. A list's items are known by `name`.
struct Field {
    parent: &'static str,
    key: &'static str,
    /// In a list, the field of an item that holds the value.
    holder: Option<&'static str>,
}

const fn key(parent: &'static str, key: &'static str) -> Field {
    Field { parent, key, holder: None }
}

const fn item(parent: &'static str, key: &'static str, holder: &'static str) -> Field {
    Field { parent, key, holder: Some(holder) }
}

const CONTAINERS: &str = "/spec/template/spec/containers";
const VARIABLES: &str = "/spec/template/spec/initContainers/0/env";
const OF_DEPLOYMENT: [Field; 6] = [
    key("/spec", "replicas"),
    key("/metadata/labels", "a"),
    item(CONTAINERS, "side", "image"),
    item(CONTAINERS, "mesh", "image"),
    item(VARIABLES, "A", "value"),
    item(VARIABLES, "B", "value"),
];
const OF_CONFIG_MAP: [Field; 4] =
    [key("/data", "a"), key("/data", "b"), key("/data", "c"), key("/metadata/labels", "a")];
const OF_WIDGET: [Field; 4] = [
    key("/spec", "replicas"),
    item("/spec/parts", "a", "size"),
    item("/spec/parts", "b", "size"),
    key("/status", "a"),
];

impl Field {
    fn get(&self, object: &Value) -> Value {
        let parent = object.pointer(self.parent).unwrap_or(&Value::Null);
        let Some(holder) = self.holder else { return parent[self.key].clone() };
        let found = parent.as_array().into_iter().flatten().find(|it| it["name"] == self.key);
        found.map_or(Value::Null, |it| it[holder].clone())
    }

    fn change(&self, object: &mut Value, rng: &mut Rng) {
        let value = match rng.u8(..4) {
            number if self.key == "replicas" => Some(json!(number)),
            0 => None,
            number => Some(json!(format!("v{number}"))),
        };
        let parent =
            self.parent.split('/').skip(1).fold(object, |value, token| match token.parse::<usize>() {
                Ok(index) => &mut value[index],
                Err(_) => &mut value[token],
            });
        match (self.holder, value) {
            (None, Some(value)) => parent[self.key] = value,
            (None, None) => _ = parent.as_object_mut().map(|map| map.remove(self.key)),
            (Some(holder), value) => {
                let mut items = parent.as_array().cloned().unwrap_or_default();
                match (items.iter().position(|it| it["name"] == self.key), value) {
                    (Some(index), Some(value)) => items[index][holder] = value,
                    (Some(index), None) => _ = items.remove(index),
                    (None, Some(value)) => {
                        items.insert(rng.usize(..=items.len()), json!({"name": self.key, holder: value}))
                    }
                    (None, None) => {}
                }
                *parent = items.into();
            }
        }
    }
}

struct Subject {
    /// As kubectl takes it, and as undo's JSON names it.
    name: String,
    url: String,
    fields: &'static [Field],
}

impl Subject {
    fn live(&self) -> Value {
        fully_controlled().direct.get(&self.url).expect(200).json()
    }

    fn values(&self) -> Vec<Value> {
        let live = self.live();
        self.fields.iter().map(|field| field.get(&live)).collect()
    }

    /// As it is, and with up to `most` of its fields changed. Neither has what the server assigns.
    fn changed(&self, rng: &mut Rng, most: usize) -> [Value; 2] {
        let mut now = self.live();
        now["metadata"].as_object_mut().unwrap().retain(|key, _| ["name", "labels"].contains(&key.as_str()));
        if now["kind"] == "Deployment" {
            now.as_object_mut().unwrap().remove("status");
        }
        let (mut wanted, count) = (now.clone(), rng.usize(1..=most));
        rng.choose_multiple(self.fields, count).into_iter().for_each(|field| field.change(&mut wanted, rng));
        [now, wanted]
    }
}

/// A custom type with a keyed list, whose status is a field like any other.
fn define_widgets(group: &str) {
    let text = json!({"type": "string"});
    let part = json!({"type": "object", "required": ["name"], "properties": {"name": text, "size": text}});
    let parts = json!({"type": "array", "items": part, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]});
    let spec = json!({"type": "object", "properties": {"replicas": {"type": "integer"}, "parts": parts}});
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": {"type": "object", "additionalProperties": text}}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"}, "versions": [version]});
    let (direct, name) = (&fully_controlled().direct, format!("widgets.{group}"));
    direct.create(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        &json!({"metadata": {"name": name}, "spec": spec}),
    );
    until("it is served", || direct.get(&format!("/apis/{group}/v1/widgets")).code == 200);
}

fn set_up(user: &User) -> Vec<Subject> {
    let (group, namespace) = (format!("{}.example.com", user.namespace.name), &user.namespace);
    define_widgets(&group);
    let mut web = deployment("web:1", 1);
    web["spec"]["paused"] = true.into();
    web["spec"]["template"]["spec"]["initContainers"] = json!([{"name": "init", "image": "init"}]);
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}, "spec": {"replicas": 1}});
    user.apply(&list(&[web, config_map("m", json!({"a": "v1"})), widget]).to_string());
    let subject = |name: &str, url, fields| Subject { name: name.into(), url, fields };
    vec![
        subject(
            "deployments.apps/web",
            namespace.group_path("apps/v1", "deployments/web"),
            &OF_DEPLOYMENT[..],
        ),
        subject("configmaps/m", namespace.path("configmaps/m"), &OF_CONFIG_MAP),
        subject(
            &format!("widgets.{group}/w"),
            namespace.group_path(&format!("{group}/v1"), "widgets/w"),
            &OF_WIDGET,
        ),
    ]
}

/// One kubectl command, which with `made` also creates that ConfigMap if it can. Returns its words.
fn command(user: &User, subjects: &[Subject], made: &str, rng: &mut Rng) -> String {
    let one = &subjects[rng.usize(..subjects.len())];
    let [now, wanted] = one.changed(rng, 3);
    let mut all: Vec<_> = subjects.iter().map(|it| it.changed(rng, 3)[1].take()).collect();
    let words = match rng.u8(..8) {
        0 => "replace -f -".into(),
        1 => format!("scale deploy web --replicas {}", rng.u8(..4)),
        2 => format!("patch {} --type json -p '{}'", one.name, json_patch::diff(&now, &wanted)),
        3 => format!("patch {} --type merge -p '{wanted}'", one.name),
        4 => format!("set env deploy/web -c init A=v{} B-", rng.u8(1..4)),
        number => {
            all.push(config_map(made, json!({"v": "1"})));
            format!("apply -f - {}", if number == 5 { "" } else { "--server-side --force-conflicts" })
        }
    };
    user.proxied(&words).stdin(list(&all)).ok();
    words
}

#[test]
fn the_entrys_fields_are_as_before_other_changes_stay_and_each_conflict_is_reported_and_left_alone() {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (user, mut rng) = (user(), Rng::with_seed(number("UNDO_SEED", 1)));
    let (subjects, mut seen) = (set_up(&user), BTreeMap::<_, usize>::new());
    let values = || subjects.iter().map(Subject::values).collect::<Vec<_>>();
    for case in 0..number("UNDO_CASES", 20) {
        let (before, last, made) = (values(), user.entries().first().cloned(), format!("made-{case}"));
        let words = command(&user, &subjects, &made, &mut rng);
        let (after, Some(entry)) = (values(), user.entries().into_iter().next()) else { continue };
        if Some(&entry) == last.as_ref() {
            assert_eq!(before, after, "case {case}: {words} made no entry");
            continue;
        }
        for subject in &subjects {
            let [now, wanted] = subject.changed(&mut rng, 2);
            let call = user.cluster.direct.call("PATCH", &format!("{}?fieldManager=other", subject.url));
            let patch = json_patch::diff(&now, &wanted).to_string();
            call.header("content-type", "application/json-patch+json").body(patch).send().expect(200);
        }
        let now = values();

        let ran = user.tool(&format!("kubepawl undo {} --yes -o json", entry["id"])).run();
        let context = format!("case {case}: {words}\n{before:?}\n{after:?}\n{now:?}\n{ran:?}");
        let (mut conflicts, mut forced) = (BTreeSet::new(), Vec::new());
        for (index, subject) in subjects.iter().enumerate() {
            let [before, after, now] = [&before, &after, &now].map(|all| &all[index]);
            let (own, others): (Vec<_>, Vec<_>) =
                (0..now.len()).partition(|field| before[*field] != after[*field]);
            let mut undone = now.clone();
            own.iter().for_each(|field| undone[*field] = before[*field].clone());
            if own.iter().any(|field| now[*field] != after[*field] && now[*field] != before[*field]) {
                conflicts.insert(subject.name.as_str());
                assert_eq!(subject.values(), *now, "{context}");
                *seen.entry("conflict").or_default() += 1;
            } else {
                assert_eq!(subject.values(), undone, "{context}");
                let is_beside = undone != *now && others.iter().any(|field| now[*field] != after[*field]);
                *seen.entry("undone beside another change").or_default() += usize::from(is_beside);
            }
            forced.push(undone);
        }
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        let reported = report["objects"].as_array().unwrap().iter().filter(|it| it["outcome"] == "conflict");
        assert_eq!(
            reported.map(|it| it["object"].as_str().unwrap()).collect::<BTreeSet<_>>(),
            conflicts,
            "{context}"
        );
        assert_eq!(ran.code, i32::from(!conflicts.is_empty()), "{context}");
        assert!(
            !user.cluster.direct.exists(&user.namespace.path(&format!("configmaps/{made}"))),
            "{context}"
        );
        if !conflicts.is_empty() {
            user.undo(&format!("{} --force", entry["id"]));
            assert_eq!(values(), forced, "{context}");
        }
    }
    assert!(seen.len() == 2 && seen.values().all(|count| *count >= 2), "{seen:?}");
}
