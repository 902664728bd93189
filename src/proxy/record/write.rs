//! Which writes are recorded, and what their requests say of them.

use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Request};

use crate::cluster::body::Body;
use crate::k8s::caller::header_text;
use crate::k8s::change::Change;
use crate::k8s::encoding::{Encoding, is_apply};
use crate::k8s::object::{ACCEPT_JSON, created_name};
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
    pub is_by_helm: bool,
    pub headers: HeaderMap,
    pub body_bytes: usize,
}

/// Events and Leases are written all the time, and nobody regrets one.
pub fn is_recorded_type(target: Resource<'_>) -> bool {
    !target.resource.is_empty() && !target.is_event() && !target.is("coordination.k8s.io", "leases")
}

impl Write {
    /// Call it below the rules, which have read the body and told a true dry run.
    pub fn of(cx: &Exchange, request: &Request<Body>) -> Option<Self> {
        let (info, target, headers) = (cx.info(), cx.subject().target, request.headers());
        let is_create = info.action == Action::Write && info.verb == Verb::Create && target.name.is_empty();
        if !(is_create || info.is_update() && matches!(target.subresource, "" | "scale")) {
            return None;
        }
        let (is_dry_run, types) = {
            let notes = cx.record.notes.lock();
            (notes.dry_run, notes.types.clone())
        };
        let body = request.body().as_full().filter(|_| !is_dry_run)?;
        let name = if is_create { created_name(Encoding::of(headers), body.clone()) } else { None };
        let target = Resource { name: name.as_deref().unwrap_or(target.name), ..target };
        let undo = &cx.policy().rules.undo;
        let mode = undo.mode_for(Subject { target, types: types.as_deref(), ..cx.subject() })?;
        let stated =
            (info.verb == Verb::Update).then(|| Change::read(info.verb, target.subresource, headers, body));
        let stated = stated.and_then(|change| change.stated).unwrap_or_default();
        // These marks are part of an uninstall, whose deletes save the record as it was before them.
        let status = stated.labels.get("status").map(String::as_str);
        if helm::is_record(target) && matches!(status, Some(helm::UNINSTALLING | helm::UNINSTALLED)) {
            return None;
        }
        let is_secret = target.is("", "secrets") || helm::is_record(target);
        let is_left_out = is_secret && !undo.settings.saves_secrets(cx.cluster.store.has_its_key_inside());
        // The apiserver's own default.
        let program = cx.record.user_agent.split('/').next().unwrap_or_default();
        let manager =
            query::first(request.uri().query().unwrap_or(""), "fieldManager").filter(|it| !it.is_empty());
        let object = SavedObject {
            unsaved: if is_left_out { "undo.secrets is off".into() } else { String::new() },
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
            is_by_helm: cx.record.user_agent.starts_with(helm::AGENT),
            headers: headers.clone(),
            body_bytes: body.len(),
        })
    }

    pub fn is_scale(&self) -> bool {
        self.object.subresource == "scale"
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
