//! Where a list looks, and what it finds.

use std::sync::Arc;

use crate::cluster::client::Failure;
use crate::k8s::graph::Item;

/// What to list of a type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    In(String),
    Everywhere,
    /// Everywhere but in this namespace, if it is not empty. Only the objects that have an owner are kept.
    OwnedOutside(String),
}

/// The objects of one type, or why they cannot be had.
pub type Items = Result<Arc<[Arc<Item>]>, Failure>;

impl Place {
    /// Empty for all.
    pub fn namespace(&self) -> &str {
        match self {
            Self::In(namespace) => namespace,
            Self::Everywhere | Self::OwnedOutside(_) => "",
        }
    }
}
