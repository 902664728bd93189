//! Real shells under `run`, with start-up files that point them elsewhere.

use crate::signals::DEFAULT_SIGNALS;
use crate::support::*;

/// A home in which each start-up file records that it was read, and exports what would lead around the proxy.
struct Home {
    files: Scratch,
    upstream: StandIn,
}

/// Or an interactive shell would reach for the terminal that the tests run in.
const DETACHED: &str = "setsid --wait";

const CTRL_C: &str = "\x03";

/// Succeeds in each of the shells, if that is behind the proxy.
const CHECK: &str = r#"sh -c 'test "$KUBECONFIG" = "$KUBEPAWL_RUN" -a -f "$KUBECONFIG" -a -d "$KUBECACHEDIR" -a -z "$KUBEPAWL_STATE_DIR"'"#;

/// Prints what a shell's children inherit of the variables that name start-up files.
const HOOKS: &str = r#"sh -c 'echo "hooks ${BASH_ENV-none} ${ENV-none} ${ZDOTDIR-none}" >>~/read'"#;

impl Home {
    fn new() -> Self {
        let home = Self { files: Scratch::new(), upstream: StandIn::agreeable() };
        let zsh = [".zshenv", ".zprofile", ".zshrc", ".zlogin"];
        let others =
            [".bashrc", ".bash_profile", ".profile", ".bash_logout", "other", ".config/fish/config.fish"];
        for name in
            zsh.iter().chain(&others).map(|name| name.to_string()).chain(zsh.map(|name| format!("z/{name}")))
        {
            let exports = "export KUBECONFIG=/none KUBECACHEDIR=/none KUBEPAWL_STATE_DIR=/none";
            home.files.write(&name, format!("echo {name} >>~/read\n{exports}\n"));
        }
        // Or fish would start to make them, from the manual pages.
        for dir in [".cache", ".local/share"] {
            home.files.write(&format!("{dir}/fish/generated_completions/none"), "");
        }
        // Every script's path then needs quoting.
        home.files.write("it's $a `b` \"c\" \\d/none", "");
        home
    }

    fn append(&self, name: &str, text: &str) {
        self.files.write(name, format!("{}{text}\n", self.files.read(name)));
    }

    fn run(&self) -> String {
        format!("kubepawl run --kubeconfig {}", self.upstream.plain_kubeconfig())
    }

    fn tool(&self, words: &str) -> Cmd {
        tool(&format!("{DEFAULT_SIGNALS} -C {} {words}", self.files.path("")))
            .env("HOME", self.files.path(""))
            .env("TMPDIR", self.files.path("it's $a `b` \"c\" \\d"))
            .env("TERM", "dumb")
    }

    fn take_record(&self) -> String {
        let record = self.files.read("read");
        self.files.write("read", "");
        record
    }

    /// Each step is a line to type, and the text to wait for after it.
    fn at_a_terminal(&self, steps: &[(&str, &str)]) -> String {
        let end = |line| if line == CTRL_C { "" } else { "\n" };
        let steps: Vec<_> =
            steps.iter().map(|(line, text)| (format!("{line}{}", end(*line)), text)).collect();
        self.tool("python").arg(repository("tests/clients/terminal.py")).stdin(json!(steps)).ok().stderr
    }

    /// Each row is some variables and a shell's command line, in which SCRIPT stands for a script's text.
    fn assert_reads_as_directly_and_stays_behind(&self, rows: &[(&str, &str)]) {
        let script = format!("{HOOKS}; {CHECK}");
        self.files.write("script", &script);
        for (variables, shell) in rows {
            let shell = shell.replace("SCRIPT", &shlex::try_quote(&script).unwrap());
            let start =
                |run: &str| self.tool(&format!("{variables} {DETACHED} {run} {shell}")).stdin(&script).run();
            assert_eq!(start("").code, 1, "{shell}");
            let directly = self.take_record();
            assert_has(&directly, "hooks");
            let ran = start(&format!("{} --", self.run()));
            assert_eq!((ran.code, self.take_record()), (0, directly), "{variables} {shell}: {ran:?}");
            assert!(!ran.stderr.contains("_kubepawl_"), "{shell}: {ran:?}");
        }
    }
}

#[test]
fn bash_reads_its_files_as_it_would_directly_and_stays_behind_the_proxy() {
    let home = Home::new();
    // A profile may name a file of its own.
    home.append(".bash_profile", "[ -z \"$LATE\" ] || export BASH_ENV=~/other");
    home.assert_reads_as_directly_and_stays_behind(&[
        ("", "bash -c SCRIPT"),
        ("", "bash -euo pipefail -lc SCRIPT"),
        ("", "bash --login script"),
        ("LATE=1", "bash -lc SCRIPT"),
        ("BASH_ENV=other", "bash -u script"),
        ("BASH_ENV=$HOME/other", "bash --noprofile -l"),
        ("BASH_ENV=~/other", "bash --posix -c SCRIPT"),
        ("BASH_ENV=other SSH_CLIENT=1", "bash -c SCRIPT"),
        ("BASH_ENV=other", "bash -i"),
        ("", "bash -ic SCRIPT"),
        ("", "bash -pic SCRIPT"),
        ("ENV=other", "bash -il"),
        ("", "bash --norc -i"),
        ("", "bash --rcfile other -i"),
        ("ENV=other", "bash -o posix -i"),
    ]);
}

#[test]
fn zsh_reads_its_files_as_it_would_directly_and_stays_behind_the_proxy() {
    let home = Home::new();
    home.append(".zshenv", "eval $ALSO");
    home.assert_reads_as_directly_and_stays_behind(&[
        ("", "zsh -c SCRIPT"),
        ("", "zsh -eu script"),
        ("", "zsh -lc SCRIPT"),
        ("", "zsh -ic SCRIPT"),
        ("", "zsh -o login -i -- script"),
        ("", "zsh -fic SCRIPT"),
        ("", "zsh --no-rcs -l script"),
        ("", "zsh +o rcs -c SCRIPT"),
        ("ZDOTDIR=z", "zsh -ilc SCRIPT"),
        ("ALSO=ZDOTDIR=z", "zsh -ilc SCRIPT"),
        ("ALSO='export ZDOTDIR=z'", "zsh -ic SCRIPT"),
        ("ALSO='unsetopt rcs'", "zsh -ilc SCRIPT"),
        ("ALSO='setopt ksh_arrays no_unset'", "zsh -ilc SCRIPT"),
    ]);
}

#[test]
fn fish_reads_its_files_as_it_would_directly_and_stays_behind_the_proxy() {
    Home::new().assert_reads_as_directly_and_stays_behind(&[
        ("", "fish -c SCRIPT"),
        ("", "fish -l script"),
        ("", "fish -ic SCRIPT"),
        ("", "fish --no-config -c SCRIPT"),
    ]);
}

#[test]
fn a_bash_that_needed_posix_mode_to_start_keeps_nothing_of_it() {
    let home = Home::new();
    let shell = "bash -ilc 'set -o; shopt; echo $HISTFILE'";
    let said = |run: &str| home.tool(&format!("{DETACHED} {run} {shell}")).ok().stdout;
    assert_eq!(said(&format!("{} --", home.run())), said(""));
}

#[test]
fn run_says_when_a_shell_cannot_be_held_behind_the_proxy() {
    let home = Home::new();
    for shell in ["bash -plc true", "zsh --emulate sh -c true"] {
        assert_has(&home.tool(&format!("{} -- {shell}", home.run())).ok().stderr, "will go around the proxy");
    }
}

#[test]
fn a_script_that_is_given_another_kubeconfig_keeps_it() {
    let home = Home::new();
    [".zshenv", ".config/fish/config.fish", "empty"]
        .into_iter()
        .for_each(|name| _ = home.files.write(name, ""));
    for shell in ["bash", "zsh", "fish"] {
        let command = home.tool(&format!("BASH_ENV=empty {} -- {shell} -c", home.run()));
        assert_eq!(
            command.arg(format!("KUBECONFIG=mine {shell} -c 'echo $KUBECONFIG'")).ok().stdout,
            "mine\n"
        );
    }
}

#[test]
fn an_http_proxy_from_a_start_up_file_is_not_used_for_kubepawl() {
    let home = Home::new();
    for (shell, file) in
        [("bash -l", ".bash_profile"), ("zsh -l", ".zshenv"), ("fish", ".config/fish/config.fish")]
    {
        home.append(file, "export HTTPS_PROXY=http://127.0.0.1:1 NO_PROXY=\"$LIST\"");
        for (list, expected) in [("", "127.0.0.1"), ("a,b", "a,b,127.0.0.1"), ("*", "*")] {
            let command = home.tool(&format!("{} -- {shell} -c 'printenv NO_PROXY no_proxy'", home.run()));
            assert_eq!(command.env("LIST", list).ok().stdout, format!("{expected}\n{expected}\n"), "{shell}");
        }
    }
}

/// `theme` rebuilds the prompt each time, as `theme STATUS>`, and `wrap` puts `env ` before the prompt.
fn the_prompt_tells_the_truth(shell: &str, file: &str, theme: &str, wrap: &str) {
    let home = Home::new();
    home.append(file, theme);
    home.files.write("wrap", wrap);
    let shown = home.at_a_terminal(&[
        (&format!("SHELL={shell} {}", home.run()), "(kubepawl) theme 0>"),
        ("kubectl get --raw /outer && sh -c 'exit 3'", "(kubepawl) theme 3>"),
        (&format!("kubepawl run -- {shell}"), "(kubepawl) theme 0>"),
        ("kubectl get --raw /inner && sh -c 'exit 4'", "(kubepawl) theme 4>"),
        ("exit 5", "(kubepawl) theme 5>"),
        ("export KUBECONFIG=/none", "(not behind kubepawl) theme 0>"),
        ("export KUBECONFIG=\"$KUBEPAWL_RUN\"", "(kubepawl) theme 0>"),
        (&format!("source ~/{file}"), "(not behind kubepawl) theme 0>"),
        ("export KUBECONFIG=\"$KUBEPAWL_RUN\"; source ~/wrap", "(kubepawl) env "),
        ("exit", "prompt>"),
    ]);
    assert!(!shown.contains("kubepawl) (") && !shown.contains("env ("), "{shown}");
    assert_eq!(["/outer", "/inner"].map(|path| home.upstream.seen(path).len()), [1, 1]);
}

#[test]
fn the_prompt_of_bash_says_whether_it_is_behind_the_proxy() {
    let theme = r#"export PROMPT_COMMAND='PS1="theme $?>"'"#;
    the_prompt_tells_the_truth("bash", ".bashrc", theme, r#"PROMPT_COMMAND=; PS1="env $PS1""#);
}

#[test]
fn the_prompt_of_zsh_says_whether_it_is_behind_the_proxy() {
    let theme = r#"theme() { PS1="theme %?>" }; autoload add-zsh-hook; add-zsh-hook precmd theme"#;
    the_prompt_tells_the_truth("zsh", ".zshrc", theme, r#"add-zsh-hook -d precmd theme; PS1="env $PS1""#);
}

#[test]
fn the_prompt_of_fish_says_whether_it_is_behind_the_proxy() {
    let theme = r#"function fish_prompt; echo "theme $status>"; end"#;
    let wrap = "functions -c fish_prompt old; function fish_prompt; printf 'env '; old; end";
    the_prompt_tells_the_truth("fish", ".config/fish/config.fish", theme, wrap);
}

#[test]
fn ctrl_c_in_a_start_up_file_leaves_the_shell_behind_the_proxy() {
    for (shell, file) in
        [("bash", ".bashrc"), ("zsh", ".zshrc"), ("zsh", ".zshenv"), ("fish", ".config/fish/config.fish")]
    {
        let home = Home::new();
        home.append(file, "sh -c 'echo slow; exec sleep 600'");
        home.at_a_terminal(&[
            (&format!("{} -- {shell}; echo ended-$?", home.run()), "slow"),
            (CTRL_C, "(kubepawl) "),
            (&format!("{CHECK} && exit 7"), "ended-7"),
        ]);
    }
}

#[test]
fn a_login_shell_and_one_without_start_up_files_show_the_prompt_too() {
    let home = Home::new();
    for shell in ["bash -l", "bash --norc", "zsh -l", "zsh -f", "fish -l", "fish --no-config"] {
        home.at_a_terminal(&[
            (&format!("{} -- {shell}; echo ended-$?", home.run()), "(kubepawl) "),
            (&format!("{CHECK} && exit 7"), "ended-7"),
        ]);
    }
}

#[test]
fn a_run_inside_a_run_goes_through_both_and_takes_ports_of_its_own() {
    let home = Home::new();
    let script = "echo started; kubepawl run -- sh -c 'kubectl get --raw /nested; kubepawl status'; echo outer; kubepawl status";
    // Another test may take a port between our finding it free and the proxy's start.
    let (listen, ran) = eventually("the outer proxy starts", || {
        let ports = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let [listen, metrics] = ports.map(|socket| socket.local_addr().unwrap().to_string());
        let command = home.tool(&format!("{} -- sh -ec", home.run())).arg(script);
        let ran = command.env("KUBEPAWL_LISTEN", &listen).env("KUBEPAWL_METRICS_LISTEN", metrics).run();
        ran.stdout.starts_with("started").then_some((listen, ran))
    });
    assert_eq!(ran.code, 0, "{ran:?}");
    let (inner, outer) = ran.stdout.split_once("outer\n").unwrap();
    assert_has(inner, &listen);
    assert!(!outer.contains("no request has come through"), "{outer}");
    assert_eq!(home.upstream.seen("/nested").len(), 1);
}

#[test]
fn in_a_pod_run_says_which_programs_will_go_around_it() {
    let home = Home::new();
    let in_a_pod =
        |words: &str| home.tool(&format!("KUBERNETES_SERVICE_HOST=127.0.0.1 {} -- {words}", home.run())).ok();
    let ran = in_a_pod("printenv KUBERNETES_SERVICE_HOST");
    assert_eq!((&*ran.stdout, ran.stderr.lines().count()), ("127.0.0.1\n", 1));
    assert_has(&ran.stderr, "service account to KUBECONFIG will go around the proxy");
    assert_eq!(in_a_pod("kubectl get --raw /from-a-pod").stderr, "");
    assert_eq!(home.upstream.seen("/from-a-pod").len(), 1);
    let plugin = home.files.path("kubectl-pawl");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_kubepawl"), &plugin).unwrap();
    assert_eq!(in_a_pod(&format!("{plugin} --version")).stderr, "");
}
