//! A transparent proxy for the Kubernetes apiserver that makes deletes safe.
//!
//! The product is the `kubepawl` command. This library exists so that the binary stays thin;
//! `docs/architecture.md` describes the modules.

mod admin;
mod app;
mod body;
mod budget;
mod cache;
mod cli;
mod crypto;
mod escape;
mod fleet;
mod frame;
mod grants;
mod history;
mod impact;
mod injector;
mod k8s;
mod manifest;
mod policy;
mod proxy;
mod rules;
mod seen;
mod server;
mod spelled;
mod state;
mod store;
mod telemetry;
mod turn;
mod undo;
mod upstream;
mod why;

pub use cli::main;
