//! After an undo, helm goes on as if the command had never run.

use super::*;

const TEMPLATES: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: "web:{{ .Values.tag }}"}]}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {password: "secret-{{ .Values.tag }}"}
{{ if .Values.extra }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Values.extra }}}
{{ end }}
"#;

impl User {
    fn with_chart(self) -> Self {
        self.home.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
        self.home.write("chart/values.yaml", "{replicas: 1, tag: 1, extra: ''}");
        self.home.write("chart/templates/all.yaml", TEMPLATES);
        self
    }

    /// `words` begin with `helm`, or with what runs it.
    fn helm(&self, words: &str) -> Cmd {
        self.tool(&format!("{} -n NS", words.replace("CHART", &self.home.path("chart"))))
    }

    /// Each revision's number and status.
    fn revisions(&self) -> String {
        let history = self.helm("helm history web -o json").json();
        let revision = |it: &Value| format!("{} {}", it["revision"], it["status"].as_str().unwrap());
        history.as_array().unwrap().iter().map(revision).collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn the_undo_of_an_uninstall_is_one_line_and_the_release_is_deployed_again() {
    for flags in ["", "--keep-history"] {
        let user = user().with_chart();
        user.helm("helm install web CHART").ok();
        until("it has its pod", || user.get("pods")["items"][0].is_object());
        user.helm(&format!("kubepawl run -- helm uninstall web {flags}")).ok();
        assert_eq!(user.undo(""), "restored release web in lab: 1 Deployment, 1 Service, 2 Secrets\n");
        assert_eq!(user.revisions(), "1 deployed");
    }
}

#[test]
fn after_the_undo_of_an_upgrade_values_upgrades_and_rollbacks_are_as_if_it_had_never_run() {
    let has_both_ways = tool("helm upgrade --help").ok().stdout.contains("--server-side");
    for install in if has_both_ways { &["", "--server-side=false"][..] } else { &[""] } {
        let user = user().with_chart();
        let state = || {
            let spec = user.get("deploy web")["spec"].take();
            let maps = ["old", "new"].map(|name| user.has(&format!("cm/{name}")));
            json!([
                spec["replicas"],
                spec["template"]["spec"]["containers"][0]["image"],
                user.get("secret web")["data"],
                maps
            ])
        };
        user.helm(&format!("helm install web CHART {install}")).ok();
        let first = state();
        user.helm("helm upgrade web CHART --set tag=2,extra=old").ok();
        let second = state();
        user.helm("kubepawl run -- helm upgrade web CHART --set tag=3,replicas=0,extra=new --history-max 2")
            .ok();

        // With no terminal the new record is not deleted, so the old one must not say `deployed` beside it.
        assert!(!user.undo_ending(1, "").contains("restored release"));
        assert_eq!(user.revisions(), "1 superseded, 2 superseded, 3 deployed");
        user.undo("--yes");
        assert_eq!((state(), user.revisions()), (second, "1 superseded, 2 deployed".into()));
        assert_eq!(user.helm("helm get values web -o json").json(), json!({"tag": 2, "extra": "old"}));

        user.helm("helm rollback web").ok();
        assert_eq!(state(), first);
        user.helm("helm upgrade web CHART --set tag=4,replicas=2").ok();
        assert_eq!((&state()[0], &state()[1]), (&json!(2), &json!("web:4")));
        assert_eq!(user.revisions(), "1 superseded, 2 superseded, 3 superseded, 4 deployed");
    }
}

#[test]
fn a_release_that_was_upgraded_again_keeps_its_records_and_an_undone_install_leaves_none() {
    let user = user().with_chart();
    user.helm("kubepawl run -- helm install web CHART").ok();
    user.helm("kubepawl run -- helm upgrade web CHART --set tag=2").ok();
    user.helm("kubepawl run -- helm upgrade web CHART --set tag=3").ok();
    assert_has(&user.undo_ending(1, "2 --yes"), "conflict: secret/sh.helm.release.v1.web.v2");
    assert_eq!(user.revisions(), "1 superseded, 2 superseded, 3 deployed");
    (0..3).for_each(|_| _ = user.undo("--yes"));
    assert_eq!(user.direct("get deploy,svc,secret -o name").ok().stdout, "");
    user.helm("helm install web CHART").ok();
}
