//! Steps through a CBOR answer without allocating.

use super::hash::quick_hash;

/// Far deeper than real objects nest, and shallow enough to recurse.
const MAX_DEPTH: usize = 200;

// The major types. The others are numbers and constants, which are all head.
const BYTES: u8 = 2;
const TEXT: u8 = 3;
pub const ARRAY: u8 = 4;
pub const MAP: u8 = 5;
const TAG: u8 = 6;

/// What is still to be read. Kubernetes states every length, so an item with none is unreadable.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    /// The major type and the number of the next item, past any tags.
    fn head(&mut self) -> Option<(u8, u64)> {
        loop {
            let initial = *self.0.split_off_first()?;
            let number = match initial & 31 {
                small @ 0..24 => small.into(),
                size @ 24..28 => {
                    let bytes = self.0.split_off(..1usize << (size - 24))?;
                    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
                }
                _ => return None,
            };
            if initial >> 5 != TAG {
                return Some((initial >> 5, number));
            }
        }
    }

    /// Steps into an [`ARRAY`] or a [`MAP`], and returns how many entries it has.
    pub fn enter(&mut self, major: u8) -> Option<u64> {
        self.head().filter(|(found, _)| *found == major).map(|(_, length)| length)
    }

    pub fn string(&mut self) -> Option<&'a [u8]> {
        let (BYTES | TEXT, length) = self.head()? else { return None };
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    /// Steps over an item. The apiserver writes a map's keys in any order, so its entries' hashes are added up.
    pub fn hash(&mut self) -> Option<u64> {
        self.hash_within(MAX_DEPTH)
    }

    fn hash_within(&mut self, depth: usize) -> Option<u64> {
        let (depth, (major, number)) = (depth.checked_sub(1)?, self.head()?);
        let content = match major {
            BYTES | TEXT => quick_hash(self.0.split_off(..usize::try_from(number).ok()?)?),
            ARRAY => (0..number).try_fold(0, |all, _| Some(quick_hash((all, self.hash_within(depth)?))))?,
            MAP => (0..number).try_fold(0u64, |sum, _| {
                Some(sum.wrapping_add(quick_hash((self.hash_within(depth)?, self.hash_within(depth)?))))
            })?,
            _ => number,
        };
        Some(quick_hash((major, content)))
    }
}
