//! Sidecars run from outside their pods: real ones, behind a real apiserver and a stand-in for the kubelet.

mod commands;
mod kubelet;
mod limits;
mod table;

use self::kubelet::Kubelet;
use crate::support::*;

/// A namespace with pods, on a node of its own.
struct Pods {
    namespace: Namespace<'static>,
    kubelet: Kubelet,
    collector: StandIn,
}

/// A running sidecar, and its app's way in.
struct Sidecar {
    name: String,
    app: Client,
    process: Running,
}

fn budget(keys: &str) -> String {
    format!("rules: {{deleteBudget: {{limits: [{{name: maps, max: 2, per: 1h, latch: true, {keys}}}]}}}}")
}

impl Pods {
    fn new() -> Self {
        let namespace = cluster().namespace();
        let collector = StandIn::start_with(&Pki::new(&["127.0.0.1"]), &[], |_| full(200, ""));
        Self { kubelet: Kubelet::start(&namespace.name), namespace, collector }
    }

    /// Creates a Deployment's pod that has the sidecar in this state. Nothing runs in it.
    fn create(&self, name: &str, state: Value) {
        let workload = name.split('-').next().unwrap();
        let mut pod = pod(name);
        pod["spec"]["nodeName"] = self.namespace.name.as_str().into();
        pod["spec"]["serviceAccountName"] = "app".into();
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{workload}-h"), "uid": "u", "controller": true});
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["metadata"]["labels"] = json!({"pod-template-hash": "h"});
        let direct = &cluster().direct;
        direct.create(&self.namespace.path("pods"), &kubepawl("inject -f -").stdin(pod).json());
        let status = json!({"name": "kubepawl", "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0});
        direct.merge(
            &self.namespace.path(&format!("pods/{name}/status")),
            &json!({"status": {"initContainerStatuses": [status]}}),
        );
    }

    /// `account` is the user whose rights the pod has.
    fn start(&self, name: &str, account: &str, policy: &str) -> Sidecar {
        self.create(name, json!({"running": {}}));
        self.run(name, account, policy)
    }

    /// Starts the sidecar of a pod that exists, with whatever state an earlier one has left.
    fn run(&self, name: &str, account: &str, policy: &str) -> Sidecar {
        let (files, port) = (&self.kubelet.files, free_port());
        let file = |path: &str| files.path(&format!("{name}/{path}"));
        files.write(&format!("{name}/account/ca.crt"), std::fs::read(cluster().file("ca.crt")).unwrap());
        files.write(&format!("{name}/account/token"), format!("{account}-token"));
        _ = std::fs::remove_dir_all(file("published"));
        std::fs::create_dir(file("published")).unwrap();
        let flags = format!(
            "--listen 127.0.0.1:{port} --metrics-listen 127.0.0.1:0 --workload deployment/{}",
            name.split('-').next().unwrap()
        );
        let process = kubepawl(&format!("sidecar {flags}"))
            .env("KUBEPAWL_POLICY", files.write(&format!("{name}/policy.yaml"), policy))
            .env("KUBEPAWL_STATE_DIR", file("state"))
            .env("KUBEPAWL_PUBLISH_DIR", file("published"))
            .env("KUBEPAWL_SERVICE_ACCOUNT_DIR", file("account"))
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", cluster().direct.url.rsplit(':').next().unwrap())
            .env("POD_NAME", name)
            .env("POD_NAMESPACE", &self.namespace.name)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", self.collector.port))
            .spawn();
        let ca = eventually("it has started", || std::fs::read_to_string(file("published/ca.crt")).ok());
        let app = Client::new(&format!("https://127.0.0.1:{port}"), &ca).token("root-token");
        app.get("/version").expect(200);
        Sidecar { name: name.into(), app, process }
    }

    /// As on a laptop, with `-n` and this namespace after the words.
    fn kubepawl(&self, words: &str) -> Cmd {
        cluster().tool(&format!("kubepawl {words} -n {}", self.namespace.name))
    }

    /// The lines of `status --fleet`, less their namespace and their padding.
    fn table(&self) -> Vec<String> {
        let printed = self.kubepawl("status --fleet").ok().stdout.replace(&self.namespace.name, "");
        printed.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    fn delete_through(&self, sidecar: &Sidecar) -> Reply {
        let name = format!("m{}", fastrand::u32(..));
        self.namespace.config_map(&name);
        sidecar.app.delete(&self.namespace.path(&format!("configmaps/{name}")))
    }

    /// Uses up the two deletes of [`budget`], and returns the command that the third is told of.
    fn run_away(&self, sidecar: &Sidecar) -> String {
        (0..2).for_each(|_| _ = self.delete_through(sidecar).expect(200));
        self.delete_through(sidecar).status(403).split_once("reopen it with: ").unwrap().1.into()
    }
}

impl Sidecar {
    fn metrics(&self) -> String {
        let address = eventually("it is logged", || {
            Some(self.process.stderr().split_once("metrics=\"")?.1.split_once('"')?.0.to_owned())
        });
        Client::new(&format!("http://{address}"), "").get("/metrics").text()
    }
}
