//! Puts the sidecar in one pod spec, and sends the other containers through it.

use std::collections::HashSet;

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::layout::{CONTAINER, DEFAULT_PORT, REAL_ACCOUNT};
use super::options::Options;
use super::sidecar::{self, ACCOUNT, PUBLISHED, VOLUMES};
use crate::k8s::SERVICE_ACCOUNT;

const HOST: &str = "KUBERNETES_SERVICE_HOST";
const PORT: &str = "KUBERNETES_SERVICE_PORT";

/// What came of editing one pod spec.
#[derive(Default)]
pub struct Edited {
    pub wired: Vec<String>,
    pub notes: Vec<String>,
}

fn list<'a>(parent: &'a Value, key: &str) -> &'a [Value] {
    parent[key].as_array().map_or(&[], Vec::as_slice)
}

/// Changes a list that may be absent, and leaves none behind that it emptied.
fn change(parent: &mut Value, key: &str, change: impl FnOnce(&mut Vec<Value>)) {
    let mut items = list(parent, key).to_vec();
    change(&mut items);
    match parent.as_object_mut().filter(|fields| {
        fields.get(key).and_then(Value::as_array).map_or(!items.is_empty(), |old| *old != items)
    }) {
        Some(fields) if items.is_empty() => _ = fields.shift_remove(key),
        Some(fields) => _ = fields.insert(key.into(), items.into()),
        None => {}
    }
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    list(spec, "initContainers").iter().chain(list(spec, "containers"))
}

fn containers_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = spec
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(key, _)| matches!(key.as_str(), "initContainers" | "containers"));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

/// `/var/run` is a link to `/run` in nearly every image.
fn mount_path(mount: &Value) -> String {
    let path = mount["mountPath"].as_str().unwrap_or("").trim_end_matches('/');
    if path.starts_with("/run/") { format!("/var{path}") } else { path.into() }
}

fn is_ours(item: &Value) -> bool {
    VOLUMES.iter().any(|name| item["name"] == *name)
}

pub fn edit(spec: &mut Value, has_token: bool, options: &Options) -> anyhow::Result<Edited> {
    let is_list = |parent: &Value, key: &str| {
        parent[key].is_null()
            || parent[key].as_array().is_some_and(|items| items.iter().all(Value::is_object))
    };
    let well_formed = ["containers", "initContainers", "volumes"].iter().all(|key| is_list(spec, key))
        && containers(spec).all(|container| is_list(container, "env") && is_list(container, "volumeMounts"));
    ensure!(well_formed, "its containers, volumes, env or volumeMounts are not lists of objects");
    let names: HashSet<_> = containers(spec).filter_map(|container| container["name"].as_str()).collect();
    ensure!(names.len() == containers(spec).count(), "each of its containers needs a name of its own");
    let mut edited = spec.clone();
    let earlier = remove(&mut edited);
    let mut result = Edited::default();
    if !options.remove {
        result = add(
            &mut edited,
            has_token,
            &earlier.map_or(options.clone(), |(sidecar, wired, volumes)| {
                sidecar::carried_over(&sidecar, wired, &volumes, options)
            }),
        )?;
    }
    // Equal but for the order of keys is left as it is.
    if *spec != edited {
        *spec = edited;
    }
    Ok(result)
}

/// Returns the sidecar that was there, the containers that used it, and the volumes.
fn remove(spec: &mut Value) -> Option<(Value, Vec<String>, Vec<Value>)> {
    let is_sidecar = |container: &Value| {
        container["name"] == CONTAINER && list(container, "volumeMounts").iter().any(is_ours)
    };
    let sidecar = list(spec, "initContainers").iter().find(|container| is_sidecar(container))?.clone();
    let (volumes, mut wired) = (list(spec, "volumes").to_vec(), Vec::new());
    change(spec, "initContainers", |containers| containers.retain(|container| !is_sidecar(container)));
    change(spec, "volumes", |volumes| volumes.retain(|volume| !is_ours(volume)));
    for container in
        containers_mut(spec).filter(|container| list(container, "volumeMounts").iter().any(is_ours))
    {
        wired.extend(container["name"].as_str().map(String::from));
        change(container, "env", |env| {
            env.retain(|variable| variable["name"] != HOST && variable["name"] != PORT)
        });
        change(container, "volumeMounts", |mounts| {
            mounts.retain(|mount| !is_ours(mount));
            mounts
                .iter_mut()
                .filter(|mount| mount_path(mount) == REAL_ACCOUNT)
                .for_each(|mount| mount["mountPath"] = SERVICE_ACCOUNT.into());
        });
    }
    // All of them is the default, which takes in containers that are added later.
    if wired.len() == containers(spec).count() {
        wired.clear();
    }
    Some((sidecar, wired, volumes))
}

fn add(spec: &mut Value, has_token: bool, options: &Options) -> anyhow::Result<Edited> {
    ensure!(spec["os"]["name"] != "windows", "the sidecar runs on Linux only");
    ensure!(
        !containers(spec).any(|container| container["name"] == CONTAINER),
        "it has a container of its own named {CONTAINER}"
    );
    ensure!(
        !list(spec, "volumes").iter().any(is_ours),
        "it has a volume of its own with one of the names {VOLUMES:?}"
    );
    let declared: Vec<_> = containers(spec)
        .flat_map(|container| list(container, "ports"))
        .map(|port| port["containerPort"].clone())
        .collect();
    let is_free = |port: &u16| !declared.contains(&(*port).into());
    let Some(port) = options
        .port
        .map_or_else(|| (DEFAULT_PORT..u16::MAX).find(is_free), |port| Some(port).filter(is_free))
    else {
        bail!("one of its containers declares that port; choose another with --port");
    };
    let mut edited = Edited::default();
    let mut needs_our_token = false;
    for container in containers_mut(spec) {
        let name = container["name"].as_str().unwrap_or("").to_owned();
        let has_own_token =
            list(container, "volumeMounts").iter().any(|mount| mount_path(mount) == SERVICE_ACCOUNT);
        let named = options.containers.contains(&name);
        if !named && !options.containers.is_empty() {
            continue;
        }
        if !has_token && !has_own_token {
            ensure!(
                !named,
                "container {name} has no token, since automountServiceAccountToken is false, and inject does not grant one"
            );
            edited.notes.push(format!(
                "container {name} is left as it is: automountServiceAccountToken is false, so it has no token"
            ));
            continue;
        }
        wire(container, &name, port, has_own_token)?;
        needs_our_token |= !has_own_token;
        edited.wired.push(name);
    }
    if edited.wired.is_empty() {
        edited.notes.push("no sidecar was added, since none of its containers would use it".into());
        return Ok(edited);
    }
    if spec["hostNetwork"] == true {
        edited.notes.push(format!(
            "it uses the host's network, so port {port} must be free on each node; --port sets another"
        ));
    }
    if spec["shareProcessNamespace"] == true || spec["hostPID"] == true {
        edited.notes.push("it shares processes, so an app that is root, or the sidecar's user, can reach the sidecar's files".into());
    }
    if options.image.is_none() {
        edited.notes.push(format!(
            "using the image {}, which `make image` builds; --image names one in your registry",
            options.default_image
        ));
    }
    let container = sidecar::container(spec, port, options);
    // First, so that the other init containers go through it too.
    change(spec, "initContainers", |containers| containers.insert(0, container));
    change(spec, "volumes", |volumes| volumes.extend(sidecar::volumes(needs_our_token, options)));
    Ok(edited)
}

fn wire(container: &mut Value, name: &str, port: u16, has_own_token: bool) -> anyhow::Result<()> {
    let advice = "leave it out with --container";
    if let Some(variable) =
        list(container, "env").iter().find(|variable| variable["name"] == HOST || variable["name"] == PORT)
    {
        bail!("container {name} sets {} itself; remove that, or {advice}", variable["name"]);
    }
    let is_in_the_way = |mount: &&Value| match mount_path(mount) {
        path if path == SERVICE_ACCOUNT => false,
        path => {
            [SERVICE_ACCOUNT, REAL_ACCOUNT].iter().any(|ours| std::path::Path::new(&path).starts_with(ours))
        }
    };
    if let Some(mount) = list(container, "volumeMounts").iter().find(is_in_the_way) {
        bail!(
            "container {name} has a mount at {}, where the sidecar's files must go; move it, or {advice}",
            mount["mountPath"]
        );
    }
    // First, so that `$(KUBERNETES_SERVICE_HOST)` in a later variable means the sidecar.
    let address =
        [json!({"name": HOST, "value": "127.0.0.1"}), json!({"name": PORT, "value": port.to_string()})];
    change(container, "env", |env| _ = env.splice(..0, address));
    change(container, "volumeMounts", |mounts| {
        mounts
            .iter_mut()
            .filter(|mount| mount_path(mount) == SERVICE_ACCOUNT)
            .for_each(|mount| mount["mountPath"] = REAL_ACCOUNT.into());
        mounts.push(json!({"name": PUBLISHED, "mountPath": SERVICE_ACCOUNT, "readOnly": true}));
        mounts.extend(
            (!has_own_token).then(|| json!({"name": ACCOUNT, "mountPath": REAL_ACCOUNT, "readOnly": true})),
        );
    });
    Ok(())
}
