//! What the report is told of one request. None of it is an object's content.

use std::time::Duration;

use http::header::{AUTHORIZATION, RETRY_AFTER, WARNING, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderName, StatusCode};

use crate::k8s::body::hash::quick_hash;
use crate::k8s::body::summary::Summary;
use crate::k8s::caller::{KUBECTL_COMMAND, KUBECTL_SESSION, header_text};
use crate::k8s::request::{RequestInfo, Resource, Verb};
use crate::k8s::status::told;
use crate::k8s::{helm, query};

const IMPERSONATE_USER: HeaderName = HeaderName::from_static("impersonate-user");
const IMPERSONATE_GROUP: HeaderName = HeaderName::from_static("impersonate-group");
/// A text from a client or a server is cut to this many characters. No valid name is longer.
const MAX_CHARS: usize = 253;
const MAX_WARNINGS: usize = 4;

/// Milliseconds since the proxy started.
pub type Millis = u64;

/// What kind of client sent a request. A finding must be something that its reader can mend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sender {
    #[default]
    Program,
    /// kubectl or helm. How one command goes about its work is not up to its user. How often it is run is.
    Command {
        /// Tells one run from the next.
        id: u64,
        is_kubectl: bool,
        /// Whether it is `kubectl get`, which does just what it is told.
        is_get: bool,
    },
    /// kube-controller-manager, which is what makes a deprecated API work, and so cannot move off it.
    ControllerManager,
    /// One of our own commands, or a proxy inside this one. It expects some of its lookups to be refused.
    Kubepawl,
}

/// What a request's head says.
#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub sender: Sender,
    /// A hash that tells apart the users of one program.
    pub credentials: u64,
    pub label_selector: String,
    pub field_selector: String,
    pub limit: Option<u32>,
    pub is_later_page: bool,
    /// It names a resourceVersion, so the apiserver may answer from its cache.
    pub has_version: bool,
    /// A watch that goes on from a version, and so is not sent every object again.
    pub resumes: bool,
    pub is_dry_run: bool,
    /// The user that it acts as, and then that user's groups.
    pub acts_as: Vec<String>,
}

impl Asked {
    /// `port` is the client's, which stands for a command that has no session header.
    pub fn of(verb: Verb, query: &str, headers: &HeaderMap, user_agent: &str, port: u16) -> Self {
        let mut asked = Self {
            sender: sender(headers, user_agent, port),
            credentials: headers.get(AUTHORIZATION).map_or(0, quick_hash),
            ..Self::default()
        };
        if let Some(user) = headers.get(IMPERSONATE_USER) {
            let names = [user].into_iter().chain(headers.get_all(IMPERSONATE_GROUP));
            asked.acts_as = names.map(|name| cut(&String::from_utf8_lossy(name.as_bytes()))).collect();
        }
        if matches!(verb, Verb::List | Verb::Watch | Verb::DeleteCollection) && !query.is_empty() {
            let option = |key| query::first(query, key).unwrap_or_default();
            let version = option("resourceVersion");
            asked.label_selector = option("labelSelector").trim().into();
            asked.field_selector = option("fieldSelector").trim().into();
            asked.limit = option("limit").parse().ok().filter(|limit| *limit > 0);
            asked.is_later_page = !option("continue").is_empty();
            asked.has_version = !version.is_empty();
            asked.resumes = asked.has_version && version != "0" && option("sendInitialEvents") != "true";
        }
        asked.is_dry_run = verb.is_write() && query::first(query, "dryRun").is_some();
        asked
    }
}

fn sender(headers: &HeaderMap, user_agent: &str, port: u16) -> Sender {
    let (session, is_helm) = (headers.get(KUBECTL_SESSION), user_agent.starts_with(helm::AGENT));
    match user_agent.split('/').next().unwrap_or("") {
        "kubepawl" => Sender::Kubepawl,
        "kube-controller-manager" => Sender::ControllerManager,
        program if session.is_some() || program == "kubectl" || is_helm => Sender::Command {
            id: session.map_or(port.into(), quick_hash),
            is_kubectl: !is_helm,
            is_get: header_text(headers, KUBECTL_COMMAND).ends_with(" get"),
        },
        _ => Sender::Program,
    }
}

/// The request's body, as it went to the apiserver.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub bytes: u64,
    /// A hash of it, if it is a create that failed. Creates of one type all have the same URL.
    pub hash: u64,
    /// A hash of the resourceVersion that an update names. It is read only for a span.
    pub version: Option<u64>,
}

/// What is known of the answer.
#[derive(Clone, Debug, Default)]
pub struct Answered {
    /// `None` if the client left first.
    pub status: Option<StatusCode>,
    /// Whether it is a 403 of the authorizer's. One of admission, or of ours, is not.
    pub is_denied: bool,
    pub retry_after: Duration,
    /// The apiserver's warnings, and none of ours.
    pub warnings: Vec<String>,
    /// As they went over the network.
    pub bytes: u64,
    /// The same without gzip.
    pub plain_bytes: u64,
    /// In a list, if they were counted.
    pub objects: Option<usize>,
    /// Whether it is a ConfigMap or Endpoints that candidates of a leader election take turns at.
    pub is_lock: bool,
    /// The resource and name of the role that a written binding refers to.
    pub bound_role: Option<(&'static str, String)>,
}

impl Answered {
    pub fn of(status: StatusCode, headers: &HeaderMap) -> Self {
        let mut answered = Self { status: Some(status), ..Self::default() };
        if !status.is_success() {
            // A 403 has no structured cause. But only the filters before the handlers set this header on one.
            answered.is_denied =
                status == StatusCode::FORBIDDEN && headers.contains_key(X_CONTENT_TYPE_OPTIONS);
            answered.retry_after =
                Duration::from_secs(header_text(headers, RETRY_AFTER).parse().unwrap_or(0));
        }
        let texts = headers.get_all(WARNING).into_iter().filter_map(|value| warning_text(value.as_bytes()));
        answered.warnings = texts.filter(|text| !text.starts_with(&told(""))).take(MAX_WARNINGS).collect();
        answered
    }
}

fn warning_text(header: &[u8]) -> Option<String> {
    let quoted = str::from_utf8(header).ok()?.strip_prefix("299 - \"")?.strip_suffix('"')?;
    Some(cut(&quoted.replace("\\\"", "\"").replace("\\\\", "\\")))
}

pub fn cut(text: &str) -> String {
    text.chars().take(MAX_CHARS).collect()
}

/// One request and its answer, as the checks see it.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub context: &'a str,
    pub user_agent: &'a str,
    pub info: &'a RequestInfo,
    pub target: Resource<'a>,
    pub asked: &'a Asked,
    /// `None` if the proxy gave the answer itself.
    pub sent: Option<Sent>,
    pub answered: &'a Answered,
    /// The object in the answer to a write.
    pub object: Option<Summary<'a>>,
    pub started: Millis,
    pub took: Duration,
    /// See [`client_key`].
    pub client: u64,
}

/// Who sends: a program, in a context.
pub fn client_key(context: &str, user_agent: &str) -> u64 {
    quick_hash((context, user_agent))
}

/// One object, whoever writes it, and through whichever version or subresource.
pub fn object_key(context: &str, target: Resource<'_>) -> u64 {
    quick_hash((context, target.group, target.resource, target.namespace, target.name))
}

impl Call<'_> {
    pub fn ended(&self) -> Millis {
        self.started + self.took.as_millis() as Millis
    }

    pub fn succeeded(&self) -> bool {
        self.answered.status.is_some_and(|status| status.is_success() || status.is_informational())
    }

    pub fn has_status(&self, status: StatusCode) -> bool {
        self.answered.status == Some(status)
    }

    /// This client's requests for this type, in this namespace.
    pub fn type_key(&self) -> u64 {
        quick_hash((self.client, self.target.group, self.target.resource, self.target.namespace))
    }

    /// This caller's requests for this object or this selection, whatever their verb.
    pub fn target_key(&self) -> u64 {
        let Asked { credentials, label_selector, field_selector, .. } = self.asked;
        quick_hash((self.type_key(), credentials, self.target.name, label_selector, field_selector))
    }

    /// These are computed for each request: they can be neither watched nor paged.
    pub fn is_computed(&self) -> bool {
        self.target.group.ends_with("metrics.k8s.io") || self.target.is("", "componentstatuses")
    }
}
