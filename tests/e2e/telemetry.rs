//! Spans as a collector decodes them, metrics as promtool reads them, and logs.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use http_body_util::BodyExt;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use prost::Message;
use rustix::process::Signal;

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

#[derive(Clone, Debug)]
struct Span {
    name: String,
    trace: String,
    id: String,
    parent: String,
    is_error: bool,
    /// The resource's too.
    attributes: HashMap<String, String>,
    events: Vec<HashMap<String, String>>,
}

/// Speaks both OTLP protocols.
struct Collector(StandIn);

impl Collector {
    fn start(tls: bool) -> Self {
        Self::answering(tls, ExportTraceServiceResponse::default())
    }

    fn answering(tls: bool, answer: ExportTraceServiceResponse) -> Self {
        let message = answer.encode_to_vec();
        let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
        Self(StandIn::start_with(
            &Pki::new(&["127.0.0.1"]),
            if tls { &["h2", "http/1.1"] } else { &[] },
            move |request| {
                if !request.uri().path().ends_with("/Export") {
                    return full(200, message.clone());
                }
                let done = http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
                let mut answer = full(200, framed.clone())
                    .map(|body| body.with_trailers(async { Some(Ok(done)) }).boxed_unsync());
                answer.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
                answer
            },
        ))
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.0.port)
    }

    fn payloads(&self) -> Vec<Bytes> {
        let grpc = self.0.seen("/Export").into_iter().map(|request| request.body().slice(5..));
        grpc.chain(self.0.seen("/v1/traces").into_iter().map(|request| request.into_body())).collect()
    }

    fn spans(&self) -> Vec<Span> {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let map = |pairs: &[KeyValue]| {
            let text = |pair: &KeyValue| match pair.value.clone().unwrap().value.unwrap() {
                any_value::Value::StringValue(text) => text,
                any_value::Value::IntValue(number) => number.to_string(),
                other => format!("{other:?}"),
            };
            pairs.iter().map(|pair| (pair.key.clone(), text(pair))).collect::<HashMap<_, _>>()
        };
        let mut spans = Vec::new();
        for group in self
            .payloads()
            .into_iter()
            .flat_map(|bytes| ExportTraceServiceRequest::decode(bytes).unwrap().resource_spans)
        {
            let resource = group.resource.unwrap().attributes;
            spans.extend(group.scope_spans.into_iter().flat_map(|scope| scope.spans).map(|span| Span {
                trace: hex(&span.trace_id),
                id: hex(&span.span_id),
                parent: hex(&span.parent_span_id),
                is_error: span.status.is_some_and(|status| status.code == 2),
                attributes: map(&[&resource[..], &span.attributes].concat()),
                events: span.events.iter().map(|event| map(&event.attributes)).collect(),
                name: span.name,
            }));
        }
        spans
    }

    #[track_caller]
    fn find(&self, which: impl Fn(&Span) -> bool) -> Span {
        eventually("the span arrives", || self.spans().into_iter().find(&which))
    }
}

fn exporting_to(url: &str, kubeconfig: &str, more: &[(&str, &str)]) -> Proxy {
    Proxy::start(
        kubeconfig,
        "",
        "--log-level debug",
        &[&[("OTEL_EXPORTER_OTLP_ENDPOINT", url), ("OTEL_BSP_SCHEDULE_DELAY", "20")], more].concat(),
    )
}

fn assert_documented<'a>(names: impl IntoIterator<Item = &'a String>) {
    let page = std::fs::read_to_string(repository("docs/telemetry.md")).unwrap();
    names
        .into_iter()
        .filter(|name| !name.starts_with("telemetry."))
        .for_each(|name| assert!(page.contains(&format!("`{name}`")), "{name} is not documented"));
}

#[test]
fn one_trace_says_what_the_client_really_sent_over_both_protocols_with_and_without_tls() {
    for (protocol, tls) in
        [("grpc", false), ("grpc", true), ("http/protobuf", false), ("http/protobuf", true)]
    {
        let (collector, namespace) = (Collector::start(tls), cluster().namespace());
        let (url, ca) = (
            collector.url().replace("http", if tls { "https" } else { "http" }),
            collector.0.files.path("ca.crt"),
        );
        let env = [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", &ca),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=a%20b"),
            ("OTEL_RESOURCE_ATTRIBUTES", "k8s.pod.name=me"),
        ];
        let proxy = exporting_to(&url, &cluster().file("root.kubeconfig"), &env);
        namespace.pod("web-0");
        let caller =
            proxy.client.with("traceparent", &format!("00-{TRACE}-{PARENT}-01")).with("user-agent", "test");
        let reply = caller.delete(&namespace.path("pods/web-0?gracePeriodSeconds=0")).expect(200);

        let server = collector.find(|span| span.name == "DELETE /api/v1/namespaces/{namespace}/pods/{name}");
        assert_eq!((&*server.trace, &*server.parent, server.is_error), (TRACE, PARENT, false));
        for (key, value) in [
            ("service.name", "kubepawl"),
            ("k8s.pod.name", "me"),
            ("http.request.method", "DELETE"),
            ("http.response.status_code", "200"),
            ("k8s.namespace.name", &namespace.name),
            ("kubepawl.verb", "delete"),
            ("kubepawl.resource", "pods"),
            ("kubepawl.name", "web-0"),
            ("kubepawl.uid_source", "lookup"),
            ("kubepawl.audit_id", &reply.header("audit-id")),
        ] {
            assert_eq!(server.attributes[key], value);
        }
        let clamp =
            ["rule", "mode", "before", "after"].map(|key| &*server.events[1][&format!("kubepawl.{key}")]);
        assert_eq!(
            (server.events.len(), clamp),
            (3, ["gracePeriod", "enforce", "gracePeriodSeconds=0", "gracePeriodSeconds=1"])
        );
        let children: Vec<_> =
            collector.spans().into_iter().filter(|span| span.parent == server.id).collect();
        assert_eq!(children.iter().map(|span| &*span.name).collect::<Vec<_>>(), ["GET", "DELETE"]);
        assert_ne!(children[0].attributes["kubepawl.audit_id"], children[1].attributes["kubepawl.audit_id"]);
        assert_eq!(collector.0.seen("")[0].headers()["x-tenant"], "a b");
        assert_has(&proxy.logged("gracePeriod"), TRACE);
        assert_documented(
            server.attributes.keys().chain(server.events[0].keys()).chain(children[0].attributes.keys()),
        );
    }
}

#[test]
fn refused_cached_and_abandoned_requests_have_spans_and_none_has_a_secret() {
    let (collector, namespace) = (Collector::start(false), cluster().namespace());
    let proxy = exporting_to(&collector.url(), &cluster().file("root.kubeconfig"), &[]);
    let mut watch = proxy.client.call("GET", &namespace.path("secrets?watch=true")).stream();
    proxy.client.create(
        &namespace.path("secrets"),
        &json!({"metadata": {"name": "s"}, "stringData": {"k": "hunter2"}}),
    );
    proxy
        .client
        .call("DELETE", &namespace.path("secrets/s"))
        .body(r#"{"gracePeriodSeconds": "hunter2"}"#)
        .send()
        .expect(500);
    proxy.client.call("POST", &namespace.path("pods/p/exec?command=hunter2")).send();
    proxy.client.token("hunter2").get("/version").expect(401);
    until("one is cached", || {
        proxy.client.get("/version").code == 200
            && proxy.metric("cache_requests_total{outcome=\"hit\"}") > 0.0
    });

    let hit =
        collector.find(|span| span.attributes.get("kubepawl.cache").is_some_and(|outcome| outcome == "hit"));
    let refused = collector
        .find(|span| span.attributes.get("http.response.status_code").is_some_and(|code| code == "401"));
    assert!(
        !refused.is_error
            && collector.spans().iter().all(|span| span.parent != hit.id && span.parent != refused.id)
    );
    let is_watch = |span: &Span| span.attributes.get("kubepawl.verb").is_some_and(|verb| verb == "watch");
    watch.skip_past("ADDED");
    assert!(!collector.spans().iter().any(is_watch));
    drop(watch);
    assert!(!collector.find(is_watch).is_error);

    let own_token =
        serde_json::from_str::<Value>(&proxy.files.read("state/identity.json")).unwrap()["token"].take();
    let all = format!(
        "{}{}{}",
        String::from_utf8_lossy(&collector.payloads().concat()),
        proxy.process.stderr(),
        proxy.probes().get("/metrics").text()
    );
    for secret in ["hunter2", "aHVudGVyMg", "root-token", own_token.as_str().unwrap()] {
        assert!(!all.contains(secret), "{secret}");
    }
}

#[test]
fn the_apiservers_own_span_is_a_child_of_ours_and_run_makes_one_trace() {
    let (collector, files) = (Collector::start(false), Scratch::new());
    let config = format!(
        "apiVersion: apiserver.config.k8s.io/v1beta1\nkind: TracingConfiguration\nendpoint: 127.0.0.1:{}",
        collector.0.port
    );
    let traced =
        Cluster::start(&[], &format!("--tracing-config-file {}", files.write("tracing.yaml", config)));
    let run = traced
        .tool("kubepawl run -- kubectl get namespace default")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
    run.env("TRACEPARENT", format!("00-{TRACE}-{PARENT}-01")).ok();
    // No waiting: they were flushed at exit.
    let ours: Vec<_> =
        collector.spans().into_iter().filter(|span| span.attributes["service.name"] == "kubepawl").collect();
    let named = |name: &str| ours.iter().find(|span| span.name == name).unwrap();
    let (command, server) = (named("run kubectl"), named("GET /api/v1/namespaces/{name}"));
    assert!(
        command.parent == PARENT
            && server.parent == command.id
            && ours.iter().all(|span| span.trace == TRACE)
    );
    let client = ours.iter().find(|span| span.parent == server.id).unwrap();
    assert_eq!(collector.find(|span| span.parent == client.id).attributes["service.name"], "apiserver");
}

#[test]
fn the_standard_variables_turn_spans_on_and_off() {
    let upstream = StandIn::agreeable();
    let run = |name: &str, value: &str| {
        let command = kubepawl(&format!(
            "run --kubeconfig {} -- kubectl get --raw /api/v1/pods",
            upstream.plain_kubeconfig()
        ));
        command.env("OTEL_TRACES_EXPORTER", "console").env(name, value)
    };
    assert_has(&run("OTEL_SDK_DISABLED", "false").ok().stderr, "span server \"GET /api/v1/pods\"");
    for (name, value) in [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
        ("OTEL_TRACES_EXPORTER", "otlp"),
    ] {
        assert_eq!(run(name, value).ok().stderr, "");
    }
    assert!(!upstream.seen("/pods").pop().unwrap().headers().contains_key("traceparent"));
}

/// One request under `run`, with variables whose names lack the `OTEL_`.
fn run_with(upstream: &StandIn, collector: &Collector, variables: &[(&str, &str)]) -> Cmd {
    let words = format!("run --kubeconfig {} -- kubectl get --raw /api/v1/pods", upstream.plain_kubeconfig());
    let command = kubepawl(&words).env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
    variables.iter().fold(command, |command, (name, value)| command.env(&format!("OTEL_{name}"), value))
}

#[test]
fn a_bad_setting_is_a_warning_without_credentials_and_spans_still_arrive() {
    let upstream = StandIn::agreeable();
    let bad = [
        ("SDK_DISABLED", "1"),
        ("TRACES_EXPORTER", "zipkin"),
        ("PROPAGATORS", "ottrace"),
        ("RESOURCE_ATTRIBUTES", "hunter2"),
        ("BSP_SCHEDULE_DELAY", "-1"),
        ("BSP_EXPORT_TIMEOUT", "5s"),
        ("BSP_MAX_QUEUE_SIZE", "0"),
        ("ATTRIBUTE_COUNT_LIMIT", "many"),
        ("EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("EXPORTER_OTLP_TIMEOUT", "1.5"),
        ("EXPORTER_OTLP_CERTIFICATE", "/dev/zero"),
        ("EXPORTER_OTLP_CLIENT_KEY", "hunter2"),
    ];
    for is_utf8 in [true, false] {
        let collector = Collector::start(false);
        let mut command = run_with(&upstream, &collector, &bad);
        for (name, _) in bad.iter().filter(|_| !is_utf8) {
            command = command.env(&format!("OTEL_{name}"), OsStr::from_bytes(b"hunter2\xff"));
        }
        let log = command.ok().stderr;
        bad.iter().for_each(|(name, _)| assert_has(&log, &format!("OTEL_{name} is")));
        assert!(!log.contains("hunter2"), "{log}");
        collector.find(|span| span.name == "GET /api/v1/pods");
    }
}

#[test]
fn white_space_around_an_endpoint_changes_nothing() {
    let upstream = StandIn::agreeable();
    for (variable, path, protocol) in [
        ("EXPORTER_OTLP_ENDPOINT", "/", "http/protobuf"),
        ("EXPORTER_OTLP_ENDPOINT", "", "grpc"),
        ("EXPORTER_OTLP_TRACES_ENDPOINT", "/v1/traces", "http/protobuf"),
    ] {
        let collector = Collector::start(false);
        let typed = format!(" {}{path}\r\n", collector.url());
        run_with(&upstream, &collector, &[(variable, &typed), ("EXPORTER_OTLP_PROTOCOL", protocol)]).ok();
        collector.find(|span| span.name == "GET /api/v1/pods");
    }
}

#[test]
fn what_the_sdk_cannot_use_is_a_warning_without_credentials() {
    let upstream = StandIn::agreeable();
    let collector = Collector::start(false);
    let ignored = [
        ("TRACES_SAMPLER", "xray"),
        ("EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("EXPORTER_OTLP_HEADERS", "Bearer hunter2,a=hunter2%0A"),
    ];
    let log = run_with(&upstream, &collector, &ignored).ok().stderr;
    ignored.iter().for_each(|(name, _)| assert_has(&log, &format!("OTEL_{name}")));
    collector.find(|span| span.name == "GET /api/v1/pods");
    let no_url = [("EXPORTER_OTLP_TRACES_ENDPOINT", "http://me:hunter2 @127.0.0.1")];
    let log = log + &run_with(&upstream, &collector, &no_url).ok().stderr;
    assert!(log.contains("no spans are sent: check the endpoint") && !log.contains("hunter2"), "{log}");
}

#[test]
fn spans_that_a_collector_rejects_are_counted_and_its_reason_is_logged() {
    let upstream = StandIn::agreeable();
    for protocol in ["grpc", "http/protobuf"] {
        let partial_success = Some(ExportTracePartialSuccess {
            rejected_spans: 1,
            error_message: "hunter2 is over quota".into(),
        });
        let collector = Collector::answering(false, ExportTraceServiceResponse { partial_success });
        let env = [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hunter2"),
        ];
        let proxy = exporting_to(&collector.url(), &upstream.plain_kubeconfig(), &env);
        // Each request makes two spans, in one batch.
        for sent in [1.0, 2.0] {
            proxy.client.get("/api/v1/pods").expect(200);
            until("one of the two is taken", || proxy.metric("spans_exported_total") == sent);
            assert_eq!(proxy.metric("spans_dropped_total"), sent);
        }
        assert_has(&proxy.logged("rejected some spans"), r#"rejected=1 reason="... is over quota""#);
        assert_eq!(
            (collector.payloads().len(), proxy.process.stderr().matches("rejected some").count()),
            (2, 1)
        );
    }
}

#[test]
fn zeros_limits_and_batch_sizes_mean_what_the_specification_says() {
    let upstream = StandIn::agreeable();
    for protocol in ["GRPC", "http/protobuf"] {
        let collector = Collector::start(false);
        let variables = [
            ("EXPORTER_OTLP_TRACES_PROTOCOL", protocol),
            ("EXPORTER_OTLP_TIMEOUT", "0"),
            ("BSP_EXPORT_TIMEOUT", "0"),
            ("BSP_SCHEDULE_DELAY", "0"),
            ("BSP_MAX_EXPORT_BATCH_SIZE", "1"),
            ("EXPORTER_OTLP_HEADERS", "x-tenant = a%2520b=,"),
            ("ATTRIBUTE_VALUE_LENGTH_LIMIT", "2"),
            ("SPAN_ATTRIBUTE_COUNT_LIMIT", "1"),
            ("SERVICE_NAME", "mine"),
            ("PROPAGATORS", "none"),
        ];
        assert_eq!(run_with(&upstream, &collector, &variables).ok().stderr, "");
        let attributes = collector.find(|span| span.name == "GET /api/v1/pods").attributes;
        assert_eq!([&attributes["http.request.method"], &attributes["service.name"]], ["GE", "mine"]);
        assert!(!attributes.contains_key("url.path"));
        assert_eq!(collector.payloads().len(), collector.spans().len());
        assert_eq!(collector.0.seen("")[0].headers()["x-tenant"], "a%20b=");
        assert!(!upstream.seen("/pods").pop().unwrap().headers().contains_key("traceparent"));
    }
}

#[test]
fn an_export_is_given_up_after_the_processors_timeout() {
    let (upstream, mute) = (StandIn::agreeable(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let env = [("OTEL_BSP_EXPORT_TIMEOUT", "50"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "0")];
    let proxy =
        exporting_to(&format!("http://{}", mute.local_addr().unwrap()), &upstream.plain_kubeconfig(), &env);
    proxy.client.get("/api/v1/pods").expect(200);
    until("its spans are dropped", || proxy.metric("spans_dropped_total") == 2.0);
}

#[test]
fn a_users_text_is_escaped_wherever_it_is_printed() {
    let assert_escaped = |shown: &str| {
        assert!(!shown.contains(['\u{202e}', '\u{9b}', '\u{2028}']) && shown.contains("202e"), "{shown:?}");
    };
    let (name, encoded) = ("a\u{202e}\u{9b}\u{2028}", "a%E2%80%AE%C2%9B%E2%80%A8");
    let roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
    for format in ["text", "json"] {
        let (flags, console) = (format!("--log-format {format}"), [("OTEL_TRACES_EXPORTER", "console")]);
        let policy = json!({"rules": {"deleteBudget": {"limits": [{"name": "l", "max": 9, "except": [{"userAgents": ["\u{202e}"]}]}]}}});
        let proxy = Proxy::start(&cluster().file("root.kubeconfig"), &policy.to_string(), &flags, &console);
        let tail = proxy.admin(&format!("tail --all -o {format}")).spawn();
        until("tail listens", || tail.stderr().contains("waiting"));
        let role = format!("{name}{format}");
        proxy.client.create(roles, &json!({"metadata": {"name": role, "finalizers": ["a.test/hold"]}}));
        proxy.client.delete(&format!("{roles}/{encoded}{format}")).expect(200);
        until("tail shows it", || tail.stdout().ends_with('\n'));
        assert_escaped(&tail.stdout());
        assert_escaped(&proxy.logged("span server \"DELETE"));
        let line = eventually("it is logged", || {
            let log = proxy.process.stderr();
            log.lines().find(|line| line.contains("INFO") && line.contains("decision")).map(String::from)
        });
        assert_escaped(&line);
        if format == "json" {
            assert_has(serde_json::from_str::<Value>(&line).unwrap()["object"].as_str().unwrap(), name);
        }
        assert_escaped(&proxy.admin(&format!("policy get -o {format}")).ok().stdout);
        assert_escaped(
            &cluster().tool(&format!("kubepawl why -o {format} clusterrole")).arg(role).ok().stdout,
        );
    }
}

#[test]
fn a_collector_that_never_answers_costs_only_spans() {
    let (upstream, mute) = (StandIn::agreeable(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let env = [("OTEL_BSP_MAX_QUEUE_SIZE", "100"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000")];
    let mut proxy =
        exporting_to(&format!("http://{}", mute.local_addr().unwrap()), &upstream.plain_kubeconfig(), &env);
    (0..500).for_each(|_| _ = proxy.client.get("/api/v1/pods").expect(200));
    assert!(proxy.metric("spans_dropped_total") >= 600.0);
    proxy.process.signal(Signal::TERM);
    assert_has(&proxy.process.wait().stderr, "did not take the last spans in time");
}

#[test]
fn metrics_pass_promtool_and_invented_paths_add_no_series() {
    let (namespace, proxy) =
        (cluster().namespace(), cluster().proxy("rules: {deleteBudget: {limits: [{name: l, max: 9}]}}"));
    namespace.pod("p");
    proxy.client.delete(&namespace.path("pods/p?gracePeriodSeconds=0"));
    proxy.client.get("/version");
    let after_inventing = |range: std::ops::Range<u32>| {
        for n in range {
            for url in
                [format!("/apis/g{n}/v1/things"), format!("/x{n}"), namespace.path(&format!("pods/p/sub{n}"))]
            {
                proxy.client.call(["GET", &format!("X{n}")][n as usize % 2], &url).send();
            }
        }
        proxy.probes().get("/metrics").text()
    };
    let (few, many) = (after_inventing(0..2), after_inventing(2..100));
    assert_eq!(few.lines().count(), many.lines().count());
    tool("promtool check metrics").stdin(&many).ok();
    assert_has(&many, r#"kubepawl_requests_total{verb="delete",resource="pods",code="200"} 1"#);
    assert_has(&many, r#"kubepawl_decisions_total{rule="gracePeriod",outcome="changed"} 1"#);
    assert_documented(
        &many
            .lines()
            .filter_map(|line| Some(line.strip_prefix("# TYPE ")?.split(' ').next()?.to_owned()))
            .collect::<Vec<_>>(),
    );
    assert_eq!(["/healthz", "/readyz"].map(|path| proxy.probes().get(path).code), [200, 200]);
}

#[test]
fn a_users_text_forges_no_log_line_and_no_header() {
    let upstream =
        StandIn::start(|_| full(200, r#"{"metadata":{"deletionTimestamp":"2025-01-01T00:00:00Z"}}"#));
    for format in ["text", "json"] {
        let proxy = Proxy::start(&upstream.plain_kubeconfig(), "", &format!("--log-format {format}"), &[]);
        let reply = proxy.client.apart(false).delete("/api/v1/namespaces/a%0D%0Aforged:%201%22%1B");
        assert!(!reply.headers.contains_key("forged") && reply.header("warning").contains("forged"));
        proxy.logged("uidPrecondition");
        let log = proxy.process.stderr();
        assert!(log.lines().count() == 4 && !log.contains('\x1b'), "{log}");
        assert!(format == "text" || log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    }
}
