//! Which latches a change of a sidecar's policy would leave behind. It does no I/O.
//!
//! A latch is kept under its limit's name, in the pod or in a Lease. A fleet's policy can change either with nobody
//! asking for a reset: it makes a limit shared, or takes its name, so that the namespace's own becomes `NAME.own`.

use crate::policy::floor::RENAMED;
use crate::policy::rules::limit::Limit;

/// If the latch of `from` is shut, that of `to` must be.
pub struct Move {
    pub from: Limit,
    pub to: Limit,
}

pub fn is_in_lease_with_latch(limit: &Limit) -> bool {
    limit.shared && limit.latch
}

pub fn between(before: &[Limit], now: &[Limit]) -> Vec<Move> {
    let mut moves = Vec::new();
    for to in now.iter().filter(|limit| limit.latch) {
        let is_kept_elsewhere = |from: &Limit| (from.shared, from.each) != (to.shared, to.each);
        let namesake = before.iter().find(|from| from.name == to.name);
        let mut sources: Vec<_> =
            namesake.filter(|from| is_kept_elsewhere(from)).cloned().into_iter().collect();
        if namesake.is_none() && to.shared {
            // Before the sidecar restarted, it may have counted this one alone.
            sources.push(Limit { shared: false, each: None, ..to.clone() });
        }
        // Before this pod's time, the namespace may have had the Lease of the name that is now the floor's.
        let floors = now.iter().find(|floors| to.name.strip_suffix(RENAMED) == Some(&floors.name));
        if let Some(floors) =
            floors.filter(|floors| before.is_empty() && to.shared && !is_in_lease_with_latch(floors))
        {
            sources.push(Limit { name: floors.name.clone(), ..to.clone() });
        }
        if !before.contains(to) {
            let is_renamed = |from: &&Limit| {
                !now.contains(from) && Limit { name: to.name.clone(), ..(*from).clone() } == *to
            };
            sources.extend(before.iter().filter(is_renamed).cloned());
        }
        moves.extend(sources.into_iter().filter(|from| from.latch).map(|from| Move { from, to: to.clone() }));
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a limit's name, and its other keys.
    fn limits(lines: &str) -> Vec<Limit> {
        let list: String = lines.lines().map(|line| format!("{{latch: true, name: {line}}},")).collect();
        let text = format!("rules: {{deleteBudget: {{limits: [{list}]}}}}");
        crate::policy::read::from_bytes(text.as_bytes()).unwrap().rules.delete_budget.settings.limits
    }

    #[test]
    fn a_latch_moves_only_if_its_limit_has_a_new_place_or_a_new_name() {
        for (before, now, expected) in [
            ("a, max: 1", "a, max: 2", ""),
            ("a, max: 1", "a, max: 1\nb, max: 1", ""),
            ("a, max: 1", "b, max: 2", ""),
            ("a, max: 1", "a, max: 1, shared: true", "a>a"),
            ("a, max: 1, each: workload", "a, max: 1, shared: true", "a>a"),
            ("", "a, max: 1, shared: true", "a>a"),
            ("a, max: 1", "a, max: 5, each: workload\na.own, max: 1", "a>a a>a.own"),
            ("", "a, max: 5\na.own, max: 1, shared: true", "a.own>a.own a>a.own"),
            ("a, max: 5\na.own, max: 1", "a, max: 1", "a.own>a"),
        ] {
            let moves = between(&limits(before), &limits(now));
            let told: Vec<_> = moves.iter().map(|it| format!("{}>{}", it.from.name, it.to.name)).collect();
            assert_eq!(told.join(" "), expected, "{before} to {now}");
        }
    }
}
