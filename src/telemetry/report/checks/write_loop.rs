//! `writeLoop`: one object written again and again with no change, or flipping between two values.
//!
//! It judges by the answers. A write that changes nothing leaves the resourceVersion as it was. One that flips gets
//! a new version with an earlier content, also if the other side of the fight does not pass through the proxy.

use crate::telemetry::report::request::{Call, Millis, Sender, object_key};
use crate::telemetry::report::streaks::{Hit, MANY, Recent, Streak};

/// A healthy controller wastes a write or two on an object while its cache catches up.
const MIN_WASTED: u8 = 20;
/// A person applies the same file many times in a day, and a script may do so several times in a row.
const MIN_WASTED_BY_COMMANDS: u8 = 50;
/// Controllers that requeue on a timer mostly take 30 or 60 seconds.
const MAX_PAUSE: Millis = 90_000;
/// Faster than a person edits and applies. And what flips more slowly may be true, such as a pod that keeps crashing.
const MAX_SHORT_PAUSE: Millis = 5_000;
/// A loop is hot if slowing it to one write a second would matter. This includes that second.
const MAX_HOT_PAUSE: Millis = 2_000;
/// So that two real changes end any loop.
const MAX_SCORE: u8 = 64;
/// How often a hot loop's writers are told. Clients log each warning.
const TELL_EVERY: Millis = 1_000;
/// Of each so many writes of a large object, these are read whole. Three in a row show a flip.
const SAMPLED: (u8, std::ops::Range<u8>) = (32, 2..5);

#[derive(Default)]
pub struct WriteLoops(pub Recent<Object, MANY>);

#[derive(Default)]
pub struct Object {
    version: u64,
    /// After the last two writes that changed it.
    contents: [u64; 2],
    /// A wasted write adds one, and a real change halves it. So a busy object that is mostly changing stays low.
    score: u8,
    /// It wraps around.
    writes: u8,
    is_looping: bool,
    has_flipped: bool,
    /// The last two clients that wasted a write.
    writers: [u64; 2],
    told: Millis,
    wasted: Streak,
}

impl WriteLoops {
    /// Whether a write changed its object, if its version from before is known.
    pub fn changed(&mut self, call: &Call<'_>) -> Option<bool> {
        let seen = self.0.get(object_key(call.context, call.target)).map(|object| object.version);
        let before = call.sent?.version.or(seen)?;
        Some(call.object?.version? != before)
    }

    pub fn see(&mut self, call: &Call<'_>) -> Option<Hit> {
        let answer = call.object.filter(|_| !call.target.name.is_empty() && !call.asked.is_dry_run)?;
        let (key, version) = (object_key(call.context, call.target), answer.version?);
        let object = self.0.entry(key, call.ended(), MAX_PAUSE);
        let is_unchanged = std::mem::replace(&mut object.version, version) == version;
        if !call.info.is_update() {
            return None;
        }
        object.writes = object.writes.wrapping_add(1);
        let is_flip =
            !is_unchanged && answer.content.is_some_and(|content| object.contents.contains(&content));
        if let Some(content) = answer.content.filter(|content| *content != object.contents[0]) {
            object.contents = [content, object.contents[0]];
        }
        if !is_unchanged && !is_flip {
            object.score /= 2;
            object.is_looping &= object.score >= MIN_WASTED;
            if object.score == 0 {
                object.wasted = Streak::default();
            }
            return None;
        }
        let is_command = matches!(call.asked.sender, Sender::Command { .. });
        object.wasted.extend(call, if is_command || is_flip { MAX_SHORT_PAUSE } else { MAX_PAUSE });
        if object.wasted.count == 1 {
            (object.score, object.is_looping, object.has_flipped) = (0, false, false);
        }
        object.score = MAX_SCORE.min(object.score + 1);
        object.has_flipped |= is_flip;
        if object.writers[0] != call.client {
            object.writers = [call.client, object.writers[0]];
        }
        object.is_looping |= object.score >= if is_command { MIN_WASTED_BY_COMMANDS } else { MIN_WASTED };
        let detail = if object.has_flipped { "it flips between two values" } else { "none changed it" };
        object.is_looping.then(|| object.wasted.hit(key, detail))
    }

    /// Whether the content after this object's next write is worth reading, even if it is large.
    pub fn wants_content(&mut self, key: u64) -> bool {
        let (period, sampled) = SAMPLED;
        self.0
            .get(key)
            .is_some_and(|it| it.has_flipped && it.score > 0 || sampled.contains(&(it.writes % period)))
    }

    /// `None` unless the object is in a hot loop. Then it says whether to tell this client so now.
    pub fn is_hot(&mut self, key: u64, client: u64, now: Millis) -> Option<bool> {
        let object = self.0.get(key).filter(|it| it.is_looping && now <= it.wasted.last + MAX_HOT_PAUSE)?;
        let is_due =
            object.writers.contains(&client) && (object.told == 0 || now >= object.told + TELL_EVERY);
        if is_due {
            object.told = now;
        }
        Some(is_due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::request::Resource;
    use crate::telemetry::report::checks::cases::counted;
    use crate::telemetry::report::request::client_key;

    const PUT: &str = "PUT /api/v1/nodes/n 200";

    #[test]
    fn only_writes_that_keep_being_wasted_on_one_object_are_a_loop() {
        for (lines, rounds, pause, expected) in [
            (format!("{PUT} version=1 content=a"), 100, 10, 99),
            (format!("{PUT} version=1"), 100, 60_000, 99),
            (format!("{PUT} version=1"), 20, 10, 0),
            (format!("{PUT} version=1"), 100, 600_000, 0),
            (format!("{PUT} version=a# content=a; {PUT} version=b# content=b by=other"), 50, 10, 98),
            // The other side of the fight goes around the proxy.
            (format!("{PUT} version=# content=a"), 100, 10, 99),
            (format!("{PUT} version=a# content=a; {PUT} version=b# content=b"), 50, 30_000, 0),
            (format!("{PUT} version=# content=#"), 1000, 10, 0),
            (format!("{PUT} version=# content=#; {PUT} version=#; {PUT} version=#"), 1000, 10, 0),
            ("PUT /api/v1/nodes/n# 200 version=1".into(), 1000, 10, 0),
            ("PUT /api/v1/nodes/n?dryRun=All 200 version=1".into(), 100, 10, 0),
            ("GET /api/v1/nodes/n 200 version=1".into(), 100, 10, 0),
            (format!("{PUT} version=1 by=kubectl/1"), 1000, 20_000, 0),
            (format!("{PUT} version=1 by=Helm/4"), 50, 100, 0),
            (format!("{PUT} version=1 by=kubectl/1"), 100, 100, 99),
        ] {
            let mut check = WriteLoops::default();
            assert_eq!(counted(|call| check.see(call), &lines, rounds, pause), expected, "{lines} {pause}");
        }
    }

    #[test]
    fn a_loop_is_hot_until_it_pauses_or_makes_real_changes_and_only_its_writers_are_told() {
        let (key, writer) = (object_key("c", Resource::of("nodes", "", "n")), client_key("c", "operator/1"));
        let mut check = WriteLoops::default();
        counted(|call| check.see(call), &format!("{PUT} version=1"), 100, 10);
        let asked = [
            (client_key("c", "other"), 1000),
            (writer, 1000),
            (writer, 1500),
            (writer, 2000),
            (writer, 9000),
        ];
        let answers = asked.map(|(client, now)| check.is_hot(key, client, now));
        assert_eq!(answers, [Some(false), Some(true), Some(false), Some(true), None]);
        counted(|call| check.see(call), &format!("{PUT} version=new# content=#"), 2, 10);
        assert_eq!(check.is_hot(key, writer, 1000), None);
    }
}
