//! What an entry says of the places where a delete's impact could not be seen.

use std::collections::BTreeSet;

use crate::k8s::impact::{Link, Unknown};

/// Aggregated APIs that by their definition have nothing to delete, and are the ones most often down.
const METRICS: [&str; 3] = ["metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"];

/// Phrases, from the gravest to the least.
#[derive(Debug, Default)]
pub struct Unseen {
    /// Objects may go unsaved. The caller is warned or refused, and the entry is partial.
    pub failures: BTreeSet<String>,
    /// Something is likely to go that the caller may never read. The entry is partial.
    pub gaps: Vec<String>,
    /// An API is down or forbidden, and nothing suggests that it has a dependent. The entry is whole.
    pub notes: Vec<String>,
}

impl Unseen {
    pub fn of(unknowns: &[Unknown]) -> Self {
        let (mut unseen, mut unread) = (Self::default(), BTreeSet::new());
        let (mut forbidden, mut down) = (BTreeSet::new(), BTreeSet::new());
        for unknown in unknowns.iter().filter(|unknown| !METRICS.contains(&unknown.resource().group)) {
            let what = unknown.what.as_str();
            match (unknown.link, unknown.is_forbidden) {
                (Link::Owned | Link::Token, true) if unknown.lasts => _ = forbidden.insert(what),
                (Link::Owned, true) => {
                    _ = unread.insert(format!("{what} may have gone too: {}", unknown.why))
                }
                _ if !unknown.is_a_lasting_gap() => {
                    unseen.failures.insert(format!("{what} cannot be listed ({})", unknown.why));
                }
                (Link::Owned, false) => _ = down.insert(what),
                _ => _ = unread.insert(format!("{what} could not be read ({})", unknown.why)),
            }
        }
        unseen.gaps.extend(unread);
        unseen.notes.extend(forbidden.first().map(|first| match forbidden.len() {
            1 => format!("{first} may not be listed, and were not searched for dependents"),
            count => format!(
                "{count} types, such as {first}, may not be listed, and were not searched for dependents"
            ),
        }));
        unseen
            .notes
            .extend(down.iter().map(|what| format!("{what} was down, and was not searched for dependents")));
        unseen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_api_that_is_down_or_forbidden_makes_an_entry_partial_only_if_something_is_likely_to_go_there() {
        for (what, link, why, lasts, expected) in [
            ("a.io/v1", Link::Owned, "it fails discovery", true, [0, 0, 1]),
            ("a.io/v1", Link::Contained, "it fails discovery", true, [1, 0, 0]),
            ("metrics.k8s.io/v1beta1", Link::Contained, "it fails discovery", true, [0, 0, 0]),
            ("as.a.io", Link::Owned, "the lookup got 503", true, [0, 0, 1]),
            ("as.a.io", Link::Owned, "not allowed", true, [0, 0, 1]),
            ("as.a.io", Link::Owned, "not allowed", false, [0, 1, 0]),
            ("as.a.io", Link::Contained, "not allowed", true, [1, 0, 0]),
            ("persistentvolumes", Link::Volume, "not allowed", true, [0, 1, 0]),
            ("as.a.io", Link::Owned, "no answer", false, [1, 0, 0]),
        ] {
            let unknown = Unknown {
                kind: None,
                what: what.into(),
                namespace: "n".into(),
                link,
                why: why.into(),
                lasts,
                is_forbidden: why == "not allowed",
            };
            let Unseen { failures, gaps, notes } = Unseen::of(&[unknown]);
            assert_eq!([failures.len(), gaps.len(), notes.len()], expected, "{what}, {link:?}, {why}");
        }
    }
}
