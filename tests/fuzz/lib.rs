//! kubepawl's parsers, for the fuzz targets.
#![allow(unused)]

#[path = "../../src/k8s/mod.rs"]
pub mod k8s;
#[path = "../../src/policy/mod.rs"]
pub mod policy;
#[path = "../../src/text/mod.rs"]
pub mod text;

#[path = "../../src/fleet"]
pub mod fleet {
    pub mod manifest;
}
