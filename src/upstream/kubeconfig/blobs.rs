//! Keeps certificates and keys away from the YAML parser. They are nine tenths of a large kubeconfig, and it reads
//! them a character at a time.

use serde_json::Value;

use crate::k8s::yaml;

const AFTER_KEY: &str = "-data: ";
const STAND_IN: &str = "kubepawl-blob-";
/// Longer than any number, and so always text.
const MIN_LENGTH: usize = 400;

/// The first document. `None` if the text has an error, or a blob that is not a value of its own.
pub fn parse_around(text: &str) -> Option<Value> {
    let (mut short, mut blobs) = (String::new(), Vec::new());
    for line in text.split_inclusive('\n') {
        match line.trim_end().split_once(AFTER_KEY).filter(|(_, value)| is_blob(value)) {
            Some((key, blob)) => {
                short.extend([key, AFTER_KEY, STAND_IN, &blobs.len().to_string(), "\n"]);
                blobs.push(Some(blob));
            }
            None if line.contains(STAND_IN) => return None,
            None => short.push_str(line),
        }
    }
    let mut document = yaml::parse(&short).ok()?.first()?.to_json();
    restore(&mut document, &mut blobs)?;
    blobs.iter().all(Option::is_none).then_some(document)
}

fn is_blob(value: &str) -> bool {
    let is_base64 =
        |byte: u8| byte.is_ascii_alphanumeric() | (byte == b'+') | (byte == b'/') | (byte == b'=');
    // With no early exit, so that it is vectorised.
    value.len() >= MIN_LENGTH
        && value.starts_with(char::is_alphabetic)
        && value.bytes().fold(true, |all, byte| all & is_base64(byte))
}

fn restore(value: &mut Value, blobs: &mut [Option<&str>]) -> Option<()> {
    match value {
        Value::String(text) => {
            if let Some(index) = text.strip_prefix(STAND_IN) {
                *text = blobs.get_mut(index.parse::<usize>().ok()?)?.take()?.into();
            }
            Some(())
        }
        Value::Array(items) => items.iter_mut().try_for_each(|item| restore(item, blobs)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| restore(field, blobs)),
        _ => Some(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_the_parser_reads_or_leaves_the_text_to_it() {
        for (text, is_read) in [
            ("a:\n- b-data: BLOB\r\n  c-data: BLOB \n", true),
            ("a: |\n  b-data: BLOB\n", false),
            ("# b-data: BLOB\na: 1\n", false),
            ("a-data: BLOB\n  more\n", false),
            ("a: &x\n  b-data: BLOB\nc: *x\n", false),
            ("a: kubepawl-blob-0\nb-data: BLOB\n", false),
        ] {
            let text = text.replace("BLOB", &"LS0t".repeat(100));
            assert_eq!(
                parse_around(&text),
                is_read.then(|| yaml::parse(&text).unwrap()[0].to_json()),
                "{text}"
            );
        }
    }
}
