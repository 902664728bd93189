//! Sends a request that the rules have let through, and settles the budget and the history by its answer.

use http::StatusCode;
use serde_json::value::RawValue;

use super::gather::gatherer::Gatherer;
use super::preconditions::Judged;
use super::{effect, force, pins, save};
use crate::cluster::body::Body;
use crate::cluster::impact::Lock;
use crate::k8s::object::Metadata;
use crate::policy::rules::facts::{Facts, Found};
use crate::policy::rules::request::Request;
use crate::proxy::budget::limits::Reservation;
use crate::proxy::exchange::{Exchange, Handler, Reply};
use crate::proxy::pins::Pin;

/// A request that the rules have let through.
pub struct Passed {
    pub asked: Request,
    /// With the rules' edits.
    pub sent: Request,
    /// Its body, if that is a stream that the rules do not read.
    pub unread: Option<Body>,
    pub facts: Facts,
    pub judged: Judged,
    pub pin: Option<Pin>,
    pub reservation: Option<Reservation>,
    pub saved: Option<save::Pending>,
    pub lock: Option<Lock>,
    /// What earlier attempts have deleted of a collection.
    pub items: Vec<Box<RawValue>>,
}

pub enum Sent {
    Answered(Reply),
    /// It met a conflict, perhaps because what was judged has changed.
    Outdated {
        conflict: Reply,
        items: Vec<Box<RawValue>>,
    },
}

impl Passed {
    /// Whether there is work to do after the answer, even if the caller hangs up.
    pub fn must_be_settled(&self) -> bool {
        self.reservation.is_some()
            || self.saved.is_some()
            || self.lock.is_some()
            || force::was_clamped(&self.asked, &self.sent)
    }

    pub async fn send(self, inner: &impl Handler, cx: &Exchange) -> Sent {
        let Self { asked, sent, unread, facts, judged, pin, reservation, saved, lock, mut items } = self;
        let mut reply = judged.send(inner, cx, &sent, unread, &mut items).await;
        if let Some(lock) = lock.as_ref().filter(|_| sent.info.removal().is_none()) {
            let (locks, target) = (&cx.cluster.inventory.locks, sent.subject().target);
            locks.note_attached(&target.type_name());
            if lock.access.owners.is_some() && !effect::is_nothing(&reply, None) {
                locks.note_linked(&target.type_name(), target.namespace);
            }
        }
        drop(lock);
        let (gatherer, was_clamped) = (Gatherer::new(cx, &sent), force::was_clamped(&asked, &sent));
        if reservation.is_some() || saved.is_some() || was_clamped {
            let deleted = effect::deleted(&gatherer, &facts, &mut reply).await;
            if let Some(reservation) = reservation {
                // Without versions, or the rule would take one from an older lookup for a failed precondition.
                let gone = deleted
                    .iter()
                    .map(|object| Metadata { resource_version: String::new(), ..object.clone() });
                let members = Facts { members: Found::Yes(gone.collect()), ..Facts::default() };
                let charge = cx.policy().rules.decide(&sent, &members).charge;
                cx.cluster
                    .budget
                    .settle(reservation, &charge.map_or(Vec::new(), |charge| charge.claims))
                    .await;
            }
            if let Some(saved) = saved {
                saved.settle(cx, &deleted).await;
            }
            if was_clamped && reply.as_ref().is_ok_and(|response| response.status().is_success()) {
                force::carry_through(cx, &sent, &facts, &deleted).await;
            }
        }
        let is_conflict = reply.as_ref().is_ok_and(|response| response.status() == StatusCode::CONFLICT);
        if is_conflict && judged.may_explain_conflict(&gatherer).await {
            return Sent::Outdated { conflict: reply, items };
        }
        Sent::Answered(async { pins::note_answer(cx, &asked, &sent, &facts, pin, reply?).await }.await)
    }
}
