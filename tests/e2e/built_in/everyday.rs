//! What can be taken back passes without a word.

use super::*;

#[test]
fn a_days_commands_print_and_end_as_they_do_directly() {
    let day = [
        "kubectl create configmap settings --from-literal a=1",
        "kubectl create secret generic key --from-literal a=1",
        "kubectl apply -f web/templates",
        "kubectl apply -f web/templates",
        "kubectl apply --server-side --force-conflicts -f web/templates",
        "kubectl get deployment,service,configmap/settings -o name",
        "kubectl scale deployment web --replicas 0",
        "kubectl set image deployment/web app=other",
        "kubectl rollout restart deployment/web",
        "kubectl label configmap settings team=a",
        "kubectl annotate configmap settings note=b",
        r#"kubectl patch configmap settings -p '{"data": {"b": "2"}}'"#,
        "kubectl get configmap settings -o yaml | kubectl replace -f -",
        "kubectl create job once --image none",
        "kubectl delete job once",
        "kubectl delete configmap missing",
        "kubectl delete configmap/settings secret/key secret/missing",
        "cat web/templates/*.yaml | kubectl delete -f -",
        "kubectl auth can-i delete pods",
        "helm install web ./web | grep -v '^LAST'",
        "helm upgrade web ./web --set a=1 | grep -v '^LAST'",
        "helm rollback web 1",
        "helm list -q",
        "helm uninstall web",
        "helm uninstall web",
    ];
    let [direct, behind] = ["", "kubepawl run -- "].map(|prefix| {
        std::thread::spawn(move || {
            let laptop = Laptop::new();
            laptop.chart("web", &[deployment("web"), service("web"), claim("cache")]);
            let functions =
                ["kubectl", "helm"].map(|it| format!("{it}() {{ command {prefix}{it} \"$@\"; }}; ")).concat();
            day.map(|line| {
                let ran = laptop.shell(&format!("set -o pipefail; {functions}{line}")).run();
                format!("{line}: {}\n{}{}", ran.code, ran.stdout, ran.stderr)
                    .replace(&laptop.namespace.name, "NAMESPACE")
            })
        })
    });
    for (direct, behind) in direct.join().unwrap().iter().zip(behind.join().unwrap()) {
        assert_eq!(&behind, direct);
    }
}

#[test]
fn an_uninstalled_release_comes_back_with_its_secrets() {
    let laptop = Laptop::new();
    let mut secret = plain("Secret", "web");
    secret["stringData"] = json!({"password": "hunter2"});
    let chart = laptop.chart("web", &[deployment("web"), service("web"), secret]);
    laptop.tool(&format!("helm install web {chart}")).ok();
    let ran = laptop.behind("helm uninstall web").ok();
    assert_eq!((&*ran.stdout, &*ran.stderr), ("release \"web\" uninstalled\n", ""));
    until("its ReplicaSet has gone", || {
        laptop.tool("kubectl get replicasets -o name").ok().stdout.is_empty()
    });
    assert_has(
        &laptop.tool("kubepawl undo").ok().stdout,
        "restored release web in staging: 1 Deployment, 1 Service, 2 Secrets\n",
    );
    assert_eq!(laptop.release_status("web"), "deployed");
    assert_eq!(laptop.tool("kubectl get secret web -o json").json()["data"]["password"], "aHVudGVyMg==");
}
