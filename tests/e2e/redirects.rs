//! A gateway's redirects lead where they lead directly, and never out of the proxy.

use crate::support::*;

/// Under `/k8s/c1`, it redirects each request to the Location that `to` makes of its own origin and the
/// rest of the URL. Anything with `moved` in its query is answered.
fn gateway(code: u16, to: fn(&str, &str) -> String) -> (StandIn, String) {
    let upstream = StandIn::start(move |request| {
        let uri = request.uri();
        if uri.query().is_some_and(|query| query.contains("moved")) {
            let found = json!({"metadata": {"uid": "u-1"}, "gitVersion": "v1.34.0", "platform": uri.path()});
            return full(200, found.to_string());
        }
        let Some(rest) = uri.path().strip_prefix("/k8s/c1") else { return full(404, "{}") };
        let location = to(&format!("https://{}", uri.authority().unwrap()), &format!("{rest}?moved"));
        let mut answer = full(code, "");
        answer.headers_mut().insert("location", location.try_into().unwrap());
        answer
    });
    let server = format!("https://127.0.0.1:{}/k8s/c1", upstream.port);
    let kubeconfig = upstream.kubeconfig(json!({"server": server}), json!({"token": "t"}));
    (upstream, kubeconfig)
}

#[test]
fn kubectl_arrives_at_the_same_place() {
    type To = fn(&str, &str) -> String;
    let rows: [(u16, To, &str); 5] = [
        (301, |_, rest| format!("/k8s/c1{rest}"), "\"/k8s/c1/version\""),
        (307, |origin, rest| format!("{origin}/k8s/c1{rest}"), "\"/k8s/c1/version\""),
        (302, |_, _| "version/?moved".into(), "\"/k8s/c1/version/\""),
        (302, |_, rest| format!("/elsewhere{rest}"), "\"/elsewhere/version\""),
        (308, |origin, rest| format!("{origin}/k8s/c10{rest}"), "\"/k8s/c10/version\""),
    ];
    assert_no_row_departs(rows.map(|(code, to, place)| {
        let (_upstream, kubeconfig) = gateway(code, to);
        (format!("{code} {place}"), both_ways(&kubeconfig, "", "version -o json", Expect::Prints(place)))
    }));
}

#[test]
fn a_location_names_the_proxy_from_the_cache_too() {
    let (_upstream, kubeconfig) = gateway(301, |origin, rest| format!("{origin}/k8s/c1{rest}"));
    let proxy = Proxy::start(&kubeconfig, "", "", &[]);
    for path in ["/apis", "/apis", "/api/v1/pods"] {
        assert_eq!(proxy.client.get(path).expect(301).header("location"), format!("{path}?moved"));
    }
}

#[test]
fn the_proxys_own_lookups_follow_redirects() {
    let (upstream, kubeconfig) = gateway(307, |origin, rest| format!("{origin}/k8s/c1{rest}"));
    let proxy = Proxy::start(&kubeconfig, "", "", &[]);
    proxy.client.delete("/api/v1/namespaces/n/configmaps/a?moved").expect(200);
    let delete = upstream.seen("/configmaps/a").pop().unwrap();
    assert_has(&String::from_utf8_lossy(delete.body()), "u-1");
}

#[test]
fn a_redirect_that_never_ends_is_an_error() {
    let upstream = StandIn::start(|_| {
        let mut answer = full(302, "");
        answer.headers_mut().insert("location", "/login".try_into().unwrap());
        answer
    });
    let server = format!("https://127.0.0.1:{}/k8s/c1", upstream.port);
    let kubeconfig = upstream.kubeconfig(json!({"server": server}), json!({"token": "t"}));
    assert_eq!(
        both_ways(&kubeconfig, "", "get --raw /version", Expect::Refused("redirected 10 times")),
        None
    );
}

/// It redirects what is not a read to `location`, and answers every read.
fn turning_writes_away(code: u16, prefix: &str, location: &str) -> (StandIn, String) {
    let location = location.to_owned();
    let upstream = StandIn::start(move |request| {
        if request.method() == "GET" {
            return full(200, json!({"metadata": {"name": "a", "uid": "u-1"}}).to_string());
        }
        let mut answer = full(code, "");
        answer.headers_mut().insert("location", location.as_str().try_into().unwrap());
        answer
    });
    let server = format!("https://127.0.0.1:{}{prefix}", upstream.port);
    let kubeconfig = upstream.kubeconfig(json!({"server": server}), json!({"token": "t"}));
    (upstream, kubeconfig)
}

#[test]
fn a_write_never_becomes_a_read_and_is_not_charged() {
    let policy = "rules: {deleteBudget: {limits: [{name: few, max: 1, per: 1h}]}}";
    for (code, prefix) in [(301, "/k8s/c1"), (302, "/k8s/c1"), (303, "/k8s/c1"), (302, "")] {
        let (upstream, kubeconfig) = turning_writes_away(code, prefix, "/login?state=secret");
        let proxy = Proxy::start(&kubeconfig, policy, "", &[]);
        for name in ["a", "b", "c"] {
            let message = proxy.client.delete(&format!("/api/v1/namespaces/n/configmaps/{name}")).status(502);
            assert_has(&message, &format!("to /login with {code}"));
        }
        assert!(upstream.seen("/login").is_empty());
    }
}

#[test]
fn kubectl_is_never_sent_to_another_port() {
    let other = StandIn::start_with(&Pki::new(&[]), &[], |_| full(200, "{}"));
    for scheme in ["http://", "https://", "//"] {
        let place = format!("127.0.0.1:{}/moved", other.port);
        let (_upstream, kubeconfig) =
            turning_writes_away(307, "", &format!("{scheme}me:secret@{place}?secret"));
        let delete = "kubectl delete --raw /api/v1/namespaces/n/configmaps/a";
        let ran = kubepawl(&format!("run --kubeconfig {kubeconfig} -- {delete}")).run();
        assert_ne!(ran.code, 0);
        assert_has(&ran.stderr, &format!("to {scheme}{place} with 307"));
        assert!(!ran.stderr.contains("secret"), "{ran:?}");
    }
    assert!(other.seen("/moved").is_empty());
}

#[test]
fn only_a_backends_location_may_name_another_host() {
    let (_upstream, kubeconfig) = gateway(302, |_, _| "http://127.0.0.1:1/app".into());
    let proxy = Proxy::start(&kubeconfig, "", "", &[]);
    let page = proxy.client.get("/api/v1/namespaces/n/services/web/proxy/");
    assert_eq!(page.expect(302).header("location"), "http://127.0.0.1:1/app");
    for path in ["/apis", "/api/v1/namespaces/n/services/proxy", "/api/v1/namespaces/n/pods/a/log"] {
        assert_has(&proxy.client.get(path).status(502), "the kubeconfig's server");
    }
}

#[test]
fn a_raw_url_goes_under_the_servers_path_both_ways() {
    let (_upstream, kubeconfig) = gateway(404, |_, _| "/unused".into());
    let arrived = Expect::Prints("\"/k8s/c1/probe\"");
    assert_eq!(both_ways(&kubeconfig, "", "get --raw /probe?moved", arrived), None);
}
