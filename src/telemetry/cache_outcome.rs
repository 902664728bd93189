//! Where the answer to a cacheable request came from.

use crate::text::keyword::keywords;

keywords!(CacheOutcome {
    Hit = "hit",
    /// It waited for another request's fetch.
    Shared = "shared",
    /// The apiserver answered 304.
    Revalidated = "revalidated",
    Miss = "miss",
    Bypass = "bypass",
    LastKnownGood = "last_known_good",
    ProbeHit = "probe_hit",
});
