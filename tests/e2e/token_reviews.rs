//! A TokenReview of the token in the generated kubeconfig.

use crate::support::*;

#[test]
fn a_review_of_the_proxys_token_names_the_real_user_and_shows_no_token() {
    let reviews = "/apis/authentication.k8s.io/v1/tokenreviews";
    for (name, token) in [("admin", "admin-has-a-certificate"), ("alice", "alice-token")] {
        let proxy = Proxy::start(&cluster().file(&format!("{name}.kubeconfig")), "", "", &[]);
        let own = proxy.tool("kubectl config view --raw -o jsonpath={..token}").ok().stdout;
        let review = |body: Value| proxy.client.call("POST", reviews).json(&body).send();
        let answer = review(json!({"spec": {"token": own}})).expect(201);
        assert_eq!(answer.json()["status"]["user"]["username"], name);
        assert!(answer.json()["status"]["authenticated"] == true && !answer.text().contains(token));
        review(json!({"metadata": {"name": own}, "spec": {"token": "bob-token"}})).status(400);
        let other = review(json!({"spec": {"token": "bob-token"}}));
        match name {
            "admin" => assert_eq!(other.json()["status"]["user"]["username"], "bob"),
            _ => assert_eq!(other.code, 403),
        }
        cluster().received(&other);
        assert_eq!(cluster().audit(&own), Vec::<Value>::new());
    }
}

#[test]
fn a_server_without_self_reviews_is_asked_about_the_real_token() {
    let upstream = StandIn::start(|request| {
        if !request.uri().path().ends_with("/tokenreviews") {
            return full(404, "{}");
        }
        let mut review: Value = serde_json::from_slice(request.body()).unwrap();
        review["status"] = json!({"authenticated": review["spec"]["token"] == "upstream-token", "user": {"username": "old"}});
        full(201, review.to_string())
    });
    let proxy = Proxy::start(&upstream.plain_kubeconfig(), "", "", &[]);
    let own = proxy.tool("kubectl config view --raw -o jsonpath={..token}").ok().stdout;
    let call = proxy.client.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews");
    let answer = call.json(&json!({"spec": {"token": own}})).send().expect(201);
    assert!(
        answer.json()["status"]["user"]["username"] == "old" && !answer.text().contains("upstream-token")
    );
    assert_has(&String::from_utf8_lossy(upstream.seen("/tokenreviews")[0].body()), "upstream-token");
}
