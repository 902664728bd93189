//! Puts the sidecar in one pod or pod template, and sends the other containers through it.

use std::collections::HashSet;

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use super::fields::{annotate, annotation, change, containers, containers_mut, list, mount_path, named};
use super::layout::{CONTAINER, DEFAULT_PORT, POLICY_ANNOTATION, REAL_ACCOUNT};
use super::options::Options;
use super::sidecar;
use super::volumes::{self, ACCOUNT, Accounts, PUBLISHED, PolicyVolume, STATE, is_ours};
use crate::k8s::SERVICE_ACCOUNT;

const HOST: &str = "KUBERNETES_SERVICE_HOST";
const PORT: &str = "KUBERNETES_SERVICE_PORT";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// What came of editing one pod spec.
#[derive(Default)]
pub struct Edited {
    pub wired: Vec<String>,
    pub notes: Vec<String>,
}

/// What an earlier injection left.
#[derive(Default)]
struct Earlier {
    sidecar: Value,
    /// The containers that used it. Empty is all.
    wired: Vec<String>,
    volumes: Vec<Value>,
}

/// `has_token` is whether the cluster has yet to mount one in the containers that have none.
pub fn edit(pod: &mut Value, has_token: bool, options: &Options) -> anyhow::Result<Edited> {
    let (spec, metadata) = (&pod["spec"], &pod["metadata"]);
    ensure!(spec.is_object(), "it has no pod spec");
    ensure!(
        [metadata, &metadata["annotations"]].iter().all(|map| map.is_object() || map.is_null()),
        "its pod's metadata or annotations are not a map"
    );
    let is_list = |parent: &Value, key: &str| {
        parent[key].is_null()
            || parent[key].as_array().is_some_and(|items| items.iter().all(Value::is_object))
    };
    let well_formed = ["containers", "initContainers", "volumes"].iter().all(|key| is_list(spec, key))
        && containers(spec).all(|container| is_list(container, "env") && is_list(container, "volumeMounts"));
    ensure!(well_formed, "its containers, volumes, env or volumeMounts are not lists of objects");
    let names: HashSet<_> = containers(spec).filter_map(|container| container["name"].as_str()).collect();
    ensure!(names.len() == containers(spec).count(), "each of its containers needs a name of its own");
    let mut edited = pod.clone();
    // Any earlier sidecar is taken out and added afresh, so that injecting twice gives the same as once.
    let earlier = remove(&mut edited["spec"]).unwrap_or_default();
    let mut result = Edited::default();
    if !options.remove {
        result = add(&mut edited["spec"], has_token, &earlier, options)?;
    }
    if earlier.sidecar.is_object() || !result.wired.is_empty() {
        update_annotations(&mut edited, &earlier, options);
    }
    // JSON equality ignores the order of keys, so a pod that has not changed keeps its order.
    if *pod != edited {
        *pod = edited;
    }
    Ok(result)
}

fn update_annotations(pod: &mut Value, earlier: &Earlier, options: &Options) {
    let volumes = list(&pod["spec"], "volumes");
    let is_annotated = |volumes| PolicyVolume::among(volumes).reads_annotation;
    let (was_annotated, is_annotated) = (is_annotated(&earlier.volumes), is_annotated(volumes));
    let mut safe: Vec<_> = annotation(pod, SAFE_TO_EVICT).unwrap_or("").split_terminator(',').collect();
    // The cluster autoscaler does not evict a pod with emptyDir volumes, unless this annotation lists them.
    for name in [PUBLISHED, STATE] {
        match named(volumes, name) {
            Some(_) if safe.contains(&name) => {}
            Some(_) => safe.push(name),
            None => safe.retain(|listed| *listed != name),
        }
    }
    let safe = safe.join(",");
    annotate(pod, SAFE_TO_EVICT, Some(&*safe).filter(|safe| !safe.is_empty()));
    match &options.policy_text {
        Some(text) if is_annotated => annotate(pod, POLICY_ANNOTATION, Some(text)),
        _ if was_annotated && !is_annotated => annotate(pod, POLICY_ANNOTATION, None),
        _ => {}
    }
}

fn remove(spec: &mut Value) -> Option<Earlier> {
    let position = sidecar::position(spec)?;
    let sidecar = spec["initContainers"][position].clone();
    let (volumes, mut wired) = (list(spec, "volumes").to_vec(), Vec::new());
    change(spec, "initContainers", |containers| _ = containers.remove(position));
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
    // If all were wired, record that as "all", so that containers added since are wired too.
    if wired.len() == containers(spec).count() {
        wired.clear();
    }
    Some(Earlier { sidecar, wired, volumes })
}

fn add(spec: &mut Value, has_token: bool, earlier: &Earlier, options: &Options) -> anyhow::Result<Edited> {
    let systems = [
        &spec["os"]["name"],
        &spec["nodeSelector"]["kubernetes.io/os"],
        &spec["nodeSelector"]["beta.kubernetes.io/os"],
    ];
    ensure!(systems.iter().all(|system| *system != "windows"), "the sidecar runs on Linux only");
    ensure!(
        !containers(spec).any(|container| container["name"] == CONTAINER),
        "it has a container of its own named {CONTAINER}"
    );
    ensure!(
        !list(spec, "volumes").iter().any(is_ours),
        "it has a volume of its own with one of the names {:?}",
        volumes::NAMES
    );
    let declared: Vec<_> = containers(spec)
        .flat_map(|container| list(container, "ports"))
        .map(|port| port["containerPort"].clone())
        .collect();
    let is_free = |port: &u16| !declared.contains(&(*port).into());
    let Some(port) = options
        .port
        .or(sidecar::port(&earlier.sidecar))
        .map_or_else(|| (DEFAULT_PORT..u16::MAX).find(is_free), |port| Some(port).filter(is_free))
    else {
        bail!("one of its containers declares that port; choose another with --port");
    };
    let mut edited = Edited::default();
    let mut accounts = Accounts { is_automatic: has_token, ..Accounts::default() };
    let chosen = if options.containers.is_empty() { &earlier.wired } else { &options.containers };
    for container in containers_mut(spec) {
        let name = container["name"].as_str().unwrap_or("").to_owned();
        let own = list(container, "volumeMounts")
            .iter()
            .find(|mount| mount_path(mount) == SERVICE_ACCOUNT)
            .cloned();
        let has_own_token = own.is_some();
        if !chosen.is_empty() && !chosen.contains(&name) {
            continue;
        }
        if !has_token && !has_own_token {
            ensure!(
                !options.containers.contains(&name),
                "container {name} has no token, since automountServiceAccountToken is false, and inject does not grant one"
            );
            edited.notes.push(format!(
                "container {name} is left as it is: automountServiceAccountToken is false, so it has no token"
            ));
            continue;
        }
        wire(container, &name, port, has_own_token)?;
        accounts.needs_ours |= !has_own_token;
        accounts.mounts.extend(own.filter(|own| {
            !accounts
                .mounts
                .iter()
                .any(|seen| seen["name"] == own["name"] && seen["subPath"] == own["subPath"])
        }));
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
    if earlier.sidecar.is_null() && !list(spec, "volumes").iter().any(|volume| volume["emptyDir"].is_object())
    {
        edited.notes.push(
            "`kubectl drain` now needs --delete-emptydir-data, for the sidecar's volumes in memory".into(),
        );
    }
    let (added, mounts) = volumes::plan(spec, &accounts, &earlier.sidecar, &earlier.volumes, options);
    if options.role && !has_token && named(&added, ACCOUNT).is_some() {
        edited.notes.push(
            "the sidecar has no token to use the Role with, since automountServiceAccountToken is false"
                .into(),
        );
    }
    let mut container = sidecar::container(spec, &earlier.sidecar, port, mounts, options, &mut edited.notes);
    sidecar::check_it_can_start(&container, options)?;
    let apps = containers(spec).filter(|app| edited.wired.iter().any(|name| app["name"] == *name));
    sidecar::copy_env_from(&mut container, apps);
    // First, so that the other init containers go through it too.
    change(spec, "initContainers", |containers| containers.insert(0, container));
    change(spec, "volumes", |volumes| {
        volumes.extend(added);
        // A new order would be a new template, and so a rollout.
        let place = |volume: &Value| earlier.volumes.iter().position(|old| old["name"] == volume["name"]);
        volumes.sort_by_key(|volume| place(volume).unwrap_or(usize::MAX));
    });
    Ok(edited)
}

/// Points a container at the sidecar, and mounts the sidecar's volume as its service account.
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
