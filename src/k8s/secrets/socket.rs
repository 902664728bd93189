//! Masks a watch over WebSocket (RFC 6455). Each of the server's messages is one event.

use super::holder::Holder;
use super::mask::{MAX_HELD, Undecodable};
use super::object;

const FINAL: u8 = 0x80;
/// Set by an extension, such as compression.
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const TEXT: u8 = 0x01;
/// These lengths say that the real one is in the next 2 or 8 bytes.
const IN_TWO: u8 = 126;
const IN_EIGHT: u8 = 127;

/// A position in the server's side of the tunnel.
pub struct SocketMasker {
    holder: Holder,
    /// The start of a frame.
    unread: Vec<u8>,
    /// The payloads so far of a message in several frames.
    message: Vec<u8>,
}

impl SocketMasker {
    pub fn new(holder: Holder) -> Self {
        Self { holder, unread: Vec::new(), message: Vec::new() }
    }

    /// The frames that can be passed on now.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Undecodable> {
        self.unread.extend_from_slice(bytes);
        let (mut rest, mut out) = (&self.unread[..], Vec::new());
        while let Some((flags, payload)) = next_frame(&mut rest)? {
            if flags & CONTROL != 0 {
                write_frame(&mut out, flags, payload);
                continue;
            }
            self.message.extend_from_slice(payload);
            if flags & FINAL != 0 {
                let mut event = Vec::new();
                object::mask(self.holder, &std::mem::take(&mut self.message), &mut event)?;
                write_frame(&mut out, FINAL | TEXT, &event);
            }
        }
        self.unread.drain(..self.unread.len() - rest.len());
        if self.unread.len() + self.message.len() > MAX_HELD { Err(Undecodable::TOO_LARGE) } else { Ok(out) }
    }
}

/// Takes a whole frame off the start: its first byte, and its payload.
fn next_frame<'a>(bytes: &mut &'a [u8]) -> Result<Option<(u8, &'a [u8])>, Undecodable> {
    let [flags, length, ref rest @ ..] = **bytes else { return Ok(None) };
    if flags & RESERVED != 0 || length > IN_EIGHT {
        return Err(Undecodable("is in a form of WebSocket that is not known"));
    }
    let (length, rest) = match length {
        IN_TWO => rest.split_first_chunk().map(|(length, rest)| (u16::from_be_bytes(*length).into(), rest)),
        IN_EIGHT => rest.split_first_chunk().map(|(length, rest)| (u64::from_be_bytes(*length), rest)),
        _ => Some((length.into(), rest)),
    }
    .unzip();
    let whole = length.zip(rest).and_then(|(length, rest)| rest.split_at_checked(length.try_into().ok()?));
    Ok(whole.map(|(payload, rest)| {
        *bytes = rest;
        (flags, payload)
    }))
}

fn write_frame(out: &mut Vec<u8>, flags: u8, payload: &[u8]) {
    match u16::try_from(payload.len()) {
        Ok(short @ ..126) => out.extend([flags, short as u8]),
        Ok(length) => out.extend([flags, IN_TWO].into_iter().chain(length.to_be_bytes())),
        Err(_) => out.extend([flags, IN_EIGHT].into_iter().chain((payload.len() as u64).to_be_bytes())),
    }
    out.extend_from_slice(payload);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::secrets::mask::ENCODED_MASK;

    #[test]
    fn events_are_masked_in_frames_of_every_length_and_between_pings() {
        let (mut sent, mut expected) = (Vec::new(), Vec::new());
        for size in [0, 200, 70_000] {
            let event = format!(r#"{{"object":{{"data":{{"a":"VALUE"}}}},"b":"{}"}}"#, " ".repeat(size));
            write_frame(&mut sent, TEXT, &event.as_bytes()[..9]);
            for stream in [&mut sent, &mut expected] {
                stream.extend([0x89, 1, b'}']);
            }
            write_frame(&mut sent, FINAL, &event.as_bytes()[9..]);
            write_frame(&mut expected, FINAL | TEXT, event.replace("VALUE", ENCODED_MASK).as_bytes());
        }
        for piece in [1, 3, 100_000] {
            let mut masker = SocketMasker::new(Holder::Secret);
            let out: Vec<_> = sent.chunks(piece).flat_map(|piece| masker.feed(piece).unwrap()).collect();
            assert!(out == expected, "by {piece}");
        }
        for unknown in [&[0xc1, 1, 0][..], &[0x81, 0x81, 0], &[0x82, 1, 0x0a]] {
            assert!(SocketMasker::new(Holder::Secret).feed(unknown).is_err());
        }
    }
}
