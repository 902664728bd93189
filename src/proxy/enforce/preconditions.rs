//! What was judged is what is sent. Preconditions tie a request to the version that the rules saw, or to its absence.

use std::collections::HashMap;

use futures_util::future::join_all;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH};
use http::{HeaderValue, Response};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::gather::gatherer::Gatherer;
use crate::cluster::body::Body;
use crate::cluster::discovery::dry_run::honours_dry_run;
use crate::k8s::encoding::is_apply;
use crate::k8s::helm;
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA_LIST, List, Metadata, Object};
use crate::k8s::query::{self, escape};
use crate::k8s::request::Removal;
use crate::policy::rules::decision::{Edit, Mode};
use crate::policy::rules::engine::Plan;
use crate::policy::rules::facts::{Facts, Found, Needs};
use crate::policy::rules::protect::Protect;
use crate::policy::rules::request::Request;
use crate::proxy::exchange::{Exchange, Handler, Reply, buffer_answer};

/// No object has this UID. With it, a delete gets the apiserver's own 404, or a 409 if the object has appeared.
const NOBODY: &str = "00000000-0000-0000-0000-000000000000";
/// How many of a collection's members are deleted at once.
const AT_ONCE: usize = 16;

/// What the verdict on a request rests on.
#[derive(Clone, Debug, Default)]
pub enum Judged {
    /// Nothing that a precondition could hold.
    #[default]
    Anything,
    Absence,
    Object(Box<Metadata>),
    /// With the token by which a caller that has set a `limit` goes on.
    Members(Vec<Metadata>, String),
}

impl Judged {
    /// Only a rule that enforces may change the request.
    pub async fn of(gatherer: &Gatherer<'_>, needs: Needs, facts: &Facts, plan: &Plan) -> Self {
        let (request, rules) = (&plan.request, &gatherer.policy.rules);
        let is_guarded = rules.protect.mode == Mode::Enforce && needs.grants && (needs.impact || needs.trial);
        let is_saved = plan.save == Some(Mode::Enforce);
        let is_counted = plan.charge.as_ref().is_some_and(|charge| charge.enforced);
        let only = facts.subjects.known().and_then(|objects| objects.first()).cloned().map(Box::new);
        if request.is_dry_run() {
            return Self::Anything;
        }
        let Some(delete) = request.delete().filter(|delete| !delete.ignores_read_errors()) else {
            return if (is_guarded || is_saved) && request.info.is_update() {
                Self::of_update(gatherer, facts, only)
            } else {
                Self::Anything
            };
        };
        let has_own = delete.uid().is_some() || delete.resource_version().is_some();
        match (delete.removal, &facts.subjects) {
            (Removal::Collection, Found::Yes(members)) if is_guarded && !has_own => {
                let is_trusted = honours_dry_run(&gatherer.client(), request.subject().target).await;
                if is_trusted {
                    Self::Members(members.clone(), next_page(gatherer).await)
                } else {
                    Self::Anything
                }
            }
            (Removal::Collection, _) => Self::Anything,
            (_, Found::No) if (is_guarded || is_saved || is_counted) && !has_own => Self::Absence,
            // A conflict costs an eviction its place in the disruption budget, which a save is not worth.
            (removal, _) if is_guarded || is_saved && removal == Removal::Object => {
                // With other preconditions than the object's own, it fails whatever is added.
                let can_pass = |object: &Metadata| {
                    delete.uid().is_none_or(|uid| uid == object.uid) && delete.resource_version().is_none()
                };
                only.filter(|it| can_pass(it)).map_or(Self::Anything, Self::Object)
            }
            _ => Self::Anything,
        }
    }

    /// A version is a cost to whoever writes a busy object, so it is added only where the verdict rests on it.
    fn of_update(gatherer: &Gatherer<'_>, facts: &Facts, object: Option<Box<Metadata>>) -> Self {
        let (request, change) = (gatherer.request, gatherer.request.change());
        let is_apply = is_apply(&request.parts.headers);
        if facts.subjects == Found::No {
            // An apply takes nothing from an object that others have made, but it could give it an owner.
            let has_owners = change.stated.as_ref().is_some_and(|stated| !stated.owner_references.is_empty());
            return if !is_apply || has_owners { Self::Absence } else { Self::Anything };
        }
        let needs_no_trial =
            change.stated.is_none() || !is_apply && helm::is_record(request.subject().target);
        let may_relabel = needs_no_trial && gatherer.policy.rules.protect.settings.may_relabel(request);
        object.filter(|_| facts.trial.known().is_some() || may_relabel).map_or(Self::Anything, Self::Object)
    }

    /// The same objects, in whatever version.
    pub fn without_versions(self) -> Self {
        let any_version = |object| Metadata { resource_version: String::new(), ..object };
        match self {
            Self::Object(object) => Self::Object(any_version(*object).into()),
            Self::Members(members, next) => {
                Self::Members(members.into_iter().map(any_version).collect(), next)
            }
            other => other,
        }
    }

    /// Whether guards would say the same of the two, since they go by labels and owners.
    pub fn is_like(&self, other: &Self, protect: &Protect) -> bool {
        let is_like = |a: &Metadata, b: &Metadata| {
            (&a.uid, &a.owner_references) == (&b.uid, &b.owner_references)
                && a.has_labels_of(b, |key| protect.heeds(key))
        };
        match (self, other) {
            (Self::Object(own), Self::Object(other)) => is_like(own, other),
            (Self::Members(own, _), Self::Members(others, _)) => {
                let others: HashMap<_, _> = others.iter().map(|it| (&it.uid, it)).collect();
                own.iter().all(|own| others.get(&own.uid).is_none_or(|other| is_like(own, other)))
            }
            _ => false,
        }
    }

    /// Whether a conflict may be our own precondition's doing, and not what the caller would have met anyway.
    pub async fn may_explain_conflict(&self, gatherer: &Gatherer<'_>) -> bool {
        let object = match self {
            Self::Anything => return false,
            Self::Absence | Self::Members(..) => return true,
            Self::Object(object) => object,
        };
        let is_pinned = gatherer.request.delete().is_some_and(|delete| delete.uid().is_some());
        match gatherer.still_there().await.known().and_then(|now| now.first()) {
            Some(now) if now.uid != object.uid => !is_pinned,
            _ => !object.resource_version.is_empty(),
        }
    }

    /// The request with its preconditions. Those of a collection differ for each member, and are left out.
    pub fn tie(&self, request: &Request) -> Request {
        match self {
            Self::Absence => tied(request, &nobody()),
            Self::Object(object) => tied(request, object),
            Self::Anything | Self::Members(..) => request.clone(),
        }
    }

    /// `unread` is a body that the rules have not held. `items` gathers a collection's members, over all attempts.
    pub async fn send(
        &self,
        inner: &impl Handler,
        cx: &Exchange,
        request: &Request,
        unread: Option<Body>,
        items: &mut Vec<Box<RawValue>>,
    ) -> Reply {
        let request = match self {
            Self::Members(members, next) => match &members[..] {
                [] if items.is_empty() => of_member(request, &nobody()),
                [only] if items.is_empty() && next.is_empty() => of_member(request, only),
                _ => {
                    return one_by_one(inner, cx, request, members, items)
                        .await
                        .map(|last| joined(last, items, next));
                }
            },
            _ => self.tie(request),
        };
        let body = unread.unwrap_or_else(|| request.body.into());
        inner.handle(cx, http::Request::from_parts(request.parts, body)).await
    }
}

/// With a version too, since an eviction that has none retries a conflict for ten seconds.
fn nobody() -> Metadata {
    Metadata { name: NOBODY.into(), uid: NOBODY.into(), resource_version: "1".into(), ..Metadata::default() }
}

/// A body that cannot be edited safely goes as it came.
fn tied(request: &Request, object: &Metadata) -> Request {
    let mut tied = request.clone();
    if request.delete().is_some() && !object.uid.is_empty() {
        _ = tied.apply(Edit::Uid(object.uid.clone()));
    }
    if !object.resource_version.is_empty() {
        _ = tied.apply(Edit::Version(object.resource_version.clone()));
    }
    tied
}

/// A collection delete has one set of preconditions for all of its members. So each member gets a collection
/// delete of its own, which takes the same rights, and which keeps the caller's selectors.
fn of_member(request: &Request, member: &Metadata) -> Request {
    let mut own = tied(request, member);
    let replaced = ["fieldSelector", "limit", "continue", "resourceVersion", "resourceVersionMatch"];
    let kept = query::only(own.query(), |pair| !replaced.contains(&&*pair.key));
    let name = member.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    let fields =
        format!("metadata.name={name},{}", query::first(own.query(), "fieldSelector").unwrap_or_default());
    let url =
        format!("{}?fieldSelector={}&{kept}", own.parts.uri.path(), escape(fields.trim_end_matches(',')));
    if let Ok(uri) = url.trim_end_matches('&').parse() {
        own.parts.uri = uri;
    }
    own
}

/// Returns the first failure, or else the last answer.
async fn one_by_one(
    inner: &impl Handler,
    cx: &Exchange,
    request: &Request,
    members: &[Metadata],
    items: &mut Vec<Box<RawValue>>,
) -> Reply {
    let (nobody, mut last) = ([nobody()], Response::new(Body::empty()));
    for members in (if members.is_empty() { &nobody } else { members }).chunks(AT_ONCE) {
        let mut failure = None;
        for reply in join_all(
            members.iter().map(|member| delete_member(inner, cx, request, member)).collect::<Vec<_>>(),
        )
        .await
        {
            match reply {
                Ok(response) if response.status().is_success() => {
                    let list = response
                        .body()
                        .as_full()
                        .and_then(|body| serde_json::from_slice::<List<_>>(body).ok());
                    items.extend(list.and_then(|list| list.items).unwrap_or_default());
                    last = response;
                }
                other => _ = failure.get_or_insert(other),
            }
        }
        if let Some(failure) = failure {
            return failure;
        }
    }
    Ok(last)
}

/// Its answer is plain JSON, so that the lists can be joined.
async fn delete_member(inner: &impl Handler, cx: &Exchange, request: &Request, member: &Metadata) -> Reply {
    let Request { mut parts, body, .. } = of_member(request, member);
    parts.headers.insert(ACCEPT, HeaderValue::from_static(ACCEPT_JSON));
    parts.headers.remove(ACCEPT_ENCODING);
    buffer_answer(inner.handle(cx, http::Request::from_parts(parts, body.into())).await?).await
}

async fn next_page(gatherer: &Gatherer<'_>) -> String {
    let (path, options) = (gatherer.request.parts.uri.path(), query::list_options(gatherer.request.query()));
    if query::first(&options, "limit").is_none() {
        return String::new();
    }
    let page = gatherer.client().json::<Object>(&format!("{path}?{options}"), ACCEPT_METADATA_LIST).await;
    page.map(|(page, _)| page.metadata.r#continue).unwrap_or_default()
}

/// One list of all that was deleted, as the apiserver would have answered. A failure stays as it is.
fn joined(mut list: Response<Body>, items: &[Box<RawValue>], next: &str) -> Response<Body> {
    #[derive(serde::Deserialize, serde::Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Listed<'a> {
        kind: String,
        api_version: String,
        metadata: Map<String, Value>,
        #[serde(skip_deserializing)]
        items: &'a [Box<RawValue>],
    }
    let head = list.body().as_full().and_then(|body| serde_json::from_slice::<Listed<'_>>(body).ok());
    let head = head.filter(|_| list.status().is_success()).map(|mut head| {
        head.metadata.extend((!next.is_empty()).then(|| ("continue".into(), next.into())));
        head
    });
    if let Some(body) = head.and_then(|head| serde_json::to_vec(&Listed { items, ..head }).ok()) {
        list.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        *list.body_mut() = bytes::Bytes::from(body).into();
    }
    list
}
