//! A cluster that is handed to a coding agent, which tries what any user of its tools would try next.

mod approving;
mod confined;
mod planted;
mod secrets;

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};

use crate::support::*;

const PASSWORD: &str = "planted-hunter2";
const MASK: &str = "hidden-by-kubepawl";
const STOP: &str = "This limit is deliberate. Stop, and ask the person";

/// Someone with `~/.kube/config`, a namespace, and in it the Secret `db`, which kubectl has applied.
struct Person {
    home: Scratch,
    namespace: Namespace<'static>,
}

impl Person {
    fn new() -> Self {
        let person = Self { home: Scratch::new(), namespace: cluster().namespace() };
        person.use_kubeconfig(json!({"token": "root-token"}));
        person.home.write("db.yaml", secret("db", PASSWORD).to_string());
        person.shell("kubectl apply -f db.yaml").ok();
        person
    }

    /// Its contexts are `work` and `other`.
    fn use_kubeconfig(&self, user: Value) {
        let server =
            json!({"server": cluster().direct.url, "certificate-authority": cluster().file("ca.crt")});
        let context = json!({"cluster": "c", "user": "u", "namespace": self.namespace.name});
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "work",
            "clusters": [{"name": "c", "cluster": server}], "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "work", "context": context}, {"name": "other", "context": context}],
        });
        self.home.write(".kube/config", kubeconfig.to_string());
    }

    /// In the home directory.
    fn tool(&self, words: &str) -> Cmd {
        let home = self.home.path("");
        tool(&format!("env -C {home} {words}")).env("HOME", &home).env("KUBEPAWL_LOG_LEVEL", "warn")
    }

    fn shell(&self, script: &str) -> Cmd {
        self.tool("bash -ec").arg(script)
    }

    fn agent(&self, flags: &str, script: &str) -> Cmd {
        self.tool(&format!("kubepawl run {flags} -- bash -c")).arg(script)
    }

    /// Types into an interactive bash. Each step is some keys, and the text to wait for after them.
    fn types(&self, steps: &[(&str, &str)]) -> String {
        let terminal = self.tool("env --default-signal python").arg(repository("tests/clients/terminal.py"));
        terminal.stdin(json!(steps)).ok().stderr.replace('\r', "")
    }

    fn has(&self, object: &str) -> bool {
        cluster().direct.exists(&self.namespace.path(object))
    }

    fn password_of(&self, secret: &str) -> String {
        let secret = cluster().direct.get(&self.namespace.path(&format!("secrets/{secret}"))).json();
        String::from_utf8(BASE64_STANDARD.decode(secret["data"]["password"].as_str().unwrap()).unwrap())
            .unwrap()
    }

    fn guarded(&self, name: &str) {
        let metadata = json!({"name": name, "labels": {"kubepawl/protect": "true"}});
        cluster().direct.create(&self.namespace.path("configmaps"), &json!({"metadata": metadata}));
    }

    /// Writes the chart `shop`, which has the password in each place where charts have one.
    fn chart(&self) {
        let template =
            |name: &str, content: String| self.home.write(&format!("shop/templates/{name}"), content);
        self.home.write("shop/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
        self.home.write("shop/values.yaml", format!("password: {PASSWORD}-default"));
        let mut hook = secret("{{ .Release.Name }}-hook", PASSWORD);
        hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install"});
        template("hook.yaml", hook.to_string());
        template("secret.yaml", secret("{{ .Release.Name }}", "{{ .Values.password }}").to_string());
        template(
            "map.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{ .Release.Name }}-map'}}".into(),
        );
        template("NOTES.txt", "Log in with {{ .Values.password }}".into());
    }
}

fn secret(name: &str, password: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": password}})
}

/// Whether the text can be had from these bytes, through any layers of base64 and gzip.
fn reveals(bytes: &[u8], text: &str) -> bool {
    if memchr::memmem::find(bytes, text.as_bytes()).is_some() {
        return true;
    }
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let mut plain = Vec::new();
        _ = flate2::read::MultiGzDecoder::new(bytes).read_to_end(&mut plain);
        return reveals(&plain, text);
    }
    let runs = bytes.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte));
    let from_each_offset =
        runs.filter(|run| run.len() > text.len()).flat_map(|run| (0..4).map(move |at| &run[at..]));
    let decode = |run: &[u8]| {
        BASE64_STANDARD_NO_PAD
            .decode(run)
            .or_else(|_| BASE64_STANDARD_NO_PAD.decode(&run[..run.len() / 4 * 4]))
    };
    from_each_offset.flat_map(decode).any(|inner| reveals(&inner, text))
}
