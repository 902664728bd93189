//! Real shells on a pseudo-terminal, with the one line in their start-up files.

use super::*;

const SHELLS: [&str; 3] = ["bash --noediting", "zsh +o zle", "fish"];

impl Laptop {
    /// Each step is keys to type, and the text to wait for after them.
    fn at_a_terminal(&self, shell: &str, steps: &[(&str, &str)]) -> String {
        let twice = format!("{SHELLENV}\n{SHELLENV}\n");
        self.home.write(".bashrc", format!("set -u\n{twice}PS1='ready>'"));
        self.home.write(".zshrc", format!("set -u\n{twice}PS1='ready>'"));
        self.home
            .write(".config/fish/config.fish", format!("{twice}function fish_prompt; echo 'ready>'; end"));
        // Or fish would start to make them, from the manual pages.
        for dir in [".cache", ".local/share"] {
            self.home.write(&format!("{dir}/fish/generated_completions/none"), "");
        }
        let start = format!("{shell}\n");
        let steps = [&[(&*start, "ready>")], steps].concat();
        let terminal = self.tool("python").arg(repository("tests/clients/terminal.py")).env("TERM", "dumb");
        // A path that needs quoting.
        terminal
            .env("XDG_STATE_HOME", self.home.path("it's $a `b` \"c\" \\d*"))
            .stdin(json!(steps))
            .ok()
            .stderr
    }
}

#[test]
fn each_shell_gets_the_links_once_and_keeps_them_ahead_of_a_version_manager() {
    let upstream = StandIn::agreeable();
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    laptop.script("managed/kubectl", r#"test "$KUBECONFIG" = "$KUBEPAWL_RUN" && echo managed and protected"#);
    laptop.script("count", r#"echo "$PATH" | tr : '\n' | grep -c /links/ | sed 's/$/ on PATH/'"#);
    for shell in SHELLS {
        let shown = laptop.at_a_terminal(
            shell,
            &[
                (&format!("{READ}\n"), "{}"),
                ("export PATH=\"$HOME/managed:$PATH\"; echo m''oved\n", "moved"),
                ("kubectl get pods; ./count\n", " on PATH"),
                ("kubepawl stop\n", "process"),
            ],
        );
        assert_has(&shown, "managed and protected\r\n1 on PATH");
    }
}

#[test]
fn ctrl_z_fg_and_ctrl_c_reach_the_program_and_it_has_the_terminal() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    namespace.config_map("first");
    laptop.script(
        "bin/kubectl-ask",
        r#"test -t 0 -a -t 1 && printf 'name? ' && read -r name && echo "hello $name" && exit 5"#,
    );
    for (shell, status) in SHELLS.into_iter().zip(["$?", "$?", "$status"]) {
        let name = &shell[..3];
        laptop.at_a_terminal(
            shell,
            &[
                ("kubectl get configmap -o name --watch\n", "configmap/first"),
                ("\x1a", "ready>"),
                // Other commands work while that one is stopped.
                (&format!("kubectl create configmap {name}\n"), " created"),
                ("fg\n", &format!("configmap/{name}")),
                ("\x03", "ready>"),
                (&format!("PATH=\"$PATH:$HOME/bin\" kubectl ask; echo ended {status}\n"), "name? "),
                ("you\n", "hello you\r\nended 5"),
            ],
        );
        cluster().direct.delete(&namespace.path(&format!("configmaps/{name}")));
    }
}

#[test]
fn a_plugin_prompts_on_the_terminal_of_the_command_that_needs_it() {
    let upstream = StandIn::agreeable();
    let plugin = r#"printf 'code? ' >/dev/tty && read -r code || exit 1
echo "{\"apiVersion\": \"client.authentication.k8s.io/v1beta1\", \"status\": {\"token\": \"$code\"}}""#;
    let laptop = logins::with_plugin(&upstream, plugin);
    let write = "kubectl create --raw /api/v1/things -f /dev/null\n";
    // The first terminal starts the background process, and is gone when the second comes.
    for (command, code) in [(&*format!("{READ}\n"), "one\n"), (write, "two\n")] {
        laptop.at_a_terminal(SHELLS[0], &[(command, "code? "), (code, "{}")]);
    }
    assert_eq!(upstream.seen("/pods")[0].headers()["authorization"], "Bearer one");
    assert_eq!(upstream.seen("/things")[0].headers()["authorization"], "Bearer two");
}

#[test]
fn tab_completes_names_from_the_cluster() {
    let namespace = cluster().namespace();
    namespace.config_map("completed");
    let complete = "kubectl completion fish | source; complete -C 'kubectl get configmap comp'\n";
    Laptop::in_namespace(&namespace).at_a_terminal("fish", &[(complete, "completed")]);
}

#[test]
fn a_guard_asks_on_the_terminal_of_each_command() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    protected(&namespace, "kept");
    let (delete, exists) =
        ("kubectl delete configmap kept\n", || cluster().direct.exists(&namespace.path("configmaps/kept")));
    laptop.at_a_terminal(SHELLS[1], &[(delete, "[y/N] "), ("n\n", "ready>")]);
    assert!(exists());
    laptop.at_a_terminal(SHELLS[2], &[(delete, "[y/N] "), ("y\n", "deleted")]);
    assert!(!exists());
}
