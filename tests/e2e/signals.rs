//! `run` ends, stops and ignores signals as its child would by itself.

use rustix::process::Signal;

use crate::support::*;

/// The tests themselves may have been started with signals ignored, as a background job is.
pub const DEFAULT_SIGNALS: &str = "env --default-signal";

/// The words that put a command under `run`.
fn run_words(upstream: &StandIn) -> String {
    format!("kubepawl run --kubeconfig {} --", upstream.plain_kubeconfig())
}

#[test]
fn run_cleans_up_and_then_dies_of_its_childs_signal_without_a_core() {
    let (upstream, temp) = (StandIn::agreeable(), Scratch::new());
    let allow_cores =
        format!("{DEFAULT_SIGNALS} bash -c 'cd {}; ulimit -c hard; exec \"$@\"' -", temp.path(""));
    for signal in ["INT", "TERM", "HUP", "QUIT", "KILL", "PIPE", "SEGV", "ABRT", "USR1", "IO", "40"] {
        let [direct, proxied] = [String::new(), run_words(&upstream)].map(|run| {
            let command = tool(&format!("{allow_cores} {run} sh -c 'ulimit -c 0; kill -{signal} $$'"));
            command.env("TMPDIR", temp.path("")).run().signal
        });
        assert!(direct.is_some() && proxied == direct, "{signal}: {direct:?} and {proxied:?}");
        assert_eq!(std::fs::read_dir(temp.path("")).unwrap().count(), 0, "{signal}");
    }
}

#[test]
fn signals_that_are_ignored_at_the_start_stay_ignored() {
    let upstream = StandIn::agreeable();
    let script = "for s in HUP INT QUIT; do kill -$s $$ $PPID; done; kubectl get --raw /alive; exit 5";
    let ignoring = "bash -c 'trap \"\" HUP INT QUIT CHLD; exec \"$@\"' -";
    let ran = tool(&format!("{ignoring} {} sh -c '{script}'", run_words(&upstream))).run();
    assert_eq!((ran.code, upstream.seen("/alive").len()), (5, 1));
}

#[test]
fn a_signal_cuts_the_drain_short_and_ends_run() {
    for signal in [Signal::INT, Signal::TERM] {
        let upstream = StandIn::start(|_| streamed(futures_util::stream::pending()));
        let (temp, files) = (Scratch::new(), Scratch::new());
        let script = format!(
            "kubectl get --raw /slow & until [ -e {} ]; do sleep 0.05; done; echo $KUBECONFIG",
            files.path("go")
        );
        let mut running = tool(&format!("{DEFAULT_SIGNALS} {} sh -c '{script}'", run_words(&upstream)))
            .env("TMPDIR", temp.path(""))
            .spawn();
        until("a request is open", || !upstream.seen("/slow").is_empty());
        files.write("go", "");
        until("the drain begins", || {
            running
                .stdout()
                .strip_suffix('\n')
                .is_some_and(|kubeconfig| !std::fs::exists(kubeconfig).unwrap())
        });
        running.signal(signal);
        let ran = running.wait();
        assert_eq!(ran.signal, Some(signal.as_raw()));
        assert!(!ran.stderr.contains("did not finish in time"), "{ran:?}");
        assert_eq!(std::fs::read_dir(temp.path("")).unwrap().count(), 0);
    }
}

/// Types into an interactive bash. Each step is some keys, and the text to wait for after them.
fn at_a_terminal(steps: &[(&str, &str)]) -> String {
    let command = tool(&format!("{DEFAULT_SIGNALS} python")).arg(repository("tests/clients/terminal.py"));
    command.stdin(json!(steps)).ok().stderr
}

#[test]
fn ctrl_c_stops_a_loop_unless_the_child_traps_it() {
    let upstream = StandIn::agreeable();
    let files = Scratch::new();
    let each = |trap: &str| {
        let child = format!("sh -c '{trap} echo in-$0; [ $0 = prod ] || read line' $e");
        let script = format!("for e in staging prod; do {} {child}; echo got-$?; done", run_words(&upstream));
        format!("bash {}\n", files.write("loop", script))
    };
    let shown = at_a_terminal(&[(&each(""), "in-staging"), ("\x03", "prompt>")]);
    assert!(!shown.contains("in-prod"), "{shown}");
    let shown = at_a_terminal(&[(&each("trap \"exit 3\" INT;"), "in-staging"), ("\x03", "in-prod")]);
    assert_has(&shown, "got-3");
}

#[test]
fn a_sigint_that_is_not_from_the_keyboard_reaches_a_child_in_the_foreground() {
    let upstream = StandIn::agreeable();
    let child = "sh -c 'trap \"exit 4\" INT; kill -INT $PPID; while :; do sleep 0.05; done'";
    let shown = at_a_terminal(&[(&format!("{} {child}; echo got-$?.\n", run_words(&upstream)), "prompt>")]);
    assert_has(&shown, "got-4.");
}

#[test]
fn ctrl_z_and_a_shells_suspend_give_the_terminal_back_until_fg() {
    let upstream = StandIn::agreeable();
    let run = run_words(&upstream);
    at_a_terminal(&[
        ("mkfifo ~/pipe\n", "prompt>"),
        (
            &format!("{run} sh -c 'echo in-$0; read line <~/pipe; kubectl get --raw /first' child\n"),
            "in-child",
        ),
        ("\x1a", "Stopped"),
        ("echo >~/pipe & fg %1\n", "{}"),
        (&format!("PS1=inner$((1+1)) {run} bash --norc\n"), "inner2"),
        ("suspend\n", "Stopped"),
        ("fg\n", "inner2"),
        ("kubectl get --raw /second\n", "{}"),
    ]);
    assert_eq!(["/first", "/second"].map(|path| upstream.seen(path).len()), [1, 1]);
}
