//! A kubeconfig gives the identity that it gives kubectl, or is refused as kubectl refuses it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use crate::support::Expect::{Prints, Refused};
use crate::support::*;

const GET: &str = "get --raw /probe";
const V1: &str = "client.authentication.k8s.io/v1";
const V1BETA1: &str = "client.authentication.k8s.io/v1beta1";

/// Answers with the headers that a kubeconfig decides. With no protocols it speaks plain HTTP.
fn mirror(protocols: &[&str]) -> StandIn {
    StandIn::start_with(&Pki::new(&["127.0.0.1"]), protocols, |request| {
        let mut shown = BTreeMap::<&str, Vec<&str>>::new();
        for (name, value) in request.headers() {
            if name == "authorization"
                || name == "accept-encoding"
                || name.as_str().starts_with("impersonate-")
            {
                shown.entry(name.as_str()).or_default().push(value.to_str().unwrap());
            }
        }
        full(
            200,
            shown.iter().map(|(name, values)| format!("{name}={};", values.join(","))).collect::<String>(),
        )
    })
}

/// Each row is a cluster's fields, a user, and what is expected.
fn compare(upstream: &StandIn, flags: &str, rows: &[(Value, Value, Expect<'_>)]) {
    assert_no_row_departs(rows.iter().map(|(cluster, user, expect)| {
        let kubeconfig = upstream.kubeconfig(cluster.clone(), user.clone());
        (format!("{cluster} {user}"), both_ways(&kubeconfig, flags, GET, *expect))
    }));
}

#[test]
fn the_same_credential_is_picked() {
    let upstream = mirror(&["h2"]);
    upstream.files.write("token", "from-file\n");
    upstream.files.write("empty", "");
    let failing = json!({"apiVersion": V1BETA1, "command": "false"});
    let rows = [
        (json!({"token": "t", "tokenFile": "token"}), Prints("Bearer from-file;")),
        (json!({"token": "t", "tokenFile": "missing"}), Prints("Bearer t;")),
        (json!({"token": "t", "tokenFile": "empty"}), Prints("Bearer t;")),
        (json!({"tokenFile": "nowhere/../token"}), Prints("Bearer from-file;")),
        (json!({"tokenFile": "missing"}), Refused("tokenFile")),
        (json!({"tokenFile": "empty"}), Refused("empty")),
        (json!({"token": "secret\n"}), Refused("line break")),
        (json!({"token": 12}), Refused("must be text")),
        (json!({"username": "me", "password": "pw"}), Prints("Basic bWU6cHc=;")),
        (json!({"token": "secret", "password": "secret"}), Refused("both a token and a password")),
        (json!({"tokenFile": "token", "username": "me"}), Refused("both a tokenFile and a password")),
        (json!({"token": "t", "client-key": "missing"}), Prints("Bearer t;")),
        (json!({"token": "t", "client-certificate": "ca.crt"}), Refused("needs both")),
        (json!({"token": "t", "exec": failing}), Prints("Bearer t;")),
        (json!({"token": "t", "auth-provider": {"name": "gcp"}}), Refused("exec plugin")),
        (json!({"token": "t", "auth-provider": {"name": "oidc"}}), Refused("idp-issuer-url")),
        (json!({"exec": failing, "auth-provider": {"name": "oidc"}}), Refused("both exec and auth-provider")),
        (json!({"token": "t", "as-groups": ["g"]}), Refused("no user to impersonate")),
        (json!({"token": "t", "as": "a", "as-groups": "g"}), Refused("must be a list")),
    ];
    compare(&upstream, "", &rows.map(|(user, expect)| (json!({}), user, expect)));
}

#[test]
fn a_cluster_is_read_alike() {
    let upstream = mirror(&["h2"]);
    let (at, ca) = (format!("127.0.0.1:{}", upstream.port), STANDARD.encode(upstream.files.read("ca.crt")));
    let inline = |data: String| json!({"certificate-authority": null, "certificate-authority-data": data});
    let rows = [
        (json!({}), Prints("accept-encoding=gzip;authorization=Bearer t;")),
        (json!({"disable-compression": true}), Prints("authorization")),
        (json!({"server": format!("HTTPS://{at}/?a=b#c")}), Prints("Bearer t;")),
        (json!({"server": format!("https://me:p%40w@{at}")}), Prints("Basic bWU6cEB3;")),
        (json!({"server": format!(" https://{at}")}), Refused("not a URL")),
        (json!({"server": format!("{at}/path")}), Refused("must start with https://")),
        (inline(format!("{}\n{}", &ca[..9], &ca[9..])), Prints("Bearer t;")),
        (inline(format!("{} {}", &ca[..9], &ca[9..])), Refused("not base64")),
        (json!({"certificate-authority-data": ca}), Refused("has both")),
        (json!({"insecure-skip-tls-verify": true}), Refused("has both")),
        (json!({"insecure-skip-tls-verify": "false"}), Refused("true or false")),
        (json!({"proxy-url": at}), Refused("proxy-url")),
    ];
    compare(&upstream, "", &rows.map(|(cluster, expect)| (cluster, json!({"token": "t"}), expect)));
}

#[test]
fn a_plain_server_gets_impersonation_and_no_credentials() {
    let upstream = mirror(&[]);
    let at = format!("127.0.0.1:{}", upstream.port);
    let user = json!({"token": "t", "as": "alice", "as-groups": ["a"]});
    let alice = Prints("gzip;impersonate-group=a;impersonate-user=alice;");
    let rows = [
        (json!({"server": format!("http://{at}")}), user.clone(), alice),
        (json!({"server": at, "insecure-skip-tls-verify": true}), user, alice),
        (json!({"server": at}), json!({"tokenFile": "missing"}), Prints("gzip;")),
        (json!({"server": at, "certificate-authority": "missing"}), json!({}), Refused("missing")),
    ];
    compare(&upstream, "", &rows);
    compare(&upstream, "--credentials client", &rows);
}

#[test]
fn the_as_flags_merge_with_the_kubeconfig_field_by_field() {
    let upstream = mirror(&["h2"]);
    let user = json!({"token": "t", "as": "a", "as-uid": "1", "as-groups": ["g", "h"], "as-user-extra": {"x.io/k": ["v"]}});
    let kubeconfig = upstream.kubeconfig(json!({}), user);
    let rows = [
        ("", "extra-x.io%2fk=v;impersonate-group=g,h;impersonate-uid=1;impersonate-user=a;"),
        ("--as b", "group=g,h;impersonate-uid=1;impersonate-user=b;"),
        ("--as-group i", "group=i;impersonate-uid=1;impersonate-user=a;"),
        ("--as b --as-uid 2", "group=g,h;impersonate-uid=2;impersonate-user=b;"),
    ];
    for mode in ["--credentials proxy", "--credentials client"] {
        assert_no_row_departs(rows.map(|(flags, sent)| {
            (format!("{mode} {flags}"), both_ways(&kubeconfig, mode, &format!("{GET} {flags}"), Prints(sent)))
        }));
    }
}

#[test]
fn a_running_proxy_follows_a_change_of_impersonation() {
    let upstream = mirror(&["h2"]);
    let kubeconfig = upstream.kubeconfig(json!({}), json!({"token": "t", "as": "a", "as-groups": ["g"]}));
    let proxy = Proxy::start(&kubeconfig, "", "", &[]);
    upstream.kubeconfig(json!({}), json!({"token": "t", "as": "b"}));
    until("kubectl is b", || {
        proxy.tool(&format!("kubectl {GET}")).ok().stdout.ends_with("t;impersonate-user=b;")
    });
}

#[test]
fn a_flaw_anywhere_in_a_file_refuses_it() {
    let upstream = mirror(&["h2"]);
    let good = std::fs::read_to_string(upstream.plain_kubeconfig()).unwrap();
    let first =
        |list: &str, item: &str| good.replace(&format!("\"{list}\":["), &format!("\"{list}\":[{item},"));
    let rows = [
        (first("clusters", r#"{"name":"c","cluster":{"server":"https://127.0.0.1:1"}}"#), Refused("twice")),
        (first("users", r#"{"name":"x"},{"name":"x"}"#), Refused("twice")),
        (first("contexts", r#"{"name":"x"},{"name":"x"}"#), Refused("twice")),
        (first("users", r#"{"name":"x","user":{"client-key-data":"secret!"}}"#), Refused("not base64")),
        (first("users", r#"{"name":7}"#), Refused("must be text")),
        (first("users", r#"{"name":"x","user":{"exec":{},"unknown":1}}"#), Prints("upstream-token")),
        (good.replace("\"Config\"", "\"Pod\""), Refused("kind")),
        (good.replace("\"v1\"", "\"v2\""), Refused("apiVersion")),
        (format!("---\n{good}\n---\ncurrent-context: other\n"), Prints("upstream-token")),
    ];
    assert_no_row_departs(rows.map(|(text, expect)| {
        let departure = both_ways(&upstream.files.write("kubeconfig", &text), "", GET, expect);
        (text, departure)
    }));
}

#[test]
fn a_plugin_and_its_answer_are_checked_alike() {
    let upstream = mirror(&["h2"]);
    let printing = |version: &str, answer: String| json!({"apiVersion": version, "interactiveMode": "Never", "command": "echo", "args": [answer]});
    let status = |status: Value| {
        printing(V1, json!({"apiVersion": V1, "kind": "ExecCredential", "status": status}).to_string())
    };
    let with = |key: &str, value: Value| {
        let mut exec = status(json!({"token": "t"}));
        exec[key] = value;
        exec
    };
    let rows = [
        (status(json!({"token": "t"})), Prints("Bearer t;")),
        (
            printing(V1BETA1, format!("apiVersion: {V1BETA1}\nkind: ExecCredential\nstatus:\n  token: t")),
            Prints("Bearer t;"),
        ),
        (printing(V1, json!({"apiVersion": V1, "status": {"token": "t"}}).to_string()), Prints("Bearer t;")),
        (printing(V1, json!({"status": {"token": "secret"}}).to_string()), Refused("apiVersion")),
        (with("apiVersion", json!(V1BETA1)), Refused("apiVersion")),
        (with("apiVersion", json!("client.authentication.k8s.io/v1alpha1")), Refused("v1alpha1")),
        (with("apiVersion", Value::Null), Refused("no apiVersion")),
        (with("interactiveMode", Value::Null), Refused("interactiveMode")),
        (with("interactiveMode", json!("Always")), Refused("needs a terminal")),
        (with("env", json!([{"value": "secret"}])), Refused("without a name")),
        (with("env", json!([{"name": "PATH", "value": "/nowhere"}])), Prints("Bearer t;")),
        (with("args", json!([1])), Refused("must be text")),
        (with("command", json!("./missing")), Refused("no such program")),
        (status(json!({})), Refused("token or a certificate")),
        (status(json!({"token": "secret", "clientKeyData": "secret"})), Refused("not both")),
        (status(json!({"token": "secret", "expirationTimestamp": "soon"})), Refused("expirationTimestamp")),
        (status(json!({"token": "t", "expirationTimestamp": "2001-01-01T00:00:00Z"})), Prints("Bearer t;")),
    ];
    compare(&upstream, "", &rows.map(|(exec, expect)| (json!({}), json!({"exec": exec}), expect)));
}

#[test]
fn a_plugin_is_told_of_the_real_cluster_whoever_runs_it() {
    let upstream = mirror(&["h2"]);
    let log = upstream.files.path("info");
    let script = format!(
        "echo $KUBERNETES_EXEC_INFO >>{log}; echo \"--- {{apiVersion: {V1}, status: {{token: $0}}}}\""
    );
    let exec = json!({"apiVersion": V1, "interactiveMode": "Never", "command": "sh", "args": ["-c", script, "t"], "provideClusterInfo": true});
    let extensions =
        json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "it's"}}]);
    let row = [(
        json!({"extensions": extensions, "disable-compression": true}),
        json!({"exec": exec}),
        Prints("Bearer t;"),
    )];
    compare(&upstream, "--credentials proxy", &row);
    compare(&upstream, "--credentials client", &row);
    let told: Vec<Value> =
        upstream.files.read("info").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(told, vec![told[0].clone(); 4]);
}

/// kubectl reads these keys from 1.35 on, so there is no direct run to compare with.
#[test]
fn kuberc_decides_which_plugins_may_run() {
    let upstream = mirror(&["h2"]);
    let answer = json!({"apiVersion": V1BETA1, "status": {"token": "t"}}).to_string();
    let kubeconfig = upstream
        .kubeconfig(json!({}), json!({"exec": {"apiVersion": V1BETA1, "command": "echo", "args": [answer]}}));
    let under = |flags: &str, policy: &str| {
        let head = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\ncredentialPluginPolicy:";
        upstream.files.write(".kube/kuberc", format!("{head} {policy}"));
        kubepawl(&format!("run --kubeconfig {kubeconfig} {flags} -- true"))
            .env("HOME", upstream.files.path(""))
    };
    assert_has(&under("", "DenyAll").fails(), "DenyAll");
    assert_has(&under("--credentials client", "DenyAll").fails(), "DenyAll");
    under("", "DenyAll").env("KUBERC", "off").ok();
    under("", "Allowlist\ncredentialPluginAllowlist: [{name: echo}]").ok();
    assert_has(
        &under("", "Allowlist\ncredentialPluginAllowlist: [{name: aws}]").fails(),
        "not in credentialPluginAllowlist",
    );
}

#[test]
fn a_hung_plugin_is_logged_and_ends_with_its_children_once_the_kubeconfig_is_mended() {
    let upstream = mirror(&["h2"]);
    let script = format!("sleep 1000 & echo $! >{}; wait", upstream.files.path("pid"));
    let exec = json!({"apiVersion": V1BETA1, "command": "sh", "args": ["-c", script]});
    let proxy = Proxy::start(&upstream.kubeconfig(json!({}), json!({"exec": exec})), "", "", &[]);
    let mut waiting = proxy.tool(&format!("kubectl {GET}")).spawn();
    proxy.logged("waiting for the credential plugin");
    upstream.plain_kubeconfig();
    assert_has(&waiting.wait().stdout, "Bearer upstream-token");
    let stat = format!("/proc/{}/stat", upstream.files.read("pid").trim());
    until("its child is gone", || {
        !std::fs::read_to_string(&stat).is_ok_and(|stat| stat.contains("(sleep) S"))
    });
}

fn jwt(expiry: u64) -> String {
    format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

/// Redeems the refresh-token `good`, for a client that names itself in the form.
fn issuer() -> StandIn {
    StandIn::start(|request| {
        let form = String::from_utf8_lossy(request.body());
        let has = |field| form.split('&').any(|given| given == field);
        if request.method() == "GET" {
            let endpoint = format!("https://{}/token", request.uri().authority().unwrap());
            return full(200, json!({"token_endpoint": endpoint}).to_string());
        }
        if !(has("refresh_token=good") && has("client_id=me") && has("client_secret=a%26b")) {
            return full(400, r#"{"error":"invalid_grant"}"#);
        }
        full(
            200,
            json!({"access_token": "a", "id_token": jwt(4_000_000_001), "refresh_token": "next"}).to_string(),
        )
    })
}

#[test]
fn an_expired_id_token_is_refreshed_and_written_back() {
    let (upstream, issuer) = (mirror(&["h2"]), issuer());
    let user = |id_token: &str, refresh_token: &str| {
        json!({"auth-provider": {"name": "oidc", "config": {
            "idp-issuer-url": format!("https://127.0.0.1:{}/", issuer.port), "client-id": "me", "client-secret": "a&b",
            "idp-certificate-authority": issuer.files.path("ca.crt"), "id-token": id_token, "refresh-token": refresh_token,
        }}})
    };
    let (expired, valid, refreshed) = (jwt(1000), jwt(4_000_000_000), jwt(4_000_000_001));
    let rows = [
        (user(&valid, ""), Prints(&valid)),
        (user("secret", "good"), Refused("not a JWT")),
        (user(&expired, ""), Refused("no refresh-token")),
        (user(&expired, "secret"), Refused("invalid_grant")),
    ];
    compare(&upstream, "", &rows.map(|(user, expect)| (json!({}), user, expect)));

    let stored_after = |runner: &str| {
        let kubeconfig = upstream.kubeconfig(json!({}), user(&expired, "good"));
        assert_has(
            &tool(&format!("{runner} kubectl {GET}")).env("KUBECONFIG", &kubeconfig).ok().stdout,
            &refreshed,
        );
        tool("kubectl config view --raw -o json").env("KUBECONFIG", &kubeconfig).json()
    };
    let stored = stored_after("kubepawl run --");
    assert_eq!(stored["users"][0]["user"], user(&refreshed, "next"));
    assert_eq!(stored, stored_after(""));
}
