//! What it takes to be a rule.

use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Finding, Mode};
use super::facts::{Facts, Needs};
use super::request::{Head, Request};
use super::scope::Scope;
use super::section::Section;

/// Implemented by a rule's settings. The doc comments of their fields become the JSON Schema's descriptions.
///
/// A rule never sees its mode. It says what it wants, and the engine makes of that what the mode allows.
pub trait Rule: Default + Serialize + JsonSchema {
    /// Its key in the policy.
    const NAME: &str;
    const SUMMARY: &str;
    const DEFAULT_MODE: Mode;
    /// Its own keys, as `kubepawl policy default` prints them.
    const COMMENTED_KEYS: &str = "";

    /// Reads its own keys from the policy, which has asked for `mode`.
    fn read(&mut self, _section: &mut Section<'_>, _mode: Mode) {}

    /// How far `--mode` can take it with these settings.
    fn highest_mode(&self) -> Mode {
        Mode::Enforce
    }

    /// The scopes among its own keys, each with its path from the rule, such as `limits[0]`.
    fn scopes(&self) -> Vec<(String, &Scope)> {
        Vec::new()
    }

    /// Asked of every request, so it must be cheap.
    fn concerns(&self, head: Head<'_>) -> bool;

    fn needs(&self, _request: &Request, _needs: &mut Needs) {}

    fn check(&self, case: Case<'_>) -> Vec<Finding>;
}

/// What a rule judges.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    /// With the edits of the rules before it.
    pub request: &'a Request,
    pub facts: &'a Facts,
    /// The rule's scope. The request is in it, but some objects of a collection may not be.
    pub scope: &'a Scope,
}
