//! The header of an HTTP/2 frame (RFC 9113). h2 does not expose its own, and URLs are escaped before it sees them.

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub const HEADERS: u8 = 1;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
pub const PADDED: u8 = 0x8;
pub const PRIORITY: u8 = 0x20;

/// What comes before a frame's payload.
#[derive(Clone, Copy)]
pub struct Head {
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
}

impl Head {
    pub const SIZE: usize = 9;

    pub fn read(input: &[u8]) -> Option<Self> {
        let [a, b, c, kind, flags, stream @ ..] = *input.first_chunk::<{ Self::SIZE }>()?;
        let length = u32::from_be_bytes([0, a, b, c]) as usize;
        Some(Self { length, kind, flags, stream: u32::from_be_bytes(stream) })
    }

    pub fn write(self, output: &mut Vec<u8>) {
        output.extend(&(self.length as u32).to_be_bytes()[1..]);
        output.extend([self.kind, self.flags]);
        output.extend(self.stream.to_be_bytes());
    }
}
