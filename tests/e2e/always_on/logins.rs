//! Whose login a request goes out with.

use super::*;

/// A plugin that logs in as the person in the file that `AWS_PROFILE` names, and counts its runs.
const PLUGIN: &str = r#"echo >>~/runs
while [ -e ~/slow ]; do sleep 0.05; done
who=$(cat ~/"${AWS_PROFILE-who}") || exit 3
echo "{\"apiVersion\": \"client.authentication.k8s.io/v1beta1\", \"status\": {\"token\": \"$who\"}}""#;

pub(super) fn with_plugin(upstream: &StandIn, script: &str) -> Laptop {
    let mut laptop = Laptop::with(String::new());
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": laptop.script("plugin", script)});
    laptop.kubeconfig = upstream.kubeconfig(json!({}), json!({"exec": exec}));
    laptop.home.write("who", "alice");
    laptop
}

/// Answers each request with its caller, and refuses pods to `nobody`.
fn mirror() -> StandIn {
    StandIn::start(|seen| {
        let who = seen.headers()["authorization"].to_str().unwrap().trim_start_matches("Bearer ");
        full(if who == "nobody" { 403 } else { 200 }, json!({"who": who}).to_string())
    })
}

impl Laptop {
    fn who(&self, command: &str) -> String {
        self.sh(command).json()["who"].as_str().unwrap().into()
    }

    fn logins(&self) -> Vec<Value> {
        self.background()["logins"].as_array().cloned().unwrap_or_default()
    }

    fn hold_a_login(&self) {
        until("a login is held", || {
            self.sh(READ).run();
            !self.logins().is_empty()
        });
    }
}

#[test]
fn a_read_does_not_wait_for_the_plugin_and_renews_its_login() {
    let upstream = mirror();
    let laptop = with_plugin(&upstream, PLUGIN);
    laptop.hold_a_login();
    laptop.home.write("slow", "");
    laptop.home.write("who", "bob");
    until("a read ends while the plugin hangs", || laptop.sh(&format!("timeout 10 {READ}")).run().code == 0);
    let before = laptop.logins();
    std::fs::remove_file(laptop.home.path("slow")).unwrap();
    until("the login is renewed", || laptop.logins() != before);
    assert_eq!(laptop.who(READ), "bob");
    assert_eq!(laptop.sh("grep -r -e alice -e bob .local").run().code, 1, "a token is on disk");
}

#[test]
fn a_changed_aws_profile_gets_neither_anothers_login_nor_its_cached_answers() {
    let upstream = mirror();
    let laptop = with_plugin(&upstream, PLUGIN);
    laptop.home.write(".config/kubepawl/policy.yaml", "cache: {discovery: {ttl: 1h}}");
    laptop.home.write("other", "bob");
    laptop.hold_a_login();
    until("discovery is answered from the cache", || {
        let asked = upstream.seen("/version").len();
        assert_eq!(laptop.who("kubectl get --raw /version"), "alice");
        upstream.seen("/version").len() == asked
    });
    for (variable, who) in [("AWS_PROFILE=other", "bob"), ("", "alice"), ("AWS_PROFILE=other", "bob")] {
        for command in ["kubectl get --raw /version", READ] {
            assert_eq!(laptop.who(&format!("{variable} {command}")), who);
        }
    }
}

#[test]
fn after_a_login_as_someone_else_no_write_goes_out_as_who_they_were() {
    let upstream = mirror();
    let laptop = with_plugin(&upstream, PLUGIN);
    let write = "kubectl create --raw /api/v1/namespaces/a/things -f /dev/null";
    // A link cannot tell that this one writes.
    laptop.script("bin/kubectl-both", &format!("{READ} >/dev/null; {write}"));
    for (who, command) in [("bob", write), ("carol", "kubectl both")] {
        laptop.hold_a_login();
        laptop.home.write("who", who);
        assert_eq!(laptop.who(command), who);
    }
    laptop.hold_a_login();
    std::fs::remove_file(laptop.home.path("who")).unwrap();
    assert_has(&laptop.sh("kubectl both").fails(), "exit status: 3");
    assert_eq!(upstream.seen("/things").len(), 2);
    until("the login of someone who has logged out is dropped", || laptop.sh(READ).run().code != 0);
}

#[test]
fn an_exec_goes_out_as_who_the_person_is_now() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    namespace.pod("web");
    namespace.allow("--user bob", "get", "pods");
    let plugin = laptop.script("bin/plugin", PLUGIN);
    let exec = format!("--exec-command {plugin} --exec-api-version client.authentication.k8s.io/v1beta1");
    laptop
        .sh(&format!(
            "kubectl config set-credentials me {exec}; kubectl config set-context --current --user me"
        ))
        .ok();
    laptop.script("bin/kubectl-shell", "kubectl exec web -- true");
    laptop.home.write("who", "root-token");
    laptop.hold_a_login();
    laptop.home.write("who", "bob-token");
    let said = laptop.sh("kubectl shell").fails();
    assert!(said.contains("User \"bob\" cannot") && said.contains("pods/exec"), "{said}");
}

#[test]
fn a_read_that_a_held_login_may_not_make_is_tried_with_the_current_one() {
    let upstream = mirror();
    let laptop = with_plugin(&upstream, PLUGIN);
    laptop.home.write("who", "nobody");
    laptop.hold_a_login();
    laptop.home.write("who", "alice");
    assert_eq!(laptop.who(READ), "alice");
}

#[test]
fn a_plugin_that_kuberc_forbids_lends_no_login() {
    let upstream = mirror();
    let laptop = with_plugin(&upstream, PLUGIN);
    laptop.hold_a_login();
    let kuberc =
        "{apiVersion: kubectl.config.k8s.io/v1beta1, kind: Preference, credentialPluginPolicy: DenyAll}";
    laptop.home.write(".kube/kuberc", kuberc);
    assert_has(&laptop.sh(READ).fails(), "is not allowed");
}
