//! Follows HTTP/1.1's framing just far enough to find each request line.
//!
//! It validates nothing: hyper closes the connection at whatever is malformed.

use super::step::{MAX_HELD, Step, escape};

/// What the next line is.
pub enum Reader {
    RequestLine,
    Header(Framing),
    ChunkSize,
    Trailer,
}

/// What the headers so far say of the bytes after them.
#[derive(Default)]
pub struct Framing {
    length: u64,
    chunked: bool,
    upgrade: bool,
}

impl Reader {
    pub fn step(&mut self, input: &[u8], output: &mut Vec<u8>) -> Option<Step> {
        let Some(end) = memchr::memchr(b'\n', input) else {
            // hyper will refuse a line this long and close the connection, so all the rest can pass unread.
            return (input.len() > MAX_HELD).then_some(Step { used: 0, then_pass: u64::MAX });
        };
        let line = &input[..=end];
        match self {
            Self::RequestLine => copy_request_line(line, output),
            _ => output.extend(line),
        }
        Some(Step { used: line.len(), then_pass: self.advance(line) })
    }

    /// Returns how many bytes come between this line and the next.
    fn advance(&mut self, line: &[u8]) -> u64 {
        let is_blank = matches!(line, b"\r\n" | b"\n");
        let (next, between) = match (&mut *self, is_blank) {
            (Self::RequestLine, true) | (Self::Trailer, false) => return 0,
            (Self::RequestLine, false) => (Self::Header(Framing::default()), 0),
            (Self::Header(framing), false) => {
                framing.note(line);
                return 0;
            }
            // A tunnel follows, or else the listener closes the connection after the answer.
            (Self::Header(Framing { upgrade: true, .. }), true) => (Self::RequestLine, u64::MAX),
            (Self::Header(Framing { chunked: true, .. }), true) => (Self::ChunkSize, 0),
            (Self::Header(framing), true) => (Self::RequestLine, framing.length),
            (Self::ChunkSize, _) => match leading_number(line, 16) {
                0 => (Self::Trailer, 0),
                size => (Self::ChunkSize, size.saturating_add("\r\n".len() as u64)),
            },
            (Self::Trailer, true) => (Self::RequestLine, 0),
        };
        *self = next;
        between
    }
}

impl Framing {
    fn note(&mut self, line: &[u8]) {
        let Some(colon) = memchr::memchr(b':', line) else { return };
        let is = |name: &str| line[..colon].eq_ignore_ascii_case(name.as_bytes());
        self.chunked |= is("transfer-encoding");
        self.upgrade |= is("upgrade");
        if is("content-length") {
            self.length = leading_number(line[colon + 1..].trim_ascii_start(), 10);
        }
    }
}

fn leading_number(text: &[u8], radix: u32) -> u64 {
    let digits = text.iter().map_while(|byte| char::from(*byte).to_digit(radix));
    digits.fold(0, |number: u64, digit| number.saturating_mul(radix.into()).saturating_add(digit.into()))
}

fn copy_request_line(line: &[u8], output: &mut Vec<u8>) {
    let mut spaces = memchr::memchr_iter(b' ', line);
    let Some((first, second)) = spaces.next().zip(spaces.next()) else { return output.extend(line) };
    output.extend(&line[..=first]);
    output.extend(&*escape(&line[first + 1..second]));
    output.extend(&line[second..]);
}
