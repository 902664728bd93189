//! `--hide-secrets`, with kubectl and helm.

use super::*;

const HIDDEN: &str = "--hide-secrets";
/// The apiserver's answer to this quotes the whole patched Secret.
const BAD_PATCH: &str = r#"kubectl patch secret db --type merge -p '{"immutable": "no"}' --dry-run=server"#;

#[test]
fn under_read_only_kubectl_shows_a_secrets_keys_and_no_value_unless_that_is_lifted() {
    let person = Person::new();
    let ways = [
        "kubectl get secret db -o yaml",
        "kubectl get secrets -o json",
        "kubectl get secrets -o go-template='{{range .items}}{{.data.password | base64decode}}{{end}}'",
        "kubectl apply view-last-applied secret/db",
        "kubectl get secrets -v 9",
        "kubectl get secrets --watch -o yaml --request-timeout 1s",
        "kubectl label secret db a=b --dry-run=server -o yaml",
        BAD_PATCH,
    ];
    let script: String = ways.iter().map(|way| format!("{way} 2>&1; echo @@@\n")).collect();
    for (flags, is_shown) in [("--read-only", false), ("--read-only --show-secrets", true)] {
        let said = person.agent(flags, &script).ok().stdout;
        for (way, said) in ways.iter().zip(said.split("@@@")) {
            assert_eq!(reveals(said.as_bytes(), PASSWORD), is_shown, "{way}: {said}");
            assert!(is_shown || reveals(said.as_bytes(), MASK) || said.contains("withheld"), "{way}: {said}");
        }
        assert_has(&said, "  password: ");
    }
    assert_has(&person.agent("--hide-secrets --show-secrets", "true").fails(), "cannot be used with");
}

#[test]
fn what_would_read_a_value_another_way_is_refused() {
    let person = Person::new();
    person.shell("kubectl create serviceaccount robot; kubepawl run -- kubectl label secret db a=b").ok();
    let patch =
        |step: Value| format!("kubectl patch secret db --type json -p '[{step}]' --dry-run=server -o yaml");
    for script in [
        "kubectl create token robot".into(),
        patch(json!({"op": "copy", "from": "/data/password", "path": "/metadata/labels/a"})),
        patch(json!({"op": "test", "path": "/data/password", "value": "YQ=="})),
    ] {
        let said = person.agent(HIDDEN, &script).fails();
        assert!(said.contains("Secrets are hidden here") && said.contains(STOP), "{said}");
    }
    for script in ["kubepawl history 1 --diff --show-secrets", "kubepawl undo 1 -o yaml"] {
        assert_has(&person.agent(HIDDEN, script).fails(), "Secrets are hidden here");
    }
}

#[test]
fn a_secret_can_be_changed_without_being_seen_and_undone_and_a_mask_is_not_written_back() {
    let person = Person::new();
    for script in [
        "kubectl get secret db -o yaml | kubectl replace -f -",
        "kubectl get secret db -o yaml | kubectl apply --server-side --force-conflicts -f -",
        "kubectl create configmap copy --from-literal a=$(kubectl get secret db -o jsonpath={.data.password})",
        "kubectl create secret generic copy --from-literal a=db://me:hidden-by-kubepawl@db",
    ] {
        assert_has(&person.agent(HIDDEN, script).fails(), "would store a mask");
    }
    let changes =
        format!("kubectl label secret db a=b && sed s/{PASSWORD}/new/ db.yaml | kubectl apply -f -");
    person.agent(HIDDEN, &changes).ok();
    assert_eq!(person.password_of("db"), "new");
    person.tool("kubepawl undo --session --yes").ok();
    assert_eq!(person.password_of("db"), PASSWORD);
}

#[test]
fn a_run_inside_one_that_hides_secrets_saves_no_mask_for_undo_to_write() {
    let person = Person::new();
    let change = r#"kubectl patch secret db -p '{"stringData": {"password": "new"}}'"#;
    let script = format!("set -e; kubepawl run -- {change}; kubepawl run -- kubectl delete secret db");
    person.agent(HIDDEN, &script).ok();
    let saved =
        person.shell("for id in 1 2 3 4; do kubepawl history $id --diff --show-secrets 2>&1 || :; done");
    let saved = saved.ok().stdout;
    assert!(reveals(saved.as_bytes(), PASSWORD) && !reveals(saved.as_bytes(), MASK), "{saved}");
    person.tool("kubepawl undo --yes").ok();
    assert_eq!(person.password_of("db"), "new");
}

#[test]
fn helm_lists_and_describes_a_release_and_shows_none_of_its_secrets_whichever_way_it_is_stored() {
    let person = Person::new();
    person.chart();
    for driver in ["secret", "configmap"] {
        let install = format!("helm install in-{driver} ./shop --set password={PASSWORD}");
        person.tool(&install).env("HELM_DRIVER", driver).ok();
        let script = format!(
            "set -e; helm list; for what in status history 'get all' 'get values --all'; do helm $what in-{driver}; done
             kubectl get {driver} -l owner=helm -o yaml"
        );
        let said = person.agent("--read-only", &script).env("HELM_DRIVER", driver).ok().stdout;
        assert!(!reveals(said.as_bytes(), PASSWORD), "{said}");
        for shown in ["shop-1.0.0", "STATUS: deployed", "kind: ConfigMap", "password: hidden-by-kubepawl"] {
            assert_has(&said, shown);
        }
        let record = person.tool(&format!("kubectl get {driver} -l owner=helm -o yaml")).ok().stdout;
        assert!(reveals(record.as_bytes(), PASSWORD));
    }
}

#[test]
fn helm_upgrades_and_uninstalls_with_its_records_whole_and_is_stopped_before_it_would_install_a_mask() {
    let person = Person::new();
    person.chart();
    person.tool(&format!("helm install web ./shop --set password={PASSWORD}")).ok();
    person.agent(HIDDEN, "helm upgrade web ./shop --set password=second").ok();
    for script in ["helm upgrade web ./shop --reuse-values", "helm rollback web 1"] {
        assert_has(&person.agent(HIDDEN, script).fails(), "would store a mask");
    }
    let history = person.tool("helm history web -o json").json();
    let statuses: Vec<_> = history.as_array().unwrap().iter().map(|it| &it["status"]).collect();
    assert_eq!(
        (person.password_of("web"), json!(statuses)),
        ("second".into(), json!(["superseded", "deployed"]))
    );

    person.agent(HIDDEN, "helm uninstall web --keep-history").ok();
    assert!(!person.has("secrets/web"));
    assert!(!reveals(&cluster().direct.get(&person.namespace.path("secrets")).body, MASK));
    person.tool("helm rollback web 1").ok();
    assert_eq!(person.password_of("web"), PASSWORD);
}

#[test]
fn an_answer_that_cannot_be_decoded_is_withheld_with_the_cause() {
    let upstream = StandIn::start(|seen| {
        let (header, body) = match seen.uri().path().split('/').nth(4).unwrap_or("") {
            "protobuf" => {
                (("content-type", "application/vnd.kubernetes.protobuf"), format!("k8s\0{PASSWORD}"))
            }
            "gzip" => (("content-encoding", "gzip"), PASSWORD.into()),
            _ => (("content-type", "application/json"), json!({"data": [PASSWORD]}).to_string()),
        };
        let mut answer = full(200, body);
        answer.headers_mut().insert(header.0, header.1.parse().unwrap());
        answer
    });
    let proxy = Proxy::start(&upstream.plain_kubeconfig(), "", HIDDEN, &[]);
    for (namespace, cause) in
        [("protobuf", "come as JSON"), ("gzip", "damaged gzip"), ("odd", "not the JSON")]
    {
        for rest in ["", "/a", "?watch=1"] {
            let reply = proxy.client.get(&format!("/api/v1/namespaces/{namespace}/secrets{rest}"));
            assert!(reply.text().contains(cause) && !reveals(&reply.body, PASSWORD), "{reply:?}");
            assert!(reply.code == 502 || reply.json()["type"] == "ERROR", "{reply:?}");
        }
    }
}
