//! The CBOR scanner, for single items and for the sequences that watches send.

use super::place::{Collector, Place, gather};
use super::sighting::{Lost, Sink};
use crate::k8s::json::MAX_DEPTH;

/// The head that ends a container of no stated length.
const BREAK: (u8, Option<u64>) = (7, None);

/// A map or an array that the scanner is inside.
struct Open {
    /// `None` is a container that is being skipped.
    place: Option<Place>,
    /// Items so far, with keys and values counted apart.
    read: u64,
    /// `None` runs until a break.
    length: Option<u64>,
}

/// A position in a CBOR answer.
#[derive(Default)]
pub struct Scanner {
    open: Vec<Open>,
    /// An item's head, of up to nine bytes, while it is incomplete.
    head: Vec<u8>,
    /// Bytes still to come of a string.
    remaining: u64,
    text: Vec<u8>,
    after_key: Option<Place>,
}

impl Scanner {
    pub fn feed(&mut self, mut bytes: &[u8], found: &mut Collector, sink: Sink<'_>) -> Result<(), Lost> {
        while let ([first, rest @ ..], false) = (bytes, found.done) {
            if self.remaining > 0 {
                let part;
                (part, bytes) = bytes.split_at(self.remaining.min(bytes.len() as u64) as usize);
                self.remaining -= part.len() as u64;
                if self.wants_key() || self.place(found).is_some_and(Place::is_text) {
                    gather(&mut self.text, part)?;
                }
                if self.remaining == 0 {
                    self.end_item(found, sink)?;
                }
                continue;
            }
            bytes = rest;
            self.head.push(*first);
            let initial = self.head[0];
            // The low five bits are the number itself, or say that 1, 2, 4 or 8 bytes of it follow, or that it has
            // none.
            let argument = match initial & 31 {
                small @ 0..24 => Some(u64::from(small)),
                size @ 24..28 if self.head.len() <= 1 << (size - 24) => continue,
                24..28 => Some(self.head[1..].iter().fold(0, |n, &byte| n << 8 | u64::from(byte))),
                31 => None,
                _ => return Err(Lost),
            };
            self.head.clear();
            self.item(initial, argument, found, sink)?;
        }
        Ok(())
    }

    fn wants_key(&self) -> bool {
        self.open
            .last()
            .is_some_and(|open| open.place.is_some_and(|p| p.element().is_none()) && open.read % 2 == 0)
    }

    /// Where the next item lies.
    fn place(&self, found: &Collector) -> Option<Place> {
        match self.open.last() {
            None => Some(found.root()),
            Some(open) => open.place?.element().or(self.after_key.filter(|_| open.read % 2 == 1)),
        }
    }

    fn item(
        &mut self,
        initial: u8,
        argument: Option<u64>,
        found: &mut Collector,
        sink: Sink<'_>,
    ) -> Result<(), Lost> {
        let major = initial >> 5;
        let is_tag = major == 6 && argument.is_some();
        if is_tag {
            return Ok(());
        }
        // An answer, or an event, is a map.
        if self.open.is_empty() && major != 5 {
            return Err(Lost);
        }
        // The major types: 0 and 1 are integers, 2 and 3 strings, 4 an array, 5 a map, and 7 floats and constants.
        match (major, argument) {
            BREAK => {
                let open = self.open.pop().filter(|open| open.length.is_none()).ok_or(Lost)?;
                open.place.map_or(Ok(()), |place| found.leave(place, sink))?;
                self.end_item(found, sink)
            }
            (2 | 3, Some(length @ 1..)) => {
                self.remaining = length;
                Ok(())
            }
            (4 | 5, Some(0)) if self.place(found) == Some(Place::Row) => Err(Lost),
            (4 | 5, Some(1..) | None) if self.open.len() < MAX_DEPTH => {
                let place =
                    self.place(found).filter(|p| !p.is_text() && p.element().is_some() == (major == 4));
                // An array has `n` items, and a map `n` keys and `n` values.
                let length = argument.map(|n| n.saturating_mul(u64::from(major) - 3));
                self.open.push(Open { place, read: 0, length });
                Ok(())
            }
            (0 | 1 | 7, Some(_)) | (2..=5, Some(0)) => self.end_item(found, sink),
            // Strings in pieces, which Kubernetes never writes, and nesting without end.
            _ => Err(Lost),
        }
    }

    fn end_item(&mut self, found: &mut Collector, sink: Sink<'_>) -> Result<(), Lost> {
        loop {
            if self.wants_key() {
                self.after_key =
                    self.open.last().and_then(|open| open.place?.under_key(&self.text, found.shape.table));
            } else if let Some(place) = self.place(found).filter(|place| place.is_text()) {
                found.text(place, &self.text);
            }
            self.text.clear();
            let Some(parent) = self.open.last_mut() else { return Ok(()) };
            parent.read += 1;
            let Some(full) = self.open.pop_if(|open| open.length == Some(open.read)) else { return Ok(()) };
            if let Some(place) = full.place {
                self.after_key = None;
                found.leave(place, sink)?;
            }
        }
    }
}
