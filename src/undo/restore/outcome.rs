//! What became of one object.

use super::compare::Difference;

/// Whether an object is back.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Fate {
    #[default]
    Restored,
    /// It never went, or one just like it has its name.
    AlreadyThere,
    /// Another object has its name, and differs from it.
    Replaced,
    LeftToController,
    /// A change will have the cluster remove it, and that has yet to happen.
    NotGone,
    /// It is a finished Job that the cluster would have removed by now.
    Expired,
    /// It cannot be brought back, for this reason.
    Lost(String),
    /// Another try may bring it back.
    Failed(String),
}

/// A way in which an object is not as it was, in words.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub text: String,
    /// JSON pointers. The differences under them need no line of their own.
    pub explains: Vec<String>,
}

/// All that is to be reported of an object.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub fate: Fate,
    pub changes: Vec<Change>,
    pub differences: Vec<Difference>,
}

impl Change {
    pub fn new(text: impl Into<String>, explains: &[&str]) -> Self {
        Self { text: text.into(), explains: explains.iter().map(|pointer| (*pointer).into()).collect() }
    }
}

impl Outcome {
    pub fn of(fate: Fate) -> Self {
        Self { fate, ..Self::default() }
    }

    /// The changes, and then the differences that none of them explains.
    pub fn phrases(&self) -> Vec<String> {
        let is_explained = |difference: &&Difference| {
            self.changes
                .iter()
                .flat_map(|change| &change.explains)
                .any(|pointer| difference.is_under(pointer))
        };
        let others = self.differences.iter().filter(|it| !is_explained(it)).map(Difference::to_string);
        self.changes.iter().map(|change| change.text.clone()).chain(others).collect()
    }
}
