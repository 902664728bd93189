//! What each release offered and stored, as `tests/released/record` saw it, still holds for today's binary.

use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};

use crate::support::*;

fn read(file: impl AsRef<Path>) -> String {
    std::fs::read_to_string(file).unwrap()
}

fn read_json(file: impl AsRef<Path>) -> Value {
    serde_json::from_str(&read(file)).unwrap()
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    let found: Vec<_> = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!found.is_empty(), "{dir:?} is empty");
    found
}

fn name_of(file: &Path) -> &str {
    file.file_name().unwrap().to_str().unwrap()
}

fn releases() -> Vec<PathBuf> {
    let mut found = entries(&repository("tests/released"));
    found.retain(|dir| name_of(dir).starts_with(char::is_numeric));
    assert!(!found.is_empty());
    found
}

/// What `then` has and `now` lacks. An object may gain fields, and a list items, unless it was empty.
fn losses(then: &Value, now: &Value, path: &str) -> Vec<String> {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => then
            .iter()
            .flat_map(|(key, then)| match now.get(key) {
                Some(now) => losses(then, now, &format!("{path}/{key}")),
                None => vec![format!("{path}/{key} is gone")],
            })
            .collect(),
        (Value::Array(then), Value::Array(now)) if !then.is_empty() && !now.is_empty() => {
            let nearest = |(index, then)| {
                now.iter().map(|now| losses(then, now, &format!("{path}/{index}"))).min_by_key(Vec::len)
            };
            then.iter().enumerate().filter_map(nearest).flatten().collect()
        }
        _ if then == now => Vec::new(),
        _ => vec![format!("{path} was {then}, and is {now}")],
    }
}

#[track_caller]
fn assert_none(losses: &[String]) {
    assert!(losses.is_empty(), "released promises are broken:\n{}", losses.join("\n"));
}

#[test]
fn only_an_addition_is_no_loss() {
    let then = json!({"a": 1, "b": [{"c": null}], "d": []});
    assert_none(&losses(&then, &json!({"a": 1, "b": [{}, {"c": null, "e": 1}], "d": [], "f": 1}), ""));
    assert_eq!(
        losses(&then, &json!({"a": "1", "b": [{"renamed": null}], "d": [1]}), ""),
        ["/a was 1, and is \"1\"", "/b/0/c is gone", "/d was [], and is [1]"]
    );
}

#[test]
fn the_version_is_printed_as_the_first_release_printed_it() {
    for flag in ["--version", "-V"] {
        assert_eq!(kubepawl(flag).ok().stdout, concat!("kubepawl ", env!("CARGO_PKG_VERSION"), "\n"));
    }
}

#[test]
fn released_flags_policy_keys_answers_events_and_metrics_are_still_offered() {
    for release in releases() {
        let today = Scratch::new();
        let observe = cluster().tool("python3 -B").arg(repository("tests/released/observe.py"));
        observe.arg(release.join("every-key.yaml")).arg(today.path("")).ok();
        let of_file = |file: &PathBuf| {
            let name = name_of(file);
            losses(&read_json(file), &read_json(today.path(&format!("offered/{name}"))), name)
        };
        assert_none(&entries(&release.join("offered")).iter().flat_map(of_file).collect::<Vec<_>>());
    }
}

/// A recorded `identity.json`, with secrets and a port of the test's own.
fn identity_of(release: &Path) -> Value {
    let (key, mut authority) = (KeyPair::generate().unwrap(), CertificateParams::default());
    authority.distinguished_name.push(DnType::CommonName, "kubepawl CA");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let own = json!({
        "caCertificate": authority.self_signed(&key).unwrap().pem(), "caKey": key.serialize_pem(),
        "token": "handed-out-before", "port": free_port(),
    });
    let mut identity = read_json(release.join("state/identity.json"));
    for (name, value) in identity.as_object_mut().unwrap().iter_mut().filter(|(_, value)| value.is_null()) {
        *value = own[name].clone();
    }
    identity
}

#[test]
fn a_released_state_directory_keeps_its_clients_its_applied_policy_and_its_latch() {
    for release in releases() {
        let (state, identity, namespace) = (Scratch::new(), identity_of(&release), cluster().namespace());
        for file in entries(&release.join("state")) {
            state.write(name_of(&file), read(&file));
        }
        state.write("identity.json", identity.to_string());
        namespace.config_map("kept");
        namespace.pod("deleted");
        let flags = format!("--state-dir {}", state.path(""));
        let serve = format!("kubepawl serve {flags} --policy {}", state.path("policy.yaml"));
        let ask = |words: &str| kubepawl(&format!("{words} -o json {flags}")).json();
        // The second start reads what the first has made of the files.
        for _ in 0..2 {
            let mut proxy = cluster().tool(&serve).spawn();
            until("it listens", || !proxy.stdout().is_empty() || proxy.has_ended());
            let url = format!("https://127.0.0.1:{}", identity["port"]);
            let client =
                Client::new(&url, identity["caCertificate"].as_str().unwrap()).token("handed-out-before");
            assert_has(&client.delete(&namespace.path("configmaps/kept")).status(403), "latched");
            client.delete(&namespace.path("pods/deleted")).expect(200);
            let applied = &read_json(release.join("state/policy.json"))["applied"][0]["policy"];
            assert_none(&losses(applied, &ask("policy get"), "policy.json"));
            let limits = json!([{"name": "spent", "latched": false}, {"name": "latched", "latched": true}]);
            let status = json!({"damagedFiles": [], "policy": {"source": "api"}, "limits": limits});
            assert_none(&losses(&status, &ask("status"), "status"));
        }
        assert_eq!(
            cluster().tool(&format!("kubepawl budget reset latched -o json {flags}")).json()["wasLatched"],
            true
        );
    }
}

/// A manifest that a release injected.
struct Injected {
    name: String,
    flags: String,
    original: String,
    text: String,
}

fn injected_manifests() -> Vec<Injected> {
    let inputs = repository("tests/released/manifests");
    let flags = read(inputs.join("flags.txt"));
    let files = releases().into_iter().flat_map(|release| entries(&release.join("manifests")));
    let describe = |file: PathBuf| {
        let name = name_of(&file);
        let flags = flags.lines().find_map(|line| line.strip_prefix(name)).unwrap().into();
        Injected { name: name.into(), flags, original: read(inputs.join(name)), text: read(&file) }
    };
    files.map(describe).collect()
}

/// As kubectl reads them.
fn objects(manifest: &str) -> Value {
    let text = tool("kubectl annotate --local -o json -f - none-").stdin(manifest).ok().stdout;
    serde_json::Deserializer::from_str(&text).into_iter::<Value>().map(Result::unwrap).collect()
}

fn inject(manifest: &str, flags: &str) -> Value {
    objects(&kubepawl(&format!("inject -f - {flags}")).stdin(manifest).ok().stdout)
}

fn sidecar_of(value: &mut Value) -> Option<&mut Value> {
    match value {
        value if value["name"] == "kubepawl" => Some(value),
        Value::Object(fields) => fields.values_mut().find_map(sidecar_of),
        Value::Array(items) => items.iter_mut().find_map(sidecar_of),
        _ => None,
    }
}

#[test]
fn a_released_injection_is_taken_out_whole_and_loses_nothing_to_another() {
    for Injected { name, flags, original, text } in injected_manifests() {
        assert_eq!(inject(&text, "--remove"), objects(&original), "{name}");
        let mut then = objects(&text);
        // These follow the pod's QoS class, which the first release would lower.
        sidecar_of(&mut then).unwrap().as_object_mut().unwrap().remove("resources");
        // There a hook takes this one's place, on which some kubelets hang.
        if text.contains("Never") {
            sidecar_of(&mut then).unwrap().as_object_mut().unwrap().remove("startupProbe");
        }
        assert_none(&losses(&then, &inject(&text, ""), &format!("{name} again")));
        sidecar_of(&mut then).unwrap()["image"] = "new".into();
        assert_none(&losses(&then, &inject(&text, "--image new"), &format!("{name} upgraded")));
        let anew = inject(&original, &format!("{} --image new", flags.replace("--image old", "")));
        assert_none(&losses(&then, &anew, &format!("{name} anew")));
    }
}

/// With no kubelet here, the volumes are directories in `pod`, and the port is a free one.
#[test]
fn todays_sidecar_starts_from_a_released_container_and_passes_its_probe() {
    for Injected { mut text, .. } in injected_manifests() {
        let (pod, port) = (Scratch::new(), free_port());
        pod.write("account/ca.crt", read(cluster().file("ca.crt")));
        pod.write("etc/kubepawl/policy.yaml", "warnings: false");
        std::fs::create_dir(pod.path("published")).unwrap();
        text = text.replace("/etc/kubepawl", &pod.path("etc/kubepawl"));
        let container = sidecar_of(&mut objects(&text)).unwrap().take();
        let in_container = |words: &[Value]| {
            let command =
                words.iter().fold(kubepawl(""), |command, word| command.arg(word.as_str().unwrap()));
            let set = |command: Cmd, variable: &Value| {
                command
                    .env(variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap_or("of-pod"))
            };
            (container["env"].as_array().unwrap().iter().fold(command, set))
                .env("KUBEPAWL_LISTEN", format!("127.0.0.1:{port}"))
                .env("KUBEPAWL_STATE_DIR", pod.path("state"))
                .env("KUBEPAWL_PUBLISH_DIR", pod.path("published"))
                .env("KUBEPAWL_SERVICE_ACCOUNT_DIR", pod.path("account"))
                .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
                .env("KUBERNETES_SERVICE_PORT", cluster().direct.url.rsplit(':').next().unwrap())
        };
        let _sidecar = in_container(container["args"].as_array().unwrap()).spawn();
        let probe = &container["startupProbe"]["exec"]["command"].as_array().unwrap()[1..];
        until("its probe passes", || in_container(probe).run().code == 0);
        let app = Client::new(&format!("https://127.0.0.1:{port}"), &pod.read("published/ca.crt"));
        app.token("root-token").get("/api/v1/namespaces/default").expect(200);
    }
}
