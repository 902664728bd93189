//! What the store shows of a budget when no proxy runs.

use crate::policy::rules::units::Period;

/// All that the store holds on a cluster, for when there is no policy to ask.
#[derive(Default)]
pub struct Summary {
    pub limits: Vec<Remembered>,
    /// The report of a loss of its state, until its limits have been stored again and reset.
    pub damage: Option<String>,
}

/// A limit as a policy last defined it. Only the name is known if a migration or a reset made its row.
pub struct Remembered {
    pub name: String,
    pub max: Option<u32>,
    pub per: Option<Period>,
    pub used: usize,
    pub latched: bool,
}
