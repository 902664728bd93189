//! The fields that are read from a body, in any encoding.

/// Why a body is left as it came. The text never quotes the body.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(pub String);

impl Unreadable {
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }

    pub(super) fn wrong_type(field: &Field) -> Self {
        Self(format!("{} has the wrong type", field.name))
    }
}

/// The fields of a message that are read. All others are left as they are.
pub type Schema = &'static [Field];

/// One field of a [`Schema`].
#[derive(Debug)]
pub struct Field {
    pub(super) number: u32,
    pub(super) name: &'static str,
    pub(super) kind: Kind,
}

/// A field's type.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Int,
    Bool,
    Text,
    Texts,
    TextMap,
    Message(Schema),
    Messages(Schema),
}

/// A field by its protobuf number and its JSON name.
pub const fn field(number: u32, name: &'static str, kind: Kind) -> Field {
    Field { number, name, kind }
}
