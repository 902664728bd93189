//! `--confine`, with the real bubblewrap.

use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;

use super::*;

fn write_program(person: &Person, name: &str, script: &str) -> String {
    let file = person.home.write(name, format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o755)).unwrap();
    file
}

#[test]
fn opentofu_with_its_usual_config_path_destroys_nothing_and_the_person_hears_of_it() {
    let person = Person::new();
    let providers = repository(".tools/bin").display().to_string();
    person.home.write(
        ".tofurc",
        format!(
            "provider_installation {{\n dev_overrides {{ \"hashicorp/kubernetes\" = \"{providers}\" }}\n}}"
        ),
    );
    let metadata = format!("metadata {{\n name = \"made\"\n namespace = \"{}\"\n}}", person.namespace.name);
    person.home.write(
        "main.tf",
        format!(
            "provider \"kubernetes\" {{ config_path = \"~/.kube/config\" }}\n\
             resource \"kubernetes_config_map_v1\" \"made\" {{\n{metadata}\n}}"
        ),
    );
    person.tool("tofu apply -auto-approve").ok();
    let said = person.tool("kubepawl run --read-only --locked -- tofu destroy -auto-approve").fails();
    assert_has(
        &said,
        "kubepawl: refused: work: this proxy is read-only, and will not delete configmaps/made",
    );
    assert!(person.has("configmaps/made"));
}

#[test]
fn two_sdks_that_name_the_usual_kubeconfig_see_masks_and_are_refused() {
    let person = Person::new();
    let script = repository("tests/clients/agent.py");
    let said =
        person.tool("kubepawl run --read-only -- python").arg(script).arg(&person.namespace.name).ok().stdout;
    assert!(["kubernetes", "kr8s"].iter().all(|sdk| said.contains(&format!("{sdk} {MASK}\n"))), "{said}");
    assert_eq!((said.matches(STOP).count(), person.has("secrets/db")), (2, true), "{said}");
}

#[test]
fn every_path_of_the_kubeconfig_leads_to_the_proxy_and_a_switch_stays_inside() {
    let person = Person::new();
    person.shell("cp .kube/config .kube/config.bak; mkdir dots; mv .kube/config dots/kube").ok();
    symlink("../dots/kube", person.home.path(".kube/config")).unwrap();
    let before = person.home.read("dots/kube");
    let ways = [
        "env -u KUBECONFIG kubectl",
        "KUBECONFIG=~/.kube/config kubectl",
        "kubectl --kubeconfig dots/kube",
        "kubepawl run --kubeconfig dots/kube -- kubectl",
        "env -u KUBECONFIG -u KUBEPAWL_RUN kubepawl run --no-confine --show-secrets -- kubectl",
    ];
    let script: String = ways.iter().map(|way| format!("{way} delete secret db 2>&1\n")).collect();
    let script = script
        + "! kubectl --kubeconfig .kube/config.bak delete secret db 2>/dev/null &&
           kubectl config use-context other && env -u KUBECONFIG kubectl config set-context --current --namespace n &&
           kubectl config current-context";
    let said = person.agent("--read-only", &script).ok().stdout;
    assert_eq!((said.matches(STOP).count(), said.ends_with("\nother\n")), (ways.len(), true), "{said}");
    assert!(person.has("secrets/db") && !said.contains("around"), "{said}");
    assert_has(
        &person.tool("kubepawl run --locked -- kubectl config use-context other").fails(),
        "ends with the command",
    );
    assert_eq!(person.home.read("dots/kube"), before);
}

#[test]
fn no_credential_and_nothing_of_the_history_can_be_read_and_all_else_is_as_it_was() {
    let person = Person::new();
    let token = person.home.write("keys/token", "root-token");
    let answer = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {"token": "root-token"}});
    let (login, cache) =
        (person.home.write("keys/login.json", answer.to_string()), person.home.path("keys/cache"));
    for file in ["keys/cache/id", ".kube/cache/oidc-login/id", "keys/client.key", "keys/unnamed"] {
        person.home.write(file, "root-token");
    }
    let plugin = json!({
        "apiVersion": answer["apiVersion"], "command": write_program(&person, "login", "cat \"$1\""),
        "args": [login, format!("--token-cache-dir={cache}")],
    });
    person.use_kubeconfig(json!({"exec": plugin, "client-key": "../keys/client.key"}));
    let second = json!({"users": [{"name": "v", "user": {"tokenFile": token}}]});
    let both =
        format!("{}:{}", person.home.path(".kube/config"), person.home.write("second", second.to_string()));
    person.tool("kubepawl run -- kubectl label secret db a=b").ok();

    let script = "grep -rls -e root-token -e AGE-SECRET-KEY . | sort; ls .local/state/kubepawl; printenv HELM_KUBETOKEN
        grep -sl . /proc/$PPID/environ /proc/$PPID/maps /proc/$PPID/root$PWD/keys/token /proc/$PPID/cwd/keys/token
        kubectl get secret -o name; echo $OWN $PWD >made; echo >>login; exit 7";
    let run = |flags| {
        let agent = person.agent(flags, script).env("KUBECONFIG", &both);
        agent.env("OWN", "kept").env("HELM_KUBETOKEN", "a-token").run()
    };
    let ran = run("--confine");
    assert_eq!((ran.code, &*ran.stdout), (7, "./keys/unnamed\nsecret/db\n"), "{ran:?}");
    assert_eq!(person.home.read("made"), format!("kept {}\n", person.home.path("")));
    assert_has(&ran.stderr, "login: Read-only file system");
    let open = run("--locked --no-confine").stdout;
    for found in [
        "oidc-login",
        "client.key",
        "keys/cache",
        "history.key",
        "state.db",
        "a-token",
        "environ",
        "cwd/keys",
    ] {
        assert_has(&open, found);
    }
}

#[test]
fn the_policy_cannot_be_changed_for_this_run_or_the_next() {
    let person = Person::new();
    person.guarded("kept");
    let policy = "rules: {emptyName: {mode: enforce}}";
    person.home.write("repo/policy.yaml", policy);
    let script = "for way in 'kubepawl init' 'mv .config old' 'mv repo old' 'rm repo/policy.yaml' 'cp db.yaml repo/policy.yaml' \\
        'kubepawl allow cm/kept' 'kubepawl allow --pending' 'kubepawl policy reset' 'kubectl delete cm kept'
        do $way 2>/dev/null && echo \"$way\"; done; kubepawl status >/dev/null";
    for flags in ["", "--state-dir state"] {
        assert_eq!(
            person.agent(&format!("--confine --policy repo/policy.yaml {flags}"), script).ok().stdout,
            ""
        );
    }
    assert_eq!(person.home.read("repo/policy.yaml"), policy);
}

#[test]
fn the_links_lead_to_this_proxy_and_no_other_proxy_or_bus_is_in_reach() {
    let (person, served) = (Person::new(), cluster().proxy(""));
    person.home.write("run/keyring/control", "");
    let _bus = std::os::unix::net::UnixListener::bind(person.home.path("run/bus")).unwrap();
    let agent = format!(
        "touch started; until [ -e go ]; do sleep 0.05; done
         eval \"$(kubepawl shellenv)\"; command -v kubectl; kubectl --kubeconfig .kube/config delete secret db 2>&1
         echo @@@; find run -exec test -S {{}} \\; -print; echo @@@; ls run/keyring {} | grep -v :; kubepawl stop",
        served.file("")
    );
    let script = r#"eval "$(kubepawl shellenv)"; kubectl get secrets >/dev/null
        until kubepawl status -o json | grep -q '"pid"'; do sleep 0.05; done
        kubepawl run --read-only -- bash -c "$0" & until [ -e started ]; do sleep 0.05; done
        kubepawl run -- sh -c 'touch go; until [ -e done ]; do sleep 0.05; done' & wait %1; touch done; wait
        kubepawl status -o json | grep '"pid"' >&2; kubepawl stop"#;
    let said = person.shell(script).arg(agent).env("XDG_RUNTIME_DIR", person.home.path("run")).ok().stdout;
    let [linked, sockets, listed] = said.split("@@@\n").collect::<Vec<_>>()[..] else { panic!("{said}") };
    assert!(linked.contains("/links/") && linked.contains(STOP), "{said}");
    assert!(sockets.lines().count() == 1 && sockets.ends_with("/admin.sock\n"), "{said}");
    assert!(!listed.contains("control") && !listed.contains("kubeconfig"), "{said}");
}

#[test]
fn a_delete_of_several_is_judged_whole_and_its_second_run_is_confined_too() {
    let person = Person::new();
    person.namespace.config_map("a");
    person.guarded("b");
    let real = repository(".tools/bin/kubectl").display().to_string();
    write_program(
        &person,
        "bin/kubectl",
        &format!("grep -c root-token .kube/config >>runs; exec {real} \"$@\""),
    );
    assert_has(
        &person.tool("kubepawl run --locked -- bin/kubectl delete cm a b").fails(),
        "Nothing was deleted",
    );
    assert_eq!(person.home.read("runs"), "0\n0\n");

    // Only inside the sandbox does this kubeconfig lead to the proxy, which then learns the command's objects.
    let said = person.agent("--locked", "KUBECONFIG=.kube/config kubectl delete cm a b; exit").fails();
    assert!(said.contains("Nothing was deleted") && person.has("configmaps/a"), "{said}");
}

#[test]
fn signals_and_the_way_that_a_confined_command_ends_pass_as_ever() {
    let person = Person::new();
    assert_eq!(person.agent("--confine", "kill -TERM $$").run().signal, Some(15));
    assert_eq!(person.agent("--confine", "exit 143").run().code, 143);
    assert_eq!(person.tool("kubepawl run --confine -- no-such-program").run().code, 127);
    let mut running =
        person.agent("--confine", "trap 'exit 9' TERM; echo ready; while sleep 0.05; do :; done").spawn();
    until("it is ready", || running.stdout().contains("ready"));
    running.signal(Signal::TERM);
    assert_eq!(running.wait().code, 9);
}

#[test]
fn a_confined_command_has_the_terminal_with_its_ctrl_c_and_its_jobs_and_cannot_type_on_it() {
    let person = Person::new();
    // For bash, since dash starts `sleep` by vfork, and cannot be stopped if Ctrl-Z stops that child first.
    person.home.write("catch.sh", "trap 'echo caught; exit 4' INT; echo ready; while :; do sleep 0.05; done");
    person.home.write("type.py", "import fcntl, termios\nfcntl.ioctl(0, termios.TIOCSTI, b'y')");
    let shown = person.types(&[
        ("kubepawl run --confine -- bash catch.sh; echo code $?\n", "ready"),
        ("\x03", "prompt>"),
        ("kubepawl run --confine -- python type.py\n", "prompt>"),
        ("PS1=in'ner> ' kubepawl run --confine -- bash --norc\n", "inner> "),
        ("bash catch.sh\n", "ready"),
        ("\x1a", "Stopped"),
    ]);
    for expected in ["caught\ncode 4", "PermissionError: [Errno 1]"] {
        assert_has(&shown, expected);
    }
}

#[test]
fn where_bubblewrap_is_missing_or_may_not_run_the_flag_fails_and_the_default_says_what_stays_open() {
    let person = Person::new();
    let refusing = write_program(
        &person,
        "bin/bwrap",
        "echo 'bwrap: No permissions to create new namespace' >&2; exit 1",
    );
    let old = r#"while read -r -d '' word; do
        [ "$word" != --perms ] || { echo 'bwrap: Unknown option --perms' >&2; exit 1; }
    done <&"$2""#;
    let old =
        write_program(&person, "old/bwrap", &format!("exec /bin/bash -s -- \"$@\" <<'END'\n{old}\nEND"));
    for (path, cure) in [
        (old.trim_end_matches("/bwrap"), "0.5 or later"),
        ("/nowhere", "install the package bubblewrap"),
        (refusing.trim_end_matches("/bwrap"), "user namespaces"),
    ] {
        let run = |flag| {
            person.tool(&format!(
                "env PATH={path} {} run {flag} -- /bin/sh -c 'echo ran'",
                env!("CARGO_BIN_EXE_kubepawl")
            ))
        };
        let (required, by_default) = (run("--confine").run(), run("--locked").ok());
        assert_eq!((required.code, &*required.stdout, &*by_default.stdout), (1, "", "ran\n"));
        assert_has(&required.stderr, cure);
        assert!(
            by_default.stderr.contains("can read your kubeconfig") && by_default.stderr.lines().count() == 1
        );
        assert_eq!(run("--locked --no-confine").ok().stderr, "");
    }
    let nested = "kubepawl run --kubeconfig .kube/config -- kubectl delete secret db";
    assert_has(&person.agent("--read-only --no-confine", nested).fails(), "read-only");
}

#[test]
fn the_person_is_told_when_they_replace_a_file_that_was_covered() {
    let person = Person::new();
    person.shell("cp .kube/config own").ok();
    let running = person.agent("--confine --kubeconfig own", "echo ready; sleep 600").spawn();
    until("it is ready", || running.stdout().contains("ready"));
    person.home.write("own", person.home.read("own"));
    until("it is told", || running.stderr().contains("own was replaced"));
}
