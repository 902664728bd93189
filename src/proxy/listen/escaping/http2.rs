//! Follows HTTP/2's frames, and reads each block of headers for its `:path`.
//!
//! Blocks pass as they came until one has a path to escape. That changes what the client's compression table
//! holds, so from then on every block goes to hyper decompressed.

use std::io;

use super::frame::{CONTINUATION, END_HEADERS, END_STREAM, HEADERS, Head, PADDED, PRIORITY};
use super::hpack::{Decoder, write_literal};
use super::step::{MAX_HELD, Step, escape};

const MAX_FRAME: usize = 16 << 10;

/// Where one HTTP/2 connection stands between frames.
#[derive(Default)]
pub struct Reader {
    decoder: Decoder,
    /// A block that awaits its last CONTINUATION.
    open: Option<Block>,
    decompressing: bool,
}

/// A HEADERS frame and its CONTINUATIONs.
struct Block {
    first: Head,
    frames: Vec<u8>,
    compressed: Vec<u8>,
}

/// The payload, less a HEADERS frame's padding and priority.
fn fragment(head: Head, mut payload: &[u8]) -> Option<&[u8]> {
    if head.kind == HEADERS && head.flags & PADDED != 0 {
        let padding = usize::from(*payload.split_off_first()?);
        payload = &payload[..payload.len().checked_sub(padding)?];
    }
    if head.kind == HEADERS && head.flags & PRIORITY != 0 {
        // Four bytes of stream dependency, and one of weight.
        payload = payload.get(5..)?;
    }
    Some(payload)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the HTTP/2 headers are malformed or too large")
}

impl Reader {
    pub fn step(&mut self, input: &[u8], output: &mut Vec<u8>) -> io::Result<Option<Step>> {
        let Some(head) = Head::read(input) else { return Ok(None) };
        let continues = |block: &Block| head.kind == CONTINUATION && head.stream == block.first.stream;
        if self.open.is_none() && head.kind != HEADERS {
            return Ok(Some(Step { used: 0, then_pass: (Head::SIZE + head.length) as u64 }));
        }
        if head.length > MAX_FRAME || !self.open.as_ref().is_none_or(continues) {
            return Err(malformed());
        }
        let Some(frame) = input.get(..Head::SIZE + head.length) else { return Ok(None) };
        let mut block =
            self.open.take().unwrap_or(Block { first: head, frames: Vec::new(), compressed: Vec::new() });
        block.frames.extend(frame);
        block.compressed.extend(fragment(head, &frame[Head::SIZE..]).ok_or_else(malformed)?);
        if block.frames.len() > MAX_HELD {
            return Err(malformed());
        }
        if head.flags & END_HEADERS == 0 {
            self.open = Some(block);
        } else {
            self.finish(&block, output)?;
        }
        Ok(Some(Step { used: frame.len(), then_pass: 0 }))
    }

    fn finish(&mut self, block: &Block, output: &mut Vec<u8>) -> io::Result<()> {
        let (mut plain, mut rest) = (Vec::with_capacity(2048), &block.compressed[..]);
        while !rest.is_empty() {
            let copy = |name: &[u8], value: &[u8]| {
                if name == b":path" {
                    let escaped = escape(value);
                    self.decompressing |= *escaped != *value;
                    write_literal(name, &escaped, &mut plain);
                } else {
                    write_literal(name, value, &mut plain);
                }
            };
            if self.decoder.next(&mut rest, copy).is_none() || plain.len() > MAX_HELD {
                return Err(malformed());
            }
        }
        if self.decompressing && !plain.is_empty() {
            write_frames(block.first, &plain, output);
        } else {
            output.extend(&block.frames);
        }
        Ok(())
    }
}

fn write_frames(first: Head, block: &[u8], output: &mut Vec<u8>) {
    let (mut kind, mut flags) = (HEADERS, first.flags & END_STREAM);
    let mut fragments = block.chunks(MAX_FRAME).peekable();
    while let Some(fragment) = fragments.next() {
        if fragments.peek().is_none() {
            flags |= END_HEADERS;
        }
        Head { length: fragment.len(), kind, flags, stream: first.stream }.write(output);
        output.extend(fragment);
        (kind, flags) = (CONTINUATION, 0);
    }
}
