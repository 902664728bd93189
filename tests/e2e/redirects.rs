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
