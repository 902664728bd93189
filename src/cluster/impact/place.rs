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
    /// Of Secrets, the service accounts' tokens in this namespace.
    TokensIn(String),
}

/// The objects of one type, or why they cannot be had.
pub type Items = Result<Arc<[Arc<Item>]>, Failure>;

pub const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";

impl Place {
    /// Where the dependents of an object in this namespace, or in none, can be.
    pub fn of_dependents(namespace: &str) -> Self {
        if namespace.is_empty() { Self::OwnedOutside(String::new()) } else { Self::In(namespace.into()) }
    }

    /// Empty for all.
    pub fn namespace(&self) -> &str {
        match self {
            Self::In(namespace) | Self::TokensIn(namespace) => namespace,
            Self::Everywhere | Self::OwnedOutside(_) => "",
        }
    }
}
