//! The chart on a real apiserver, with the injector run on loopback under the chart's arguments and account.

mod floor;

use base64::prelude::*;

use crate::support::*;

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const FLEETS: &str = "warnings: false\n";

/// A release whose webhooks see only its own two namespaces.
struct Fleet {
    home: Namespace<'static>,
    /// Labelled for injection.
    apps: Namespace<'static>,
    /// Of most of the release's objects.
    name: String,
    files: Scratch,
}

impl Fleet {
    fn install(mut values: Value) -> Self {
        let (home, apps) = (cluster().namespace(), cluster().namespace());
        cluster().direct.merge(&apps.path(""), &json!({"metadata": {"labels": {"kubepawl/inject": "true"}}}));
        values["namespaces"] = json!({"only": [apps.name, home.name]});
        values["policy"] = json!({"warnings": false});
        let helm = cluster().tool(&format!("helm -n {0} install --no-hooks -f - {0}", home.name));
        helm.arg(repository("deploy/chart")).stdin(values).ok();
        let (name, files) = (format!("{}-injector", home.name), Scratch::new());
        let token = cluster().tool(&format!("kubectl -n {} create token {name}", home.name)).ok().stdout;
        let root = std::fs::read_to_string(cluster().file("root.kubeconfig")).unwrap();
        files.write("kubeconfig", root.replace("root-token", token.trim()));
        Self { home, apps, name, files }
    }

    fn webhooks(&self) -> [String; 2] {
        ["mutating", "validating"].map(|kind| {
            format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{}", self.name)
        })
    }

    fn secret(&self) -> String {
        self.home.path(&format!("secrets/{}", self.name))
    }

    /// A replica and its URL.
    fn replica(&self, flags: &str) -> (Running, String) {
        let path = self.home.group_path("apps/v1", &format!("deployments/{}", self.name));
        let deployment = cluster().direct.get(&path).json();
        let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        let command = kubepawl(&format!("injector --listen 127.0.0.1:0 --host 127.0.0.1 {flags}"))
            .env("KUBECONFIG", self.files.path("kubeconfig"));
        let running =
            args[1..].iter().fold(command, |command, arg| command.arg(arg.as_str().unwrap())).spawn();
        let url = eventually("it is admitting pods", || {
            Some(format!("https://{}", running.stderr().split_once("address=\"")?.1.split_once('"')?.0))
        });
        (running, url)
    }

    /// Starts a replica, and has the apiserver call it in place of the Service.
    fn start(&self) -> (Running, String) {
        let (running, url) = self.replica("");
        for path in self.webhooks() {
            let mut webhooks = cluster().direct.get(&path).json()["webhooks"].take();
            for webhook in webhooks.as_array_mut().unwrap() {
                webhook["clientConfig"]["service"] = Value::Null;
                webhook["clientConfig"]["url"] = format!("{url}/review").into();
                // For a busy machine.
                webhook["timeoutSeconds"] = 30.into();
            }
            cluster().direct.merge(&path, &json!({"webhooks": webhooks}));
        }
        until("the apiserver calls it", || {
            is_injected(&self.admit(&app(json!({}))).json())
                && self.write_policy("?dryRun=All", "no").code == 400
        });
        (running, url)
    }

    fn admit(&self, pod: &Value) -> Reply {
        cluster().direct.call("POST", &self.apps.path("pods?dryRun=All")).json(pod).send().expect(201)
    }

    fn write_policy(&self, query: &str, text: &str) -> Reply {
        let map = json!({"metadata": {"name": "kubepawl-policy"}, "data": {"policy.yaml": text}});
        cluster().direct.call("POST", &self.apps.path(&format!("configmaps{query}"))).json(&map).send()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.webhooks().iter().for_each(|path| _ = cluster().direct.delete(path));
    }
}

/// With a token volume as OpenShift's admission mounts it, since this cluster's mounts none.
fn app(mut metadata: Value) -> Value {
    let sources = json!([{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "openshift-service-ca.crt"}}]);
    let container =
        json!({"name": "app", "image": "none", "volumeMounts": [{"name": "access", "mountPath": ACCOUNT}]});
    metadata["generateName"] = "app-".into();
    let volume = json!({"name": "access", "projected": {"sources": sources}});
    let spec = json!({"serviceAccountName": "default", "containers": [container], "volumes": [volume]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn is_injected(pod: &Value) -> bool {
    pod["spec"]["initContainers"][0]["name"] == "kubepawl"
}

fn trusting(url: &str, bundle: &Value) -> Client {
    let pem = String::from_utf8(BASE64_STANDARD.decode(bundle.as_str().unwrap()).unwrap()).unwrap();
    Client::new(url, &pem).apart(false)
}

#[test]
fn labels_and_annotations_decide_and_no_pod_is_ever_refused() {
    let fleet = Fleet::install(
        json!({"sidecar": {"env": {"KUBEPAWL_MODE": "warn"}}, "image": {"repository": "ours"}, "namespacePolicies": "replace"}),
    );
    let (direct, (injector, url)) = (&cluster().direct, fleet.start());
    let labelled = |value: &str| app(json!({"labels": {"kubepawl/inject": value}}));
    let plain = fleet.admit(&app(json!({}))).json();
    assert_eq!(plain["spec"]["initContainers"][0]["image"], concat!("ours:", env!("CARGO_PKG_VERSION")));
    assert_eq!(plain["metadata"]["annotations"]["kubepawl/policy"], FLEETS);
    assert_has(&plain["spec"]["volumes"][0].to_string(), "openshift-service-ca.crt");
    assert!(!is_injected(&fleet.admit(&labelled("false")).json()));

    let annotations = json!({
        "kubepawl/image": "theirs", "kubepawl/port": "2000", "kubepawl/policy-configmap": "own",
        "kubepawl/env": "KUBEPAWL_MODE=observe\nKUBEPAWL_LOG_LEVEL=debug\n", "kubepawl/resources": "limits.memory=99Mi",
    });
    let chosen = fleet.admit(&app(json!({"annotations": annotations}))).json();
    let spec = chosen["spec"].to_string();
    for expected in ["theirs", "127.0.0.1:2000", "\"own\"", "observe", "debug", "99Mi"] {
        assert_has(&spec, expected);
    }
    assert!(!spec.contains("warn") && chosen["metadata"]["annotations"]["kubepawl/policy"].is_null());

    let mut tokenless = app(json!({}));
    tokenless["spec"]["containers"][0]["volumeMounts"] = json!([]);
    let [mut on_host, mut windows] = [(); 2].map(|()| app(json!({})));
    on_host["spec"]["hostNetwork"] = true.into();
    windows["spec"]["nodeSelector"] = json!({"kubernetes.io/os": "windows"});
    let annotated = |key: &str, value: &str| app(json!({"annotations": {format!("kubepawl/{key}"): value}}));
    for (pod, reason) in [
        (on_host, "kubepawl/port"),
        (windows, "Linux only"),
        (annotated("env", "KUBEPAWL_MODE=obsreve"), "observe"),
        (annotated("env", "KUBEPAWL_METRICS_LISTEN=9090"), "would not start"),
        (annotated("env", "KUBEPAWL_ADMIN_TOKEN_FILE=/t"), "cannot mount"),
        (annotated("env", "POD_NAME="), "the kubelet sets this one"),
        (annotated("env", "KUBEPAWL_HISTORY_KEY=/k"), "cannot mount"),
        (annotated("resources", "limits.memory=8Mi"), "at least 32Mi"),
        (annotated("resources", "limits.memory=1e3Mi"), "1e3Mi"),
        (app(json!({"annotations": {"kubepawl/port": "80"}})), "--port"),
        (app(json!({"annotations": {"kubepawl/resources": "limits.memory=lots"}})), "lots"),
        (app(json!({"annotations": {"kubepawl/container": "typo"}})), "no container named"),
        (tokenless, "no token"),
    ] {
        let reply = fleet.admit(&pod);
        assert!(!is_injected(&reply.json()));
        assert_has(&reply.header("warning"), reason);
        assert_has(reply.json()["metadata"]["annotations"]["kubepawl/skipped"].as_str().unwrap(), reason);
    }

    // Straight to the injector: a second invocation, and what the selectors never send it.
    let client = trusting(&url, &direct.get(&fleet.secret()).json()["data"]["tls.crt"]);
    let is_patched = |namespace: &str, pod: &Value| {
        let request = json!({"uid": "u", "operation": "CREATE", "namespace": namespace, "object": pod});
        let reply = client.call("POST", "/review").json(&json!({"request": request})).send().expect(200);
        reply.json()["response"]["patch"].is_string()
    };
    assert!(is_patched(&fleet.apps.name, &labelled("true")));
    assert!(
        !is_patched("kube-system", &labelled("true")) && !is_patched(&fleet.home.name, &labelled("true"))
    );
    let mut again = app(json!({}));
    (again["metadata"], again["spec"]) = (plain["metadata"].clone(), plain["spec"].clone());
    assert_eq!(fleet.admit(&again).json()["spec"], plain["spec"]);
    client.call("POST", "/review").body("[]").send().expect(400);

    direct.merge(&fleet.apps.path(""), &json!({"metadata": {"labels": null}}));
    until("the namespace's label is gone", || !is_injected(&fleet.admit(&app(json!({}))).json()));
    assert!(is_injected(&fleet.admit(&labelled("true")).json()));
    drop(injector);
    assert!(!is_injected(&fleet.admit(&labelled("true")).json()));
}

#[test]
fn a_pod_follows_its_namespaces_policy_or_else_the_fleets_and_never_an_invalid_one() {
    let fleet = Fleet::install(json!({"namespacePolicies": "replace"}));
    let (direct, (injector, _)) = (&cluster().direct, fleet.start());
    direct.create(&fleet.apps.path("pods"), &app(json!({"name": "p"})));
    let policy =
        || direct.get(&fleet.apps.path("pods/p")).json()["metadata"]["annotations"]["kubepawl/policy"].take();
    let (fleets, own) =
        (fleet.home.path("configmaps/kubepawl-policy"), fleet.apps.path("configmaps/kubepawl-policy"));
    let data = |text: &str| json!({"data": {"policy.yaml": text}});

    assert_has(&direct.try_merge(&fleets, &data("rulez: {}")).expect(400).text(), "rulez");
    assert_has(&fleet.write_policy("", "").expect(400).text(), "empty");
    direct.merge(&fleets, &data("{}"));
    until("the fleet's new policy arrives", || policy() == "{}");
    fleet.write_policy("", "events: true").expect(201);
    until("the namespace's own arrives", || policy() == "events: true");

    drop(injector);
    direct.merge(&own, &data("rulez: {}"));
    let (_injector, _) = fleet.start();
    let reply = fleet.admit(&app(json!({})));
    assert_has(&reply.header("warning"), "rulez");
    assert_eq!(reply.json()["metadata"]["annotations"]["kubepawl/policy"], "{}");
    assert_eq!(policy(), "events: true");
    direct.delete(&own).expect(200);
    until("the fleet's is back", || policy() == "{}");

    direct
        .merge(&fleet.apps.path("pods/p"), &json!({"metadata": {"annotations": {"kubepawl/policy": null}}}));
    direct.merge(&fleets, &data("events: true"));
    until("a pod that lost its annotation follows all the same", || policy() == "events: true");
}

#[test]
fn a_pod_that_its_namespace_has_room_for_is_admitted_with_a_sidecar_that_fits_or_with_none() {
    let fleet = Fleet::install(json!({}));
    let (direct, _injector) = (&cluster().direct, fleet.start());
    let sizes = json!({"cpu": "100m", "memory": "64Mi"});
    let mut pod = app(json!({}));
    pod["spec"]["containers"][0]["resources"] =
        json!({"requests": sizes, "limits": {"cpu": "150m", "memory": "64Mi"}});
    let range = |kind: &str, key: &str, value: Value| {
        ("limitranges", json!({"limits": [{"type": kind, key: value}]}))
    };
    for ((resource, spec), outcome) in [
        (range("Container", "min", sizes.clone()), Ok(("requests", sizes.clone()))),
        (
            range("Container", "max", json!({"cpu": "150m", "memory": "64Mi"})),
            Ok(("limits", json!({"cpu": "150m", "memory": "64Mi"}))),
        ),
        (
            range("Container", "maxLimitRequestRatio", json!({"cpu": 3, "memory": 2})),
            Ok(("requests", json!({"cpu": "67m", "memory": "64Mi"}))),
        ),
        (range("Pod", "max", json!({"memory": "100Mi"})), Err("LimitRange")),
        (("resourcequotas", json!({"hard": {"limits.cpu": "200m"}})), Err("limits.cpu")),
        (
            ("resourcequotas", json!({"hard": {"limits.cpu": "350m"}})),
            Ok(("limits", json!({"cpu": "200m", "memory": "128Mi"}))),
        ),
    ] {
        let path = fleet.apps.path(&format!("{resource}/room"));
        direct.create(&fleet.apps.path(resource), &json!({"metadata": {"name": "room"}, "spec": spec}));
        if resource == "resourcequotas" {
            direct.merge(
                &format!("{path}/status"),
                &json!({"status": {"hard": spec["hard"], "used": {"limits.cpu": 0}}}),
            );
        }
        // The apiserver's own caches may still hold the last case.
        let admitted = eventually("the pod is admitted", || {
            let reply = direct.call("POST", &fleet.apps.path("pods?dryRun=All")).json(&pod).send();
            (reply.code == 201).then(|| reply.json())
        });
        match outcome {
            Ok((side, sizes)) => assert_eq!(admitted["spec"]["initContainers"][0]["resources"][side], sizes),
            Err(reason) => {
                assert_has(admitted["metadata"]["annotations"]["kubepawl/skipped"].as_str().unwrap(), reason)
            }
        }
        direct.delete(&path).expect(200);
    }
}

#[test]
fn the_check_before_a_release_refuses_what_no_sidecar_could_start_with() {
    let files = Scratch::new();
    let check = |policy: &str, flags: &str| {
        kubepawl(&format!(
            "injector --name n --namespace n --check {} -- {flags}",
            files.write("policy", policy)
        ))
    };
    check("{}", "--env=KUBEPAWL_LOG_LEVEL=DEBUG --env=KUBEPAWL_LOCKED=1 --env=OTEL_SERVICE_NAME=a").ok();
    let no_room = "rules: {undo: {mode: enforce, maxBytes: 64, onFailure: deny}}";
    assert_has(&check(no_room, "").fails(), "give it a unit");
    assert_has(&check("{}", "--env=KUBEPAWL_LOG_LEVEL=verbose").fails(), "KUBEPAWL_LOG_LEVEL=verbose");
    assert_has(&check("{}", "--resources=limits.memory=16Mi").fails(), "at least 32Mi");
    assert_has(&check("{}", "--env=KUBEPAWL_HIDE_SECRETS=1 --env=KUBEPAWL_SHOW_SECRETS=0").fails(), "both");
    assert_has(&check("rulez: {}", "--port=2000").fails(), "rulez");
    assert_has(&check(&format!("{{}} #{}", "x".repeat(128 << 10)), "--port=2000").fails(), "128 KiB");
}

#[test]
fn replicas_agree_on_a_certificate_and_a_rotation_leaves_none_of_them_untrusted() {
    let (fleet, direct) = (Fleet::install(json!({})), &cluster().direct);
    let bundles = || {
        fleet
            .webhooks()
            .map(|path| direct.get(&path).json()["webhooks"][0]["clientConfig"]["caBundle"].take())
    };
    let served = || direct.get(&fleet.secret()).json()["data"]["tls.crt"].take();
    let old = concurrently(2, |_| fleet.replica(""));
    let (old_bundles, old_certificate) = (bundles(), served());
    old.iter().for_each(|(_, url)| _ = trusting(url, &old_certificate).get("/healthz").expect(200));

    direct
        .merge(&fleet.secret(), &json!({"stringData": {"rotate-after": jiff::Timestamp::now().to_string()}}));
    let new = fleet.replica("");
    assert_ne!((served(), bundles()), (old_certificate, old_bundles.clone()));
    trusting(&new.1, &served()).get("/healthz").expect(200);
    for bundle in old_bundles.iter().chain(&bundles()) {
        old.iter().chain([&new]).for_each(|(_, url)| _ = trusting(url, bundle).get("/healthz").expect(200));
    }

    // As cert-manager would.
    drop((old, new));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let pair = json!({"tls.crt": made.cert.pem(), "tls.key": made.signing_key.serialize_pem()});
    direct.merge(&fleet.secret(), &json!({"data": null, "stringData": pair}));
    let (before, external) = (bundles(), fleet.replica("--external-certificate"));
    Client::new(&external.1, &made.cert.pem()).apart(false).get("/healthz").expect(200);
    assert_eq!(bundles(), before);
}

#[test]
fn the_chart_grants_no_more_than_is_needed_and_uninstalls_cleanly() {
    let granted = cluster().namespace();
    let grants = json!([{"namespace": granted.name, "serviceAccounts": ["reaper"], "limits": ["pods"]}]);
    let (fleet, direct) = (Fleet::install(json!({"grants": grants})), &cluster().direct);
    let _injector = fleet.replica("");
    let injector = format!("{}:{}", fleet.home.name, fleet.name);
    let [reaper, other] = ["reaper", "other"].map(|name| format!("{}:{name}", granted.name));
    let leases = "coordination.k8s.io";
    for (account, namespace, verb, group, resource, name, allowed) in [
        (&injector, &fleet.home, "get", "", "secrets", &*fleet.name, true),
        (&injector, &fleet.home, "get", "", "secrets", "other", false),
        (&injector, &fleet.apps, "list", "", "configmaps", "", false),
        (&injector, &fleet.apps, "patch", "", "pods", "p", false),
        (&reaper, &granted, "update", leases, "leases", "kubepawl-pods", true),
        (&reaper, &granted, "update", leases, "leases", "leader", false),
        (&reaper, &granted, "create", "", "events", "", true),
        (&other, &granted, "update", leases, "leases", "kubepawl-pods", false),
    ] {
        let request = json!({"namespace": namespace.name, "verb": verb, "group": group, "resource": resource, "name": name});
        let review = json!({"spec": {"user": format!("system:serviceaccount:{account}"), "resourceAttributes": request}});
        let reply =
            direct.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews").json(&review).send();
        assert_eq!(reply.json()["status"]["allowed"], allowed, "{review}");
    }

    let left = || {
        let kinds = "deploy,svc,pdb,sa,secret,cm,role,rolebinding,clusterrole,clusterrolebinding";
        let get = format!(
            "kubectl get -A -o name {kinds},mutatingwebhookconfigurations,validatingwebhookconfigurations"
        );
        cluster().tool(&get).ok().stdout.matches(&fleet.home.name).count()
    };
    assert!(left() > 10);
    cluster().tool(&format!("helm -n {0} uninstall {0}", fleet.home.name)).ok();
    assert_eq!(left(), 0);
    assert!(!direct.exists(&fleet.home.path("configmaps/kubepawl-policy")));
}

#[test]
fn the_metrics_port_is_opened_only_where_it_is_the_pods_own() {
    let fleet = Fleet::install(json!({}));
    let (_injector, url) = fleet.replica("--metrics-port 16490");
    let client = trusting(&url, &cluster().direct.get(&fleet.secret()).json()["data"]["tls.crt"]);
    let (mut on_host, mut taken) = (app(json!({})), app(json!({})));
    on_host["spec"]["hostNetwork"] = true.into();
    on_host["metadata"]["annotations"] = json!({"kubepawl/port": "2000"});
    taken["spec"]["containers"][0]["ports"] = json!([{"containerPort": 16490}]);
    for (pod, is_opened) in [(app(json!({})), true), (on_host, false), (taken, false)] {
        let request = json!({"uid": "u", "operation": "CREATE", "namespace": fleet.apps.name, "object": pod});
        let review = client.call("POST", "/review").json(&json!({"request": request})).send().json();
        let patch = BASE64_STANDARD.decode(review["response"]["patch"].as_str().unwrap()).unwrap();
        let patch = String::from_utf8(patch).unwrap();
        let parts = ["\":16490\"", r#"{"name":"kubepawl","containerPort":16490"#];
        assert_eq!(parts.map(|part| patch.contains(part)), [is_opened; 2], "{patch}");
    }
}

#[test]
fn a_pod_that_is_sized_as_a_whole_is_admitted_with_a_sidecar_that_fits_or_with_none() {
    let fleet = Fleet::install(json!({}));
    let (direct, _injector) = (&cluster().direct, fleet.start());
    let admit = |annotations: Value| {
        let (mut pod, sizes) = (app(json!({"annotations": annotations})), json!({"memory": "100Mi"}));
        pod["spec"]["resources"] = json!({"requests": sizes, "limits": sizes});
        pod["spec"]["containers"][0]["resources"] = pod["spec"]["resources"].clone();
        fleet.admit(&pod).json()
    };
    let sizes = |pod: Value| pod["spec"]["initContainers"][0]["resources"].clone();
    let fitted = json!({"requests": {"memory": "0"}, "limits": {"memory": "100Mi"}});
    assert_eq!(sizes(admit(json!({"kubepawl/resources": "limits.memory=256Mi"}))), fitted);

    let range = |key: &str, size: &str| {
        let spec = json!({"limits": [{"type": "Container", key: {"memory": size}}]});
        direct.create(&fleet.apps.path("limitranges"), &json!({"metadata": {"name": key}, "spec": spec}));
    };
    range("default", "512Mi");
    assert_eq!(sizes(admit(json!({}))), fitted);
    range("min", "50Mi");
    let skipped = &admit(json!({}))["metadata"]["annotations"]["kubepawl/skipped"];
    assert_has(skipped.as_str().unwrap(), "the pod's own resources leave too little memory");
}
