//! `kubectl pawl`, through a real kubectl, for someone who has only the plugin.

use std::os::unix::fs::symlink;

use crate::support::*;

const BIN: &str = "krew's bin";

fn home_with(links: &[&str]) -> Scratch {
    let home = Scratch::new();
    std::fs::create_dir(home.path(BIN)).unwrap();
    let link =
        |program: &std::path::Path, name| symlink(program, home.path(&format!("{BIN}/{name}"))).unwrap();
    links.iter().for_each(|name| link(env!("CARGO_BIN_EXE_kubepawl").as_ref(), *name));
    link(&repository(".tools/bin/kubectl"), "kubectl");
    link("/bin/ln".as_ref(), "ln");
    home
}

fn shell(home: &Scratch, script: &str) -> Cmd {
    tool("/bin/sh -c").arg(script).env("HOME", home.path("")).env("PATH", home.path(BIN))
}

#[test]
fn the_plugins_help_and_errors_name_it_as_it_is_typed() {
    let home = home_with(&["kubectl-pawl"]);
    let help = shell(&home, "kubectl pawl --help").ok().stdout;
    assert_has(&help, "Usage: kubectl pawl <COMMAND>");
    assert_has(&help, "Try it: kubectl pawl run -- kubectl");
    assert_has(
        &shell(&home, "kubectl pawl help allow").ok().stdout,
        "Example: kubectl pawl allow pvc/orders",
    );
    assert_has(
        &shell(&home, "kubectl pawl policy check --nonsense").fails(),
        "Usage: kubectl pawl policy check",
    );
    assert_eq!(
        shell(&home, "kubectl pawl completions zsh").ok().stdout,
        kubepawl("completions zsh").ok().stdout
    );
}

#[test]
fn the_plugin_prints_the_step_that_makes_the_commands_in_messages_work_until_it_is_taken() {
    let home = home_with(&["kubectl-pawl"]);
    let said = shell(&home, "kubectl pawl init").ok().stdout;
    let step = said.lines().find(|line| line.starts_with("  ln ")).unwrap();
    assert_has(&shell(&home, "kubectl pawl --help").ok().stdout, step);
    shell(&home, "kubepawl --help").fails();
    shell(&home, step).ok();
    assert_has(&shell(&home, "kubepawl --help").ok().stdout, "Usage: kubepawl <COMMAND>");
    assert!(!shell(&home, "kubectl pawl --help").ok().stdout.contains("ln -s"));
}

#[test]
fn kubectl_completes_the_plugins_commands_flags_and_values() {
    let home = home_with(&["kubectl-pawl", "kubectl_complete-pawl"]);
    for (typed, expected) in [
        ("un", "undo :4"),
        ("policy sch", "schema :4"),
        ("run --log-f", "--log-format :4"),
        ("run --mode ob", "observe :4"),
        ("run --mode=ob", "observe :4"),
        ("run --context prod --log-f", "--log-format :4"),
        ("status -o ''", "text json :4"),
        ("completions z", "zsh :4"),
        ("run --policy ''", ":0"),
        ("run -- kubectl --log-f", ":0"),
        ("run kubectl --log-f", ":0"),
    ] {
        let offered = shell(&home, &format!("kubectl __complete pawl {typed}")).ok().stdout;
        let words: Vec<_> = offered.lines().map(|line| line.split('\t').next().unwrap()).collect();
        assert_eq!(words.join(" "), expected, "{typed}");
    }
}
