//! What a JSON Web Token says of itself.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

/// `None` if the token is not a JWT. The signature is not checked.
pub fn claims(token: &[u8]) -> Option<Value> {
    let [_, payload, _] = token.split(|byte| *byte == b'.').collect::<Vec<_>>()[..] else { return None };
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}
