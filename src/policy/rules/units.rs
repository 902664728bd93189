//! Durations and sizes, as people write them in a policy.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Serialize, Serializer};

/// A duration of up to a year, to the millisecond: `90s`, `1m30s`, `1.5h`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn above_zero(self) -> Result<Self, String> {
        if self.0.is_zero() { Err("must be longer than 0s".into()) } else { Ok(self) }
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok_and(|number| number > 0.0) {
            return Err(format!("{text} needs a unit; did you mean {text}s?"));
        }
        // humantime would read it as months.
        if text.contains('M') {
            return Err(format!("{text:?} is ambiguous; did you mean {}?", text.to_lowercase()));
        }
        match humantime::parse_duration(text) {
            Ok(length) if length > Duration::from_hours(366 * 24) => {
                Err(format!("{text:?} is longer than a year"))
            }
            Ok(length) if length.subsec_nanos() % 1_000_000 != 0 => {
                Err(format!("{text:?} is finer than 1ms"))
            }
            Ok(length) => Ok(Self(length)),
            Err(_) => Err(format!("{text:?} is not a duration such as 500ms, 30s or 1m30s")),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(3_600_000, "h"), (60_000, "m"), (1000, "s")];
        let millis = self.0.as_millis();
        if millis == 0 {
            return f.write_str("0s");
        }
        match units.iter().find(|(size, _)| millis.is_multiple_of(*size)) {
            Some((size, unit)) => write!(f, "{}{unit}", millis / size),
            None => write!(f, "{millis}ms"),
        }
    }
}

/// A number of bytes, as a Kubernetes quantity: `64Mi`, `1G`, `4096`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

const BINARY: [(&str, u64); 3] = [("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let units = BINARY.into_iter().chain([("G", 1_000_000_000), ("M", 1_000_000), ("k", 1000), ("", 1)]);
        let mut sizes = units
            .filter_map(|(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size as f64));
        sizes
            .find(|bytes| (0.0..1e15).contains(bytes))
            .map(|bytes| Self(bytes as u64))
            .ok_or_else(|| format!("{text:?} is not a size such as 64Mi, 500k or 4096"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, size) = BINARY
            .into_iter()
            .find(|(_, size)| self.0 > 0 && self.0.is_multiple_of(*size))
            .unwrap_or(("", 1));
        write!(f, "{}{unit}", self.0 / size)
    }
}

macro_rules! written_as_text {
    ($name:ident, $schema:tt) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

written_as_text!(Period, {"type": "string", "pattern": "^(0|([0-9.]+ ?[a-z]+ ?)+)$"});
written_as_text!(Size, {"type": ["string", "integer"], "pattern": "^[0-9.]+(Ki|Mi|Gi|k|M|G)?$", "minimum": 0});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_are_equal_and_print_alike() {
        for text in ["90s", "1m30s", "1m 30s", "1.5m", "90000ms"] {
            assert_eq!(text.parse::<Period>().unwrap().to_string(), "90s");
        }
        assert_eq!("0".parse(), Ok(Period::seconds(0)));
        for text in ["64Mi", "65536Ki", "67108864"] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), "64Mi");
        }
    }

    #[test]
    fn ambiguous_values_are_refused() {
        for text in ["30", "1M", "-1s", "", "2years"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
        for text in ["64m", "64MB", "-1", "NaN"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
