//! Times that others wrote. Go's reach the end of the year 9999, which plugins use for "never", and jiff's end a
//! day earlier. A time past that end is taken as the end.

use jiff::Timestamp;
use jiff::civil::DateTime;
use serde::{Deserialize, Deserializer};

/// RFC 3339, and whatever else Go takes for it.
pub fn parse(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| to_the_second(text))
}

/// Go also allows an hour of one digit, and a fraction of any length.
fn to_the_second(text: &str) -> Option<Timestamp> {
    let (local, zone) = text.split_at(text.rfind(['Z', '+', '-'])?);
    let local = DateTime::strptime("%Y-%m-%dT%H:%M:%S", local.split(['.', ',']).next()?).ok()?;
    let mut offset = 0;
    if zone != "Z" {
        let (hours, minutes) = zone[1..].split_once(':')?;
        offset = i64::from(hours.parse::<u8>().ok()?) * 3600 + i64::from(minutes.parse::<u8>().ok()?) * 60;
    }
    let seconds = local.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0)).as_secs();
    Some(from_seconds(if zone.starts_with('-') { seconds + offset } else { seconds - offset }))
}

/// Seconds since 1970.
pub fn from_seconds(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// For `deserialize_with`. What is no time counts as absent, so that the rest of the object is still read.
pub fn optional<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.as_deref().and_then(parse))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::object::Metadata;

    #[test]
    fn every_time_that_go_reads_is_read() {
        let (noon, end) = (Some(43_200), Some(Timestamp::MAX.as_second()));
        for (text, seconds) in [
            ("1970-01-01T12:00:00Z", noon),
            ("1970-01-01T12:00:00.000000000001Z", noon),
            ("1970-01-01T9:30:00-02:30", noon),
            ("1970-01-02T12:00:00,0000000000+24:00", noon),
            ("9999-12-31T23:59:59Z", end),
            ("9999-12-31T23:59:59.9999999-08:00", end),
            ("1970-02-30T12:00:00Z", None),
            ("1970-01-01T12:00:00", None),
            ("1970-01-01", None),
            ("never", None),
        ] {
            assert_eq!(parse(text).map(Timestamp::as_second), seconds, "{text}");
        }
    }

    #[test]
    fn an_object_with_a_far_time_keeps_its_labels() {
        let far = "9999-12-31T23:59:59Z";
        let metadata = json!({"labels": {"a": "b"}, "creationTimestamp": null, "deletionTimestamp": far});
        let metadata = Metadata::of(&json!({"metadata": metadata}));
        assert_ne!(metadata.labels, Default::default());
        assert_eq!(metadata.deletion_timestamp, Some(Timestamp::MAX));
    }
}
