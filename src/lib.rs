//! A transparent proxy for the Kubernetes apiserver that makes deletes safe.
//!
//! The product is the `kubepawl` command. This library exists so that the binary stays thin;
//! `docs/architecture.md` describes the modules.

mod admin;
mod app;
mod cli;
mod cluster;
mod fleet;
mod k8s;
mod policy;
mod proxy;
mod store;
mod telemetry;
mod text;
mod undo;
mod why;

pub use cli::main;
