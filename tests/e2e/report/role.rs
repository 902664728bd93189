//! The printed Role is enough for the same job, and has nothing to spare.

use crate::support::*;

/// A user of its own, who has only the given roles.
struct User {
    name: String,
    kubeconfig: String,
    _files: Scratch,
}

/// Each as its namespace, group, resource, name and verb.
fn rights(roles: &[Value]) -> Vec<[String; 5]> {
    let mut rights = Vec::new();
    for role in roles {
        for rule in role["rules"].as_array().unwrap() {
            rights.extend(rule["verbs"].as_array().unwrap().iter().map(|verb| {
                [
                    &role["metadata"]["namespace"],
                    &rule["apiGroups"][0],
                    &rule["resources"][0],
                    &rule["resourceNames"][0],
                    verb,
                ]
                .map(|text| text.as_str().unwrap_or("").to_owned())
            }));
        }
    }
    rights
}

impl User {
    fn with(cluster: &Cluster, rights: &[[String; 5]]) -> Self {
        let (name, files) = (format!("user-{}", fastrand::u32(..)), Scratch::new());
        for (index, [namespace, group, resource, object, verb]) in rights.iter().enumerate() {
            let (kind, scope) = match namespace.as_str() {
                "" => ("ClusterRole", "cluster".into()),
                namespace => ("Role", format!("namespaces/{namespace}/")),
            };
            let (url, role) =
                (format!("/apis/rbac.authorization.k8s.io/v1/{scope}"), format!("{name}-{index}"));
            let names = Vec::from_iter(Some(object).filter(|name| !name.is_empty()));
            let rule = json!({"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": [verb]});
            cluster
                .direct
                .create(&format!("{url}roles"), &json!({"metadata": {"name": role}, "rules": [rule]}));
            let (to, subjects) =
                (json!({"kind": kind, "name": role}), json!([{"kind": "User", "name": name}]));
            let binding = json!({"metadata": {"name": role}, "roleRef": to, "subjects": subjects});
            cluster.direct.create(&format!("{url}rolebindings"), &binding);
        }
        for [namespace, group, resource, object, verb] in rights {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let asked = json!({
                "namespace": namespace, "group": group, "resource": resource, "subresource": subresource,
                "name": object, "verb": verb,
            });
            let review = json!({"spec": {"user": name, "resourceAttributes": asked}});
            until("the right is in force", || {
                let call = cluster.direct.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews");
                call.json(&review).send().json()["status"]["allowed"] == true
            });
        }
        // The proxy sends each request and lookup as that user, who is in no group but the one that all are in.
        let mut config = cluster.tool("kubectl config view --raw --flatten -o json").json();
        config["users"][0]["user"]["as"] = name.as_str().into();
        Self { kubeconfig: files.write("kubeconfig", config.to_string()), name, _files: files }
    }
}

/// Records the job as an administrator. Then runs it with those rights, and with each of them taken out.
fn check(policy: &str, job: &str, set_up: impl Fn(&Namespace<'_>)) -> Vec<String> {
    let files = Scratch::new();
    let flags =
        if policy.is_empty() { String::new() } else { format!("--policy {}", files.write("policy", policy)) };
    let run = |kubeconfig: &str, namespace: &Namespace<'_>, more: &str| {
        set_up(namespace);
        let command = kubepawl(&format!("run {flags} {more} -- sh -ec")).arg(format!("exec >&2; {job}"));
        let command = command.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", files.path("cache"));
        command.env("NS", &namespace.name).run()
    };
    let recorded = cluster().namespace();
    let printed = run(&cluster().file("admin.kubeconfig"), &recorded, "--report=role");
    assert_eq!(printed.code, 0, "{printed:?}");
    let read =
        cluster().tool("kubectl create --dry-run=server -o json -f -").stdin(&printed.stdout).ok().stdout;
    let roles: Vec<Value> =
        serde_json::Deserializer::from_str(&read).into_iter().map(Result::unwrap).collect();
    let all = rights(&roles);
    for left_out in (0..all.len()).map(Some).chain([None]) {
        let namespace = cluster().namespace();
        let mut own: Vec<_> = all
            .iter()
            .map(|it| it.clone().map(|text| text.replace(&recorded.name, &namespace.name)))
            .collect();
        let missing = left_out.map(|index| own.remove(index));
        let user = User::with(cluster(), &own);
        let ran = run(&user.kubeconfig, &namespace, "");
        assert_eq!(
            ran.code == 0,
            missing.is_none(),
            "{} without {missing:?}: {ran:?}\n{}",
            user.name,
            printed.stdout
        );
    }
    let line = |[namespace, _, resource, _, verb]: &[String; 5]| {
        format!("{verb} {resource}{}", if namespace.is_empty() { " everywhere" } else { "" })
    };
    all.iter().map(line).collect()
}

#[test]
fn a_job_passes_with_the_printed_role_and_fails_without_any_one_of_its_verbs() {
    let job = r#"
        map='{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}'
        kubectl get nodes
        echo "$map" | kubectl -n $NS apply --validate=false --server-side -f -
        kubectl -n $NS get --ignore-not-found secret missing
        kubectl -n $NS create token robot"#;
    let set_up = |namespace: &Namespace<'_>| {
        cluster().direct.create(&namespace.path("serviceaccounts"), &json!({"metadata": {"name": "robot"}}));
    };
    let expected = [
        "list nodes everywhere",
        "create configmaps",
        "patch configmaps",
        "get secrets",
        "create serviceaccounts/token",
    ];
    assert_eq!(check("", job, set_up), expected);
}

const DELETE: &str = "kubectl -n $NS delete --wait=false";

#[test]
fn under_the_built_in_policy_a_delete_needs_none_of_the_proxys_lookups() {
    let job = format!("{DELETE} configmap c");
    assert_eq!(check("", &job, |namespace| _ = namespace.config_map("c")), ["delete configmaps"]);
}

#[test]
fn the_role_has_the_lookups_that_a_stricter_policy_insists_on() {
    let guard = "rules: {protect: {guards: [{name: g, match: [{resources: [secrets], labels: [a=b]}]}]}}";
    for (policy, expected) in [
        (guard, &["delete configmaps", "get configmaps", "list secrets"][..]),
        ("rules: {uidPrecondition: {onUnknown: deny}}", &["delete configmaps", "get configmaps"]),
        ("rules: {undo: {onFailure: deny}}", &["delete configmaps", "get configmaps"]),
    ] {
        let job = format!("{DELETE} configmap c");
        assert_eq!(check(policy, &job, |namespace| _ = namespace.config_map("c")), expected, "{policy}");
    }
}

#[test]
fn a_write_needs_a_read_only_if_undo_insists_on_recording_it() {
    let object =
        r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": "b"}}"#;
    let job = format!(
        "echo '{object}' | kubectl replace --raw /api/v1/namespaces/$NS/configmaps/c --validate=false -f -"
    );
    let set_up = |namespace: &Namespace<'_>| _ = namespace.config_map("c");
    assert_eq!(check("", &job, set_up), ["update configmaps"]);
    assert_eq!(
        check("rules: {undo: {onFailure: deny}}", &job, set_up),
        ["get configmaps", "update configmaps"]
    );
}

#[test]
fn a_claims_volume_is_in_the_role_only_if_the_job_can_read_the_claim() {
    let set_up = |namespace: &Namespace<'_>| {
        let (name, modes, size) = (&namespace.name, ["ReadWriteOnce"], json!({"storage": "1Gi"}));
        let volume = json!({"accessModes": modes, "capacity": size, "hostPath": {"path": "/none"}});
        cluster()
            .direct
            .create("/api/v1/persistentvolumes", &json!({"metadata": {"name": name}, "spec": volume}));
        let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
        let claims = namespace.path("persistentvolumeclaims");
        cluster().direct.create(&claims, &json!({"metadata": {"name": "c"}, "spec": claim}));
    };
    assert_eq!(check("", &format!("{DELETE} pvc c"), set_up), ["delete persistentvolumeclaims"]);
    assert_eq!(
        check("", &format!("kubectl -n $NS get pvc c; {DELETE} pvc c"), set_up),
        ["get persistentvolumes everywhere", "delete persistentvolumeclaims", "get persistentvolumeclaims"]
    );
}

#[test]
fn a_job_that_makes_a_namespace_and_roles_in_it_passes_with_the_printed_cluster_role() {
    let job = "
        kubectl create namespace $NS-own
        kubectl -n $NS-own create role r --verb list --resource secrets
        kubectl -n $NS-own create rolebinding r --role r --user someone";
    let expected =
        ["create namespaces", "create rolebindings", "create roles", "escalate roles", "bind roles"];
    assert_eq!(check("", job, |_| {}), expected.map(|right| format!("{right} everywhere")));
}
