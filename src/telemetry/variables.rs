//! Reads environment variables by OpenTelemetry's rules: an empty one is unset, and a bad one is reported and ignored.

use std::ffi::OsString;
use std::time::Duration;

/// The longest time that the specification asks for, and its stand-in for "no limit": 24 days.
pub const FOREVER: Duration = Duration::from_millis(i32::MAX as u64);

/// An environment, and what has been found wrong with it.
pub struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<OsString>,
    /// What was ignored, and why. No warning quotes a value that could hold a credential.
    pub warnings: Vec<String>,
}

impl<'a> Variables<'a> {
    pub fn new(lookup: &'a dyn Fn(&str) -> Option<OsString>) -> Self {
        Self { lookup, warnings: Vec::new() }
    }

    /// The first of `names` that is set and that `parse` accepts.
    pub fn first<T>(
        &mut self,
        names: &[impl AsRef<str>],
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        names.iter().find_map(|name| self.get(name.as_ref(), &parse))
    }

    /// The variable, if it is set and `parse` accepts it. `parse` fails with the reason.
    pub fn get<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let value = (self.lookup)(name)?;
        let parsed = match value.to_str().map(str::trim) {
            Some("") => return None,
            Some(text) => parse(text),
            None => Err("it is not UTF-8".into()),
        };
        parsed.inspect_err(|reason| self.warnings.push(format!("{name} is ignored: {reason}"))).ok()
    }

    /// Only `true` is true. Any other value is false, and hides the later names.
    pub fn boolean(&mut self, names: &[impl AsRef<str>]) -> bool {
        for name in names.iter().map(AsRef::as_ref) {
            let Some(value) = self.get(name, text) else { continue };
            return one_of(&value, &[("true", true), ("false", false)]).unwrap_or_else(|reason| {
                self.warnings.push(format!("{name} is taken as false: {reason}"));
                false
            });
        }
        false
    }

    /// The members of a list that are accepted. `None` if there are none, so that the default applies.
    pub fn list<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<Vec<T>> {
        let mut accepted = Vec::new();
        for member in members(&self.get(name, text)?) {
            match parse(member) {
                Ok(value) => accepted.push(value),
                Err(reason) => self.warnings.push(format!("a value in {name} is ignored: {reason}")),
            }
        }
        (!accepted.is_empty()).then_some(accepted)
    }
}

/// The parts between commas, less the empty ones.
pub fn members(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|member| !member.is_empty())
}

pub fn text(value: &str) -> Result<String, String> {
    Ok(value.into())
}

/// An enum's value, in any case.
pub fn one_of<T: Clone>(value: &str, known: &[(&str, T)]) -> Result<T, String> {
    let found = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    found.map(|(_, meaning)| meaning.clone()).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        format!("'{value}' is not one of {}", names.join(", "))
    })
}

pub fn count(value: &str) -> Result<usize, String> {
    value.parse().map_err(|_| "it is not a whole number of 0 or more".into())
}

pub fn size(value: &str) -> Result<usize, String> {
    count(value).ok().filter(|size| *size > 0).ok_or("it is not a whole number above 0".into())
}

/// Milliseconds.
pub fn duration(value: &str) -> Result<Duration, String> {
    Ok(Duration::from_millis(count(value)? as u64).min(FOREVER))
}

/// Milliseconds, with 0 for no limit.
pub fn timeout(value: &str) -> Result<Duration, String> {
    duration(value).map(|limit| if limit.is_zero() { FOREVER } else { limit })
}

/// `key=value`, with the value percent-decoded.
pub fn pair(member: &str) -> Result<(&str, Vec<u8>), String> {
    match member.split_once('=') {
        None | Some(("", _)) => Err("it is not in the form key=value".into()),
        Some((key, value)) => Ok((key.trim(), percent_encoding::percent_decode_str(value.trim()).collect())),
    }
}
