//! Unquoted scalars, by the rules of YAML 1.1.

use serde_json::{Number, Value};

/// What unquoted text means, if it is not a string.
pub fn resolve(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Some(true.into())
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Some(false.into())
        }
        _ => {
            let may_be_number = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
                && !text.starts_with("._");
            if may_be_number { number(&text.replace('_', "")).map(Value::Number) } else { None }
        }
    }
}

/// The number that Go reads this text as, if any.
fn number(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if let Some(size) = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+')) {
        let sign = if text.starts_with('-') { -1 } else { 1 };
        if let Some(number) = Number::from_i128(i128::from(size) * sign) {
            return Some(number);
        }
    }
    let float: f64 =
        text.parse().ok().filter(|_| unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.'))?;
    // Go writes a whole float into JSON with no fraction, so `0.0` is a valid grace period.
    if float.fract() == 0.0 && float.abs() < 9e15 {
        Some((float as i64).into())
    } else {
        Number::from_f64(float)
    }
}
