//! The JSON scanner. It follows structure, and leaves validation to the client.

use super::place::{Collector, Place, gather};
use super::sighting::{Lost, Sink};
use super::skip::Skip;

/// What the next bytes are.
#[derive(Clone, Copy, Default)]
enum State {
    /// Between tokens.
    #[default]
    Idle,
    Text {
        role: Role,
        escaped: bool,
    },
    Skipping(Skip),
}

/// What a string is to the scanner.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Key,
    Value(Place),
    Ignored,
}

/// A position in a JSON answer.
#[derive(Default)]
pub struct Scanner {
    state: State,
    open: Vec<Place>,
    /// Set between a key and the comma after its value, to where the key leads.
    after_key: Option<Option<Place>>,
    /// The string being read, if it has escapes or began in an earlier chunk.
    text: Vec<u8>,
}

impl Scanner {
    pub fn feed(&mut self, mut bytes: &[u8], found: &mut Collector, sink: Sink<'_>) -> Result<(), Lost> {
        while let ([first, rest @ ..], false) = (bytes, found.done) {
            bytes = match &mut self.state {
                State::Idle => self.token(*first, found, sink).map(|()| rest)?,
                State::Skipping(skip) => {
                    let Some(end) = skip.feed(bytes) else { break };
                    self.state = State::Idle;
                    &bytes[end..]
                }
                &mut State::Text { role, escaped } => self.string(bytes, role, escaped, found)?,
            };
        }
        Ok(())
    }

    fn token(&mut self, byte: u8, found: &mut Collector, sink: Sink<'_>) -> Result<(), Lost> {
        if matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
            return Ok(());
        }
        let parent = self.open.last().copied();
        if parent.is_none() && byte != b'{' {
            return Err(Lost);
        }
        let wants_key = parent.is_some_and(|place| place.element().is_none()) && self.after_key.is_none();
        let place = parent.map_or(Some(found.root()), |place| place.element().or(self.after_key.flatten()));
        if wants_key && !matches!(byte, b'"' | b',' | b'}' | b']') {
            return Err(Lost);
        }
        match byte {
            b',' => self.after_key = None,
            b'}' | b']' => {
                let closed = self.open.pop().filter(|place| place.element().is_some() == (byte == b']'));
                self.after_key = None;
                found.leave(closed.ok_or(Lost)?, sink)?;
            }
            b'"' => {
                let value = place.filter(|place| place.is_text()).map_or(Role::Ignored, Role::Value);
                self.state = State::Text { role: if wants_key { Role::Key } else { value }, escaped: false };
            }
            b'{' | b'[' => match place {
                Some(place) if !place.is_text() && place.element().is_some() == (byte == b'[') => {
                    self.open.push(place);
                    self.after_key = None;
                }
                _ => self.state = State::Skipping(Skip::START),
            },
            b':' | b'-' | b'+' | b'.' | b'0'..=b'9' | b'a'..=b'z' | b'E' => {}
            _ => return Err(Lost),
        }
        Ok(())
    }

    /// Reads on inside a string, and returns what is left.
    fn string<'a>(
        &mut self,
        bytes: &'a [u8],
        role: Role,
        escaped: bool,
        found: &mut Collector,
    ) -> Result<&'a [u8], Lost> {
        let from = usize::from(escaped);
        let stop = memchr::memchr2(b'"', b'\\', &bytes[from..]).map(|at| from + at);
        let Some(end) = stop.filter(|&at| bytes[at] == b'"') else {
            let (part, rest) = bytes.split_at(stop.map_or(bytes.len(), |at| at + 1));
            self.state = State::Text { role, escaped: stop.is_some() };
            return if role == Role::Ignored {
                Ok(rest)
            } else {
                gather(&mut self.text, part).map(|()| rest)
            };
        };
        let unescaped: String;
        let text = if self.text.is_empty() {
            &bytes[..end]
        } else {
            let quoted = [b"\"", &self.text[..], &bytes[..=end]].concat();
            unescaped = serde_json::from_slice(&quoted).map_err(|_| Lost)?;
            self.text.clear();
            unescaped.as_bytes()
        };
        match role {
            Role::Key => {
                self.after_key = self.open.last().map(|place| place.under_key(text, found.shape.table))
            }
            Role::Value(place) => found.text(place, text),
            Role::Ignored => {}
        }
        self.state = State::Idle;
        Ok(&bytes[end + 1..])
    }
}
