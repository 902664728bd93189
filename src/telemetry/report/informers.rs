//! Which programs have a watch open on all of a type.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::request::Call;
use crate::k8s::body::hash::quick_hash;
use crate::k8s::request::Verb;

/// How many are open, by [`key`]. Each entry stands for an open request, which bounds them.
#[derive(Default)]
pub struct Informers(HashMap<u64, u32>);

/// The parts of one program often add their own names to its User-Agent, and have accounts of their own.
fn key(call: &Call<'_>, namespace: &str) -> u64 {
    let program = call.user_agent.split('/').next();
    quick_hash((call.context, program, call.target.group, call.target.resource, namespace))
}

fn is_one(call: &Call<'_>) -> bool {
    call.info.verb == Verb::Watch
        && call.succeeded()
        && call.target.name.is_empty()
        && call.asked.label_selector.is_empty()
        && call.asked.field_selector.is_empty()
}

impl Informers {
    pub fn answered(&mut self, call: &Call<'_>) {
        if is_one(call) {
            *self.0.entry(key(call, call.target.namespace)).or_default() += 1;
        }
    }

    pub fn ended(&mut self, call: &Call<'_>) {
        if is_one(call)
            && let Entry::Occupied(mut open) = self.0.entry(key(call, call.target.namespace))
        {
            *open.get_mut() -= 1;
            if *open.get() == 0 {
                open.remove();
            }
        }
    }

    /// Whether the sender's program is being told of each change to what this request names.
    pub fn cover(&self, call: &Call<'_>) -> bool {
        !self.0.is_empty() && ["", call.target.namespace].iter().any(|it| self.0.contains_key(&key(call, it)))
    }
}
