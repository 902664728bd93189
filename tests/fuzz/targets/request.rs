//! Paths and queries: a body built from a query says what the query said.
#![no_main]

use kubepawl_fuzz::k8s::delete::Delete;
use kubepawl_fuzz::k8s::encoding::Encoding;
use kubepawl_fuzz::k8s::request::{Removal, RequestInfo};
use kubepawl_fuzz::k8s::status::warning;

libfuzzer_sys::fuzz_target!(|url: &str| {
    // What client-go asks of a warning.
    assert!(!str::from_utf8(warning(url).as_bytes()).unwrap().contains(char::is_control));
    let Ok(uri) = url.parse::<http::Uri>() else { return };
    for method in [http::Method::GET, http::Method::POST, http::Method::DELETE] {
        let info = RequestInfo::new(&method, &uri);
        assert!(
            info.removal().is_none() || info.resource().is_some_and(|target| !target.resource.is_empty())
        );
    }
    let Ok(mut asked) = Delete::read(Removal::Object, uri.query().unwrap_or(""), None, "".into()) else {
        return;
    };
    if asked.grace_period() == Some(0) {
        asked.set_grace_period(1).unwrap();
    }
    asked.make_explicit();
    let sent = Delete::read(
        Removal::Object,
        asked.query(),
        Some(Encoding::Json),
        asked.rewritten_body().unwrap().clone(),
    )
    .unwrap();
    assert_eq!((sent.options(), sent.is_dry_run()), (asked.options(), asked.query_asks_dry_run()));
    assert!(sent.ignored_query_options().is_empty());
});
