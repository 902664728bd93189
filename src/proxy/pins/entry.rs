//! What one program knows of one name, and how each event changes that.

use std::time::Duration;

use super::uid::Uid;
use super::watches::{Clock, View, Watches};
use crate::policy::rules::facts::Source;

/// How a program came to see an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    /// It asked for this name, or made the object itself.
    ByName,
    /// In the answer to an update or a patch, which it may have sent blindly.
    Written,
    List(View),
    Watch(View),
    /// It has deleted the object.
    Deleted,
}

/// One object as an answer showed it.
pub struct Observation {
    pub shown: Shown,
    pub uid: Uid,
    /// Its resourceVersion, or 0 if that is not a number.
    pub version: u64,
    /// A watch said that it has gone.
    pub is_gone: bool,
}

/// The UID that a delete is taken to be meant for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub uid: String,
    pub source: Source,
    /// Since the program last saw it.
    pub age: Duration,
    /// The program has deleted it, or seen it go.
    pub is_gone: bool,
    /// Set if the program has been shown the replacement, and is only given time to act on that.
    pub lifts_in: Option<Duration>,
}

/// One name. Times are in milliseconds since the store began.
#[derive(Clone, Debug)]
pub struct Entry {
    uid: Uid,
    /// When it was last shown.
    seen: u64,
    version: u64,
    /// While a watch of this view lasts, so does the entry: that watch will correct it.
    view: View,
    source: Source,
    stage: Stage,
    extras: Option<Box<Extras>>,
}

/// Whether the object still exists, as far as the program knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Alive,
    /// A watch showed it going. No watch need show the replacement, which may be outside the selector.
    Gone,
    /// The program itself has deleted it, so its next delete is not meant for it once it knows of another.
    Spent,
    SpentAndGone,
}

/// Fields that few entries need. They are boxed to keep the others small.
#[derive(Clone, Debug, Default)]
struct Extras {
    replaced: Option<Replaced>,
    /// When the pin first caused a 409. From then on no watch keeps it alive, since none has shown the cause.
    conflicted: Option<u64>,
}

/// The object that had the name before, on which the program may still be acting.
#[derive(Clone, Debug)]
struct Replaced {
    uid: Uid,
    seen: u64,
    /// When the replacement was shown.
    since: u64,
    was_spent: bool,
    /// The list or watch that showed it. `None` while only a write's answer has, and the informer has yet to hear.
    shown_in: Option<View>,
}

impl Replaced {
    /// Until when deletes stay pinned to it.
    fn until(&self, clock: Clock, watches: &Watches) -> u64 {
        let latest = self.since + clock.remember;
        self.shown_in.map_or(latest, |view| {
            // A list that never ends must not keep the old pin for ever.
            (watches.cached_at(view, self.since, clock) + clock.settle)
                .min(latest.max(self.since + clock.settle))
        })
    }

    fn holds(&self, clock: Clock, watches: &Watches) -> bool {
        clock.now < self.until(clock, watches)
    }

    /// Starts the `settle` period, if it has not begun. `None` if the program has deleted this object itself.
    fn informer_was_told(mut self, view: View, clock: Clock) -> Option<Self> {
        if self.shown_in.is_none() {
            (self.shown_in, self.since) = (Some(view), clock.now);
        }
        (!self.was_spent).then_some(self)
    }
}

impl Stage {
    fn is_spent(self) -> bool {
        matches!(self, Self::Spent | Self::SpentAndGone)
    }

    fn is_gone(self) -> bool {
        matches!(self, Self::Gone | Self::SpentAndGone)
    }

    fn with(self, spent: bool, gone: bool) -> Self {
        match (spent || self.is_spent(), gone || self.is_gone()) {
            (false, false) => Self::Alive,
            (false, true) => Self::Gone,
            (true, false) => Self::Spent,
            (true, true) => Self::SpentAndGone,
        }
    }
}

impl Entry {
    pub(super) fn is_live(&self, clock: Clock, watches: &Watches) -> bool {
        let remembers = |since: u64| clock.now < since + clock.remember;
        if let Some(since) = self.extras.as_ref().and_then(|extras| extras.conflicted) {
            return remembers(since) && (remembers(self.seen) || self.is_watched(clock, watches));
        }
        remembers(self.seen)
            || self.replaced().is_some_and(|old| old.holds(clock, watches))
            || !self.stage.is_gone() && watches.has_had(self.view, clock)
    }

    pub(super) fn is_watched(&self, clock: Clock, watches: &Watches) -> bool {
        watches.covers(self.view, clock)
    }

    pub(super) fn last_seen(&self) -> u64 {
        self.seen
    }

    fn replaced(&self) -> Option<&Replaced> {
        self.extras.as_ref()?.replaced.as_ref()
    }

    fn set_replaced(&mut self, replaced: Option<Replaced>) {
        self.extras =
            replaced.map(|replaced| Box::new(Extras { replaced: Some(replaced), conflicted: None }));
    }

    pub(super) fn pin(&self, clock: Clock, watches: &Watches) -> Option<Pin> {
        let since = |seen: u64| Duration::from_millis(clock.now - seen);
        if let Some(old) = self.replaced().filter(|old| old.holds(clock, watches)) {
            let lifts_in = Some(Duration::from_millis(old.until(clock, watches) - clock.now));
            return Some(Pin {
                uid: old.uid.text(),
                source: Source::Watch,
                age: since(old.seen),
                is_gone: false,
                lifts_in,
            });
        }
        // With no watch to lag behind, a second delete is a new one, and means whatever has the name.
        if self.stage.is_spent() && !self.is_watched(clock, watches) {
            return None;
        }
        let source = if self.stage.is_spent() { Source::Delete } else { self.source };
        Some(Pin {
            uid: self.uid.text(),
            source,
            age: since(self.seen),
            is_gone: self.stage != Stage::Alive,
            lifts_in: None,
        })
    }

    /// The entry after the program has been shown an object. `is_own` says that it is creating this name just now.
    pub(super) fn after(
        old: Option<Self>,
        observed: Observation,
        is_own: bool,
        clock: Clock,
        watches: &Watches,
    ) -> Self {
        match old {
            Some(old) if old.uid == observed.uid => old.shown_again(&observed, clock, watches),
            Some(mut old)
                if observed.shown == Shown::Deleted
                    && old.replaced().is_some_and(|held| held.uid == observed.uid) =>
            {
                // The watch showed the replacement before the delete's answer came.
                old.set_replaced(None);
                old
            }
            Some(old) if old.is_late_news(&observed) => old,
            old => {
                let replaced = old.filter(|_| !is_own).and_then(|old| old.replace(&observed, clock, watches));
                let (view, replaced) = replaced.unzip();
                let mut new = Self::first(observed, view.unwrap_or_default(), clock);
                new.set_replaced(replaced.flatten());
                new
            }
        }
    }

    fn first(
        Observation { shown, uid, version, is_gone }: Observation,
        inherited: View,
        clock: Clock,
    ) -> Self {
        let (view, source) = match shown {
            Shown::Watch(view) => (view, Source::Watch),
            Shown::List(view) if inherited == View::default() => (view, Source::Answer),
            _ => (inherited, Source::Answer),
        };
        let stage = Stage::Alive.with(shown == Shown::Deleted, is_gone);
        Self { uid, seen: clock.now, version, view, source, stage, extras: None }
    }

    /// Whether this is late news of an object that came before.
    fn is_late_news(&self, observed: &Observation) -> bool {
        match observed.shown {
            Shown::Watch(_) if observed.version == 0 => observed.is_gone,
            Shown::Deleted => false,
            _ => observed.version != 0 && observed.version < self.version,
        }
    }

    /// Another object has this name now. If the program has an informer, which may lag, returns its view and the old
    /// object if deletes are to stay pinned to that.
    fn replace(
        self,
        observed: &Observation,
        clock: Clock,
        watches: &Watches,
    ) -> Option<(View, Option<Replaced>)> {
        let (was_spent, is_watched) = (self.stage.is_spent(), self.is_watched(clock, watches));
        let (holds, shown_in) = match observed.shown {
            Shown::Watch(view) => (!was_spent, Some(view)),
            // A list of what was being watched is a relist, even if the watch never showed this object.
            Shown::List(view) if is_watched || watches.has_had(view, clock) => (!was_spent, Some(view)),
            Shown::Written if is_watched => (true, None),
            _ => return None,
        };
        let replaced = Replaced { uid: self.uid, seen: self.seen, since: clock.now, was_spent, shown_in };
        Some((self.view, holds.then_some(replaced)))
    }

    fn shown_again(mut self, observed: &Observation, clock: Clock, watches: &Watches) -> Self {
        self.stage = self.stage.with(observed.shown == Shown::Deleted, observed.is_gone);
        (self.seen, self.version) = (clock.now, self.version.max(observed.version));
        let mut replaced = self.extras.take().and_then(|extras| extras.replaced);
        match observed.shown {
            Shown::ByName | Shown::Deleted => replaced = None,
            Shown::Written => {}
            Shown::List(view) => {
                if view == self.view {
                    replaced = replaced.and_then(|old| old.informer_was_told(view, clock));
                } else if !self.is_watched(clock, watches) {
                    self.view = view;
                }
            }
            Shown::Watch(view) => {
                // A watch of one name, as `kubectl wait` makes, must not replace an informer that is still open.
                if !watches.is_open(self.view) || self.view.is_of_one_name() {
                    self.view = view;
                }
                self.source = Source::Watch;
                replaced = replaced.and_then(|old| old.informer_was_told(view, clock));
            }
        }
        self.set_replaced(replaced.filter(|old| old.holds(clock, watches)));
        self
    }

    /// A whole list of `view`, asked for at `since`, has ended. Says whether the entry is still of use.
    pub(super) fn survives_list(&mut self, view: View, since: u64, clock: Clock, watches: &Watches) -> bool {
        if self.view != view || self.seen >= since || self.stage.is_gone() {
            return true;
        }
        // To an informer, an object that its list lacks is one that has just gone.
        (self.stage, self.seen) = (self.stage.with(false, true), clock.now);
        self.is_watched(clock, watches)
    }

    /// The program has removed whatever had the name.
    pub(super) fn spent(mut self) -> Self {
        self.stage = self.stage.with(true, false);
        self.set_replaced(None);
        self
    }

    /// The pin caused a 409. Only the first counts, so that retries do not keep the pin alive.
    pub(super) fn conflicted(mut self, uid: &Uid, clock: Clock) -> Self {
        if self.uid == *uid {
            self.extras.get_or_insert_default().conflicted.get_or_insert(clock.now);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays events such as `added:A`, or a number of seconds to wait. Later letters are later objects.
    fn pin_after(events: &str) -> String {
        let (mut watches, view) = (Watches::default(), View::named("watched"));
        let one_name = View::of(&Default::default(), "fieldSelector=metadata.name%3Dc");
        let mut clock = Clock { now: 0, remember: 60_000, settle: 2000 };
        let mut entry: Option<Entry> = None;
        for event in events.split(' ') {
            let (verb, uid) = event.split_once(':').unwrap_or((event, "-"));
            let (version, uid) = (u64::from(uid.as_bytes()[0]), Uid::new(uid.as_bytes()));
            let shown = match verb {
                "get" | "create" => Some(Shown::ByName),
                "patch" => Some(Shown::Written),
                "list" => Some(Shown::List(View::named("other"))),
                "relist" => Some(Shown::List(view)),
                "added" | "own" | "gone" => Some(Shown::Watch(view)),
                "relist-one" => Some(Shown::List(one_name)),
                "waited" => Some(Shown::Watch(one_name)),
                "delete" => Some(Shown::Deleted),
                _ => None,
            };
            match (shown, verb) {
                (Some(shown), _) => {
                    let observed = Observation { shown, uid, version, is_gone: verb == "gone" };
                    entry = Some(Entry::after(entry, observed, verb == "own", clock, &watches));
                }
                (_, "watch") => watches.opened(view),
                (_, "break") => watches.closed(view, clock),
                (_, "retry-fails") => watches.retry_failed(view, clock),
                (_, "load" | "page") => assert!(watches.load_began(view, verb == "page", clock)),
                (_, "loaded") => watches.load_ended(view, clock),
                (_, "wait-ends") => watches.closed(one_name, clock),
                (_, "wait") => watches.opened(one_name),
                (_, "empty-relist") => {
                    entry = entry.and_then(|mut entry| {
                        entry.survives_list(view, clock.now, clock, &watches).then_some(entry)
                    });
                }
                (_, "evict") => entry = entry.map(Entry::spent),
                (_, "409") => entry = entry.map(|entry| entry.conflicted(&uid, clock)),
                (_, seconds) => clock.now += seconds.parse::<u64>().unwrap() * 1000,
            }
            entry = entry.filter(|entry| entry.is_live(clock, &watches));
        }
        entry.and_then(|entry| entry.pin(clock, &watches)).map_or("lookup".into(), |pin| pin.uid)
    }

    #[test]
    fn a_replacement_is_spared_while_the_program_can_be_acting_on_the_old_object() {
        for events in [
            "get:A 59",
            "list:A 409:A 30 409:A",
            "relist:A watch 900",
            "watch added:A 900 list:A 900",
            "watch added:A gone:A 30 added:B 1 added:B",
            "watch added:A gone:A added:B patch:B list:B 1",
            "watch added:A patch:B 59",
            "watch added:A gone:A patch:B 3",
            "watch added:A break patch:B 3 relist:B 1",
            "watch added:A break 1 empty-relist watch 59",
            "watch added:A wait waited:A wait-ends 900 break 59",
            "watch wait waited:A added:A wait-ends 900 break 59",
            "watch added:A patch:B 5 gone:A added:B 1",
            "watch added:A 900 break 59",
            "watch added:A 900 break 30 relist:B watch 1",
            "get:A watch break relist:B 1",
            "wait waited:A 900 wait-ends relist-one:B 1",
            "watch added:A break 50 retry-fails 50 retry-fails 50 relist:B 1",
            "watch added:A break 59 load 10 relist:B 10",
            "watch added:A break load relist:B loaded 1 page 10 loaded 1",
            "watch added:A break watch load added:B 10 loaded 1",
            "watch added:A patch:B break load relist:B 10 loaded 1",
            "watch added:A 900 gone:A 59",
            "watch added:A delete:A gone:A 30",
            "watch added:A delete:A patch:B",
        ] {
            assert_eq!(pin_after(events), "A", "{events}");
        }
    }

    #[test]
    fn a_delete_that_is_meant_for_the_replacement_passes() {
        for (events, pin) in [
            ("get:A 60", "lookup"),
            ("get:A list:B", "B"),
            ("get:A patch:B", "B"),
            ("get:A 409:A get:B", "B"),
            ("get:A 59 409:A 1", "lookup"),
            ("get:A 60 409:A", "lookup"),
            ("delete:A", "lookup"),
            ("get:A delete:A", "lookup"),
            ("list:A evict", "lookup"),
            ("relist:A 1 empty-relist", "lookup"),
            ("watch added:A break 1 empty-relist watch 60", "lookup"),
            ("wait waited:A wait-ends delete:A", "lookup"),
            ("watch added:A added:B get:A patch:A 2", "B"),
            ("watch added:A break patch:B relist:B watch 15 added:B", "B"),
            ("watch added:A break load relist:B 10 loaded 2", "B"),
            ("watch added:A break watch load added:B 60", "B"),
            ("watch added:A added:B 2 load 1", "B"),
            ("watch load loaded added:A 5 added:B 2", "B"),
            ("wait waited:A wait-ends delete:A relist-one:B", "B"),
            ("watch added:A break 60 retry-fails", "lookup"),
            ("watch added:A gone:A 60", "lookup"),
            ("watch added:A break 60", "lookup"),
            ("watch added:A 900 409:A 30 409:A 30", "lookup"),
            ("watch added:A gone:A added:B 2", "B"),
            ("watch added:A gone:A added:B get:B", "B"),
            ("watch added:A gone:A added:B 1 gone:B added:C 2", "C"),
            ("watch added:A gone:A own:B", "B"),
            ("watch added:A create:B added:A gone:A", "B"),
            ("watch added:A create:B added:A gone:A added:B", "B"),
            ("watch added:A delete:A gone:A added:B", "B"),
            ("watch added:A delete:A relist:B", "B"),
            ("watch added:A delete:A patch:B added:B", "B"),
            ("watch added:A evict gone:A added:B", "B"),
            ("watch added:A gone:A added:B delete:A", "B"),
            ("watch delete:A added:A gone:A added:B", "B"),
            ("watch create:A delete:A added:A gone:A added:B", "B"),
            ("watch create:A added:B 2", "B"),
        ] {
            assert_eq!(pin_after(events), pin, "{events}");
        }
    }
}
