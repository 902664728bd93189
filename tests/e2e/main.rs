//! The real binary, real clients and a real control plane. `make test` fetches what they need.
#![expect(clippy::unwrap_used, clippy::panic, reason = "in a test's helpers too, a panic is the failure")]

mod admin;
mod apply;
mod budget;
mod cache;
mod certificates;
mod clients;
mod controllers;
mod counting;
mod deletes;
mod differential;
mod explain;
mod faults;
mod force;
mod generated;
mod identities;
mod jobs;
mod kubeconfigs;
mod limits;
mod manifests;
mod node;
mod pins;
mod project;
mod redirects;
mod run;
mod seen;
mod selectors;
mod signals;
mod store;
mod stuck;
mod support;
mod tail;
mod telemetry;
mod token_reviews;
mod transparency;
mod uploads;
