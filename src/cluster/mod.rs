//! The way to a cluster, and what is asked of it: kubeconfigs, logins, the pool, the one client, discovery and impact.

pub mod body;
pub mod client;
pub mod crypto;
pub mod discovery;
pub mod exec;
pub mod impact;
pub mod pager;
pub mod upstream;
