//! A strict reader of DER. x509-parser stops quietly at what it cannot read, which would lift a restriction.

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BIT_STRING: u8 = 0x03;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;

/// The tag of field `[number]`, where that holds a plain value.
pub const fn plain(number: u8) -> u8 {
    0x80 | number
}

/// The tag of field `[number]`, where that holds further elements.
pub const fn nested(number: u8) -> u8 {
    0xa0 | number
}

/// The elements that are still to be read. Throughout, `None` means that they are damaged.
#[derive(Clone, Copy, Default)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn is_at(self, tag: u8) -> bool {
        self.0.first() == Some(&tag)
    }

    /// The next element's tag and content.
    pub fn any(&mut self) -> Option<(u8, &'a [u8])> {
        let (&[tag, first], mut rest) = self.0.split_first_chunk()?;
        let mut length = usize::from(first);
        if first >= 0x80 {
            let digits = rest.split_off(..length - 0x80).filter(|digits| digits.len() <= 4)?;
            length = digits.iter().fold(0, |sum, digit| sum << 8 | usize::from(*digit));
            require(length >= 0x80 && digits[0] != 0)?;
        }
        let has_long_tag = tag & 0x1f == 0x1f;
        require(!has_long_tag)?;
        let content = rest.split_off(..length)?;
        self.0 = rest;
        Some((tag, content))
    }

    pub fn content(&mut self, tag: u8) -> Option<&'a [u8]> {
        self.any().filter(|(found, _)| *found == tag).map(|(_, content)| content)
    }

    pub fn enter(&mut self, tag: u8) -> Option<Self> {
        self.content(tag).map(Self)
    }

    /// Reads the next element only if it has this tag.
    pub fn optional<T>(&mut self, tag: u8, read: fn(&mut Self, u8) -> Option<T>) -> Option<Option<T>> {
        if self.is_at(tag) { read(self, tag).map(Some) } else { Some(None) }
    }

    /// Reads to the end.
    pub fn all<T>(mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.is_empty()).then(|| read(&mut self))).collect()
    }

    /// A boolean that is false when it is left out.
    pub fn flag(&mut self) -> Option<bool> {
        match self.optional(BOOLEAN, Self::content)? {
            None | Some([0]) => Some(false),
            Some([0xff]) => Some(true),
            Some(_) => None,
        }
    }

    /// An integer of any size, in two's complement.
    pub fn digits(&mut self, tag: u8) -> Option<&'a [u8]> {
        self.content(tag).filter(|digits| !matches!(digits, [] | [0, ..0x80, ..] | [0xff, 0x80..=0xff, ..]))
    }

    /// An integer that is not negative.
    pub fn count(&mut self, tag: u8) -> Option<u64> {
        let digits = self.digits(tag).filter(|digits| digits.len() <= 8 && digits[0] < 0x80)?;
        Some(digits.iter().fold(0, |sum, digit| sum << 8 | u64::from(*digit)))
    }

    /// An identifier whose arcs may be of any size, as those of a policy may.
    pub fn long_oid(&mut self) -> Option<&'a [u8]> {
        let is_whole = |arc: &[u8]| arc[0] != 0x80 && arc[arc.len() - 1] < 0x80;
        self.content(OID).filter(|oid| !oid.is_empty() && arcs(oid).all(is_whole))
    }

    /// An identifier whose arcs fit in 31 bits.
    pub fn oid(&mut self) -> Option<&'a [u8]> {
        self.long_oid().filter(|oid| arcs(oid).all(|arc| arc.len() < 5 || arc.len() == 5 && arc[0] < 0x88))
    }

    /// A bit string's bytes, whose padding must be zero.
    pub fn bits(&mut self) -> Option<&'a [u8]> {
        let (&padding, bytes) = self.content(BIT_STRING)?.split_first()?;
        let zeros = bytes.last().map_or(0, |last| last.trailing_zeros().min(7));
        (u32::from(padding) <= zeros).then_some(bytes)
    }

    /// A bit string with no padding.
    pub fn whole_bytes(&mut self) -> Option<&'a [u8]> {
        self.content(BIT_STRING)?.strip_prefix(&[0])
    }
}

fn arcs(oid: &[u8]) -> impl Iterator<Item = &[u8]> {
    oid.split_inclusive(|byte| *byte < 0x80)
}

pub fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_shortest_encoding_is_read() {
        assert_eq!(Reader(&[2, 2, 0, 0x80]).count(INTEGER), Some(128));
        let damaged: [&[u8]; 7] =
            [&[2], &[2, 0], &[2, 2, 1], &[2, 2, 0, 1], &[2, 0x81, 1, 1], &[2, 0x80, 1, 0, 0], &[2, 1, 0xff]];
        for bytes in damaged {
            assert_eq!(Reader(bytes).count(INTEGER), None, "{bytes:?}");
        }
        assert_eq!(Reader(&[1, 1, 1]).flag(), None);
        assert_eq!(Reader(&[3, 2, 2, 5]).bits(), None);
        assert_eq!(Reader(&[6, 2, 0x80, 1]).oid(), None);
    }
}
