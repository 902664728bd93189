//! The budget's store: shared between proxies, and never opened by a failure.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, RwLock};

use rustix::process::Signal;

use crate::budget::policy;
use crate::support::*;

const LATCHING: &str = "max: 2, latch: true";
/// As commit 6a6a166 writes it.
const RELEASED_LATCHES: &str = "{\n  \"version\": 1,\n  \"latched\": [\n    \"few\"\n  ]\n}";

/// One person's home, and a namespace with the config maps `c0` to `c19`.
struct User {
    home: Scratch,
    namespace: Namespace<'static>,
}

impl User {
    fn new(limit: &str) -> Self {
        let (home, namespace) = (Scratch::new(), cluster().namespace());
        home.write("policy.yaml", policy(limit));
        (0..20).for_each(|n| _ = namespace.config_map(&format!("c{n}")));
        Self { home, namespace }
    }

    fn kubepawl(&self, words: &str) -> Cmd {
        cluster().tool(&format!("kubepawl {words}")).env("HOME", self.home.path(""))
    }

    /// A `run` that tries to delete each of these. Returns the HTTP status of each.
    fn run(&self, flags: &str, numbers: std::ops::Range<usize>) -> Vec<u16> {
        let script = r#"token=$(sed -n 's/^ *token: *//p' "$KUBECONFIG" | tr -d '"')
            server=$(sed -n 's/^ *server: *//p' "$KUBECONFIG" | tr -d '"')
            for path; do
                curl -sS -o /dev/null -w '%{http_code}\n' -X DELETE -H "Authorization: Bearer $token" \
                    --cacert "$(dirname "$KUBECONFIG")/ca.crt" "$server$path"
            done"#;
        let words = format!("run --policy {} {flags} -- sh -ec", self.home.path("policy.yaml"));
        let command = numbers.fold(self.kubepawl(&words).arg(script).arg("sh"), |sh, n| sh.arg(self.path(n)));
        command.ok().stdout.lines().map(|code| code.parse().unwrap()).collect()
    }

    fn serve(&self) -> Running {
        let serve = self.kubepawl(&format!("serve --policy {}", self.home.path("policy.yaml"))).spawn();
        until("it listens", || serve.stdout().ends_with('\n'));
        serve
    }

    fn path(&self, number: usize) -> String {
        self.namespace.path(&format!("configmaps/c{number}"))
    }

    fn deleted(&self) -> usize {
        (0..20).filter(|n| !cluster().direct.exists(&self.path(*n))).count()
    }

    fn store(&self) -> String {
        self.home.path(".local/state/kubepawl/state.db")
    }
}

fn state_dir_of(serve: &Running) -> String {
    serve.stdout().trim().trim_start_matches("export KUBECONFIG=").trim_end_matches("/kubeconfig").into()
}

/// No file of the proxy can then be written beyond this many bytes.
fn limit_file_size(proxy: &Proxy, bytes: &str) {
    tool(&format!("prlimit --pid {} --fsize={bytes}:", proxy.process.id())).ok();
}

#[test]
fn three_runs_share_one_window() {
    let user = User::new("max: 5");
    assert_eq!(user.run("", 0..3), [200; 3]);
    assert_eq!(user.run("", 3..6), [200, 200, 429]);
    assert_eq!(user.run("", 6..9), [429; 3]);
    assert_eq!(user.deleted(), 5);
    assert_eq!(std::fs::metadata(user.store()).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn proxies_that_start_at_once_share_one_window() {
    let user = User::new("max: 7");
    let codes = concurrently(4, |n| user.run("", n * 5..n * 5 + 5)).concat();
    assert_eq!([200, 429].map(|code| codes.iter().filter(|other| **other == code).count()), [7, 13]);
    assert_eq!(user.deleted(), 7);
}

#[test]
fn a_run_on_a_held_state_dir_shares_the_holders_latch() {
    let (user, proxy) = (User::new(LATCHING), cluster().proxy(&policy(LATCHING)));
    let held = format!("--state-dir {}", proxy.file(""));
    proxy.client.delete(&user.path(0)).expect(200);
    assert_eq!(user.run(&held, 1..3), [200, 403]);
    assert_eq!(["budget_used", "budget_latched"].map(|name| proxy.metric(name)), [2.0, 1.0]);
    assert_eq!(proxy.status()["limits"][0]["latched"], true);
    proxy.admin("budget reset few").ok();
    assert_eq!(user.run(&held, 2..3), [200]);
    assert!(!Path::new(&user.store()).exists());
}

/// What a `status` prints with no proxy. It fails all the same, as scripts that wait for one expect.
fn stored(status: Cmd) -> String {
    let ran = status.run();
    assert_eq!(ran.code, 1, "{ran:?}");
    ran.stdout
}

#[test]
fn status_and_reset_work_after_run_has_ended() {
    let user = User::new(LATCHING);
    for (flags, first) in [(String::new(), 0), (format!("--state-dir {}", user.home.path("own")), 10)] {
        let admin = |words: &str| user.kubepawl(&format!("{words} {flags}"));
        assert_has(&admin("status").fails(), "no proxy answers");
        assert_has(&admin("budget reset few").fails(), "no proxy answers");
        assert_eq!(user.run(&flags, first..first + 3), [200, 200, 403]);

        let text = stored(admin("status"));
        assert_has(&text, "none was reached");
        assert_has(&text, "few: 2 of 2 per 1h, LATCHED");
        let status: Value = serde_json::from_str(&stored(admin("status -o json"))).unwrap();
        assert_eq!(status["running"], false);
        assert_eq!(
            status["limits"],
            json!([{"name": "few", "used": 2, "max": 2, "per": "1h", "latched": true}])
        );
        assert_has(&admin("budget reset other").fails(), "no limit \"other\"");
        assert_eq!(admin("budget reset few -o json").json(), json!({"name": "few", "wasLatched": true}));
        assert_eq!(user.run(&flags, first + 2..first + 3), [200]);
    }
}

#[test]
fn the_kubeconfig_of_a_serve_that_has_ended_still_leads_to_its_budget() {
    let user = User::new(LATCHING);
    let dir = state_dir_of(&user.serve());
    assert_eq!(user.run("", 0..3), [200, 200, 403]);
    assert_has(&stored(kubepawl(&format!("status --state-dir {dir}"))), "LATCHED");
    kubepawl("budget reset few").env("KUBECONFIG", format!("{dir}/kubeconfig")).ok();
    assert_eq!(user.run("", 2..3), [200]);
}

#[test]
fn deletes_in_flight_at_a_kill_count_as_used() {
    let gate = Arc::new(RwLock::new(()));
    let (held, waiting) = (gate.write().unwrap(), gate.clone());
    let upstream = StandIn::start(move |request| {
        if request.method() == "DELETE" {
            drop(waiting.read());
        }
        let metadata = json!({"name": "slow", "namespace": "n", "uid": request.uri().path()});
        full(200, json!({"kind": "ConfigMap", "apiVersion": "v1", "metadata": metadata}).to_string())
    });
    let mut proxy = upstream.proxy(&policy("max: 3, latch: true"));
    let path = |n| format!("/api/v1/namespaces/n{n}/configmaps/slow");
    std::thread::scope(|scope| {
        for n in 0..3 {
            let call = proxy.client.call("DELETE", &path(n));
            scope.spawn(|| assert!(call.try_send().is_err()));
        }
        let deletes = || upstream.seen("/slow").iter().filter(|seen| seen.method() == "DELETE").count();
        until("three deletes are in flight", || deletes() == 3);
        assert_eq!(proxy.status()["limits"][0]["used"], 0);
        proxy.restart(|_| {});
    });
    drop(held);
    assert_eq!(proxy.status()["limits"][0]["used"], 3);
    assert_has(&proxy.client.delete(&path(3)).status(403), "latched");
}

#[test]
fn kills_in_mid_traffic_never_let_more_than_max_go() {
    let (user, mut proxy) = (User::new("max: 12"), cluster().proxy(&policy("max: 12")));
    for round in 0..4 {
        let client = proxy.client.clone();
        concurrently(5, |n| {
            _ = client.call("DELETE", &user.path(round * 5 + n)).try_send();
            // The first answer ends it, with the others at any stage.
            proxy.process.signal(Signal::KILL);
        });
        proxy.restart(|_| {});
        let (status, deleted) = (proxy.status(), user.deleted() as u64);
        assert!(
            (deleted..=12).contains(&status["limits"][0]["used"].as_u64().unwrap()),
            "{deleted}: {status}"
        );
        assert_eq!(status["damagedFiles"], json!([]));
    }
}

#[test]
fn a_full_disk_refuses_deletes_and_opens_no_latch() {
    let user = User::new(LATCHING);
    // A write beyond the limit then fails, as on a full disk, and does not kill.
    let ignoring_the_signal = r#"sh -c 'trap "" XFSZ; exec "$@"' sh"#;
    let kubeconfig = cluster().file("admin.kubeconfig");
    let mut proxy = Proxy::start_under(ignoring_the_signal, &kubeconfig, &policy(LATCHING), "", &[]);
    proxy.client.delete(&user.path(0)).expect(200);

    // Room for the log, which is a file too, but not for the store, which is larger already.
    limit_file_size(&proxy, "16384");
    let refused = proxy.client.delete(&user.path(1));
    assert_has(&refused.status(503), "state.db");
    assert_has(&proxy.logged("the delete budget cannot be stored"), "disk has room");
    assert_has(&proxy.admin("status").ok().stdout, "disk has room");
    assert_eq!((user.deleted(), proxy.metric("budget_store_failing")), (1, 1.0));

    limit_file_size(&proxy, "unlimited");
    proxy.client.delete(&user.path(1)).expect(200);
    assert_eq!(proxy.status()["budgetError"], "");

    limit_file_size(&proxy, "16384");
    assert_has(&proxy.client.delete(&user.path(2)).status(403), "latched");
    assert_has(&proxy.admin("budget reset few").fails(), "few was not reset");
    assert_eq!(proxy.status()["limits"][0]["latched"], true);
    // With room in the window, only the latch can refuse.
    proxy.restart(|files| _ = files.write("policy.yaml", policy("max: 10, latch: true")));
    assert_has(&proxy.client.delete(&user.path(2)).status(403), "latched");
    proxy.admin("budget reset few").ok();
    proxy.client.delete(&user.path(2)).expect(200);
}

#[test]
fn a_damaged_store_is_kept_and_its_latches_start_shut() {
    let (user, mut proxy) = (User::new(LATCHING), cluster().proxy(&policy(LATCHING)));
    let harms: [fn(&mut Vec<u8>); 3] = [Vec::clear, |bytes| bytes.truncate(5000), |bytes| bytes.fill(b'x')];
    for (n, harm) in (1..).zip(harms) {
        let mut damaged = std::fs::read(proxy.file("state.db")).unwrap();
        harm(&mut damaged);
        proxy.restart(|files| _ = files.write("state/state.db", &damaged));
        let aside = format!("state.db.damaged-{n}");
        assert_eq!(std::fs::read(proxy.file(&aside)).unwrap(), damaged);
        proxy.logged(&aside);
        assert_has(&proxy.status()["damagedFiles"].to_string(), &aside);
        assert_has(&proxy.client.delete(&user.path(n)).status(403), &aside);
        proxy.admin("budget reset few").ok();
        proxy.client.delete(&user.path(n)).expect(200);
        assert_eq!(proxy.status()["damagedFiles"], json!([]));
    }
}

#[test]
fn damage_is_reported_and_reset_with_no_proxy() {
    let user = User::new(LATCHING);
    assert_eq!(user.run("", 0..1), [200]);
    std::fs::write(user.store(), "").unwrap();
    assert_has(&stored(user.kubepawl("status")), "state.db.damaged-1");
    assert_has(&user.kubepawl("budget reset few").ok().stdout, "few was latched");
    assert_eq!(user.run("", 1..2), [200]);
}

#[test]
fn the_latches_of_release_0_1_are_migrated() {
    for (content, kept_as) in [(RELEASED_LATCHES, "migrated"), (&RELEASED_LATCHES[..20], "damaged-1")] {
        let user = User::new(LATCHING);
        let (default, own) = (state_dir_of(&user.serve()), user.home.path("own"));
        for (dir, flags, n) in [(default, String::new(), 0), (own.clone(), format!("--state-dir {own}"), 2)] {
            let as_released = || {
                std::fs::create_dir_all(&dir).unwrap();
                _ = std::fs::remove_file(format!("{dir}/proxy.json"));
                std::fs::write(format!("{dir}/budget.json"), content).unwrap();
            };
            let reset = || user.kubepawl(&format!("budget reset few -o json {flags}")).json();
            as_released();
            assert_eq!(reset()["wasLatched"], true);
            assert_eq!(std::fs::read_to_string(format!("{dir}/budget.json.{kept_as}")).unwrap(), content);
            assert_eq!(user.run(&flags, n..n + 1), [200]);
            as_released();
            assert_eq!(user.run(&flags, n + 1..n + 2), [403]);
            assert_eq!(reset()["wasLatched"], true);
        }
    }
}

#[test]
fn latches_from_a_later_release_stop_the_proxy_and_are_left_alone() {
    let user = User::new(LATCHING);
    user.home.write("own/budget.json", r#"{"version": 2}"#);
    let flags = format!("--policy {} --state-dir {}", user.home.path("policy.yaml"), user.home.path("own"));
    assert_has(&user.kubepawl(&format!("serve {flags}")).fails(), "upgrade kubepawl");
    assert_eq!(user.home.read("own/budget.json"), r#"{"version": 2}"#);
}

#[test]
fn a_sidecar_has_no_store_until_it_has_limits_and_its_probe_fails_once_it_has_gone() {
    let (upstream, files) = (StandIn::agreeable(), Scratch::new());
    let admin = |words: &str| kubepawl(&format!("{words} --state-dir {}", files.path("state")));
    let (published, account) = (files.path(""), upstream.files.path(""));
    let sidecar = admin(&format!("sidecar --listen 127.0.0.1:0 --publish-dir {published}"))
        .env("KUBEPAWL_SERVICE_ACCOUNT_DIR", account)
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", upstream.port.to_string())
        .spawn();
    until("the probe passes", || admin("status").run().code == 0);
    let client = Client::new(admin("status -o json").json()["url"].as_str().unwrap(), &files.read("ca.crt"));
    client.delete("/api/v1/namespaces/n/configmaps/a").expect(200);
    let has_store = || Path::new(&files.path("state/state.db")).exists();
    assert!(!has_store());

    admin("policy apply -f -").stdin(policy(LATCHING)).ok();
    client.delete("/api/v1/namespaces/n/configmaps/a").expect(200);
    assert!(has_store());
    drop(sidecar);
    assert_has(&admin("status").fails(), "no proxy answers");
}
