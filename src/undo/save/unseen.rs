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
    /// The caller may never look there. The entry is partial.
    pub gaps: Vec<String>,
    /// An API is down, and nothing suggests that it has a dependent. The entry is whole.
    pub notes: Vec<String>,
}

impl Unseen {
    pub fn of(unknowns: &[Unknown]) -> Self {
        let (mut unseen, mut unsearched, mut down) = (Self::default(), BTreeSet::new(), BTreeSet::new());
        for unknown in unknowns.iter().filter(|unknown| !METRICS.contains(&unknown.resource().group)) {
            if !unknown.is_a_lasting_gap() {
                unseen.failures.insert(format!("{} cannot be listed ({})", unknown.what, unknown.why));
            } else if unknown.link == Link::Owned && !unknown.is_forbidden {
                down.insert(unknown.what.as_str());
            } else {
                unsearched.insert(unknown.what.as_str());
            }
        }
        unseen.gaps.extend(unsearched.first().map(|first| {
            format!("{} types, such as {first}, could not be searched for dependents", unsearched.len())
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
    fn an_api_that_is_down_makes_an_entry_partial_only_if_the_delete_empties_it() {
        for (what, link, why, lasts, expected) in [
            ("a.io/v1", Link::Owned, "it fails discovery", true, [0, 0, 1]),
            ("a.io/v1", Link::Contained, "it fails discovery", true, [1, 0, 0]),
            ("metrics.k8s.io/v1beta1", Link::Contained, "it fails discovery", true, [0, 0, 0]),
            ("as.a.io", Link::Owned, "the lookup got 503", true, [0, 0, 1]),
            ("as.a.io", Link::Owned, "not allowed", true, [0, 1, 0]),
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
