//! A UID in as little room as it allows.

/// Nearly all UIDs are UUIDs, which need no allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Uid {
    Packed([u8; 16]),
    Text(Box<[u8]>),
}

impl Uid {
    pub fn new(text: &[u8]) -> Self {
        // Only the lower-case form with hyphens comes back as the same text.
        let canonical = text.len() == 36 && !text.iter().any(u8::is_ascii_uppercase);
        let packed = canonical.then(|| uuid::Uuid::try_parse_ascii(text).ok()).flatten();
        packed.map_or_else(|| Self::Text(text.into()), |uuid| Self::Packed(uuid.into_bytes()))
    }

    pub fn text(&self) -> String {
        match self {
            Self::Packed(bytes) => uuid::Uuid::from_bytes(*bytes).to_string(),
            Self::Text(text) => String::from_utf8_lossy(text).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_uid_comes_back_as_it_was() {
        for text in [
            "e3e777d1-0a8d-4768-9aee-38b7f0012cd0",
            "E3E777D1-0A8D-4768-9AEE-38B7F0012CD0",
            "e3e777d10a8d47689aee38b7f0012cd0",
            "7",
        ] {
            assert_eq!(Uid::new(text.as_bytes()).text(), text);
        }
    }
}
