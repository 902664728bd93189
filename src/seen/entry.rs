//! What one caller knows of one name, and how each event changes that.

use foldhash::HashMap;

use super::{Clock, View};
use crate::rules::facts::Source;

/// How a caller came to see an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    /// It read, created or changed the object.
    ByName,
    List(View),
    Watch(View),
}

/// Nearly all UIDs are UUIDs, which fit in the entry itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Uid {
    Packed([u8; 16]),
    Text(Box<[u8]>),
}

impl Uid {
    pub fn new(text: &[u8]) -> Self {
        let canonical = text.len() == 36 && !text.iter().any(u8::is_ascii_uppercase);
        let packed = canonical.then(|| uuid::Uuid::try_parse_ascii(text).ok()).flatten();
        packed.map_or_else(|| Self::Text(text.into()), |uuid| Self::Packed(uuid.into_bytes()))
    }

    fn text(&self) -> String {
        match self {
            Self::Packed(bytes) => uuid::Uuid::from_bytes(*bytes).to_string(),
            Self::Text(text) => String::from_utf8_lossy(text).into(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    uid: Uid,
    /// The UID that a watch replaced, and until when the caller may still be acting on it.
    hold: Option<Box<(Uid, u64)>>,
    expires: u64,
    /// While a watch of this view is open, the entry does not expire.
    view: View,
    source: Source,
    /// When it last changed, in units of 1,024 ms that wrap. It only orders eviction.
    touched: u16,
}

impl Entry {
    fn new(uid: Uid, source: Source, expires: u64, clock: Clock) -> Self {
        Self { uid, hold: None, expires, view: View::default(), source, touched: (clock.now >> 10) as u16 }
    }

    pub(super) fn is_live(&self, now: u64, watches: &HashMap<View, u32>) -> bool {
        now < self.expires || watches.contains_key(&self.view)
    }

    pub(super) fn age(&self, now: u64) -> u16 {
        ((now >> 10) as u16).wrapping_sub(self.touched)
    }

    pub(super) fn pin(&self, now: u64) -> (String, Source) {
        match self.hold.as_deref() {
            Some((held, until)) if now < *until => (held.text(), Source::Watch),
            _ => (self.uid.text(), self.source),
        }
    }

    pub(super) fn shown(
        old: Option<Self>,
        shown: Shown,
        uid: Uid,
        deleted: bool,
        clock: Clock,
    ) -> Option<Self> {
        let (remembered, settled) = (clock.now + clock.remember, clock.now + clock.settle);
        let (same, other) = match old {
            Some(old) if old.uid == uid => (Some(old), None),
            other => (None, other),
        };
        let (view, expires, hold) =
            same.map_or_else(Default::default, |same| (same.view, same.expires, same.hold));
        let new = |source, expires| Self::new(uid.clone(), source, expires, clock);
        Some(match shown {
            Shown::ByName => Self { view, ..new(Source::Answer, remembered) },
            Shown::List(view) => Self { view, hold, ..new(Source::Answer, remembered) },
            // News of an object that the caller is already past.
            Shown::Watch(_) if deleted && other.is_some() => other?,
            Shown::Watch(_) if deleted => Self { hold, ..new(Source::Watch, settled) },
            Shown::Watch(view) => match other {
                // A lagging watch has caught up with what the caller read by name.
                Some(other) if other.hold.as_ref().is_some_and(|hold| hold.0 == uid) => {
                    Self { view, ..new(Source::Watch, 0) }
                }
                Some(other) => {
                    Self { view, hold: Some((other.uid, settled).into()), ..new(Source::Watch, settled) }
                }
                None => Self { view, hold, ..new(Source::Watch, expires) },
            },
        })
    }

    pub(super) fn deleted(old: Option<Self>, uid: Uid, clock: Clock) -> Self {
        // A watch may have shown the replacement before the delete's answer came.
        old.filter(|old| old.uid != uid && old.hold.as_ref().is_some_and(|hold| hold.0 == uid))
            .unwrap_or_else(|| Self::new(uid, Source::Delete, clock.now + clock.settle, clock))
    }

    pub(super) fn conflicted(old: Option<Self>, uid: Uid, clock: Clock) -> Self {
        let remembered = clock.now + clock.remember;
        match old {
            // Its watch has missed the replacement, and must not keep the name undeletable.
            Some(old) if old.uid == uid && old.view != View::default() => Self {
                view: View::default(),
                expires: if old.expires > clock.now { old.expires } else { remembered },
                ..old
            },
            Some(old) => old,
            None => Self::new(uid, Source::Lookup, remembered, clock),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays events such as `added:A`, or a number of seconds to wait, with a watch open. Returns the pin.
    fn pin_after(events: &str) -> String {
        let watches = HashMap::from_iter([(View(1), 1)]);
        let mut clock = Clock { now: 0, remember: 60_000, settle: 2000 };
        let mut entry: Option<Entry> = None;
        for event in events.split(' ') {
            let (verb, uid) = event.split_once(':').unwrap_or((event, ""));
            let uid = Uid::new(uid.as_bytes());
            match verb {
                "get" => entry = Entry::shown(entry, Shown::ByName, uid, false, clock),
                "list" => entry = Entry::shown(entry, Shown::List(View(3)), uid, false, clock),
                "informer-list" => entry = Entry::shown(entry, Shown::List(View(1)), uid, false, clock),
                "added" | "gone" => {
                    entry = Entry::shown(entry, Shown::Watch(View(1)), uid, verb == "gone", clock)
                }
                "delete" => entry = Some(Entry::deleted(entry, uid, clock)),
                "409" => entry = Some(Entry::conflicted(entry, uid, clock)),
                seconds => clock.now += seconds.parse::<u64>().unwrap() * 1000,
            }
            entry = entry.filter(|entry| entry.is_live(clock.now, &watches));
        }
        entry.map_or("lookup".into(), |entry| entry.pin(clock.now).0)
    }

    #[test]
    fn the_pin_is_what_the_caller_can_have_acted_on() {
        for (events, pin) in [
            ("get:A 59", "A"),
            ("get:A 60", "lookup"),
            ("get:A list:B", "B"),
            ("informer-list:A 900", "A"),
            ("added:A 900", "A"),
            ("added:A gone:A 1", "A"),
            ("added:A gone:A 2", "lookup"),
            ("added:A gone:A added:B 1 added:B", "A"),
            ("added:A gone:A added:B 2", "B"),
            ("added:A gone:A added:B get:B", "B"),
            ("added:A gone:A added:B 1 gone:B added:C 1", "B"),
            ("added:A get:B gone:A added:B", "B"),
            ("added:A get:B added:A gone:A", "B"),
            ("added:A get:B added:A gone:A added:B", "B"),
            ("get:A delete:A 1", "A"),
            ("get:A delete:A 1 409:A 1", "lookup"),
            ("added:A gone:A added:B delete:A 2", "B"),
            ("409:A 59 409:A", "A"),
            ("409:A 59 409:A 1", "lookup"),
            ("409:A get:B", "B"),
            ("added:A 900 409:A 30 409:A 30", "lookup"),
        ] {
            assert_eq!(pin_after(events), pin, "{events}");
        }
    }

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
