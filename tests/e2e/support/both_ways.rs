//! One kubectl command, sent straight to a kubeconfig's server and then through the proxy.

use super::command::{Ran, kubepawl, tool};

/// What a row of a table expects.
#[derive(Clone, Copy)]
pub enum Expect<'a> {
    /// Both succeed with the same output, which holds this text.
    Prints(&'a str),
    /// Both fail, and the proxy's error holds this text.
    Refused(&'a str),
}

/// `flags` are the proxy's and `command` is kubectl's. Returns how the outcome departs from `expect`, if it does.
pub fn both_ways(kubeconfig: &str, flags: &str, command: &str, expect: Expect<'_>) -> Option<String> {
    let direct = tool(&format!("kubectl {command}")).env("KUBECONFIG", kubeconfig).run();
    let proxied = kubepawl(&format!("run {flags} -- kubectl {command}")).env("KUBECONFIG", kubeconfig).run();
    let Ran { code, stdout, stderr, .. } = &proxied;
    let as_expected = match expect {
        Expect::Prints(text) => {
            direct.code == 0 && *code == 0 && *stdout == direct.stdout && stdout.contains(text)
        }
        Expect::Refused(text) => {
            direct.code != 0
                && *code != 0
                && stderr.contains(text)
                && !stderr.contains("secret")
                && stderr.len() < 500
        }
    };
    (!as_expected).then(|| format!("  directly: {direct:?}\n  proxied: {proxied:?}"))
}

/// Fails with every row that departs, and not just the first.
#[track_caller]
pub fn assert_no_row_departs(rows: impl IntoIterator<Item = (String, Option<String>)>) {
    let departures: Vec<_> =
        rows.into_iter().filter_map(|(row, how)| Some(format!("{row}\n{}", how?))).collect();
    assert!(departures.is_empty(), "{}", departures.join("\n"));
}
