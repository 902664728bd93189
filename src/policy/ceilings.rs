//! Holds a policy to the memory that its proxy has, since a sidecar that takes more is killed.

use super::Policy;
use super::rules::decision::Mode;
use super::rules::units::Size;

/// A save can double the history until older entries have made room, and SQLite's log can hold as much again.
const HISTORY_SHARE: u64 = 8;
const CACHE_SHARE: u64 = 4;
/// In place of a limit, for a history that is in memory: that memory is then the node's.
const ASSUMED_LIMIT: u64 = 256 << 20;

/// The most that each `maxBytes` may be.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ceilings {
    history: Option<Size>,
    cache: Option<Size>,
}

impl Ceilings {
    pub fn new(memory_limit: Option<u64>, is_history_in_memory: bool) -> Self {
        Self {
            history: is_history_in_memory
                .then(|| Size(memory_limit.unwrap_or(ASSUMED_LIMIT) / HISTORY_SHARE)),
            cache: memory_limit.map(|limit| Size(limit / CACHE_SHARE)),
        }
    }

    /// Returns a line on each change that the policy's author would not expect.
    pub fn apply(self, policy: &mut Policy) -> Vec<String> {
        let (undo, cache) = (&mut policy.rules.undo, &mut policy.cache.discovery);
        let is_cache_chosen = cache.max_bytes != Policy::default().cache.discovery.max_bytes;
        let mut notes = Vec::new();
        for (key, size, ceiling, matters) in [
            ("rules.undo", &mut undo.settings.max_bytes, self.history, undo.mode != Mode::Disabled),
            ("cache.discovery", &mut cache.max_bytes, self.cache, is_cache_chosen),
        ] {
            if let Some(ceiling) = ceiling.filter(|ceiling| ceiling.0 < size.0) {
                *size = ceiling;
                notes
                    .extend(matters.then(|| {
                        format!("{key}.maxBytes is held to {ceiling}, to fit the sidecar's memory")
                    }));
            }
        }
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_would_not_fit_is_lowered_and_told_if_it_was_asked_for() {
        let undo = "rules: {undo: {mode: enforce}}";
        for (limit, is_in_memory, text, expected) in [
            (Some(128 << 20), true, undo, "16Mi 32Mi 1"),
            (Some(128 << 20), true, "{}", "16Mi 32Mi 0"),
            (Some(128 << 20), false, undo, "1Gi 32Mi 0"),
            (None, true, undo, "32Mi 64Mi 1"),
            (Some(1 << 30), true, "cache: {discovery: {maxBytes: 1Gi}}", "128Mi 256Mi 1"),
            (Some(1 << 30), true, "rules: {undo: {mode: warn, maxBytes: 1Mi}}", "1Mi 64Mi 0"),
        ] {
            let mut policy = crate::policy::read::from_bytes(text.as_bytes()).unwrap();
            let notes = Ceilings::new(limit, is_in_memory).apply(&mut policy).len();
            let (history, cache) = (policy.rules.undo.settings.max_bytes, policy.cache.discovery.max_bytes);
            assert_eq!(format!("{history} {cache} {notes}"), expected, "{text}");
        }
    }
}
