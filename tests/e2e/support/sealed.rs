//! Looking into a state directory, with and without the history's key.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::tool;

/// Opens one value of the store, as `age --decrypt` would.
pub fn unseal(key_file: &str, sealed: &[u8]) -> Vec<u8> {
    let text = std::fs::read_to_string(key_file).unwrap();
    let key: age::x25519::Identity = text.lines().last().unwrap().parse().unwrap();
    age::decrypt(&key, sealed).unwrap()
}

/// The files that have this text: as it is, or in base64 at any offset.
pub fn files_with(dir: &str, text: &str) -> String {
    let encoded = (0..3).map(|skip| {
        let bytes = &text.as_bytes()[skip..];
        STANDARD_NO_PAD.encode(&bytes[..bytes.len() / 3 * 3])
    });
    let patterns = encoded.chain([text.to_owned()]);
    let ran = patterns.fold(tool("grep -rlaF"), |grep, it| grep.arg("-e").arg(it)).arg(dir).run();
    assert!(ran.code < 2, "{ran:?}");
    ran.stdout
}
