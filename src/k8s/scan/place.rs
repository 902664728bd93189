//! The places in an answer that lead to an object's metadata, and what is gathered there.

use super::{Lost, Shape, Sighting, Sink};

/// No name or UID is longer, and no key that matters.
pub const MAX_TEXT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Event,
    List,
    Items,
    Object,
    /// An object or a Table, whichever the server chose to send.
    ObjectOrTable,
    Rows,
    Row,
    Metadata,
    EventType,
    Namespace,
    Name,
    Uid,
}

impl Place {
    /// Where a map's key leads. Anything else is skipped.
    pub fn under_key(self, key: &[u8], table: bool) -> Option<Self> {
        Some(match (self, key) {
            (Self::Metadata, b"name") => Self::Name,
            (Self::Metadata, b"namespace") => Self::Namespace,
            (Self::Metadata, b"uid") => Self::Uid,
            (Self::Object | Self::ObjectOrTable, b"metadata") => Self::Metadata,
            (Self::List | Self::ObjectOrTable, b"rows") if table => Self::Rows,
            (Self::List, b"items") => Self::Items,
            (Self::Event, b"object") if table => Self::ObjectOrTable,
            (Self::Event | Self::Row, b"object") => Self::Object,
            (Self::Event, b"type") => Self::EventType,
            _ => return None,
        })
    }

    /// Where an array's elements lead, if this place is an array.
    pub fn element(self) -> Option<Self> {
        match self {
            Self::Items => Some(Self::Object),
            Self::Rows => Some(Self::Row),
            _ => None,
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::EventType | Self::Namespace | Self::Name | Self::Uid)
    }
}

pub struct Collector {
    pub shape: Shape,
    pub done: bool,
    /// Namespace, name and UID.
    fields: [Vec<u8>; 3],
    deleted: Option<bool>,
    /// Objects of an event whose type is still to come, as it may be in CBOR.
    waiting: Vec<[Vec<u8>; 3]>,
    row_is_known: bool,
}

impl Collector {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            done: false,
            fields: Default::default(),
            deleted: None,
            waiting: Vec::new(),
            row_is_known: false,
        }
    }

    pub fn root(&self) -> Place {
        match self.shape {
            Shape { watch: true, .. } => Place::Event,
            Shape { list: true, .. } => Place::List,
            Shape { table: true, .. } => Place::ObjectOrTable,
            _ => Place::Object,
        }
    }

    pub fn text(&mut self, place: Place, text: &[u8]) {
        let field = match place {
            Place::Namespace => 0,
            Place::Name => 1,
            Place::Uid => 2,
            _ => return self.deleted = Some(text == b"DELETED"),
        };
        text.clone_into(&mut self.fields[field]);
    }

    pub fn leave(&mut self, place: Place, sink: Sink<'_>) -> Result<(), Lost> {
        let mut report =
            |[namespace, name, uid]: &[Vec<u8>; 3], deleted| sink(Sighting { namespace, name, uid, deleted });
        match place {
            Place::Metadata => {
                self.done = self.root() == Place::Object;
                self.row_is_known = !self.fields[1].is_empty();
                match self.deleted {
                    _ if self.fields[1..].iter().any(Vec::is_empty) => {}
                    None if self.shape.watch && self.waiting.len() >= 64 => return Err(Lost),
                    None if self.shape.watch => self.waiting.push(std::mem::take(&mut self.fields)),
                    deleted => report(&self.fields, deleted == Some(true)),
                }
                self.fields.iter_mut().for_each(Vec::clear);
            }
            // With `includeObject=None` the caller sees an object that we cannot name.
            Place::Row if !std::mem::take(&mut self.row_is_known) => return Err(Lost),
            Place::Event => {
                let deleted = self.deleted.take().ok_or(Lost)?;
                self.waiting.drain(..).for_each(|fields| report(&fields, deleted));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Adds to a text that is being read across chunks.
pub fn gather(text: &mut Vec<u8>, more: &[u8]) -> Result<(), Lost> {
    (text.len() + more.len() <= MAX_TEXT).then(|| text.extend_from_slice(more)).ok_or(Lost)
}
