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
