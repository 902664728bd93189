//! The places in an answer that lead to an object's metadata, and what is gathered there.

use super::sighting::{Lost, Shape, Sighting, Sink};

/// No name or UID is longer, and no key that matters.
pub const MAX_TEXT: usize = 4096;
/// The most objects that one event may show before its type.
const MAX_WAITING: usize = 64;

/// A value on the way to metadata, or in it.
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
    ResourceVersion,
}

impl Place {
    /// Where a map's key leads. Anything else is skipped.
    pub fn under_key(self, key: &[u8], table: bool) -> Option<Self> {
        Some(match (self, key) {
            (Self::Metadata, b"name") => Self::Name,
            (Self::Metadata, b"namespace") => Self::Namespace,
            (Self::Metadata, b"uid") => Self::Uid,
            (Self::Metadata, b"resourceVersion") => Self::ResourceVersion,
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

    /// Whether the value here is a string that is kept.
    pub fn is_text(self) -> bool {
        matches!(self, Self::EventType | Self::Namespace | Self::Name | Self::Uid | Self::ResourceVersion)
    }
}

/// The fields that are kept of one object.
#[derive(Default)]
struct Metadata {
    namespace: Vec<u8>,
    name: Vec<u8>,
    uid: Vec<u8>,
    resource_version: Vec<u8>,
}

impl Metadata {
    fn sighting(&self, event: Option<EventType>) -> Sighting<'_> {
        let Self { namespace, name, uid, resource_version } = self;
        Sighting { namespace, name, uid, resource_version, deleted: event == Some(EventType::Deleted) }
    }

    /// Keeps the buffers for the next object.
    fn clear(&mut self) {
        let Self { namespace, name, uid, resource_version } = self;
        [namespace, name, uid, resource_version].into_iter().for_each(Vec::clear);
    }
}

/// What a watch event says of its object.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EventType {
    Deleted,
    Bookmark,
    Other,
}

/// Gathers what a scanner finds, in any encoding, into sightings.
pub struct Collector {
    pub shape: Shape,
    /// The answer is one object, and its metadata has been read.
    pub done: bool,
    pub has_had_bookmark: bool,
    metadata: Metadata,
    event: Option<EventType>,
    /// Objects of an event whose type is still to come, as it may be in CBOR.
    waiting: Vec<Metadata>,
    row_is_known: bool,
}

impl Collector {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            done: false,
            has_had_bookmark: false,
            metadata: Metadata::default(),
            event: None,
            waiting: Vec::new(),
            row_is_known: false,
        }
    }

    /// The place of the outermost value.
    pub fn root(&self) -> Place {
        match self.shape {
            Shape { watch: true, .. } => Place::Event,
            Shape { list: true, .. } => Place::List,
            Shape { table: true, .. } => Place::ObjectOrTable,
            _ => Place::Object,
        }
    }

    /// Keeps the string that was read at a place.
    pub fn text(&mut self, place: Place, text: &[u8]) {
        match place {
            Place::Namespace => text.clone_into(&mut self.metadata.namespace),
            Place::Name => text.clone_into(&mut self.metadata.name),
            Place::Uid => text.clone_into(&mut self.metadata.uid),
            Place::ResourceVersion => text.clone_into(&mut self.metadata.resource_version),
            _ => {
                self.event = Some(match text {
                    b"DELETED" => EventType::Deleted,
                    b"BOOKMARK" => EventType::Bookmark,
                    _ => EventType::Other,
                });
            }
        }
    }

    /// The map or array at a place has ended.
    pub fn leave(&mut self, place: Place, sink: Sink<'_>) -> Result<(), Lost> {
        match place {
            Place::Metadata => {
                self.done = self.root() == Place::Object;
                self.row_is_known = !self.metadata.name.is_empty();
                self.report(sink)?;
                self.metadata.clear();
            }
            Place::Row => {
                // With `includeObject=None` the caller sees an object that we cannot name. A bookmark's row has none.
                let is_known = std::mem::take(&mut self.row_is_known);
                if !is_known && self.event != Some(EventType::Bookmark) {
                    return Err(Lost);
                }
            }
            Place::Event => {
                let event = self.event.take().ok_or(Lost)?;
                self.has_had_bookmark |= event == EventType::Bookmark;
                self.waiting.drain(..).for_each(|metadata| sink(metadata.sighting(Some(event))));
            }
            _ => {}
        }
        Ok(())
    }

    fn report(&mut self, sink: Sink<'_>) -> Result<(), Lost> {
        if self.metadata.name.is_empty() || self.metadata.uid.is_empty() {
            return Ok(());
        }
        if !self.shape.watch || self.event.is_some() {
            sink(self.metadata.sighting(self.event));
        } else if self.waiting.len() < MAX_WAITING {
            self.waiting.push(std::mem::take(&mut self.metadata));
        } else {
            return Err(Lost);
        }
        Ok(())
    }
}

/// Adds to a text that is being read across chunks.
pub fn gather(text: &mut Vec<u8>, more: &[u8]) -> Result<(), Lost> {
    (text.len() + more.len() <= MAX_TEXT).then(|| text.extend_from_slice(more)).ok_or(Lost)
}
