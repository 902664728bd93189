//! SQLite notices damage to its own structures, and none inside a value.

use serde::de::IgnoredAny;

/// What is stored beside a saved object's content.
pub fn checksum(body: &[u8]) -> i64 {
    let mut crc = flate2::Crc::new();
    crc.update(body);
    crc.sum().into()
}

/// What an earlier release saved has no checksum, and must at least be JSON.
pub fn is_intact(body: &[u8], stored: Option<i64>) -> bool {
    match stored {
        Some(stored) => stored == checksum(body),
        None => str::from_utf8(body).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok()),
    }
}
