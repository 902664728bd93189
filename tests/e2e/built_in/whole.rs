//! With no terminal, a command is refused whole.

use super::*;

#[test]
fn a_kubectl_delete_is_refused_whole_however_its_objects_are_named() {
    let laptop = Laptop::new();
    laptop.config_maps(&["a", "z"], "z");
    laptop.tool("kubectl label configmap a z set=1").ok();
    laptop.home.write(
        "dir/both.yaml",
        format!("---\n{}\n---\n{}", plain("ConfigMap", "a"), plain("ConfigMap", "z")),
    );
    laptop.home.write("dir/kustomization.yaml", "resources: [both.yaml]");
    laptop.home.write(
        "asks",
        "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n\
         defaults: [{command: delete, options: [{name: interactive, default: 'true'}]}]",
    );
    for line in [
        "kubepawl run -- kubectl delete configmap a z",
        "kubepawl run -- kubectl delete cm/a cm/missing cm/z --ignore-not-found",
        "kubepawl run -- kubectl delete cm,secret -l set=1",
        "kubepawl run -- kubectl delete cm --all --dry-run=none",
        "kubepawl run -- kubectl delete -f dir/both.yaml",
        "kubepawl run -- kubectl delete -k dir",
        "kubepawl run -- kubectl-1.23.5 delete configmap a z",
        "cat dir/both.yaml | kubepawl run -- kubectl delete -f -",
        "kubepawl run -- sh -c 'cd dir; echo a z | xargs kubectl delete cm'",
        "kubepawl run -- sh -c 'kubectl delete -f - <dir/both.yaml'",
        "kubepawl run -- kubectl --log-flush-frequency 5s --match-server-version=false delete cm a z",
        "kubepawl run -- kubectl replace --force --save-config --field-manager me -o yaml -f dir/both.yaml",
        "ln -s $(command -v kubectl) k; kubepawl run -- ./k delete cm a z",
        "echo y | KUBERC=asks kubepawl run -- kubectl delete cm a z",
        "echo y | KUBERC=asks kubepawl run -- sh -c 'kubectl delete cm a z; exit'",
    ] {
        let refusal = laptop.shell(line).fails();
        assert_has(&refusal, "configmap/z. Nothing was deleted. To go ahead: kubepawl allow configmap/z -n");
        assert!(laptop.has("configmaps/a"), "{line}");
    }
    // No second reader may take a pipe's manifests, so there each delete is judged alone.
    laptop.shell("kubepawl run -- kubectl delete -f <(cat dir/both.yaml)").fails();
    assert!(!laptop.has("configmaps/a") && laptop.has("configmaps/z"));
}

#[test]
fn one_allow_is_printed_for_all_of_its_objects_in_any_namespace() {
    let (laptop, other) = (Laptop::new(), Laptop::new());
    laptop.config_maps(&["a", "b"], "b");
    other.config_maps(&["b"], "b");
    let mut elsewhere = plain("ConfigMap", "b");
    elsewhere["metadata"]["namespace"] = other.namespace.name.clone().into();
    let manifests = format!("{}\n{}\n{elsewhere}", plain("ConfigMap", "a"), plain("ConfigMap", "b"));
    let delete = || laptop.behind("kubectl delete -f -").stdin(&manifests);
    let refusal = delete().fails();
    assert_eq!(refusal.matches("To go ahead").count(), 1, "{refusal}");

    assert_has(&laptop.tool("kubepawl allow cm b missing").fails(), "missing does not exist");
    assert_eq!(laptop.tool("kubepawl allow --list").ok().stdout, "no grants\n");
    laptop.tool(way_ahead(&refusal)).ok();
    delete().ok();
    assert!(!laptop.has("configmaps/a") && !laptop.has("configmaps/b") && !other.has("configmaps/b"));
}

#[test]
fn a_helm_uninstall_is_refused_whole_unless_helm_would_keep_the_claim() {
    let laptop = Laptop::new();
    let mut kept = claim("kept");
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    for (name, claim, driver) in
        [("db", claim("db"), "secret"), ("cm", claim("cm"), "configmap"), ("kept", kept, "secret")]
    {
        let helm = |command: Cmd| command.env("HELM_DRIVER", driver);
        laptop.volume_for(name, "Delete");
        let chart = laptop.chart(name, &[service(name), claim]);
        helm(laptop.tool(&format!("helm install {name} {chart}"))).ok();
        laptop.wait_until_bound(name);
        let uninstall = || helm(laptop.behind(&format!("helm uninstall {name}")));
        if name != "kept" {
            let refusal = uninstall().fails();
            assert_has(&helm(laptop.tool(&format!("helm status {name}"))).ok().stdout, "STATUS: deployed");
            assert!(laptop.has(&format!("services/{name}")));
            laptop.tool(way_ahead(refusal.lines().last().unwrap())).ok();
        }
        uninstall().ok();
        assert_eq!(laptop.has(&format!("persistentvolumeclaims/{name}")), name == "kept");
    }
}

#[test]
fn a_namespace_holds_what_is_named_beside_it() {
    let laptop = Laptop::new();
    laptop.namespace.config_map("a");
    let delete = format!("kubectl delete namespace/{} configmap/a --wait=false", laptop.namespace.name);
    let refusal = laptop.behind(&delete).fails();
    assert!(laptop.has("configmaps/a"), "{refusal}");
    laptop.tool(way_ahead(&refusal)).ok();
    laptop.behind(&delete).ok();
}

#[test]
fn the_printed_allow_covers_each_way_by_which_a_guarded_object_can_go() {
    let laptop = Laptop::new();
    laptop.config_maps(&["owner", "owned"], "owned");
    let uid = &laptop.tool("kubectl get configmap owner -o json").json()["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid});
    let patch = json!({"metadata": {"ownerReferences": [owner]}});
    laptop.tool("kubectl patch configmap owned -p").arg(patch.to_string()).ok();
    let delete = format!("kubectl delete configmap/owner namespace/{} --wait=false", laptop.namespace.name);
    laptop.tool(way_ahead(&laptop.behind(&delete).fails())).ok();
    laptop.behind(&delete).ok();
}

#[test]
fn a_release_whose_records_are_guarded_stays_whole_even_without_http2() {
    let laptop = Laptop::new();
    let maps: Vec<_> = ["a", "b", "c", "d", "e"].map(|name| plain("ConfigMap", name)).into();
    let chart = laptop.chart("web", &maps);
    for _ in 0..2 {
        laptop.tool(&format!("helm upgrade --install web {chart} --labels kubepawl/protect=true")).ok();
    }
    let refusal = laptop.behind("helm uninstall web").env("DISABLE_HTTP2", "1").fails();
    assert_eq!(laptop.release_status("web"), "deployed");
    assert!(
        maps.iter().all(|it| laptop.has(&format!("configmaps/{}", it["metadata"]["name"].as_str().unwrap())))
    );
    laptop.tool(way_ahead(refusal.lines().last().unwrap())).ok();
    laptop.behind("helm uninstall web").ok();
}
