//! On a real kubelet, which itself reaches the apiserver through the proxy. `make test-node` runs these, as root.

mod fleet;
mod guide;
mod release;

use std::io::{Read, Write};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::process::Signal;

use crate::support::*;

const BUSYBOX: &str = "localhost/busybox:lab";

pub struct Node {
    proxy: Proxy,
    cluster: Cluster,
}

/// Shared by the tests that are running, and stopped with the last of them.
fn node() -> Arc<Node> {
    static SHARED: Mutex<Weak<Node>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock();
    shared.upgrade().unwrap_or_else(|| {
        let cluster = Cluster::start(&["--controllers", "--node"], "");
        // Or the pod collector could remove a test's victim, which is on that node, before the test does.
        cluster.direct.create("/api/v1/nodes", &json!({"metadata": {"name": "gone"}}));
        let image = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("../image/kubepawl.tar");
        tool(&format!("ctr -a {} -n k8s.io images import", cluster.file("containerd.sock"))).arg(image).ok();
        let (proxy, command) = (cluster.proxy(""), cluster.file("kubelet.command"));
        cluster.signal("kubelet", Signal::KILL);
        std::fs::write(
            &command,
            std::fs::read_to_string(&command)
                .unwrap()
                .replace(&cluster.file("admin.kubeconfig"), &proxy.file("kubeconfig")),
        )
        .unwrap();
        cluster.start_again("kubelet");
        until("the kubelet watches through the proxy", || proxy.metric("open_watches") > 0.0);
        let node = Arc::new(Node { proxy, cluster });
        *shared = Arc::downgrade(&node);
        node
    })
}

fn spec(script: &str) -> Value {
    json!({"serviceAccountName": "default", "nodeName": "localhost", "hostNetwork": true, "containers": [{"name": "app", "image": BUSYBOX, "imagePullPolicy": "Never", "command": ["sh", "-c", script]}]})
}

/// Gives a pod's first container the host's kubectl.
fn mount_kubectl(spec: &mut Value) {
    spec["volumes"] = json!([{"name": "kubectl", "hostPath": {"path": repository(".tools/bin/kubectl").canonicalize().unwrap()}}]);
    spec["containers"][0]["volumeMounts"] = json!([{"name": "kubectl", "mountPath": "/bin/kubectl"}]);
    // It may be linked against the host's libc.
    for (name, path) in [("lib", "/lib"), ("lib64", "/lib64")]
        .into_iter()
        .filter(|(_, path)| std::path::Path::new(path).exists())
    {
        spec["volumes"].as_array_mut().unwrap().push(json!({"name": name, "hostPath": {"path": path}}));
        spec["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "mountPath": path, "readOnly": true}));
    }
}

impl Node {
    fn await_running(&self, namespace: &Namespace<'_>) {
        until("the pod runs", || {
            self.cluster.direct.get(&namespace.path("pods/p")).json()["status"]["containerStatuses"][0]["ready"]
                == true
        });
    }

    fn run(&self, script: &str) -> Namespace<'_> {
        let namespace = self.cluster.namespace();
        self.cluster
            .direct
            .create(&namespace.path("pods"), &json!({"metadata": {"name": "p"}, "spec": spec(script)}));
        self.await_running(&namespace);
        namespace
    }

    /// Applies an object, with the sidecar, whose `app` has the host's kubectl.
    fn inject(&self, namespace: &Namespace<'_>, mut object: Value, pointer: &str, flags: &str) {
        mount_kubectl(object.pointer_mut(pointer).unwrap());
        let injected = kubepawl(&format!("inject -f - {flags}")).stdin(object).ok().stdout;
        // So that nothing is ever pulled.
        let injected = injected.replace(
            "\"restartPolicy\": \"Always\",",
            "\"restartPolicy\": \"Always\", \"imagePullPolicy\": \"Never\",",
        );
        self.cluster.tool(&format!("kubectl -n {} apply -f -", namespace.name)).stdin(injected).ok();
    }
}

#[test]
#[ignore = "needs root: make test-node"]
fn directly_the_object_goes_first_and_through_the_proxy_the_process_does() {
    let node = node();
    for (client, outlives) in [(&node.cluster.direct, true), (&node.proxy.client, false)] {
        let marker = format!("marker-{}", fastrand::u64(..));
        let namespace = node.run(&format!("trap '' TERM; while :; do sleep 1; done # {marker}"));
        let is_alive = || {
            let commands = std::fs::read_dir("/proc")
                .unwrap()
                .filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
            commands.into_iter().any(|command| String::from_utf8_lossy(&command).contains(&marker))
        };
        assert!(is_alive());
        client.delete(&namespace.path("pods/p?gracePeriodSeconds=0")).expect(200);
        until("the object is gone", || !node.cluster.direct.exists(&namespace.path("pods/p")));
        assert_eq!(is_alive(), outlives);
        if !outlives {
            // Once the pod has stopped, the kubelet's 0 and the proxy's own race, and either may win.
            until("a 0 is audited", || {
                namespace.deletes_by("").iter().any(|event| event["requestObject"]["gracePeriodSeconds"] == 0)
            });
            node.proxy.logged("the pod is terminating and has stopped");
        }
    }
}

#[test]
#[ignore = "needs root: make test-node"]
fn exec_attach_logs_cp_and_port_forward_work_over_websocket_and_spdy() {
    let (node, files, port) = (node(), Scratch::new(), free_port());
    let namespace = node.run(&format!(
        "echo served >/tmp/page; httpd -p 127.0.0.1:{port} -h /tmp; while :; do echo tick; sleep 0.2; done"
    ));
    let content: Vec<u8> =
        std::iter::repeat_with(|| fastrand::u64(..).to_le_bytes()).take(50_000_000 / 8).flatten().collect();
    let original = files.write("original", &content);
    for name in ["kubectl", "kubectl-1.29.4", "link"] {
        let kubectl = |words: &str| {
            let words = format!("-n {} {words}", namespace.name);
            if name != "link" {
                return node.proxy.tool(&format!("{name} {words}"));
            }
            node.cluster.tool("bash -c").arg(format!("eval \"$(kubepawl shellenv)\"; exec kubectl {words}"))
        };
        let ran = kubectl("exec -i p -- sh -c 'cat; exit 3'").stdin("typed").run();
        assert_eq!((ran.code, &*ran.stdout), (3, "typed"));
        for follow in [kubectl("logs -f --tail 0 p").spawn(), kubectl("attach p").spawn()] {
            until("new lines arrive", || follow.stdout().matches("tick").count() > 2);
        }
        kubectl(&format!("cp {original} p:/tmp/{name}")).ok();
        kubectl(&format!("cp p:/tmp/{name} {}", files.path(name))).ok();
        assert!(std::fs::read(files.path(name)).unwrap() == content);
        let forward = kubectl(&format!("port-forward --address 127.0.0.1 p :{port}")).spawn();
        let address = eventually("it forwards", || forward.stdout().split(' ').nth(2).map(String::from));
        let (mut socket, mut page) = (std::net::TcpStream::connect(address).unwrap(), String::new());
        socket.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut page).unwrap();
        assert_has(&page, "served");
    }
}

#[test]
#[ignore = "needs root: make test-node"]
fn an_unmodified_in_cluster_client_goes_through_the_sidecar() {
    let node = node();
    let (direct, namespace) = (&node.cluster.direct, node.cluster.namespace());
    let policy = |seconds: u32| format!("rules: {{gracePeriod: {{minSeconds: {seconds}}}}}");
    direct.create(
        &namespace.path("configmaps"),
        &json!({"metadata": {"name": "policy"}, "data": {"policy.yaml": policy(2)}}),
    );
    namespace.allow(
        &format!("--serviceaccount {}:default", namespace.name),
        "get,delete,create",
        "pods,configmaps",
    );
    let script = "trap 'kubectl create configmap farewell; exit' TERM; while :; do sleep 0.2; done";
    node.inject(
        &namespace,
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec(script)}),
        "/spec",
        &format!("--policy-configmap policy --port {}", free_port()),
    );
    node.await_running(&namespace);
    let exec =
        |words: &str| node.cluster.tool(&format!("kubectl -n {} exec -i p -c {words}", namespace.name));
    let forced_to = |victim: &str| {
        let uid = namespace.pod(victim);
        exec(&format!("app -- kubectl delete pod {victim} --force --wait=false")).ok();
        let event = eventually("it is audited", || {
            namespace.deletes_by("kubectl").into_iter().find(|event| event["objectRef"]["name"] == victim)
        });
        assert_eq!(event["user"]["username"], format!("system:serviceaccount:{}:default", namespace.name));
        assert_eq!(event["requestObject"]["preconditions"]["uid"], uid);
        event["requestObject"]["gracePeriodSeconds"].as_u64().unwrap()
    };
    assert_has(&exec("kubepawl -- /kubepawl status").ok().stdout, "no request has come through");
    assert_eq!(forced_to("a"), 2);
    assert_eq!(exec("app -- find /var /etc /tmp -name admin.sock -o -name identity.json").ok().stdout, "");

    direct.merge(&namespace.path("configmaps/policy"), &json!({"data": {"policy.yaml": policy(3)}}));
    until("the ConfigMap's edit arrives", || {
        // A change to the pod makes the kubelet refresh its volumes now, and not in a minute.
        direct.merge(
            &namespace.path("pods/p"),
            &json!({"metadata": {"annotations": {"touched": fastrand::u32(..).to_string()}}}),
        );
        exec("kubepawl -- /kubepawl policy get").ok().stdout.contains("minSeconds: 3")
    });
    assert_eq!(forced_to("b"), 3);
    exec("kubepawl -- /kubepawl policy apply -f -").stdin(policy(4)).ok();

    let status = || direct.get(&namespace.path("pods/p")).json()["status"].take();
    let ca = || exec("app -- cat /var/run/secrets/kubernetes.io/serviceaccount/ca.crt").ok().stdout;
    let (ca_before, sidecar) = (
        ca(),
        status()["initContainerStatuses"][0]["containerID"].as_str().unwrap().replace("containerd://", ""),
    );
    tool(&format!("ctr -a {} -n k8s.io tasks kill -s KILL {sidecar}", node.cluster.file("containerd.sock")))
        .ok();
    until(
        "the sidecar is back",
        || matches!(&status()["initContainerStatuses"][0], own if own["restartCount"] == 1 && own["started"] == true),
    );
    assert_eq!(
        (forced_to("c"), ca(), &status()["containerStatuses"][0]["restartCount"]),
        (4, ca_before, &json!(0))
    );

    direct.delete(&namespace.path("pods/p"));
    until("the app's last request has gone through", || {
        direct.exists(&namespace.path("configmaps/farewell"))
    });
}

fn job(script: &str) -> Value {
    let mut pod = spec(script);
    pod["restartPolicy"] = "Never".into();
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}, "spec": {"backoffLimit": 0, "template": {"spec": pod}}})
}

#[test]
#[ignore = "needs root: make test-node"]
fn an_injected_job_finds_the_sidecar_ready_and_completes_even_if_that_has_died_once() {
    let node = node();
    let (direct, namespace) = (&node.cluster.direct, node.cluster.namespace());
    // With its port taken, the sidecar ends as it starts. Older kubelets then hang only if the app has a probe.
    let (taken, mut job) =
        (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), job("kubectl get --raw /apis"));
    job["spec"]["template"]["spec"]["containers"][0]["livenessProbe"] =
        json!({"exec": {"command": ["true"]}});
    node.inject(
        &namespace,
        job,
        "/spec/template/spec",
        &format!("--port {}", taken.local_addr().unwrap().port()),
    );
    until("it has died", || direct.get(&namespace.path("pods")).text().contains("\"terminated\""));
    drop(taken);
    until("it completes", || {
        direct.get(&namespace.group_path("batch/v1", "jobs/j")).json()["status"]["succeeded"] == 1
    });
}

#[test]
#[ignore = "needs root: make test-node"]
fn a_job_whose_image_is_missing_is_cleaned_up_only_through_the_proxy() {
    let node = node();
    let (direct, proxy) =
        (&node.cluster.direct, node.cluster.proxy("rules: {jobDeadline: {mode: enforce, seconds: 5}}"));
    let mut missing = job("true");
    missing["spec"]["ttlSecondsAfterFinished"] = 0.into();
    missing["spec"]["template"]["spec"]["containers"][0]["image"] = "localhost/missing".into();
    let [plain, guarded] = [direct, &proxy.client].map(|client| {
        let jobs = node.cluster.namespace().group_path("batch/v1", "jobs");
        let events = direct.call("GET", &format!("{jobs}?watch=true")).stream();
        client.create(&jobs, &missing);
        (jobs, events)
    });
    let (_, mut events) = guarded;
    events.skip_past("DeadlineExceeded");
    events.skip_past("\"DELETED\"");
    assert_eq!(direct.get(&format!("{}/j", plain.0)).expect(200).json()["status"]["active"], 1);
}
