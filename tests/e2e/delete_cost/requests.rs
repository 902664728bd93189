//! How many requests a command makes, and in how many round trips.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::*;

#[test]
fn however_many_crds_a_second_delete_takes_12_requests_at_most_and_an_uninstall_twice_its_own() {
    let cluster = Cluster::start(&[], "");
    for (had, crds) in [(0, 0), (0, 30), (30, 90)] {
        concurrently(6, |first| {
            for index in (had + first..crds).step_by(6) {
                cluster.define(
                    &format!("g{}.example.com", index / 5),
                    &format!("Thing{index}"),
                    "Namespaced",
                );
            }
        });
        let user = User::admin(&cluster);
        user.behind("kubectl api-resources").ok();
        // More types have owned objects than the bound has room for.
        let owners = json!([{"apiVersion": "v1", "kind": "ServiceAccount", "name": "other", "uid": "other"}]);
        for resource in
            ["secrets", "configmaps", "endpoints", "limitranges", "resourcequotas", "serviceaccounts"]
        {
            let owned = json!({"metadata": {"name": "owned", "ownerReferences": owners}});
            cluster.direct.create(&user.namespace.path(resource), &owned);
        }
        assert!(user.deletes_a_config_map().len() > crds);
        let second = user.deletes_a_config_map();
        assert!((3..=12).contains(&second.len()), "with {crds} CRDs:\n{}", urls(&second));
        assert_uninstall_costs_twice_at_most(&user);
    }
}

fn assert_uninstall_costs_twice_at_most(user: &User<'_>) {
    user.install("one", 10);
    user.install("two", 10);
    let direct = user.requests(user.tool("helm uninstall one"));
    let proxied = user.requests(user.behind("helm uninstall two"));
    assert!(
        (direct.len()..=2 * direct.len()).contains(&proxied.len()),
        "{}:\n{}",
        direct.len(),
        urls(&proxied)
    );
}

#[test]
fn among_running_workloads_the_bounds_hold_too_and_what_controllers_made_is_saved() {
    let user = User::admin(fully_controlled());
    user.behind("kubectl api-resources").ok();
    user.install("kept", 1);
    user.deletes_a_config_map();
    assert_uninstall_costs_twice_at_most(&user);
    let entry = user.last_entry();
    let pods =
        entry["objects"].as_array().unwrap().iter().filter(|it| it["object"].to_string().contains("pods/"));
    assert_eq!((pods.count(), &entry["whole"]), (20, &json!(true)));
    let mut later = user.deletes_a_config_map();
    later.retain(is_built_in);
    assert!(later.len() <= 12, "{}", urls(&later));
}

/// No lookup is answered until all have come, so any that waited for another's answer would never be sent.
#[test]
fn the_lookups_of_a_delete_go_out_together_even_if_it_has_dependents_to_save() {
    let user = User::admin(fully_controlled());
    user.install("web", 1);
    let (expected, came) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (awaited, counted) = (expected.clone(), came.clone());
    let relay = relay(fully_controlled(), move |seen| {
        let is_lookup = seen.method() == "GET";
        let path = seen.uri().path();
        let is_of_dependent = path.contains("/pods/") || path.contains("/replicasets/");
        let counts = ["/apis", "deployments/web-0", "/replicasets", "/pods", "/persistentvolumeclaims"];
        if is_lookup
            && awaited.load(SeqCst) > 0
            && (is_of_dependent || counts.iter().any(|end| path.ends_with(end)))
        {
            counted.fetch_add(1, SeqCst);
            tokio::task::block_in_place(|| {
                until("all have come", || counted.load(SeqCst) >= awaited.load(SeqCst))
            });
        }
        None
    });
    let proxy = relay.proxy("rules: {undo: {mode: enforce}}");
    user.namespace.config_map("first");
    proxy.client.delete(&user.namespace.path("configmaps/first")).expect(200);
    expected.store(5, SeqCst);
    let command = proxy.client.with("kubectl-session", "one");
    command.delete(&user.namespace.group_path("apps/v1", "deployments/web-0")).expect(200);
    assert_eq!(came.load(SeqCst), 5);
    assert_has(&proxy.admin("history").ok().stdout, "2 Pods");
}

#[test]
fn a_command_that_deletes_many_objects_reads_them_by_one_list() {
    let user = User::admin(cluster());
    user.behind("kubectl api-resources").ok();
    user.deletes_a_config_map();
    let proxy = Proxy::start(&user.home.path(".kube/config"), "", "--defaults personal", &[]);
    let names: Vec<_> = (0..30).map(|index| format!("m{index}")).collect();
    let by_name = format!("kubectl delete --wait=false configmaps {}", names.join(" "));
    // `run` learns a command's objects beforehand, and `serve` only as they come.
    for (command, most_reads) in [(user.behind(&by_name), 0), (proxy.tool(&by_name), 2)] {
        names.iter().for_each(|name| _ = user.namespace.config_map(name));
        let events = user.requests(command);
        let is_read =
            |event: &&Value| event["verb"] == "get" && event["objectRef"]["resource"] == "configmaps";
        assert!(events.iter().filter(is_read).count() <= most_reads, "{}", urls(&events));
    }
    user.tool("kubepawl undo").ok();
    assert!(
        names.iter().all(|name| cluster().direct.exists(&user.namespace.path(&format!("configmaps/{name}"))))
    );
}

#[test]
fn an_object_that_has_changed_since_its_commands_list_is_judged_and_saved_as_it_is_now() {
    let namespace = cluster().namespace();
    let proxy = Proxy::start(&cluster().file("admin.kubeconfig"), "", "--defaults personal", &[]);
    let (command, path) =
        (proxy.client.with("kubectl-session", "one"), |n| namespace.path(&format!("configmaps/m{n}")));
    (0..6).for_each(|n| _ = namespace.config_map(&format!("m{n}")));
    (0..3).for_each(|n| _ = command.delete(&path(n)).expect(200));
    cluster().direct.merge(&path(3), &json!({"metadata": {"labels": {"kubepawl/protect": "true"}}}));
    cluster().direct.merge(&path(4), &json!({"data": {"late": "yes"}}));
    cluster().direct.delete(&path(5)).expect(200);
    assert_has(&command.delete(&path(3)).status(403), "labelled");
    command.delete(&path(4)).expect(200);
    command.delete(&path(5)).expect(404);
    proxy.admin("undo").env("KUBECONFIG", cluster().file("admin.kubeconfig")).ok();
    assert_eq!(cluster().direct.get(&path(4)).json()["data"]["late"], "yes");
    assert!(cluster().direct.exists(&path(2)) && !cluster().direct.exists(&path(5)));
}
