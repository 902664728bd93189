//! From `helm install` to the first incident, and the upgrade of an install.

use super::node;
use super::release::{Release, policy};
use crate::support::*;

/// The commit of release 0.2.0.
const RELEASED: &str = "82c499b";

#[test]
#[ignore = "needs root: make test-node"]
fn a_runaway_latches_alone_and_is_found_explained_and_reset_from_outside() {
    let node = node();
    let (fleet, chart, direct) = (Release::new(&node), repository("deploy/chart"), &node.cluster.direct);
    let helm =
        |words: &str, policy: Value| fleet.helm(&format!("{words} -f -"), &chart).stdin(fleet.values(policy));
    let each = |seconds| policy(seconds, ("each", "workload".into()));
    assert_has(&helm("install", json!({"rulez": {}})).fails(), "rulez");
    helm("install --replace", each(2)).ok();
    let _route = fleet.route();
    let ([reaper, second], [web]) = (fleet.deploy("reaper"), fleet.deploy("web"));
    assert_eq!(fleet.forced_to(&reaper), 2);

    let tail = fleet.kubepawl("tail --fleet --outcome refused").spawn();
    [&reaper, &second].iter().for_each(|replica| _ = fleet.deletes(replica).ok());
    until("the refusal is explained", || {
        assert_has(&fleet.deletes(&second).fails(), "--workload deployment/reaper");
        tail.stdout().contains("(2 per 1h) was exceeded and is latched shut")
    });
    fleet.deletes(&web).ok();
    fleet.shows(&["reaper 2/2 fleet maps", "web 1/1 fleet -"]);
    until("the latch is an Event", || {
        direct.get(&fleet.operators.path("events")).text().contains("BudgetLatched")
    });

    let own = "rules: {gracePeriod: {mode: disabled}, undo: {mode: enforce}, deleteBudget: {limits: [{name: maps, max: 20}]}}";
    let created = fleet
        .kubectl("create configmap kubepawl-policy")
        .arg(format!("--from-literal=policy.yaml={own}"))
        .ok();
    assert_has(&created.stderr, "rules.gracePeriod.mode: it cannot be looser than the fleet's");
    helm("upgrade", each(3)).ok();
    until("both changes have arrived", || {
        let policies = fleet.kubepawl("policy get --fleet").ok().stdout;
        policies.matches("---").count() == 1
            && policies.contains("maps.own")
            && policies.contains("minSeconds: 3")
    });
    fleet.shows(&["reaper 2/2 fleet + own maps"]);
    assert_has(&fleet.deletes(&reaper).fails(), "latched");
    assert_eq!(fleet.forced_to(&reaper), 3);
    assert_has(&fleet.kubepawl(&format!("status --pod {web}")).ok().stdout, "undo.maxBytes is held to 32Mi");
    assert_has(&fleet.kubepawl("budget reset maps --fleet").ok().stdout, "was latched for reaper");
    fleet.deletes(&reaper).ok();

    fleet
        .kubepawl(&format!("policy apply --merge -f - --pod {web}"))
        .stdin("rules: {gracePeriod: {minSeconds: 9}}")
        .ok();
    assert_eq!(fleet.forced_to(&web), 9);
    fleet.shows(&["web 1/1 api"]);
    let app_sees =
        |script: &str| fleet.kubectl(&format!("exec {web} -c app -- sh -c")).arg(script).ok().stdout;
    assert_eq!(
        app_sees("find /var /etc /tmp /dev -name admin.sock; netstat -ltn | grep -c 127.0.0.1:"),
        "1\n"
    );
    drop(tail);
    until("no tunnel is left running", || {
        let commands = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let is_ours = |dir: &std::path::Path| {
            String::from_utf8_lossy(&std::fs::read(dir.join("environ")).unwrap_or_default())
                .contains(&fleet.operators.name)
        };
        !commands.into_iter().any(|dir| {
            std::fs::read(dir.join("cmdline")).is_ok_and(|it| it == b"/kubepawl\0tunnel\0") && is_ours(&dir)
        })
    });

    fleet.kubectl(&format!("debug {web} --copy-to copy --profile general --image {}", super::BUSYBOX)).ok();
    let [_] = fleet.ready(fleet.operators.path("pods?fieldSelector=metadata.name%3Dcopy"));
    assert_eq!(fleet.forced_to("copy"), 3);
}

/// With `RELEASED_IMAGE`, an archive of that release's image, the old pods run that. Otherwise they run today's.
#[test]
#[ignore = "needs root: make test-node"]
fn an_install_of_the_last_release_upgrades_with_its_latch_and_outlasts_its_injector() {
    let (node, files) = (node(), Scratch::new());
    let (fleet, direct) = (Release::new(&node), &node.cluster.direct);
    let unpack = format!(
        "git -C \"$0\" -c safe.directory='*' archive {RELEASED} deploy/chart | tar -x -C {}",
        files.path("")
    );
    tool("bash -o pipefail -c").arg(unpack).arg(repository("")).ok();
    let images = format!("ctr -a {} -n k8s.io images", node.cluster.file("containerd.sock"));
    match std::env::var("RELEASED_IMAGE") {
        Ok(archive) => tool(&format!("{images} import")).arg(archive).ok(),
        Err(_) => tool(&format!(
            "{images} tag localhost/kubepawl:{} localhost/kubepawl:0.2.0",
            env!("CARGO_PKG_VERSION")
        ))
        .ok(),
    };
    let values = fleet.values(policy(2, ("shared", true.into())));
    fleet.helm("install -f -", files.path("deploy/chart").as_ref()).stdin(values).ok();
    let route = fleet.route();
    let [old] = fleet.deploy("reaper");
    (0..2).for_each(|_| _ = fleet.deletes(&old).ok());
    assert_has(&fleet.deletes(&old).fails(), "latched");
    let lease =
        || direct.get(&fleet.operators.group_path("coordination.k8s.io/v1", "leases/kubepawl-maps")).json();
    let before = lease();

    fleet.helm("upgrade --reuse-values", &repository("deploy/chart")).ok();
    drop(route);
    let _route = fleet.route();
    let answering = if std::env::var_os("RELEASED_IMAGE").is_some() {
        "0/1 fleet maps - 1 pod runs an older release"
    } else {
        "1/1 fleet maps"
    };
    fleet.shows(&[&format!("reaper {answering}")]);
    let [new] = fleet.roll("reaper");
    assert_has(&fleet.deletes(&new).fails(), "latched");
    assert_eq!(lease(), before);
    fleet.kubepawl("budget reset maps --fleet").ok();
    fleet.deletes(&new).ok();

    fleet.injector("scale --replicas 0").ok();
    let [] = fleet.ready(fleet.home.path("pods"));
    assert_eq!(fleet.forced_to(&new), 2);
    let [bare] = fleet.roll("reaper");
    assert_eq!(fleet.forced_to(&bare), 0);
    fleet.shows(&["reaper 0/1 - - - 1 pod has no sidecar"]);
}
