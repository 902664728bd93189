//! What goes, as a tree of about a screen or two however many objects it has.

use std::collections::{BTreeMap, HashMap};

use crate::k8s::catalog::spoken;
use crate::k8s::discovery::NAMESPACES;
use crate::k8s::impact::{Gone, Link, counts_by_kind, in_words};

/// More siblings of one type than this are folded into a line.
const MAX_SIBLINGS: usize = 3;
/// The most objects that are named without being guarded.
const MAX_NAMED: usize = 40;
/// The most guarded objects that are named, of one type and in all.
const MAX_GUARDED_OF_TYPE: usize = 10;
const MAX_GUARDED: usize = 40;
/// Below this level everything is folded.
const MAX_DEPTH: usize = 10;
/// The most items of a list in words, and the most folded lines under one object.
const MAX_LISTED: usize = 8;

/// One object that goes, and what is to be said of it.
pub struct Row<'a> {
    pub gone: &'a Gone,
    pub is_certain: bool,
    pub guards: Vec<&'a str>,
}

/// The rows, each under the object whose deletion removes it.
struct Tree<'a> {
    rows: &'a [Row<'a>],
    /// The children of each row, by resource type.
    children: Vec<BTreeMap<&'a str, Vec<usize>>>,
    /// Whether each row gets a line of its own. The others are folded into counts.
    is_named: Vec<bool>,
}

/// A line under an object.
enum Branch {
    Named(usize),
    Folded(String),
}

/// The first row is the root, and each other comes after its cause.
pub fn lines(rows: &[Row<'_>]) -> Vec<String> {
    let mut tree =
        Tree { rows, children: vec![BTreeMap::new(); rows.len()], is_named: vec![false; rows.len()] };
    for (index, Row { gone, .. }) in rows.iter().enumerate() {
        if let Some(cause) = gone.cause {
            tree.children[cause].entry(&gone.item.kind.name).or_default().push(index);
        }
    }
    tree.name_the_guarded();
    tree.name_the_few();
    let mut lines = vec![tree.label(0)];
    tree.draw(0, "", &mut lines);
    lines
}

/// Keeps the first few items, and replaces the rest with "N more `what`".
pub fn abbreviated(mut all: Vec<String>, what: &str) -> Vec<String> {
    if all.len() > MAX_LISTED + 1 {
        let more = all.drain(MAX_LISTED..).count();
        all.push(format!("{more} more {what}"));
    }
    all
}

impl Tree<'_> {
    /// The row and those above it, unless it lies too deep.
    fn path(&self, index: usize) -> Option<Vec<usize>> {
        let upward = std::iter::successors(Some(index), |index| self.rows[*index].gone.cause);
        Some(upward.take(MAX_DEPTH + 1).collect::<Vec<_>>()).filter(|path| path.len() <= MAX_DEPTH)
    }

    /// The types take turns, so that a thousand of one do not hide the only one of another.
    fn name_the_guarded(&mut self) {
        let (mut counts, mut turns) = (HashMap::new(), Vec::new());
        for (index, row) in self.rows.iter().enumerate().filter(|(_, row)| !row.guards.is_empty()) {
            let count = counts.entry(&row.gone.item.kind.name).or_insert(0);
            if let Some(path) = self.path(index).filter(|_| *count < MAX_GUARDED_OF_TYPE) {
                *count += 1;
                turns.push((*count, path));
            }
        }
        turns.sort_by_key(|(turn, _)| *turn);
        for index in turns.into_iter().take(MAX_GUARDED).flat_map(|(_, path)| path) {
            self.is_named[index] = true;
        }
    }

    /// Names the children of named rows where few are of one type, until `MAX_NAMED` is used up.
    fn name_the_few(&mut self) {
        let mut left = MAX_NAMED;
        for index in 0..self.rows.len() {
            let has_room = self.path(index).is_some_and(|path| path.len() < MAX_DEPTH);
            if !(has_room && (index == 0 || self.is_named[index])) {
                continue;
            }
            for alike in self.children[index].values() {
                if alike.len() <= MAX_SIBLINGS.min(left) {
                    left -= alike.len();
                    alike.iter().for_each(|child| self.is_named[*child] = true);
                }
            }
        }
    }

    fn draw(&self, index: usize, indent: &str, lines: &mut Vec<String>) {
        let branches = self.branches(index);
        for (place, branch) in branches.iter().enumerate() {
            let (fork, stem) =
                if place + 1 == branches.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            match branch {
                Branch::Folded(text) => lines.push(format!("{indent}{fork}{text}")),
                Branch::Named(child) => {
                    lines.push(format!("{indent}{fork}{}", self.label(*child)));
                    self.draw(*child, &format!("{indent}{stem}"), lines);
                }
            }
        }
    }

    /// The named children, and then the others by type, the most numerous first.
    fn branches(&self, index: usize) -> Vec<Branch> {
        let (mut branches, mut folds) = (Vec::new(), Vec::new());
        for alike in self.children[index].values() {
            let (named, folded): (Vec<usize>, Vec<usize>) =
                alike.iter().partition(|child| self.is_named[**child]);
            if let Some(first) = folded.first() {
                let counted = self.rows[*first].gone.item.kind.counted(folded.len());
                folds.push((
                    if named.is_empty() { counted } else { counted.replacen(' ', " more ", 1) },
                    folded,
                ));
            }
            branches.extend(named.into_iter().map(Branch::Named));
        }
        folds.sort_by_key(|(_, folded)| std::cmp::Reverse(folded.len()));
        if folds.len() > MAX_LISTED + 1 {
            let types = folds.len() - MAX_LISTED;
            let rest: Vec<_> = folds.drain(MAX_LISTED..).flat_map(|(_, folded)| folded).collect();
            folds.push((format!("{} objects of {types} other types", rest.len()), rest));
        }
        branches.extend(folds.into_iter().map(|(text, folded)| Branch::Folded(self.fold(text, folded))));
        branches
    }

    /// Adds to `text` what goes with the folded rows.
    fn fold(&self, mut text: String, mut all: Vec<usize>) -> String {
        let (own, mut next) = (all.len(), 0);
        while let Some(&index) = all.get(next) {
            all.extend(self.children[index].values().flatten());
            next += 1;
        }
        let below = counts_by_kind(all[own..].iter().map(|index| &*self.rows[*index].gone.item.kind));
        if !below.is_empty() {
            text += &format!(", with {}", in_words(abbreviated(below, "types")));
        }
        let count =
            |is_one: fn(&Row<'_>) -> bool| all.iter().filter(|index| is_one(&self.rows[**index])).count();
        text += match count(|row| row.gone.link == Link::Volume) {
            0 => "",
            1 => " (the volume's data is erased)",
            _ => " (the volumes' data is erased)",
        };
        let racing = count(|row| !row.is_certain);
        if racing > 0 {
            text += &format!(" ({racing} may stay)");
        }
        match count(|row| !row.guards.is_empty()) {
            0 => text,
            guarded => format!("{text}  [{guarded} guarded]"),
        }
    }

    fn label(&self, index: usize) -> String {
        let Row { gone, is_certain, guards } = &self.rows[index];
        let (mut text, namespace) = (spoken(gone.item.resource()), &gone.item.metadata.namespace);
        let above = gone.cause.map(|cause| &self.rows[cause].gone.item);
        let implied = above
            .map(|it| if it.kind.name == NAMESPACES { &it.metadata.name } else { &it.metadata.namespace });
        if !namespace.is_empty() && implied != Some(namespace) {
            text += &format!(" -n {namespace}");
        }
        if gone.link == Link::Volume {
            text += " (its data is erased)";
        }
        if !is_certain {
            text += " (may stay)";
        }
        if !guards.is_empty() {
            text += &format!("  [guarded: {}]", guards.join(", "));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::k8s::discovery::Kind;
    use crate::k8s::graph::Item;
    use crate::k8s::object::Metadata;

    /// `describe` gives each object's kind, its cause, and whether it is guarded. A `Racer` may stay.
    fn drawn(count: usize, describe: impl Fn(usize) -> (String, usize, bool)) -> Vec<String> {
        let gone = |index: usize| {
            let (kind, cause, _) = describe(index);
            let kind_is_volume = kind == "Volume";
            let plural = format!("{}s", kind.to_lowercase());
            let kind = Arc::new(Kind { name: plural.clone(), plural, kind, ..Kind::default() });
            let metadata = Metadata { name: format!("o{index}"), ..Metadata::default() };
            Gone {
                item: Item { kind, metadata }.into(),
                link: if kind_is_volume { Link::Volume } else { Link::Owned },
                cause: (index > 0).then_some(cause),
            }
        };
        let all: Vec<_> = (0..count).map(gone).collect();
        let row = |(index, gone)| Row {
            gone,
            is_certain: describe(index).0 != "Racer",
            guards: vec!["g"; describe(index).2.into()],
        };
        lines(&all.iter().enumerate().map(row).collect::<Vec<_>>())
    }

    #[test]
    fn like_siblings_fold_and_a_guarded_object_among_them_keeps_its_name() {
        let describe = |index| match index {
            0..=100 => ("Set".into(), 0, false),
            _ => ("Item".into(), index % 100 + 1, index == 9_999),
        };
        let expected = [
            "sets/o0",
            "├─ sets/o100",
            "│  ├─ items/o9999  [guarded: g]",
            "│  └─ 98 more Items",
            "└─ 99 more Sets, with 9800 Items",
        ];
        assert_eq!(drawn(10_000, describe), expected);
    }

    #[test]
    fn a_fold_hides_neither_erased_data_nor_a_race() {
        let describe = |index| match index {
            0..=4 => ("Claim".into(), 0, false),
            5..=7 => ("Volume".into(), index - 4, false),
            _ => ("Racer".into(), 0, false),
        };
        let expected = [
            "claims/o0",
            "├─ 5 Racers (5 may stay)",
            "└─ 4 Claims, with 3 Volumes (the volumes' data is erased)",
        ];
        assert_eq!(drawn(13, describe), expected);
    }

    #[test]
    fn ten_thousand_objects_of_any_shape_take_few_lines_and_every_guarded_one_is_counted() {
        for (fan, types, every) in [(1, 1, 1), (2, 1, 7), (3, 2, 999), (10_000, 300, 3), (10_000, 5_000, 1)] {
            let describe = |index: usize| {
                (format!("T{}x", index % types), index.saturating_sub(1) / fan, index.is_multiple_of(every))
            };
            let lines = drawn(10_000, describe);
            let guarded = |line: &String| match line.rsplit_once('[') {
                Some((_, mark)) => mark.trim_end_matches(" guarded]").parse().unwrap_or(1),
                None => 0,
            };
            assert_eq!(lines.iter().map(guarded).sum::<usize>(), 10_000_usize.div_ceil(every));
            assert!(lines.len() <= 200 && lines.iter().all(|it| it.chars().count() <= 160), "{lines:#?}");
        }
    }
}
