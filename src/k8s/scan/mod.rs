//! Names and UIDs, picked out of answers as they stream past.
//!
//! A scanner holds a few hundred bytes, whatever the size of the answer and however it is split. It walks
//! only the path to each object's own metadata, so look-alike keys anywhere else cannot fool it.

mod cbor;
mod gzip;
mod items;
mod json;
mod place;
mod protobuf;
mod sighting;
mod skip;
mod websocket;

pub use self::gzip::Inflater;
pub use self::items::ItemSplitter;
use self::place::Collector;
pub use self::sighting::{Lost, Shape, Sighting, Sink};
pub use self::skip::Skip;
pub use self::websocket::WebSocketScanner;
use super::encoding::Encoding;

/// The scanner for an answer's encoding.
enum Syntax {
    Json(json::Scanner),
    Cbor(cbor::Scanner),
    Protobuf(protobuf::Scanner),
}

/// Reads one answer, a chunk at a time.
pub struct Scanner {
    gzip: Option<Box<gzip::Inflater>>,
    syntax: Syntax,
    collector: Collector,
    inflated: u64,
}

impl Scanner {
    pub fn new(shape: Shape, encoding: Encoding, gzipped: bool) -> Result<Self, Lost> {
        let syntax = match encoding {
            Encoding::Json => Syntax::Json(json::Scanner::default()),
            Encoding::Cbor => Syntax::Cbor(cbor::Scanner::default()),
            Encoding::Protobuf => Syntax::Protobuf(protobuf::Scanner::new(shape)),
            Encoding::Yaml => return Err(Lost),
        };
        Ok(Self { gzip: gzipped.then(Box::default), syntax, collector: Collector::new(shape), inflated: 0 })
    }

    /// Reports each object whose metadata, or watch event, ends in this chunk.
    pub fn feed(&mut self, chunk: &[u8], sink: Sink<'_>) -> Result<(), Lost> {
        if self.is_done() {
            return Ok(());
        }
        let mut plain = |bytes: &[u8]| match &mut self.syntax {
            Syntax::Json(scanner) => scanner.feed(bytes, &mut self.collector, sink),
            Syntax::Cbor(scanner) => scanner.feed(bytes, &mut self.collector, sink),
            Syntax::Protobuf(scanner) => scanner.feed(bytes, &mut self.collector, sink),
        };
        match &mut self.gzip {
            Some(inflater) => inflater.feed(chunk, |bytes| {
                self.inflated += bytes.len() as u64;
                plain(bytes)
            }),
            None => plain(chunk),
        }
    }

    /// How many bytes have come out of its gzip.
    pub fn inflated(&self) -> u64 {
        self.inflated
    }

    /// A watch-list's first bookmark ends its initial events.
    pub fn has_had_bookmark(&self) -> bool {
        self.collector.has_had_bookmark
    }

    /// Whether the rest of the answer has nothing more to show.
    pub fn is_done(&self) -> bool {
        self.collector.done
    }
}

#[cfg(test)]
mod tests;
