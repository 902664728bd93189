//! The protobuf scanner. Lengths come first, so all but the metadata is skipped unread.

use super::place::{Collector, Place, gather};
use super::sighting::{Lost, Shape, Sink};
use crate::k8s::encoding::PROTOBUF_MAGIC;

/// A message that the scanner is inside.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    /// What follows the magic bytes.
    Envelope,
    /// The wrapper around a watch event's object.
    Extension,
    At(Place),
}

/// What the next bytes are.
#[derive(Clone, Copy)]
enum State {
    /// The four bytes of a watch frame's length.
    Frame,
    Magic,
    Key,
    Varint,
    Length {
        field: u64,
    },
    Bytes {
        until: u64,
        keep: Option<Place>,
    },
}

/// A position in a protobuf answer.
pub struct Scanner {
    state: State,
    /// Each open message, and the offset where it ends.
    open: Vec<(Message, u64)>,
    offset: u64,
    /// The number being read, and how many of its bytes have been.
    number: (u64, u32),
    text: Vec<u8>,
}

impl Scanner {
    pub fn new(shape: Shape) -> Self {
        let (state, open) = if shape.watch {
            (State::Frame, vec![])
        } else {
            (State::Magic, vec![(Message::Envelope, u64::MAX)])
        };
        Self { state, open, offset: 0, number: (0, 0), text: Vec::new() }
    }

    pub fn feed(&mut self, mut bytes: &[u8], found: &mut Collector, sink: Sink<'_>) -> Result<(), Lost> {
        while let ([byte, rest @ ..], false) = (bytes, found.done) {
            if let State::Bytes { until, keep } = self.state {
                let part;
                (part, bytes) = bytes.split_at((until - self.offset).min(bytes.len() as u64) as usize);
                self.offset += part.len() as u64;
                keep.map_or(Ok(()), |_| gather(&mut self.text, part))?;
                if self.offset == until {
                    keep.inspect(|&place| found.text(place, &self.text));
                    self.text.clear();
                    self.next_field(found, sink)?;
                }
                continue;
            }
            bytes = rest;
            self.offset += 1;
            let (so_far, count) = self.number;
            let (number, complete) = match self.state {
                State::Frame | State::Magic => (so_far << 8 | u64::from(*byte), count == 3),
                _ => (so_far | u64::from(byte & 0x7f).checked_shl(7 * count).ok_or(Lost)?, *byte < 0x80),
            };
            self.number = if complete { (0, 0) } else { (number, count + 1) };
            if complete {
                self.on_number(number, found, sink)?;
            }
        }
        Ok(())
    }

    fn on_number(&mut self, number: u64, found: &mut Collector, sink: Sink<'_>) -> Result<(), Lost> {
        let limit = self.open.last().map_or(u64::MAX, |(_, end)| *end);
        let after = |length| self.offset.checked_add(length).filter(|end| *end <= limit).ok_or(Lost);
        self.state = match self.state {
            // No field has the number 0.
            State::Key if number < 8 => return Err(Lost),
            // The wire types: a varint, 64 bits, a length and bytes, 32 bits.
            State::Key => match number & 7 {
                0 => State::Varint,
                1 => State::Bytes { until: after(8)?, keep: None },
                2 => State::Length { field: number >> 3 },
                5 => State::Bytes { until: after(4)?, keep: None },
                _ => return Err(Lost),
            },
            State::Magic if number.to_be_bytes()[4..] != *PROTOBUF_MAGIC => return Err(Lost),
            State::Frame => {
                self.open.push((Message::At(Place::Event), after(number)?));
                return self.next_field(found, sink);
            }
            State::Length { field } if number > 0 => match self.child(field, found.shape) {
                Some(Message::At(place)) if place.is_text() => {
                    State::Bytes { until: after(number)?, keep: Some(place) }
                }
                Some(message) => {
                    self.open.push((message, after(number)?));
                    if message == Message::Envelope { State::Magic } else { State::Key }
                }
                None => State::Bytes { until: after(number)?, keep: None },
            },
            _ => return self.next_field(found, sink),
        };
        Ok(())
    }

    /// What a field of the innermost message holds, by the numbers in Kubernetes' `generated.proto` files.
    fn child(&self, field: u64, shape: Shape) -> Option<Message> {
        use Message::{At, Envelope, Extension};
        Some(match (self.open.last()?.0, field) {
            (Envelope, 2) if shape.list => At(Place::List),
            (Envelope | At(Place::List), 2) => At(Place::Object),
            (At(Place::Object), 1) => At(Place::Metadata),
            (At(Place::Metadata), 1) => At(Place::Name),
            (At(Place::Metadata), 3) => At(Place::Namespace),
            (At(Place::Metadata), 5) => At(Place::Uid),
            (At(Place::Metadata), 6) => At(Place::ResourceVersion),
            (At(Place::Event), 1) => At(Place::EventType),
            (At(Place::Event), 2) => Extension,
            (Extension, 1) => Envelope,
            _ => return None,
        })
    }

    /// Closes the messages that end here.
    fn next_field(&mut self, found: &mut Collector, sink: Sink<'_>) -> Result<(), Lost> {
        while let Some((message, end)) = self.open.pop_if(|(_, end)| *end <= self.offset) {
            if end < self.offset {
                return Err(Lost);
            }
            if let Message::At(place) = message {
                found.leave(place, sink)?;
            }
        }
        self.state = if self.open.is_empty() { State::Frame } else { State::Key };
        Ok(())
    }
}
