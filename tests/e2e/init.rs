//! `kubepawl init`, and the policy that it writes.

use crate::support::*;

const POLICY: &str = ".config/kubepawl/policy.yaml";

/// Each context is on the lab's cluster, so on loopback.
fn home_with(contexts: &[&str]) -> Scratch {
    let home = Scratch::new();
    let context = |name| json!({"name": name, "context": {"cluster": "lab", "user": "root"}});
    let server = json!({"server": cluster().direct.url, "certificate-authority": cluster().file("ca.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": contexts[0],
        "clusters": [{"name": "lab", "cluster": server}],
        "users": [{"name": "root", "user": {"token": "root-token"}}],
        "contexts": contexts.iter().map(context).collect::<Value>(),
    });
    home.write(".kube/config", kubeconfig.to_string());
    home
}

fn at(home: &Scratch, words: &str) -> Cmd {
    kubepawl(words).env("HOME", home.path(""))
}

#[test]
fn the_written_policy_guards_data_in_the_contexts_that_init_names_and_labels_in_all() {
    let guarded = ["prod", "kindergarten-prod", "minikube-prod", "prod-kind-1", "k3d", "default"];
    let local = ["kind-kind", "minikube", "k3d-dev", "docker-desktop", "colima"];
    let (home, namespace) = (home_with(&[&guarded[..], &local].concat()), cluster().namespace());
    let said = at(&home, "init").ok().stdout;
    assert_has(&said, &format!("Wrote {}.", home.path(POLICY)));
    assert_has(&said, &format!("are guarded in:\n  {}\nThey are not", guarded.join("\n  ")));
    assert_has(&said, &format!("local by name:\n  {}\nIf one of those is not local", local.join("\n  ")));
    assert_has(&said, r#"eval "$(kubepawl shellenv)""#);

    namespace.config_map("kept");
    let name = &namespace.name;
    let kubectl = |context: &str, words: &str| {
        at(&home, &format!("run -- kubectl --context {context} -n {name} {words}"))
    };
    let delete = format!("delete namespace {name} --wait=false");
    for context in guarded {
        assert_has(&kubectl(context, &delete).fails(), &format!("{context}: guard \"data\" protects"));
    }
    kubectl("minikube", "label configmap kept kubepawl/protect=true").ok();
    assert_has(&kubectl("minikube", &delete).fails(), "guard \"labelled\" protects");
    let all = namespace.path("secrets");
    assert_has(&kubectl("minikube", &format!("delete --raw {all}/")).fails(), "where a name would be");
    assert_has(&kubectl("minikube", "label configmap kept kubepawl/protect-").fails(), "end its protection");
    cluster().direct.delete(&namespace.path("configmaps/kept")).expect(200);
    kubectl("kind-kind", &delete).ok();
}

#[test]
fn init_needs_no_kubeconfig_and_its_policy_has_no_warnings() {
    let home = Scratch::new();
    assert_has(&at(&home, "init").env("XDG_CONFIG_HOME", home.path("xdg")).ok().stdout, "no kubeconfig at");
    let checked = kubepawl("policy check -o json -f").arg(home.path("xdg/kubepawl/policy.yaml")).json();
    assert_eq!(checked["warnings"], json!([]));

    home.write(".kube/config", "{not a kubeconfig");
    let ran = at(&home, "init").env("KUBEPAWL_POLICY", "/other.yaml").ok();
    assert_has(&ran.stdout, "Yours cannot be listed");
    assert_has(&ran.stderr, "/other.yaml is used instead");
    assert_eq!(home.read(POLICY), home.read("xdg/kubepawl/policy.yaml"));
}

#[test]
fn init_overwrites_nothing_and_follows_no_link() {
    let home = Scratch::new();
    let policy = home.write(POLICY, "# mine");
    assert_has(&at(&home, "init").fails(), "exists, and is left as it is");
    assert_eq!(home.read(POLICY), "# mine");

    std::fs::remove_file(&policy).unwrap();
    std::os::unix::fs::symlink(home.path("absent"), &policy).unwrap();
    assert_has(&at(&home, "init").fails(), "exists, and is left as it is");
    assert!(!std::fs::exists(home.path("absent")).unwrap());

    let file = home.write("file", "");
    assert_has(&at(&home, "init").env("XDG_CONFIG_HOME", file).fails(), "cannot make the directory");
}

#[test]
fn the_line_that_init_suggests_puts_kubectl_behind_the_proxy() {
    let home = home_with(&["prod"]);
    let said = at(&home, "init").ok().stdout;
    let lines: Vec<_> = said.lines().filter(|line| line.starts_with("  eval ")).collect();
    let script = format!("{}\nkubectl delete namespace 'default' --dry-run=server", lines.join("\n"));
    assert_has(&tool("zsh -fc").arg(script).env("HOME", home.path("")).run().stderr, "guard \"data\"");
}
