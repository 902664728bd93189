//! kubepawl's parsers, for the fuzz targets.
#![allow(unused)]

#[path = "../../src/escape.rs"]
pub mod escape;
#[path = "../../src/k8s/mod.rs"]
pub mod k8s;
#[path = "../../src/manifest/mod.rs"]
pub mod manifest;
#[path = "../../src/rules/mod.rs"]
pub mod rules;
#[path = "../../src/spelled.rs"]
pub mod spelled;

#[path = "../../src/policy"]
pub mod policy {
    mod document;
    pub mod read;

    pub use self::document::*;
}
