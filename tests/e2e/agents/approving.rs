//! Refusals, `allow --pending`, and taking back what an agent did.

use super::*;

const ASKED: &str = "Go on? [y/N] ";
const PENDING: &str = "kubepawl allow --pending\n";

#[test]
fn a_refusal_that_helm_hides_reaches_the_person_while_the_agent_still_runs() {
    let person = Person::new();
    person.chart();
    person.shell("helm install web ./shop; kubectl label configmap web-map kubepawl/protect=true").ok();
    let running = person.agent("--locked", "helm uninstall web >told 2>&1; echo next; sleep 600").spawn();
    let refusal = "kubepawl: refused: work: guard \"labelled\" protects";
    until("the person is told", || running.stderr().contains(refusal) && running.stdout() == "next\n");
    assert!(!person.home.read("told").contains("allow") && !running.stderr().contains("allow"));
    assert!(person.has("secrets/web"));
}

#[test]
fn a_refusal_says_what_that_it_is_deliberate_and_to_ask_and_names_no_way_around() {
    let person = Person::new();
    person.guarded("kept");
    let empty_name = format!("kubectl delete --raw {}/", person.namespace.path("configmaps"));
    for (flags, script, what) in [
        ("--locked", "kubectl delete configmap kept", "protects configmap/kept"),
        ("--locked", &empty_name, "deletes all configmaps"),
        ("--locked --context work", "kubectl --context other get --raw /version", "\"other\" is not served"),
        ("--read-only", "kubectl create configmap a", "create configmaps"),
        ("--read-only", "kubepawl run -- kubectl --kubeconfig .kube/config get pods", "this is not run"),
    ] {
        let said = person.agent(flags, &format!("({script}) 2>&1")).run().stdout;
        assert!(said.contains(what) && said.contains(STOP), "{said}");
        assert!(
            !["allow", "around", "kubepawl run", "leave out"].iter().any(|hint| said.contains(hint)),
            "{said}"
        );
    }
}

#[test]
fn the_person_approves_one_refused_request_at_a_time_and_then_takes_the_whole_session_back() {
    let person = Person::new();
    ["a", "b"].iter().for_each(|name| person.guarded(name));
    let script = "kubectl create configmap made; kubectl label secret db a=b
        both() { kubectl delete configmap a; kubectl delete configmap b; }
        both; both; echo asked; until [ -e go ]; do sleep 0.05; done; both";
    let mut agent = person.agent("--locked --hide-secrets", script).spawn();
    until("it has asked", || agent.stdout().contains("asked"));
    let listed = person.tool("kubepawl allow --pending").stdin("y\ny\n").ok();
    assert!(
        listed.stdout.lines().count() == 4 && listed.stderr.contains("nothing was allowed"),
        "{listed:?}"
    );

    let shown = person.types(&[(PENDING, ASKED), ("y\n", ASKED), ("n\n", "prompt>"), (PENDING, "prompt>")]);
    assert_has(&shown, &format!("delete configmaps/a in {}, by kubectl, refused at", person.namespace.name));
    assert_has(&shown, "this deletes configmap/b, protected by guard \"labelled\"");
    assert_has(&shown, "no request is pending");
    person.home.write("go", "");
    agent.wait();
    assert_eq!(["a", "b", "made"].map(|name| person.has(&format!("configmaps/{name}"))), [false, true, true]);

    let history = person.tool("kubepawl history").ok().stdout;
    for command in ["kubectl create configmap made", "kubectl label secret db", "kubectl delete configmap a"]
    {
        assert_has(&history, command);
    }
    person.tool("kubepawl undo --session --yes").ok();
    assert!(person.has("configmaps/a") && !person.has("configmaps/made"));
    assert_eq!(
        cluster().direct.get(&person.namespace.path("secrets/db")).json()["metadata"]["labels"],
        Value::Null
    );
    assert_eq!(person.password_of("db"), PASSWORD);
}

#[test]
fn a_request_that_is_held_goes_on_after_a_yes_which_the_agent_cannot_give_on_its_own_terminal() {
    let person = Person::new();
    person.home.write(".config/kubepawl/policy.yaml", "rules: {protect: {guards: [{name: g, wait: 10m}]}}");
    let mut agent = person.agent("--locked", "kubectl delete secret db").spawn();
    until("it is held", || person.tool("kubepawl allow --pending").ok().stdout.contains("which waits until"));
    let inside = "kubepawl run --locked -- env -u KUBECONFIG -u KUBEPAWL_RUN kubepawl allow --pending\n";
    assert_has(&person.types(&[(inside, "prompt>")]), "this proxy is locked");
    assert!(person.has("secrets/db"));
    person.types(&[(PENDING, ASKED), ("y\n", "prompt>")]);
    assert_eq!((agent.wait().code, person.has("secrets/db")), (0, false));
}
