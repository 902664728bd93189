//! Questions, on a real pseudo-terminal.

use super::*;

const ASKED: &str = "Go on? [y/N] ";

#[test]
fn after_a_no_to_a_helm_uninstall_nothing_has_changed_and_after_a_yes_it_is_gone() {
    let laptop = Laptop::new();
    let mut hook = plain("ConfigMap", "hook");
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-delete"});
    laptop.volume_for("db-0", "Delete");
    let chart = laptop.chart("db", &[claim("db-0"), service("db"), plain("Secret", "db"), hook]);
    laptop.tool(&format!("helm install db {chart}")).ok();
    laptop.wait_until_bound("db-0");

    let uninstall = "kubepawl run -- helm uninstall db; echo code $?\n";
    let shown = laptop.types(&[(uninstall, ASKED), ("n\n", "prompt>")]);
    let question = "kubepawl: in staging, this erases the data of pvc/db-0 (20Gi), which undo cannot bring back. Go on? [y/N] n\n";
    assert_has(&shown, question);
    assert_has(&shown, "code 1");
    assert_eq!(shown.matches(ASKED).count(), 1, "{shown}");
    assert_eq!(laptop.release_status("db"), "deployed");
    assert!(["persistentvolumeclaims/db-0", "services/db", "secrets/db"].iter().all(|it| laptop.has(it)));
    assert!(!laptop.has("configmaps/hook"));

    let shown = laptop.types(&[(uninstall, ASKED), ("y\n", "prompt>")]);
    assert_has(&shown, "release \"db\" uninstalled\ncode 0");
    assert!(!laptop.has("persistentvolumeclaims/db-0") && !laptop.has("services/db"));
}

#[test]
fn a_kubectl_delete_of_several_changes_nothing_after_a_no_and_everything_after_one_yes() {
    let laptop = Laptop::new();
    laptop.config_maps(&["a", "b", "c", "d"], "b d");
    let left =
        || ["a", "b", "c", "d"].iter().filter(|name| laptop.has(&format!("configmaps/{name}"))).count();
    let delete = "kubepawl run -- kubectl delete configmap a b c d; echo code $?\n";
    for answer in ["n\n", "\n", "\x04", "yes please\n"] {
        let shown = laptop.types(&[(delete, ASKED), (answer, "prompt>")]);
        assert_has(
            &shown,
            "in staging, this deletes configmap/b and configmap/d, protected by guard \"labelled\". Go on?",
        );
        assert_eq!((left(), shown.contains("code 1")), (4, true), "{shown}");
    }
    laptop.types(&[(delete, ASKED), ("\x03", "prompt>")]);
    assert_eq!(left(), 4);
    let shown = laptop.types(&[(delete, ASKED), ("y\n", "prompt>")]);
    assert_eq!((left(), shown.contains("code 0")), (0, true), "{shown}");
}

#[test]
fn what_is_typed_ahead_answers_nothing_and_a_yes_is_good_for_one_command() {
    let laptop = Laptop::new();
    laptop.config_maps(&["a"], "a");
    laptop.types(&[("kubepawl run -- kubectl delete configmap a\ny\ny", ASKED), ("\n", "prompt>")]);
    assert!(laptop.has("configmaps/a"));

    let relabel = "kubepawl run -- kubectl label configmap a kubepawl/protect=maybe --overwrite\n";
    let shown = laptop.types(&[(relabel, ASKED), ("Y\n", "prompt>")]);
    assert_has(&shown, "would end its protection. Go on? [y/N] Y\nconfigmap/a labeled");
    laptop.tool("kubectl label configmap a kubepawl/protect=true --overwrite").ok();
    laptop.behind("kubectl label configmap a kubepawl/protect-").fails();
}

#[test]
fn a_job_of_the_shell_that_run_opens_is_asked_and_judged_whole() {
    let laptop = Laptop::new();
    laptop.config_maps(&["a", "b"], "b");
    let delete = "kubectl delete configmap a b\n";
    let opens = ("PS1='inner> ' kubepawl run -- bash --norc; echo out-$?\n", "inner> ");
    laptop.types(&[(opens.0, "out-$?"), ("", opens.1), (delete, ASKED), ("n\n", "inner> ")]);
    assert!(laptop.has("configmaps/a"));
    let stopped = [(delete, ASKED), ("\x1a", "inner> "), ("fg\n", "configmap a b"), ("y\n", "inner> ")];
    laptop.types(&[&[(opens.0, "out-$?"), ("", opens.1)], &stopped[..]].concat());
    assert!(!laptop.has("configmaps/a") && !laptop.has("configmaps/b"));
}

#[test]
fn nothing_is_asked_where_nobody_can_or_may_answer() {
    let laptop = Laptop::new();
    laptop.config_maps(&["a"], "a");
    let delete = "kubectl delete configmap a";
    for line in [
        format!("kubepawl run --locked -- {delete}"),
        format!("CI=true kubepawl run -- {delete}"),
        format!("kubepawl run -- {delete} & wait"),
        format!("kubepawl run -- {delete} </dev/null 2>&1 | cat"),
        format!("kubepawl run -- sh -c 'stty -icanon; {delete}; stty icanon'"),
    ] {
        let shown = laptop.types(&[(&format!("{line}\n"), "prompt>")]);
        assert!(shown.contains("guard \"labelled\" protects") && !shown.contains(ASKED), "{shown}");
    }
}

#[test]
fn after_a_no_kubectl_deletes_nothing_more_even_if_its_objects_cannot_be_known() {
    let laptop = Laptop::new();
    laptop.config_maps(&["a", "b"], "a");
    let delete = "kubepawl run -- kubectl delete -f <(kubectl get configmap a b -o json)\n";
    laptop.types(&[(delete, ASKED), ("n\n", "prompt>")]);
    assert!(laptop.has("configmaps/a") && laptop.has("configmaps/b"));
}
