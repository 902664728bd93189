//! The live policy: the default or the file, under whatever was applied over the admin API.
//!
//! Requests take one snapshot each. Changes are made one at a time, and stored before they take effect.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;

use super::policy_file::{self, Content, PolicyFile};
use crate::cluster::crypto::sha256;
use crate::policy::ceilings::Ceilings;
use crate::policy::diff::{Change, diff};
use crate::policy::read::Invalid;
use crate::policy::rules::decision::Mode;
use crate::policy::{Defaults, Policy};
use crate::store::files::{self, Stored};
use crate::text::keyword::{Keyword, keywords};

/// New content is loaded only when two polls in a row see it, so that a half-written file is not.
const POLL: Duration = Duration::from_millis(250);

keywords!(Origin {
    Default = "default",
    File = "file",
    Api = "api",
});

#[derive(Debug)]
pub struct Snapshot {
    /// With `--mode` applied, and held to the proxy's memory.
    pub policy: Policy,
    /// A line on each size that was lowered.
    pub notes: Vec<String>,
    /// The same in every proxy that was given the same policy.
    pub etag: String,
    pub origin: Origin,
    pub expires: Option<Timestamp>,
    pub mode_override: Option<Mode>,
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// Why the file's present content is not in use.
    pub file_error: Option<String>,
    /// What was wrong with the stored policy at start.
    pub damaged: Option<String>,
    pub reloads: u64,
    pub failed_reloads: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum UpdateError {
    #[error("the policy has changed since etag {0:?} was read; read it again")]
    Stale(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0:#}")]
    Storage(#[from] anyhow::Error),
}

/// How a change is to be made.
#[derive(Clone, Default)]
pub struct Update {
    /// Empty overwrites whatever is there.
    pub etag: String,
    pub validate_only: bool,
    pub ttl: Option<Duration>,
    /// Only some keys change. The other keys of a temporary policy still expire at their own time.
    pub is_partial: bool,
}

/// `policy.json` in the state directory.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    /// Of the policy file at the time. If that has changed since, the file wins.
    file_digest: Option<String>,
    applied: Vec<Applied<Value>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Applied<P> {
    policy: P,
    expires: Option<Timestamp>,
}

struct State {
    base: Policy,
    /// The text of `base`, if that is a file's.
    text: Option<Vec<u8>>,
    file_digest: Option<String>,
    /// A stack of policies from the API. The last is in force, and those before it come back when it expires.
    applied: Vec<Applied<Policy>>,
    health: Health,
}

/// Where a proxy's policy comes from.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub defaults: Defaults,
    pub file: Option<&'a Path>,
    /// A policy that the file can tighten, and not loosen.
    pub floor: Option<&'a Path>,
    pub overrides: Overrides,
}

/// What holds in this proxy, whatever its policy says.
#[derive(Clone, Copy, Default)]
pub struct Overrides {
    pub mode: Option<Mode>,
    pub ceilings: Ceilings,
}

pub struct PolicyStore {
    pub defaults: Defaults,
    file: Option<PolicyFile>,
    overrides: Overrides,
    saved_at: PathBuf,
    /// Where a copy of the file is kept whenever it loads.
    last_good: Option<PathBuf>,
    current: ArcSwap<Snapshot>,
    changed: watch::Sender<Arc<Snapshot>>,
    state: Mutex<State>,
}

impl PolicyStore {
    pub fn open(sources: Sources<'_>, state_dir: &Path) -> anyhow::Result<Self> {
        Self::open_with(sources, state_dir, None)
    }

    /// For a proxy that restarts unattended. If the file does not load, the last one that did is used.
    pub fn open_or_last_good(sources: Sources<'_>, state_dir: &Path) -> anyhow::Result<Self> {
        Self::open_with(sources, state_dir, Some(state_dir.join("last-good-policy.yaml")))
    }

    fn open_with(
        Sources { defaults, file, floor, overrides }: Sources<'_>,
        state_dir: &Path,
        last_good: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        let mut state = State {
            base: defaults.policy(),
            text: None,
            file_digest: None,
            applied: Vec::new(),
            health: Health::default(),
        };
        let file = file.map(|path| PolicyFile { path: path.into(), floor: floor.map(Into::into), defaults });
        if let Some(file) = &file {
            let kept = last_good.as_deref().and_then(|copy| policy_file::bytes_of(copy).ok());
            let (text, error) =
                file.choose(file.read(), kept.filter(|text| defaults.read_stored(text).is_ok()));
            state.health.file_error = error.as_ref().map(|error| format!("{error:#}"));
            match (text, error) {
                (None, Some(error)) => return Err(error),
                (text, _) => state.take_file(defaults, text.unwrap_or_default(), last_good.as_deref())?,
            }
        }
        let saved_at = state_dir.join("policy.json");
        match files::load::<Saved>(&saved_at)? {
            Stored::Missing => {}
            Stored::Damaged(report) => state.health.damaged = Some(report),
            Stored::Found(saved) if saved.file_digest != state.file_digest => {
                if !saved.applied.is_empty() {
                    tracing::warn!(
                        "the policy file has changed, so the policy applied over the API is dropped"
                    );
                }
                save(&saved_at, &state.file_digest, &[])?;
            }
            Stored::Found(saved) => {
                let read = |Applied { policy, expires }| {
                    Ok(Applied { policy: defaults.read_stored_json(&policy)?, expires })
                };
                match saved.applied.into_iter().map(read).collect::<Result<Vec<_>, Invalid>>() {
                    Ok(applied) => state.applied = applied,
                    Err(invalid) => {
                        state.health.damaged = Some(files::set_aside(&saved_at, &invalid.to_string())?)
                    }
                }
            }
        }
        state.applied.retain(|applied| !applied.has_expired());
        let snapshot = Arc::new(state.snapshot(&state.applied, overrides));
        Ok(Self {
            defaults,
            file,
            overrides,
            saved_at,
            last_good,
            current: ArcSwap::new(snapshot.clone()),
            changed: watch::Sender::new(snapshot),
            state: Mutex::new(state),
        })
    }

    pub fn current(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.changed.subscribe()
    }

    pub fn health(&self) -> Health {
        self.state.lock().health.clone()
    }

    /// Applies what `edit` makes of the present policy. It blocks on the disk.
    pub fn update(
        &self,
        update: &Update,
        edit: impl Fn(&Policy) -> Result<Policy, Invalid>,
    ) -> Result<(Arc<Snapshot>, Vec<Change>), UpdateError> {
        self.change(update, "applied over the API", |state| {
            let expires = update.ttl.map(|ttl| Timestamp::now().checked_add(ttl).unwrap_or(Timestamp::MAX));
            let ends_sooner = |older: &Applied<Policy>| {
                older.expires.is_some_and(|old| expires.is_none_or(|new| old <= new))
            };
            let (sooner, mut applied): (Vec<_>, Vec<_>) =
                state.applied.iter().cloned().partition(ends_sooner);
            let policy = edit(applied.last().map_or(&state.base, |applied| &applied.policy))?;
            if expires.is_none() {
                applied.clear();
            }
            applied.push(Applied { policy, expires });
            // These go on top, so they need the edit too, or they would hide it until they expire.
            for older in sooner.iter().filter(|_| update.is_partial) {
                applied.push(Applied { policy: edit(&older.policy)?, expires: older.expires });
            }
            Ok(applied)
        })
    }

    /// Returns to the file or the default. It blocks on the disk.
    pub fn reset(&self, etag: String) -> Result<(Arc<Snapshot>, Vec<Change>), UpdateError> {
        self.change(&Update { etag, ..Update::default() }, "reset over the API", |_| Ok(Vec::new()))
    }

    fn change(
        &self,
        update: &Update,
        cause: &str,
        applied: impl FnOnce(&State) -> Result<Vec<Applied<Policy>>, Invalid>,
    ) -> Result<(Arc<Snapshot>, Vec<Change>), UpdateError> {
        let mut state = self.state.lock();
        let current = self.current();
        if !update.etag.is_empty() && update.etag != current.etag {
            return Err(UpdateError::Stale(update.etag.clone()));
        }
        let applied = applied(&state)?;
        if update.validate_only {
            let snapshot =
                Snapshot { etag: current.etag.clone(), ..state.snapshot(&applied, self.overrides) };
            let changes = diff(&current.policy, &snapshot.policy);
            return Ok((snapshot.into(), changes));
        }
        save(&self.saved_at, &state.file_digest, &applied)?;
        state.applied = applied;
        Ok(self.publish(&mut state, cause))
    }

    fn publish(&self, state: &mut State, cause: &str) -> (Arc<Snapshot>, Vec<Change>) {
        let snapshot = Arc::new(state.snapshot(&state.applied, self.overrides));
        let changes = diff(&self.current.swap(snapshot.clone()).policy, &snapshot.policy);
        self.changed.send_replace(snapshot.clone());
        state.health.reloads += 1;
        let differences = changes.iter().flat_map(Change::lines).collect::<Vec<_>>().join("; ");
        tracing::info!(
            origin = snapshot.origin.as_str(),
            etag = snapshot.etag,
            changes = differences,
            "policy {cause}"
        );
        (snapshot, changes)
    }

    /// Follows the file and ends temporary policies, for as long as it is polled.
    pub async fn run(self: Arc<Self>) {
        let mut changes = self.subscribe();
        let mut last_seen = None;
        loop {
            if self.file.is_none() && self.current().expires.is_none() {
                _ = changes.changed().await;
                continue;
            }
            tokio::time::sleep(POLL).await;
            let store = self.clone();
            last_seen = tokio::task::spawn_blocking(move || store.poll(last_seen)).await.unwrap_or(None);
        }
    }

    /// Takes and returns the file's fingerprint, and whether that has been acted on.
    fn poll(&self, last_seen: Option<(String, bool)>) -> Option<(String, bool)> {
        let content = self.file.as_ref().map(|file| (file, file.read()));
        let mut state = self.state.lock();
        if state.applied.last().is_some_and(Applied::has_expired) {
            state.applied.retain(|applied| !applied.has_expired());
            self.publish(&mut state, "reverted, because a temporary policy's ttl ended");
        }
        let (file, content) = content?;
        let seen = content.fingerprint();
        match last_seen {
            Some((last, true)) if last == seen => {}
            Some((last, false)) if last == seen => {
                state.health.file_error =
                    self.reload(&mut state, file, content).err().map(|error| format!("{error:#}"));
                if let Some(error) = state.health.file_error.clone() {
                    state.health.failed_reloads += 1;
                    tracing::error!(error, "the policy file was not loaded; the last good policy stays");
                }
            }
            _ => return Some((seen, false)),
        }
        Some((seen, true))
    }

    fn reload(&self, state: &mut State, file: &PolicyFile, content: Content) -> anyhow::Result<()> {
        let (text, error) = file.choose(content, state.text.clone());
        if let Some(text) = text.filter(|text| state.text.as_ref() != Some(text)) {
            state.take_file(self.defaults, text, self.last_good.as_deref())?;
            let had_applied = !std::mem::take(&mut state.applied).is_empty();
            self.publish(state, "reloaded from its file");
            if had_applied {
                save(&self.saved_at, &state.file_digest, &[])?;
            }
        }
        error.map_or(Ok(()), Err)
    }
}

impl<P> Applied<P> {
    fn has_expired(&self) -> bool {
        self.expires.is_some_and(|time| time <= Timestamp::now())
    }
}

impl State {
    fn take_file(
        &mut self,
        defaults: Defaults,
        text: Vec<u8>,
        last_good: Option<&Path>,
    ) -> Result<(), Invalid> {
        self.base = defaults.read_stored(&text)?;
        save_last_good(last_good, &text);
        (self.file_digest, self.text) = (Some(sha256(&text)), Some(text));
        Ok(())
    }

    fn snapshot(&self, applied: &[Applied<Policy>], overrides: Overrides) -> Snapshot {
        let (mut policy, origin, expires) = match applied.last() {
            Some(applied) => (applied.policy.clone(), Origin::Api, applied.expires),
            None if self.file_digest.is_some() => (self.base.clone(), Origin::File, None),
            None => (self.base.clone(), Origin::Default, None),
        };
        let (etag, notes) = (etag(&policy), overrides.ceilings.apply(&mut policy));
        overrides.mode.inspect(|mode| policy.rules.override_mode(*mode));
        Snapshot { policy, notes, etag, origin, expires, mode_override: overrides.mode }
    }
}

/// Of what differs from the defaults, so that a key which a later release adds changes no etag.
fn etag(policy: &Policy) -> String {
    let chosen: Vec<_> = diff(&Policy::default(), policy).into_iter().map(|it| (it.path, it.after)).collect();
    sha256(serde_json::json!(chosen).to_string().as_bytes())[..16].into()
}

/// A good policy takes effect even if it cannot be kept.
fn save_last_good(copy: Option<&Path>, bytes: &[u8]) {
    if let Some(Err(error)) = copy.map(|copy| files::write_atomically(copy, bytes, 0o600)) {
        tracing::warn!(error = format!("{error:#}"), "the policy was not kept for the next start");
    }
}

fn save(path: &Path, file_digest: &Option<String>, applied: &[Applied<Policy>]) -> anyhow::Result<()> {
    let applied =
        applied.iter().map(|a| Applied { policy: a.policy.to_json(), expires: a.expires }).collect();
    files::store(path, &Saved { file_digest: file_digest.clone(), applied })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::read;

    fn sources(file: Option<&Path>) -> Sources<'_> {
        Sources { defaults: Defaults::Sidecar, file, floor: None, overrides: Overrides::default() }
    }

    fn apply(store: &PolicyStore, seconds: u32, ttl: Option<Duration>) {
        let text = format!("rules: {{gracePeriod: {{minSeconds: {seconds}}}}}");
        store.update(&Update { ttl, ..Update::default() }, |_| read::from_bytes(text.as_bytes())).unwrap();
    }

    fn min_seconds(store: &PolicyStore) -> u32 {
        store.current().policy.rules.grace_period.settings.min_seconds
    }

    #[test]
    fn version_1_of_the_stored_policy_opens() {
        let dir = tempfile::tempdir().unwrap();
        let stored = r#"{"version": 1, "fileDigest": null, "applied": [
            {"policy": {"rules": {"gracePeriod": {"minSeconds": 7}}}, "expires": null},
            {"policy": {"rules": {"gracePeriod": {"minSeconds": 9}}}, "expires": "2020-01-01T00:00:00Z"}]}"#;
        std::fs::write(dir.path().join("policy.json"), stored).unwrap();
        assert_eq!(min_seconds(&PolicyStore::open(sources(None), dir.path()).unwrap()), 7);
    }

    #[test]
    fn a_stored_policy_keeps_its_guards_though_an_entry_can_never_match() {
        let dir = tempfile::tempdir().unwrap();
        let stored = r#"{"version": 1, "fileDigest": null, "applied": [{"expires": null, "policy":
            {"rules": {"protect": {"guards": [{"name": "g", "match": [{"names": ["a, b", "c"]}]}]}}}}]}"#;
        std::fs::write(dir.path().join("policy.json"), stored).unwrap();
        let current = PolicyStore::open(sources(None), dir.path()).unwrap().current();
        assert_eq!(current.policy.rules.protect.settings.guards[0].scope.r#match[0].names, ["a, b", "c"]);
    }

    #[test]
    fn a_file_that_a_failed_write_has_left_neither_starts_a_proxy_nor_replaces_its_policy() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("policy.yaml");
        for left in ["", "\n", "# Written by", "\0\0", "rules:\n  gracePeriod:\n"] {
            std::fs::write(&file, "rules: {gracePeriod: {minSeconds: 5}}").unwrap();
            let store = PolicyStore::open(sources(Some(&file)), dir.path()).unwrap();
            std::fs::write(&file, left).unwrap();
            store.poll(store.poll(None));
            assert_eq!((min_seconds(&store), store.health().failed_reloads), (5, 1), "{left:?}");
            assert!(PolicyStore::open(sources(Some(&file)), dir.path()).is_err(), "{left:?}");
        }
    }

    #[test]
    fn when_a_ttl_ends_the_policy_before_it_returns() {
        let dir = tempfile::tempdir().unwrap();
        let store = PolicyStore::open(sources(None), dir.path()).unwrap();
        apply(&store, 2, None);
        apply(&store, 3, Some(Duration::from_hours(1)));
        apply(&store, 4, Some(Duration::ZERO));
        assert_eq!(min_seconds(&store), 4);
        store.poll(None);
        assert_eq!(min_seconds(&store), 3);
    }

    #[test]
    fn a_partial_change_does_not_make_a_temporary_policy_last() {
        let dir = tempfile::tempdir().unwrap();
        let store = PolicyStore::open(sources(None), dir.path()).unwrap();
        apply(&store, 4, Some(Duration::ZERO));
        let silence = |policy: &Policy| Ok(Policy { warnings: false, ..policy.clone() });
        store.update(&Update { is_partial: true, ..Update::default() }, silence).unwrap();
        assert_eq!((min_seconds(&store), store.current().policy.warnings), (4, false));
        store.poll(None);
        assert_eq!((min_seconds(&store), store.current().policy.warnings), (1, false));
    }

    #[test]
    fn a_file_that_changed_while_the_proxy_was_down_wins() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("policy.yaml");
        let open = |text: &str| {
            std::fs::write(&file, text).unwrap();
            PolicyStore::open(sources(Some(&file)), dir.path()).unwrap()
        };
        apply(&open("{}"), 5, None);
        assert_eq!(min_seconds(&open("{}")), 5);
        assert_eq!(min_seconds(&open("warnings: false")), 1);
        assert_eq!(min_seconds(&open("{}")), 1);
    }

    #[test]
    fn the_last_good_policy_outlasts_a_bad_file_and_a_restart() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("policy.yaml");
        let open = || PolicyStore::open_or_last_good(sources(Some(&file)), dir.path());
        let write = |text: &str| std::fs::write(&file, text).unwrap();
        write("rulez: {}");
        assert!(open().is_err(), "no policy has been good yet");
        write("rules: {gracePeriod: {minSeconds: 5}}");
        let store = open().unwrap();
        write("rules: {gracePeriod: {minSeconds: 6}}");
        store.poll(store.poll(None));
        for spoil in
            [&(|| write("rulez: {}")) as &dyn Fn(), &|| write(""), &|| std::fs::remove_file(&file).unwrap()]
        {
            spoil();
            let store = open().unwrap();
            assert_eq!((min_seconds(&store), store.health().file_error.is_some()), (6, true));
        }
        assert!(PolicyStore::open(sources(Some(&file)), dir.path()).is_err());
        let store = open().unwrap();
        write("{}");
        store.poll(store.poll(None));
        assert_eq!((min_seconds(&store), store.health().file_error), (1, None));
    }

    #[test]
    fn the_same_policy_has_the_same_etag_however_it_is_written() {
        let of = |text: &str| etag(&read::from_bytes(text.as_bytes()).unwrap());
        assert_eq!(
            of("rules: {gracePeriod: {stuckAfter: 60s}}"),
            of("warnings: yes\nrules: {gracePeriod: {stuckAfter: 1m}}")
        );
        assert_ne!(of("rules: {gracePeriod: {stuckAfter: 60s}}"), of("{}"));
    }

    #[test]
    fn a_floor_holds_under_a_looser_file_a_bad_one_and_none_that_was_ever_good() {
        let dir = tempfile::tempdir().unwrap();
        let [file, floor] = ["policy.yaml", "floor.yaml"].map(|name| dir.path().join(name));
        let write = |path: &Path, seconds: &str| {
            std::fs::write(path, format!("rules: {{gracePeriod: {{minSeconds: {seconds}}}}}")).unwrap();
        };
        write(&file, "many");
        write(&floor, "5");
        let store =
            PolicyStore::open(Sources { floor: Some(&floor), ..sources(Some(&file)) }, dir.path()).unwrap();
        assert_eq!((min_seconds(&store), store.health().file_error.is_some()), (5, true));
        for (path, seconds, expected) in [
            (&file, "2", (5, false)),
            (&file, "7", (7, false)),
            (&file, "many", (7, true)),
            (&floor, "9", (9, true)),
        ] {
            write(path, seconds);
            store.poll(store.poll(None));
            assert_eq!((min_seconds(&store), store.health().file_error.is_some()), expected, "{seconds}");
        }
    }

    #[test]
    fn a_change_that_cannot_be_stored_does_not_take_effect() {
        let dir = tempfile::tempdir().unwrap();
        let store = PolicyStore::open(sources(None), &dir.path().join("absent")).unwrap();
        let result = store.update(&Update::default(), |_| read::from_bytes(b"warnings: false"));
        assert!(matches!(result, Err(UpdateError::Storage(_))));
        assert!(store.current().policy.warnings);
    }
}
