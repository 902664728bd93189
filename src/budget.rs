//! The sliding windows and latches of the delete budget.
//!
//! A delete takes its place in every window before it is sent, under one lock, so concurrent deletes
//! cannot overrun a limit. It gives the place back only if it is known to have deleted nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::k8s::caller::digest;
use crate::k8s::request::Resource;
use crate::k8s::status::Status;
use crate::rules::delete_budget::{self, Standing};
use crate::rules::settings::Limit;
use crate::state::{self, Stored};

#[derive(Clone, Copy, Debug)]
pub struct Object {
    name: u128,
    uid: Option<u128>,
}

impl Object {
    pub fn new(target: &Resource<'_>, uid: Option<&str>) -> Self {
        let name = digest([target.group, target.resource, target.namespace, target.name].map(str::as_bytes));
        Self { name, uid: uid.map(|uid| digest([uid.as_bytes()])) }
    }
}

struct Spend {
    object: Object,
    at: Instant,
    /// Requests for this object that are in flight or went through.
    requests: usize,
}

#[derive(Default)]
struct Window {
    /// By serial number, so oldest first.
    spends: BTreeMap<u64, Spend>,
    latest: HashMap<u128, u64>,
}

/// `budget.json` in the state directory.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Latches {
    latched: BTreeSet<String>,
}

#[derive(Default)]
struct State {
    windows: HashMap<String, Window>,
    latches: Latches,
    serial: u64,
}

pub struct Budget {
    state: Mutex<State>,
    /// What is on disk. Held while writing.
    saved: Mutex<Latches>,
    file: PathBuf,
    /// What was wrong with the stored latches at start.
    pub damaged: Option<String>,
}

/// The places that one request took.
#[derive(Default)]
pub struct Reservation(Vec<(String, u64)>);

impl Budget {
    /// If the stored latches are damaged, every latching limit starts shut: any of them may have been.
    pub fn open(state_dir: &Path, limits: &[Limit]) -> anyhow::Result<Self> {
        let file = state_dir.join("budget.json");
        let (saved, latches, damaged) = match state::load::<Latches>(&file)? {
            Stored::Missing => Default::default(),
            Stored::Found(latches) => (latches.clone(), latches, None),
            Stored::Damaged(report) => {
                let latched =
                    limits.iter().filter(|limit| limit.latch).map(|limit| limit.name.clone()).collect();
                (Latches::default(), Latches { latched }, Some(report))
            }
        };
        let budget =
            Self { state: State { latches, ..State::default() }.into(), saved: saved.into(), file, damaged };
        budget.save().map(|()| budget)
    }

    pub fn standing(&self, limit: &Limit) -> Standing {
        self.state.lock().standing(limit)
    }

    /// Counts each limit's objects, and returns the refusal of the first that has no room. When
    /// `enforcing`, a refused request counts for nothing and may shut a latch: call [`Self::save`].
    pub fn reserve(
        &self,
        claims: &[(&Limit, Vec<Object>)],
        enforcing: bool,
    ) -> (Reservation, Option<Status>) {
        let mut state = self.state.lock();
        let mut refusal = None;
        for (limit, objects) in claims {
            let standing = state.standing(limit);
            let window = state.windows.entry(limit.name.clone()).or_default();
            let wanted = objects.iter().filter(|object| window.repeat_of(object).is_none()).count();
            if let Some(status) = delete_budget::check(limit, standing, wanted) {
                if enforcing && limit.latch && limit.max > 0 {
                    state.latches.latched.insert(limit.name.clone());
                }
                // A limit that stays shut says more than one that asks for a retry.
                refusal = refusal.filter(|first: &Status| first.retry_after.is_none()).or(Some(status));
            }
        }
        let mut reservation = Reservation::default();
        if refusal.is_none() || !enforcing {
            for (limit, objects) in claims {
                reservation
                    .0
                    .extend(objects.iter().map(|object| (limit.name.clone(), state.spend(limit, *object))));
            }
        }
        (reservation, refusal)
    }

    pub fn refund(&self, reservation: Reservation) {
        let mut state = self.state.lock();
        for (name, serial) in reservation.0 {
            let Some(window) = state.windows.get_mut(&name) else { continue };
            match window.spends.get_mut(&serial) {
                Some(spend) if spend.requests > 1 => spend.requests -= 1,
                _ => window.remove(serial),
            }
        }
    }

    /// Opens a limit's latch and empties its window. Says whether it was latched. It blocks on the disk.
    pub fn reset(&self, name: &str) -> anyhow::Result<bool> {
        let mut state = self.state.lock();
        state.windows.remove(name);
        let was_latched = state.latches.latched.remove(name);
        drop(state);
        self.save().map(|()| was_latched)
    }

    /// Stores the latches if they have changed. It blocks on the disk.
    pub fn save(&self) -> anyhow::Result<()> {
        let mut saved = self.saved.lock();
        let latches = self.state.lock().latches.clone();
        if latches != *saved {
            state::store(&self.file, &latches)?;
            *saved = latches;
        }
        Ok(())
    }
}

impl State {
    fn standing(&mut self, limit: &Limit) -> Standing {
        let window = self.windows.entry(limit.name.clone()).or_default();
        while let Some((&serial, _)) =
            window.spends.first_key_value().filter(|(_, spend)| spend.at.elapsed() >= limit.per.0)
        {
            window.remove(serial);
        }
        Standing {
            used: window.spends.len(),
            latched: limit.latch && self.latches.latched.contains(&limit.name),
            frees_in: limit.per.0.saturating_sub(
                window.spends.values().next().map_or_else(Default::default, |spend| spend.at.elapsed()),
            ),
        }
    }

    fn spend(&mut self, limit: &Limit, object: Object) -> u64 {
        self.serial += 1;
        let window = self.windows.entry(limit.name.clone()).or_default();
        let serial = window.repeat_of(&object).unwrap_or(self.serial);
        let spend = window.spends.entry(serial).or_insert(Spend { object, at: Instant::now(), requests: 0 });
        spend.requests += 1;
        spend.object.uid = spend.object.uid.or(object.uid);
        window.latest.insert(object.name, serial);
        serial
    }
}

impl Window {
    /// A namesake with another UID is another object.
    fn repeat_of(&self, object: &Object) -> Option<u64> {
        let serial = *self.latest.get(&object.name)?;
        self.spends
            .get(&serial)?
            .object
            .uid
            .zip(object.uid)
            .is_none_or(|(earlier, now)| earlier == now)
            .then_some(serial)
    }

    fn remove(&mut self, serial: u64) {
        if let Some(spend) = self.spends.remove(&serial)
            && self.latest.get(&spend.object.name) == Some(&serial)
        {
            self.latest.remove(&spend.object.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::units::Period;

    fn limit(max: u32, latch: bool) -> Limit {
        Limit { name: "pods".into(), scope: Default::default(), max, per: Period::seconds(60), latch }
    }

    fn delete(budget: &Budget, limit: &Limit, name: &str, uid: &str) -> (Reservation, u16) {
        let object = Object::new(&Resource { name, ..Resource::default() }, Some(uid));
        let (reservation, refusal) = budget.reserve(&[(limit, vec![object])], true);
        (reservation, refusal.map_or(200, |status| status.code.as_u16()))
    }

    #[test]
    fn repeats_and_refunds_do_not_count_but_a_namesake_does() {
        let (dir, limit) = (tempfile::tempdir().unwrap(), limit(1, false));
        let budget = Budget::open(dir.path(), &[]).unwrap();
        budget.refund(delete(&budget, &limit, "missing", "0").0);
        assert_eq!(delete(&budget, &limit, "a", "1").1, 200);
        let (repeat, code) = delete(&budget, &limit, "a", "1");
        budget.refund(repeat);
        assert_eq!((code, delete(&budget, &limit, "a", "2").1), (200, 429));
        assert_eq!(budget.standing(&Limit { per: Period::seconds(0), ..limit }).used, 0);
    }

    #[test]
    fn version_1_of_the_stored_latches_opens_and_damage_fails_shut() {
        for stored in [r#"{"version": 1, "latched": ["pods"]}"#, "{\"vers"] {
            let (dir, limit) = (tempfile::tempdir().unwrap(), limit(5, true));
            std::fs::write(dir.path().join("budget.json"), stored).unwrap();
            drop(Budget::open(dir.path(), std::slice::from_ref(&limit)).unwrap());
            let budget = Budget::open(dir.path(), &[]).unwrap();
            assert_eq!(delete(&budget, &limit, "a", "1").1, 403);
            assert!(budget.reset("pods").unwrap());
            assert_eq!(delete(&Budget::open(dir.path(), &[]).unwrap(), &limit, "a", "1").1, 200);
        }
    }
}
