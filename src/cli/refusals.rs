//! Tells the person of refusals, since helm, OpenTofu, scripts and agents hide their errors.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::output;
use crate::policy::rules::decision::Outcome;
use crate::proxy::enforce::asking::DECLINED;
use crate::telemetry::activity::{Activity, Counts, MAX_REFUSALS};

/// A program that is refused for each of many objects must not flood the terminal.
const MAX_TOLD: usize = 1000;

/// The refusals of one `run` that have been printed.
#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<HashSet<String>>>);

impl Refusals {
    /// From now on, prints each different one before its caller gets it.
    pub fn tell_at_once(&self, activity: &Activity) {
        let refusals = self.clone();
        _ = activity.on_refusal.set(Box::new(move |refusal| refusals.tell(refusal)));
    }

    /// Prints the first few, but for those that are told and cannot have been drawn over since.
    pub fn repeat(&self, counts: &Counts, may_be_drawn_over: bool) {
        if may_be_drawn_over {
            self.0.lock().clear();
        }
        counts.refusals.iter().for_each(|refusal| self.tell(refusal));
        if counts.refusals.len() == MAX_REFUSALS {
            let refused = counts.decisions.iter().filter(|((_, outcome), _)| *outcome == Outcome::Refused);
            output::note(&format!("{} refusals in all", refused.map(|(_, count)| count).sum::<u64>()));
        }
    }

    fn tell(&self, refusal: &str) {
        let mut told = self.0.lock();
        if !refusal.ends_with(DECLINED) && told.len() < MAX_TOLD && told.insert(refusal.into()) {
            output::note(&format!("refused: {refusal}"));
        }
    }
}
