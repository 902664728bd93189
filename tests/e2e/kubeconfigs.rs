//! Upstream kubeconfigs as people really have them.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::support::*;

const EXEC_V1: &str = "client.authentication.k8s.io/v1";
const PROBE: &str = "/api/v1/nodes/probe";

fn through(kubeconfig: &str, env: &[(&str, &str)]) -> Reply {
    Proxy::start(kubeconfig, "", "", env).client.get(PROBE)
}

fn last_header(upstream: &StandIn, name: &str) -> Vec<String> {
    let seen = upstream.seen("/probe").pop().unwrap();
    seen.headers().get_all(name).iter().map(|value| value.to_str().unwrap().into()).collect()
}

#[test]
fn a_list_is_merged_and_relative_paths_start_at_their_own_file() {
    let (upstream, files) = (StandIn::agreeable(), Scratch::new());
    files.write("users/token", "from-file\r\n");
    let first = "\u{feff}current-context: mine\r\ncontexts:\r\n- name: mine\r\n  context: {cluster: c, user: u, namespace: shop}\r\n\
                 users:\r\n- name: u\r\n  user: {tokenFile: token, as: carol, as-groups: [a, b], as-user-extra: {x.io/k: [v]}}\r\n";
    let list = [
        files.path("missing"),
        files.write("users/config", first),
        files.write("empty", ""),
        upstream.plain_kubeconfig(),
    ]
    .join(":");
    let proxy = Proxy::start(&list, "", "", &[]);
    proxy.client.get(PROBE).expect(200);
    let sent = ["authorization", "impersonate-user", "impersonate-group", "impersonate-extra-x.io%2fk"]
        .map(|name| last_header(&upstream, name).join(","));
    assert_eq!(sent, ["Bearer from-file", "carol", "a,b", "v"]);
    let context = proxy.tool("kubectl config view --minify -o json").json()["contexts"][0].take();
    assert_eq!((&context["name"], &context["context"]["namespace"]), (&json!("mine"), &json!("shop")));
    Proxy::start(&list, "", "--context c", &[])
        .client
        .with("impersonate-user", "dave")
        .get(PROBE)
        .expect(200);
    assert_eq!(
        (last_header(&upstream, "impersonate-user"), last_header(&upstream, "impersonate-group")),
        (vec!["dave".into()], vec![])
    );
}

#[test]
fn the_servers_certificate_is_checked_as_kubectl_checks_it() {
    let upstream = StandIn::start_with(&Pki::new(&["api.test"]), &["h2"], |_| full(200, "{}"));
    let with = |cluster: Value| through(&upstream.kubeconfig(cluster, json!({})), &[]);
    assert_has(&with(json!({})).status(503), "not valid for name");
    with(json!({"tls-server-name": "api.test"})).expect(200);
    with(json!({"insecure-skip-tls-verify": true, "certificate-authority": null})).expect(200);
    upstream.files.write("ca.crt", Pki::new(&[]).ca);
    assert_has(&with(json!({"tls-server-name": "api.test"})).status(503), "invalid peer certificate");

    let files = Scratch::new();
    let (key, certificate) = (files.path("key"), files.path("crt"));
    tool(&format!("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}")).ok();
    let own_authority = Pki { ca: files.read("crt"), certificate: files.read("crt"), key: files.read("key") };
    let upstream = StandIn::start_with(&own_authority, &["h2"], |_| full(200, "{}"));
    through(&upstream.plain_kubeconfig(), &[]).expect(200);
    through(&upstream.kubeconfig(json!({"tls-server-name": "other.test"}), json!({})), &[]).expect(503);
}

/// A CONNECT and SOCKS5 proxy that sends everything to one port, and notes what it was asked.
fn forward_proxy(to: u16) -> (u16, Arc<Mutex<String>>) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (port, asked) = (listener.local_addr().unwrap().port(), Arc::<Mutex<String>>::default());
    let log = asked.clone();
    RUNTIME.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, log) = (BufReader::new(client), log.clone());
            tokio::spawn(async move {
                let mut head = String::new();
                if client.fill_buf().await?[0] == 5 {
                    let mut request = [0; 64];
                    _ = client.read(&mut request).await?;
                    client.write_all(&[5, 0]).await?;
                    _ = client.read(&mut request).await?;
                    head = format!("SOCKS {}", String::from_utf8_lossy(&request));
                    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
                } else {
                    while client.read_line(&mut head).await? > 2 {}
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                }
                *log.lock() = head;
                tokio::io::copy_bidirectional(
                    &mut client,
                    &mut tokio::net::TcpStream::connect(("127.0.0.1", to)).await?,
                )
                .await
            });
        }
    });
    (port, asked)
}

#[test]
fn proxy_url_and_the_environments_proxy_are_used() {
    let upstream = StandIn::start_with(&Pki::new(&["api.test", "127.0.0.1"]), &["h2"], |_| full(200, "{}"));
    let (port, asked) = forward_proxy(upstream.port);
    let (http, socks) = (format!("http://me:pw@127.0.0.1:{port}"), format!("socks5://127.0.0.1:{port}"));
    let far = |proxy_url: Option<&str>| {
        upstream.kubeconfig(json!({"server": "https://api.test:6443", "proxy-url": proxy_url}), json!({}))
    };
    through(&upstream.plain_kubeconfig(), &[("HTTPS_PROXY", &http)]).expect(200);
    assert_eq!(*asked.lock(), "", "loopback is never proxied");
    through(&far(None), &[("https_proxy", &http), ("NO_PROXY", ".other.test")]).expect(200);
    assert!(asked.lock().starts_with("CONNECT api.test:6443") && asked.lock().contains("Basic bWU6cHc="));
    through(&far(Some(&socks)), &[("NO_PROXY", "*")]).expect(200);
    assert!(asked.lock().starts_with("SOCKS") && asked.lock().contains("api.test"));
}

/// Accepts only the token in its file `valid`.
fn strict_upstream(files: &Scratch) -> StandIn {
    let valid = files.path("valid");
    StandIn::start(move |request| {
        let accepted = request.headers()["authorization"]
            == format!("Bearer {}", std::fs::read_to_string(&valid).unwrap());
        full(if accepted { 200 } else { 401 }, "{}")
    })
}

#[test]
fn a_rotated_token_fails_no_request_and_a_broken_file_keeps_the_last_good_one() {
    let files = Scratch::new();
    let upstream = strict_upstream(&files);
    let proxy = Proxy::start(
        &upstream.kubeconfig(json!({}), json!({"tokenFile": files.write("valid", "one")})),
        "",
        "",
        &[],
    );
    for token in ["one", "two", "three"] {
        files.write("valid", token);
        proxy.client.call("POST", PROBE).body("{}").send().expect(200);
    }
    upstream.files.write("kubeconfig", "clusters: [");
    until("the damage is noticed", || {
        proxy.client.get(PROBE).expect(200).code == 200 && proxy.process.stderr().contains("last good")
    });
}

#[test]
fn a_rotated_client_certificate_is_picked_up() {
    let files = Scratch::new();
    let issue = |name: &str| {
        let (ca, key, certificate) = (cluster().file("ca"), files.path("user.key"), files.path("user.crt"));
        let request =
            tool(&format!("openssl req -new -newkey rsa:2048 -nodes -subj /CN={name} -keyout {key}"))
                .ok()
                .stdout;
        tool(&format!("openssl x509 -req -CA {ca}.crt -CAkey {ca}.key -set_serial 7 -out {certificate}"))
            .stdin(request)
            .ok();
    };
    issue("erin");
    let kubeconfig = std::fs::read_to_string(cluster().file("admin.kubeconfig"))
        .unwrap()
        .replace(&cluster().file("admin."), "user.");
    let proxy = Proxy::start(&files.write("kubeconfig", kubeconfig), "", "", &[]);
    assert_has(&proxy.client.get(PROBE).status(403), "erin");
    issue("frank");
    until("the new one is used", || proxy.client.get(PROBE).text().contains("frank"));
}

fn plugin(upstream: &StandIn, script: &str) -> String {
    let file = upstream.files.write("plugin", format!("cd \"$(dirname \"$0\")\"\n{script}"));
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o755)).unwrap();
    let exec = json!({"apiVersion": EXEC_V1, "interactiveMode": "IfAvailable", "command": "sh", "args": [file], "env": [{"name": "WHO", "value": "me"}]});
    upstream.kubeconfig(json!({}), json!({"exec": exec}))
}

#[test]
fn a_plugin_runs_once_per_expiry_and_again_after_a_401() {
    let files = Scratch::new();
    let (upstream, valid) = (strict_upstream(&files), files.write("valid", "one"));
    upstream.files.write("expiry", "2999-01-01T00:00:00Z");
    let script = format!(
        r#"echo "$WHO $KUBERNETES_EXEC_INFO" >>runs; echo "{{\"apiVersion\":\"{EXEC_V1}\",\"status\":{{\"token\":\"$(cat {valid})\",\"expirationTimestamp\":\"$(cat expiry)\"}}}}""#
    );
    let proxy = Proxy::start(&plugin(&upstream, &script), "", "", &[]);
    let runs_after_a_burst = || {
        concurrently(20, |_| proxy.client.get(PROBE).expect(200));
        upstream.files.read("runs").lines().count()
    };
    assert_eq!((runs_after_a_burst(), runs_after_a_burst()), (1, 1));
    assert_has(
        &upstream.files.read("runs"),
        r#"me {"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential""#,
    );
    let expiry = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(5);
    upstream.files.write("expiry", expiry.to_string());
    files.write("valid", "two");
    assert_eq!(runs_after_a_burst(), 2);
    upstream.files.write("expiry", "2999-01-01T00:00:00Z");
    until("it expires", || jiff::Timestamp::now() > expiry);
    assert_eq!((runs_after_a_burst(), runs_after_a_burst()), (3, 3));
}

#[test]
fn a_plugin_can_give_a_client_certificate_and_be_told_of_the_cluster() {
    let files = Scratch::new();
    let pem = |name| std::fs::read_to_string(cluster().file(name)).unwrap();
    let credential = json!({"apiVersion": EXEC_V1, "status": {"clientCertificateData": pem("admin.crt"), "clientKeyData": pem("admin.key")}});
    let script = format!(
        "echo $KUBERNETES_EXEC_INFO >{}; cat {}",
        files.path("info"),
        files.write("credential", credential.to_string())
    );
    let exec = json!({"apiVersion": EXEC_V1, "interactiveMode": "Never", "command": "sh", "args": ["-c", script], "provideClusterInfo": true});
    let kubeconfig = pem("root.kubeconfig").replace("token: root-token", &format!("exec: {exec}"));
    through(&files.write("kubeconfig", kubeconfig), &[]).expect(404);
    assert_has(&files.read("info"), &cluster().direct.url);
}

#[test]
fn a_plugin_can_prompt_on_the_terminal() {
    let upstream = StandIn::agreeable();
    let kubeconfig = plugin(
        &upstream,
        &format!(
            r#"echo Password: >&2; read -r word; printf "apiVersion: {EXEC_V1}\nstatus: {{token: $word}}""#
        ),
    );
    let command = format!("kubepawl run --kubeconfig {kubeconfig} -- kubectl get --raw {PROBE}");
    assert_has(&tool("script -qec").arg(command).arg("/dev/null").stdin("typed\n").ok().stdout, "Password:");
    assert_eq!(last_header(&upstream, "authorization"), ["Bearer typed"]);
}

#[test]
fn a_failing_plugin_is_a_status_that_quotes_none_of_its_output() {
    let upstream = StandIn::agreeable();
    let message = through(&plugin(&upstream, "echo secret-token"), &[]).status(502);
    assert!(message.contains("printed no ExecCredential") && !message.contains("secret-token"), "{message}");
}

#[test]
fn a_kubeconfig_that_points_at_the_proxy_is_an_error() {
    let upstream = StandIn::agreeable();
    let mut proxy = upstream.proxy("");
    proxy.process.signal(rustix::process::Signal::TERM);
    proxy.process.wait();
    assert_has(&proxy.tool("kubepawl serve").fails(), "points at this proxy itself");
    let (address, port) =
        (proxy.client.url.trim_start_matches("https://"), proxy.client.url.rsplit(':').next().unwrap());
    let at = |host: &str| {
        upstream.kubeconfig(
            json!({"server": format!("https://{host}:{port}"), "tls-server-name": "localhost"}),
            json!({}),
        )
    };
    assert_has(
        &kubepawl(&format!("serve --kubeconfig {} --listen {address}", at("localhost"))).fails(),
        "is this proxy itself",
    );
    assert_has(
        &Proxy::start(&at("127.1"), "", &format!("--listen {address}"), &[]).client.get(PROBE).status(503),
        "own address",
    );
}

#[test]
fn a_bad_kubeconfig_or_flag_is_one_clear_message() {
    let upstream = StandIn::agreeable();
    let serve = |flags: &str| kubepawl(&format!("serve {flags}")).fails();
    for (cluster, user, expected) in [
        (json!({"server": null}), json!({}), "has no server"),
        (json!({"server": "https://me:secret@host:port"}), json!({}), "port is not valid"),
        (json!({"server": "ftp://host"}), json!({}), "https://"),
        (json!({"certificate-authority": "nowhere.crt"}), json!({}), "nowhere.crt"),
        (json!({"certificate-authority-data": "secret!"}), json!({}), "is not base64"),
        (
            json!({"certificate-authority": null, "certificate-authority-data": "AAAA"}),
            json!({}),
            "no valid PEM",
        ),
        (json!({"proxy-url": "gopher://me:secret@host"}), json!({}), "proxy-url"),
        (json!({}), json!({"token": ["secret"]}), "must be text"),
        (json!({}), json!({"token": "a\nsecret"}), "a header cannot carry"),
        (json!({}), json!({"client-certificate-data": "AAAA"}), "needs both"),
    ] {
        let message = serve(&format!("--kubeconfig {}", upstream.kubeconfig(cluster, user)));
        assert!(
            message.contains(expected) && !message.contains("secret") && message.lines().count() == 1,
            "{message}"
        );
    }
    let good = format!("--kubeconfig {}", upstream.plain_kubeconfig());
    for (flags, expected) in [
        (String::new(), "no kubeconfig at"),
        (format!("--kubeconfig {}", upstream.files.write("broken", "a: 1\n b: 2")), "line 2"),
        (format!("{good} --context other"), "no context \"other\"; it has [\"c\"]"),
        (format!("{good} --listen 127.0.0.1:{}", upstream.port), "cannot listen on"),
        (format!("{good} --mode loud"), "possible values"),
        (format!("{good} --policy {}", upstream.files.write("policy", "rule: {}")), "did you mean rules?"),
    ] {
        assert_has(&serve(&flags), expected);
    }
}
