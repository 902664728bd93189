//! A watch over WebSocket: each of the server's messages is one event.

use super::{Lost, Scanner, Shape, Sink};
use crate::k8s::encoding::Encoding;

const FINAL: u8 = 0x80;
/// Set by an extension, such as compression, that we do not follow.
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;

/// Reads the server's side of the tunnel, a chunk at a time.
pub struct WebSocketScanner {
    shape: Shape,
    /// Made at the first message, whose first byte tells the encoding. A 101 has no Content-Type.
    events: Option<(Encoding, Scanner)>,
    /// The bytes so far of the next frame's head.
    head: Vec<u8>,
    frame: Option<Frame>,
}

/// A frame whose payload is passing.
struct Frame {
    flags: u8,
    left: u64,
    is_begun: bool,
}

impl WebSocketScanner {
    pub fn new(shape: Shape) -> Self {
        Self { shape, events: None, head: Vec::new(), frame: None }
    }

    pub fn feed(&mut self, mut bytes: &[u8], sink: Sink<'_>) -> Result<(), Lost> {
        while let [byte, rest @ ..] = bytes {
            let Some(mut frame) = self.frame.take() else {
                self.head.push(*byte);
                bytes = rest;
                self.frame = self.read_head()?.filter(|frame| frame.left > 0);
                continue;
            };
            let (payload, rest) = bytes.split_at(frame.left.min(bytes.len() as u64) as usize);
            if frame.flags & CONTROL == 0 {
                self.scan(&frame, payload, sink)?;
            }
            (frame.left, frame.is_begun, bytes) = (frame.left - payload.len() as u64, true, rest);
            self.frame = Some(frame).filter(|frame| frame.left > 0);
        }
        Ok(())
    }

    pub fn has_had_bookmark(&self) -> bool {
        self.events.as_ref().is_some_and(|(_, scanner)| scanner.has_had_bookmark())
    }

    /// `None` until the head is whole.
    fn read_head(&mut self) -> Result<Option<Frame>, Lost> {
        let [flags, length, longer @ ..] = &self.head[..] else { return Ok(None) };
        if flags & RESERVED != 0 || length & MASKED != 0 {
            return Err(Lost);
        }
        // 126 and 127 say that the length is in the next 2 or 8 bytes (RFC 6455).
        let left = match (length, longer.len()) {
            (..126, _) => u64::from(*length),
            (126, 2) | (127, 8) => longer.iter().fold(0, |length, byte| length << 8 | u64::from(*byte)),
            _ => return Ok(None),
        };
        let frame = Frame { flags: *flags, left, is_begun: false };
        self.head.clear();
        Ok(Some(frame))
    }

    fn scan(&mut self, frame: &Frame, payload: &[u8], sink: Sink<'_>) -> Result<(), Lost> {
        let (encoding, scanner) = match &mut self.events {
            Some(events) => events,
            None => {
                let encoding = match payload.first() {
                    Some(b'{') => Encoding::Json,
                    // The key of a WatchEvent's first field.
                    Some(0x0a) => Encoding::Protobuf,
                    Some(0xa0..) => Encoding::Cbor,
                    _ => return Err(Lost),
                };
                self.events.insert((encoding, Scanner::new(self.shape, encoding, false)?))
            }
        };
        // The frame stands in for the length that precedes each event in a plain watch.
        if *encoding == Encoding::Protobuf && !frame.is_begun {
            let length = u32::try_from(frame.left).ok().filter(|_| frame.flags & FINAL != 0).ok_or(Lost)?;
            scanner.feed(&length.to_be_bytes(), sink)?;
        }
        scanner.feed(payload, sink)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uids(stream: &[u8], piece: usize) -> Result<String, Lost> {
        let (mut scanner, mut uids) =
            (WebSocketScanner::new(Shape { watch: true, ..Shape::default() }), Vec::new());
        for piece in stream.chunks(piece) {
            scanner.feed(piece, &mut |sighting| uids.extend(sighting.uid))?;
        }
        Ok(String::from_utf8(uids).unwrap())
    }

    #[test]
    fn events_are_found_in_frames_of_every_length_and_between_pings() {
        let event = |uid: &str, size: usize| {
            format!(
                r#"{{"type":"ADDED","object":{{"metadata":{{"name":"n","uid":"{uid}"}}}}}}{}"#,
                " ".repeat(size)
            )
        };
        let (short, medium, long) = (event("a", 0), event("b", 200), event("c", 70_000));
        let stream = [
            &[0x01, 10][..],
            &short.as_bytes()[..10],
            &[0x89, 2, b'}', b'"', 0x8a, 0],
            &[0x80, short.len() as u8 - 10],
            &short.as_bytes()[10..],
            &[0x81, 126],
            &(medium.len() as u16).to_be_bytes(),
            medium.as_bytes(),
            &[0x81, 127],
            &(long.len() as u64).to_be_bytes(),
            long.as_bytes(),
        ]
        .concat();
        for piece in [1, 3, 100_000] {
            assert_eq!(uids(&stream, piece), Ok("abc".into()));
        }
        assert_eq!(uids(&[0xc1, 1, 0], 1), Err(Lost), "a compressed frame");
    }
}
