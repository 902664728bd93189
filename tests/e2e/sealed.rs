//! The history is sealed, and its key is never lost, replaced or waited for.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;
use crate::undo::{KEY, ON, User, WITH_SECRETS};

const STORE: &str = ".local/state/kubepawl";
const VALUE: &str = "a-value-to-keep-secret";

fn secret(user: &User, name: &str) {
    user.direct(&format!("create secret generic {name} --from-literal a={VALUE}")).ok();
}

fn public_key(user: &User) -> Value {
    let record = user.home.read(&format!("{STORE}/history-key.json"));
    serde_json::from_str::<Value>(&record).unwrap()["publicKey"].take()
}

#[test]
fn no_saved_value_is_in_any_file_and_secrets_come_back_by_default() {
    let user = User::new(ON);
    secret(&user, "s");
    user.direct(&format!("create cm m --from-literal a={VALUE}")).ok();
    // Looked at while the proxy runs too, since its log is then not yet emptied.
    let script = "kubectl -n NS delete secret/s cm/m && cp -r ~/.local/state ~/copy";
    assert_eq!(user.tool(&format!("kubepawl run -- sh -c '{script}'")).ok().stderr, "");
    for dir in [STORE, "copy"] {
        assert_eq!(
            files_with(&user.home.path(dir), VALUE) + &files_with(&user.home.path(dir), "AGE-SECRET-KEY"),
            ""
        );
    }
    assert_eq!(std::fs::metadata(user.home.path(KEY)).unwrap().permissions().mode() & 0o777, 0o600);
    user.undo("");
    assert_eq!(user.direct("get secret s -o go-template={{.data.a|base64decode}}").ok().stdout, VALUE);
}

#[test]
fn secrets_are_saved_beside_their_key_only_if_the_policy_asks() {
    let off = "rules: {undo: {mode: enforce, secrets: false}}";
    for (policy, flags, key, is_saved) in [
        (ON, "--state-dir HOME/ci", "ci/history.key", false),
        (WITH_SECRETS, "--state-dir HOME/ci", "ci/history.key", true),
        (ON, "--state-dir HOME/ci --history-key HOME/own.key", "own.key", true),
        (off, "", KEY, false),
    ] {
        let user = User::new(policy);
        let flags = flags.replace("HOME", &user.home.path(""));
        secret(&user, "s");
        user.tool(&format!("kubepawl run {flags} -- kubectl -n NS delete secret s")).ok();
        assert_eq!(files_with(&user.home.path(""), "AGE-SECRET-KEY").trim(), user.home.path(key));
        // A runner may put the directory back anywhere.
        _ = std::fs::rename(user.home.path("ci"), user.home.path("moved"));
        user.tool(&format!("kubepawl undo {}", flags.replace("/ci", "/moved"))).run();
        assert_eq!(
            user.cluster.direct.exists(&user.namespace.path("secrets/s")),
            is_saved,
            "{policy} {flags}"
        );
    }
}

#[test]
fn a_missing_or_wrong_key_is_named_and_costs_no_entry() {
    let (user, other) = (User::new(ON), User::new(ON));
    for (user, name) in [(&user, "a"), (&other, "a")] {
        secret(user, name);
        user.proxied(&format!("delete secret {name}")).ok();
    }
    let (key, first) = (user.home.read(KEY), public_key(&user));
    let wrong = format!("--history-key {}", other.home.path(KEY));
    assert_has(&user.tool(&format!("kubepawl undo {wrong}")).fails(), "is not the key");
    assert_has(&user.tool(&format!("kubepawl run {wrong} -- true")).fails(), "is not the key");
    let junk = user.home.write("junk", VALUE);
    let said = user.tool(&format!("kubepawl undo --history-key {junk}")).fails();
    assert!(said.contains("holds no key") && !said.contains(VALUE), "{said}");

    std::fs::remove_file(user.home.path(KEY)).unwrap();
    assert_has(&user.tool("kubepawl undo").fails(), &format!("missing from {}", user.home.path(KEY)));
    secret(&user, "b");
    assert_has(&user.proxied("delete secret b").ok().stderr, "key is no longer in");
    assert_eq!(
        (user.home.read(KEY), public_key(&user), user.entries().len()),
        (String::new(), first.clone(), 2)
    );
    // Nor is a key made if the note of which key it is has gone too.
    std::fs::remove_file(user.home.path(&format!("{STORE}/history-key.json"))).unwrap();
    secret(&user, "c");
    assert_has(&user.proxied("delete secret c").ok().stderr, "key is missing from");

    user.home.write(KEY, key);
    for id in ["1", "2"] {
        assert_has(&user.undo(id), "restored secret/");
    }
    user.proxied("delete secret a").ok();
    assert_eq!(public_key(&user), first);

    std::fs::remove_file(user.home.path(KEY)).unwrap();
    user.tool("kubepawl history --purge").ok();
    assert_eq!(user.proxied("delete secret b").ok().stderr, "");
    assert_has(&user.undo(""), "restored secret/b");
}

#[test]
fn a_proxy_that_has_only_the_public_key_saves() {
    let (user, owner) = (User::new(ON), User::new(ON));
    owner.tool(&format!("kubepawl run --history-key {} -- true", owner.home.path("key"))).ok();
    let public = user.home.write("public", public_key(&owner).as_str().unwrap());
    secret(&user, "s");
    let delete = format!("kubepawl run --history-key {public} -- kubectl -n NS delete secret s");
    assert_eq!(user.tool(&delete).ok().stderr, "");
    assert_has(&user.tool("kubepawl undo").fails(), "only the public key");
    assert_has(&user.undo(&format!("--history-key {}", owner.home.path("key"))), "restored secret/s");
}

#[test]
fn many_first_commands_at_once_agree_on_one_key() {
    let user = User::new(ON);
    let urls: Vec<_> = (0..6).map(|n| user.namespace.config_map(&format!("m{n}"))).collect();
    concurrently(urls.len(), |n| assert_eq!(user.proxied(&format!("delete cm m{n}")).ok().stderr, ""));
    for id in 1..=urls.len() {
        assert_has(&user.undo(&format!("{id} -o yaml")), "kind: ConfigMap");
    }
}

/// Runs a script in a D-Bus session of its own, with gnome-keyring unlocked. `ask` calls the Secret Service.
fn with_keyring(user: &User, script: &str) -> String {
    let prelude = r#"set -e
        ask() { path=$1; shift; dbus-send --print-reply --dest=org.freedesktop.secrets "/org/freedesktop/secrets$path" "$@"; }
        mkdir -p "$XDG_RUNTIME_DIR"
        printf password | gnome-keyring-daemon --foreground --unlock --components=secrets >&2 &
        daemon=$!
        trap 'kill -9 $daemon' EXIT
        until dbus-send --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetNameOwner \
            string:org.freedesktop.secrets >/dev/null 2>&1; do sleep 0.05; done
        until ask /aliases/default org.freedesktop.DBus.Properties.Get string:org.freedesktop.Secret.Collection \
            string:Locked 2>&1 | grep -q false; do sleep 0.05; done
        lock() { ask '' org.freedesktop.Secret.Service.Lock array:objpath:/org/freedesktop/secrets/collection/login >&2; }
    "#;
    let script = format!("{prelude}\n{}", script.replace("NS", &user.namespace.name));
    let session = user.tool("dbus-run-session -- bash -c").arg(script);
    session.env("XDG_RUNTIME_DIR", user.home.path("run")).ok().stdout
}

#[test]
fn the_key_lives_in_a_real_keyring_which_no_save_waits_for() {
    let user = User::new(ON);
    ["a", "b", "c"].iter().for_each(|name| secret(&user, name));
    let said = with_keyring(
        &user,
        "kubepawl run -- kubectl -n NS delete secret a
         kubepawl undo
         kill -STOP $daemon
         kubepawl run -- kubectl -n NS delete secret b 2>&1
         kubepawl undo 2>&1 && exit 1
         kill -CONT $daemon
         lock
         kubepawl run -- kubectl -n NS delete secret c 2>&1
         kubepawl undo 2>&1 && exit 1
         kubepawl history",
    );
    for expected in ["restored secret/a", "the keyring does not answer", "the keyring is locked", "secret/c"]
    {
        assert_has(&said, expected);
    }
    assert!(!said.contains("Warning"), "{said}");
    assert_eq!(files_with(&user.home.path(""), "AGE-SECRET-KEY"), "");
    // As over ssh, and then at the next login.
    assert_has(&user.tool("kubepawl undo").fails(), "no keyring can be reached");
    assert_has(&with_keyring(&user, "kubepawl undo"), "restored secret/c");
}

#[test]
fn with_a_locked_or_hung_keyring_a_new_key_stays_in_its_file() {
    for harm in ["lock", "kill -STOP $daemon"] {
        let user = User::new(ON);
        secret(&user, "a");
        let script = format!("{harm}; kubepawl run -- kubectl -n NS delete secret a; kubepawl undo");
        assert_has(&with_keyring(&user, &script), "restored secret/a");
        assert_has(&user.home.read(KEY), "AGE-SECRET-KEY");
    }
}

/// A store as release 0.2.0 leaves it: 300 saved Secrets, of which the last are only in the log, and some erased.
fn released_store(user: &User) {
    let old = Scratch::new();
    let db = rusqlite::Connection::open(old.path("state.db")).unwrap();
    for n in 1..=3 {
        db.execute_batch(
            &std::fs::read_to_string(repository(&format!("src/store/migrations/{n}.sql"))).unwrap(),
        )
        .unwrap();
    }
    db.execute_batch("PRAGMA user_version = 3; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF").unwrap();
    for id in 1..=300 {
        let (name, namespace) = (format!("s{id}"), &user.namespace.name);
        let about = json!({"version": "v1", "resource": "secrets", "kind": "Secret", "namespace": namespace,
            "name": name, "uid": name, "root": name});
        let body = json!({"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "metadata": {"name": name, "namespace": namespace,
            "uid": name, "annotations": {"a": VALUE.repeat(id % 250 + 1)}}});
        let entry =
            "INSERT INTO entries VALUES (?1, ?2, '', 'lab', 'kubectl delete', ?1, ?1, ?1, 1 << 60, NULL, 0)";
        db.execute(entry, (id as i64, &user.cluster.direct.url)).unwrap();
        db.execute(
            "INSERT INTO saves (id, entry, state, started) VALUES (?1, ?1, 'deleted', 1)",
            [id as i64],
        )
        .unwrap();
        db.execute("INSERT INTO saved VALUES (?1, ?2, ?2, ?3)", (id as i64, &name, about.to_string()))
            .unwrap();
        db.execute("INSERT INTO bodies VALUES (?, ?, ?)", (id as i64, &name, body.to_string().into_bytes()))
            .unwrap();
    }
    db.execute_batch("DELETE FROM entries WHERE id % 3 = 1").unwrap();
    for name in ["state.db", "state.db-wal"] {
        user.home.write(&format!("{STORE}/{name}"), std::fs::read(old.path(name)).unwrap());
    }
    assert_eq!(files_with(&user.home.path(STORE), VALUE).lines().count(), 2);
}

#[test]
fn what_the_last_release_saved_is_sealed_whole_and_so_are_damaged_copies() {
    for harm in ["none", "an old damaged copy", "damage"] {
        let user = User::new(ON);
        released_store(&user);
        let file = |name: &str| user.home.path(&format!("{STORE}/{name}"));
        let mut bytes = std::fs::read(file("state.db")).unwrap();
        bytes[..16].fill(0);
        match harm {
            "none" => {}
            "damage" => {
                // Or the log's copy of the first page would mend it.
                let db = rusqlite::Connection::open(file("state.db")).unwrap();
                db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
                drop(db);
                bytes = std::fs::read(file("state.db")).unwrap();
                bytes[..16].fill(0);
                std::fs::write(file("state.db"), &bytes).unwrap();
            }
            _ => std::fs::write(file("state.db.damaged-1"), &bytes).unwrap(),
        }
        let history = user.tool("kubepawl history --limit 999 -o json").json();
        let whole = history["entries"].as_array().unwrap().iter().filter(|entry| entry["whole"] == true);
        // Salvage reads free pages too, which this store, unlike a real one, has not overwritten.
        assert!(whole.count() >= 200, "{harm}");
        assert_eq!(files_with(&user.home.path(STORE), VALUE), "", "{harm}");
        if harm != "none" {
            let kept = std::fs::read(file("state.db.damaged-1")).unwrap();
            assert!(unseal(&user.home.path(KEY), &kept) == bytes, "{harm}");
        }
        assert_has(&user.undo("2"), "restored secret/s2");
        assert_eq!(user.get("secret s2")["metadata"]["annotations"]["a"], VALUE.repeat(3));
    }
}
