//! Finds the end of a JSON object or array, 64 bytes at a time. Most of a list's bytes pass through here.

use wide::u8x16;

/// A position inside a value that is being skipped.
#[derive(Clone, Copy, Debug)]
pub struct Skip {
    depth: u64,
    in_string: bool,
    escaped: bool,
}

impl Skip {
    /// The state just after the opening bracket.
    pub const START: Self = Self { depth: 1, in_string: false, escaped: false };

    /// How many bytes it takes to close the bracket, if these do.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<usize> {
        let (blocks, tail) = bytes.as_chunks::<64>();
        for (index, block) in blocks.iter().enumerate() {
            if let Some(end) = self.block(block, 64) {
                return Some(index * 64 + end);
            }
        }
        if tail.is_empty() {
            return None;
        }
        let mut padded = [b' '; 64];
        padded[..tail.len()].copy_from_slice(tail);
        self.block(&padded, tail.len()).map(|end| blocks.len() * 64 + end)
    }

    #[inline(always)]
    fn block(&mut self, block: &[u8; 64], length: usize) -> Option<usize> {
        let (lanes, _) = block.as_chunks::<16>();
        let mask = |fold: u8, byte: u8| {
            lanes.iter().enumerate().fold(0, |bits, (index, lane)| {
                let equal = (u8x16::from_array(*lane) | u8x16::splat(fold)).simd_eq(u8x16::splat(byte));
                bits | u64::from(equal.to_bitmask()) << (index * 16)
            })
        };
        let mut escaped = u64::from(self.escaped);
        let mut backslashes = mask(0, b'\\') & !escaped;
        self.escaped = false;
        // From the lowest bit up, each backslash escapes the next byte, which may be a backslash or in the next block.
        while backslashes != 0 {
            let first = backslashes & backslashes.wrapping_neg();
            self.escaped = first == 1 << (length - 1);
            escaped |= first << 1;
            backslashes &= !(first | first << 1);
        }
        // Each quote flips every bit above it, which leaves the insides of strings set.
        let quotes = mask(0, b'"') & !escaped;
        let strings = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, by| bits ^ bits << by)
            ^ u64::from(self.in_string).wrapping_neg();
        self.in_string = strings >> 63 == 1;
        // Square and curly brackets differ in one bit.
        let (opens, closes) = (mask(0x20, b'{') & !strings, mask(0x20, b'}') & !strings);
        let mut brackets = opens | closes;
        while brackets != 0 {
            let at = brackets.trailing_zeros();
            self.depth = self.depth + (opens >> at & 1) * 2 - 1;
            if self.depth == 0 {
                return Some(at as usize + 1);
            }
            brackets &= brackets - 1;
        }
        None
    }
}
