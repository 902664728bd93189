//! Which writes are recorded, and what their requests say of them.

use bytes::Bytes;
use http::header::ACCEPT;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use crate::k8s::body::cheap_size;
use crate::k8s::caller::header_text;
use crate::k8s::change::Change;
use crate::k8s::encoding::{Encoding, is_apply};
use crate::k8s::object::{ACCEPT_JSON, Metadata, created_name};
use crate::k8s::request::{Action, Resource, Verb};
use crate::k8s::{helm, query};
use crate::policy::rules::decision::Mode;
use crate::policy::rules::scope::Subject;
use crate::proxy::exchange::Exchange;
use crate::undo::history::SavedObject;

/// A write that is to be recorded.
pub struct Write {
    pub mode: Mode,
    /// As far as the request tells.
    pub object: SavedObject,
    pub is_create: bool,
    /// The version that an update names. It then replaces that one or fails.
    pub stated_version: String,
    pub names_its_manager: bool,
    pub user_agent: String,
    pub headers: HeaderMap,
    pub body_bytes: usize,
}

/// Events and Leases are written all the time, and nobody regrets one.
pub fn is_recorded_type(target: Resource<'_>) -> bool {
    !target.resource.is_empty() && !target.is_event() && !target.is("coordination.k8s.io", "leases")
}

impl Write {
    /// Call it below the rules, which have read the body and told a true dry run.
    pub async fn of(cx: &Exchange, parts: &Parts, body: Option<Bytes>) -> Option<Self> {
        let (info, target, headers) = (cx.info(), cx.subject().target, &parts.headers);
        let is_create = info.action == Action::Write && info.verb == Verb::Create && target.name.is_empty();
        let counts = is_create || info.is_update() && matches!(target.subresource, "" | "scale");
        let body = body.filter(|_| counts && !cx.record.notes.lock().dry_run)?;
        let stated = stated(info.verb, target.subresource, headers, &body).await;
        let target = Resource { name: if is_create { &stated.name } else { target.name }, ..target };
        let mode = mode_for(cx, target)?;
        // These marks are part of an uninstall, whose deletes save the record as it was before them.
        let status = stated.labels.get("status").map(String::as_str);
        if helm::is_record(target) && matches!(status, Some(helm::UNINSTALLING | helm::UNINSTALLED)) {
            return None;
        }
        let is_secret = target.is("", "secrets") || helm::is_record(target);
        let why_left_out = cx.why_secrets_go_unsaved().filter(|_| is_secret);
        // The apiserver's own default.
        let program = cx.record.user_agent.split('/').next().unwrap_or_default();
        let manager =
            query::first(parts.uri.query().unwrap_or(""), "fieldManager").filter(|it| !it.is_empty());
        let object = SavedObject {
            unsaved: why_left_out.unwrap_or_default().into(),
            manager: manager.as_deref().unwrap_or(program).chars().take(128).collect(),
            is_apply: info.verb == Verb::Patch && is_apply(headers),
            ..SavedObject::at(target)
        };
        Some(Self {
            mode,
            object,
            is_create,
            stated_version: stated.resource_version,
            names_its_manager: manager.is_some(),
            user_agent: cx.record.user_agent.clone(),
            headers: headers.clone(),
            body_bytes: body.len(),
        })
    }

    pub fn is_scale(&self) -> bool {
        self.object.subresource == "scale"
    }
}

/// `None` if the policy leaves the object out.
pub fn mode_for(cx: &Exchange, target: Resource<'_>) -> Option<Mode> {
    let types = cx.record.notes.lock().types.clone();
    cx.policy().rules.undo.mode_for(Subject { target, types: types.as_deref(), ..cx.subject() })
}

/// The name in a create, or the labels and version in an update. A large body is decoded on another thread.
async fn stated(verb: Verb, subresource: &str, headers: &HeaderMap, body: &Bytes) -> Metadata {
    if verb == Verb::Patch {
        return Metadata::default();
    }
    let (encoding, subresource, headers, bytes) =
        (Encoding::of(headers), subresource.to_owned(), headers.clone(), body.clone());
    let decode = move || match verb {
        Verb::Create => {
            Metadata { name: created_name(encoding, bytes).unwrap_or_default(), ..Metadata::default() }
        }
        _ => Change::read(verb, &subresource, &headers, &bytes).stated.unwrap_or_default(),
    };
    if body.len() <= cheap_size(encoding) {
        decode()
    } else {
        tokio::task::spawn_blocking(decode).await.unwrap_or_default()
    }
}

/// kubectl and helm would rather have protobuf, and take JSON. They then need not wait, at their end, while the
/// object is read back.
pub fn prefer_json(cx: &Exchange, headers: &mut HeaderMap) {
    let accepted = header_text(headers, ACCEPT);
    let takes_json =
        !accepted.contains("as=") && accepted.split(',').skip(1).any(|it| it.trim() == ACCEPT_JSON);
    if takes_json && cx.command(headers).is_some() {
        headers.insert(ACCEPT, HeaderValue::from_static(ACCEPT_JSON));
    }
}
