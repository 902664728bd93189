//! A caller deletes only what it saw.

use bytes::Bytes;
use futures_util::stream;

use crate::support::*;

const FORMS: [&str; 7] = [
    "application/json",
    "application/vnd.kubernetes.protobuf",
    "application/cbor",
    "application/json;as=Table;g=meta.k8s.io;v=v1",
    "application/json;as=PartialObjectMetadataLIST;g=meta.k8s.io;v=v1",
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataLIST;g=meta.k8s.io;v=v1",
    "application/cbor;as=PartialObjectMetadataLIST;g=meta.k8s.io;v=v1",
];

#[test]
fn a_late_delete_spares_the_replacement_whatever_form_the_caller_read() {
    let (namespace, proxy) =
        (cluster().namespace(), cluster().proxy("rules: {uidPrecondition: {settle: 1h}}"));
    let url = namespace.path("configmaps/c");
    // So large that a list of it is gzipped.
    cluster().direct.create(
        &namespace.path("configmaps"),
        &json!({"metadata": {"name": "a", "annotations": {"a": "x".repeat(200_000)}}}),
    );
    for (form, read) in FORMS
        .iter()
        .flat_map(|form| ["configmaps/c", "configmaps", "configmaps?watch=true"].map(|read| (form, read)))
    {
        let caller = proxy.client.with("kubectl-session", &format!("{form} {read}"));
        let old = namespace.config_map("c");
        let accept = form.replace("LIST", if read == "configmaps" { "List" } else { "" });
        let mut answer = caller
            .call("GET", &namespace.path(read))
            .header("accept", &accept)
            .header("accept-encoding", "gzip")
            .stream();
        assert_eq!(answer.code, 200, "{form} {read}");
        if read.contains("watch") {
            answer.skip_past(&old);
            answer.skip_past(&namespace.config_map("c"));
        } else {
            assert!(answer.ends_cleanly());
            namespace.config_map("c");
        }
        let reply = caller.delete(&url);
        assert!(reply.code == 409 && reply.header("warning").contains(&old), "{form} {read}: {reply:?}");
        caller.get(&url).expect(200);
        caller.delete(&url).expect(200);
    }
    assert_eq!(proxy.status()["unreadableAnswers"], 0);
    assert!(
        cluster()
            .audit(&namespace.name)
            .iter()
            .all(|event| !event["userAgent"].as_str().unwrap_or("").starts_with("kubepawl/")),
        "no lookup was needed"
    );
}

#[test]
fn pages_and_writes_teach_but_dry_runs_and_other_callers_do_not() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    let (maps, url) = (namespace.path("configmaps"), namespace.path("configmaps/c"));
    namespace.config_map("a");
    type Lesson<'a> = &'a dyn Fn(&Client);
    let lessons: [(Lesson<'_>, u16); 6] = [
        (&|caller| _ = caller.merge(&url, &json!({})), 409),
        (&|caller| _ = caller.merge(&format!("{url}?dryRun=All"), &json!({})), 200),
        (&|caller| _ = caller.with("kubectl-session", "another").get(&url), 200),
        (
            &|caller| {
                _ = caller.get(&format!(
                    "{maps}?continue={}",
                    caller.get(&format!("{maps}?limit=1")).json()["metadata"]["continue"].as_str().unwrap()
                ))
            },
            409,
        ),
        (
            &|caller| {
                _ = (cluster().direct.delete(&url), caller.create(&maps, &json!({"metadata": {"name": "c"}})))
            },
            409,
        ),
        (&|caller| _ = (caller.get(&url), cluster().direct.delete(&url), caller.get(&url)), 200),
    ];
    for (index, (lesson, code)) in lessons.into_iter().enumerate() {
        let caller = proxy.client.with("kubectl-session", &index.to_string());
        namespace.config_map("c");
        lesson(&caller);
        namespace.config_map("c");
        assert_eq!(caller.delete(&url).code, code, "lesson {index}");
    }
}

#[test]
fn an_answer_that_cannot_be_followed_drops_what_may_be_stale() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    for (read, accept) in [("configmaps", "application/yaml"), ("configmaps?includeObject=None", FORMS[3])] {
        namespace.config_map("c");
        proxy.client.get(&namespace.path("configmaps/c"));
        namespace.config_map("c");
        proxy.client.with("accept", accept).get(&namespace.path(read)).expect(200);
        proxy.client.delete(&namespace.path("configmaps/c")).expect(200);
    }
    assert_eq!(proxy.metric("unreadable_answers_total"), 2.0);
}

#[test]
fn memory_does_not_grow_with_the_size_of_a_list() {
    let item = |n| format!(r#"{{"metadata":{{"name":"n{n}","uid":"u"}},"data":"{}"}},"#, "x".repeat(1 << 20));
    let upstream = StandIn::start(move |request| {
        let items = (0..request.uri().query().unwrap().parse().unwrap()).map(item);
        streamed(stream::iter(
            [r#"{"items":["#.into()]
                .into_iter()
                .chain(items)
                .chain(["{}]}".into()])
                .map(|text: String| Ok(Bytes::from(text))),
        ))
    });
    let proxy = upstream.proxy("");
    let peak_after = |megabytes: usize| {
        assert!(proxy.client.call("GET", &format!("/api/v1/nodes?{megabytes}")).stream().ends_cleanly());
        proxy.process.mib("VmHWM")
    };
    let (small, large) = (peak_after(1), peak_after(100));
    assert!(large - small < 8.0, "{small} MiB, then {large} MiB");
    assert_eq!(proxy.metric("remembered_uids "), 100.0);
}
