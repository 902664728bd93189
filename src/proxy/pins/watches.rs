//! One program's watches of one resource: those that are open, and those that have just broken.

use foldhash::HashMap;

use crate::k8s::caller::digest;
use crate::k8s::query;
use crate::k8s::request::Resource;

/// Beyond this many views, those that have ended are dropped at once.
const MAX_VIEWS: usize = 256;

/// The low bits of a [`View`], one of which is set.
const MANY: u32 = 1;
const ONE_NAME: u32 = 2;

/// The time, and the rule's periods, in milliseconds.
#[derive(Clone, Copy)]
pub struct Clock {
    pub now: u64,
    pub remember: u64,
    pub settle: u64,
}

/// A namespace and selectors. The default is no view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct View(u32);

impl View {
    pub fn of(target: &Resource<'_>, query: &str) -> Self {
        let selector = |key| query::first(query, key).unwrap_or_default();
        let (labels, fields) = (selector("labelSelector"), selector("fieldSelector"));
        let hash = digest([target.namespace, target.name, &labels, &fields].map(str::as_bytes)) as u32;
        let is_of_one_name =
            !target.name.is_empty() || fields.split(',').any(|field| field.starts_with("metadata.name="));
        Self(hash << 2 | if is_of_one_name { ONE_NAME } else { MANY })
    }

    /// Such a watch is most often a wait, as in `kubectl wait` or `kubectl delete`, and feeds no informer's cache.
    pub fn is_of_one_name(self) -> bool {
        self.0 & ONE_NAME != 0
    }

    #[cfg(test)]
    pub fn named(namespace: &str) -> Self {
        Self::of(&Resource { namespace, ..Resource::default() }, "")
    }
}

#[derive(Default)]
pub struct Watches {
    by_view: HashMap<View, Watched>,
}

#[derive(Default)]
struct Watched {
    open: u32,
    last_closed: u64,
    load: Load,
}

/// The latest filling of the program's cache: a list with all its pages, or the start of a watch-list.
#[derive(Default)]
struct Load {
    open: u32,
    began: u64,
    ended: u64,
}

impl Watched {
    /// A cache is stalest while its watch is broken, so that time counts too.
    fn lasts(&self, clock: Clock) -> bool {
        self.open > 0 || self.load.open > 0 || clock.now < self.last_closed + clock.remember
    }
}

impl Watches {
    pub fn opened(&mut self, view: View) {
        self.by_view.entry(view).or_default().open += 1;
    }

    pub fn closed(&mut self, view: View, clock: Clock) {
        // Watches of one name get half of the views at most, so that they cannot crowd out informers.
        let has_many = self.by_view.len() > if view.is_of_one_name() { MAX_VIEWS / 2 } else { MAX_VIEWS };
        let Some(watched) = self.by_view.get_mut(&view) else { return };
        (watched.open, watched.last_closed) = (watched.open.saturating_sub(1), clock.now);
        if has_many && watched.open == 0 && watched.load.open == 0 {
            self.by_view.remove(&view);
        }
    }

    /// Whether the view has a watch, or lately had one.
    pub fn has_had(&self, view: View, clock: Clock) -> bool {
        self.by_view.get(&view).is_some_and(|watched| watched.lasts(clock))
    }

    /// As [`Self::has_had`], but a watch of one name counts only while it is open.
    pub fn covers(&self, view: View, clock: Clock) -> bool {
        if view.is_of_one_name() { self.is_open(view) } else { self.has_had(view, clock) }
    }

    fn lasting(&mut self, view: View, clock: Clock) -> Option<&mut Watched> {
        self.by_view.get_mut(&view).filter(|watched| watched.lasts(clock))
    }

    /// The program has failed to watch or list again, so it still goes by its old cache.
    pub fn retry_failed(&mut self, view: View, clock: Clock) {
        if let Some(watched) = self.lasting(view, clock) {
            watched.last_closed = clock.now;
        }
    }

    /// False if the view has had no watch. [`Self::load_ended`] must then not be called.
    pub fn load_began(&mut self, view: View, is_later_page: bool, clock: Clock) -> bool {
        let Some(Watched { load, .. }) = self.lasting(view, clock) else { return false };
        if load.open == 0 && !is_later_page {
            load.began = clock.now;
        }
        load.open += 1;
        true
    }

    pub fn load_ended(&mut self, view: View, clock: Clock) {
        if let Some(Watched { load, .. }) = self.by_view.get_mut(&view) {
            (load.open, load.ended) = (load.open.saturating_sub(1), clock.now);
        }
    }

    /// When an object that was shown at `shown` reached the program's cache. A list reaches it only once it has ended.
    pub fn cached_at(&self, view: View, shown: u64, clock: Clock) -> u64 {
        match self.by_view.get(&view).map(|watched| &watched.load).filter(|load| load.began <= shown) {
            Some(load) if load.open > 0 => clock.now,
            Some(load) => load.ended.max(shown),
            None => shown,
        }
    }

    pub fn is_open(&self, view: View) -> bool {
        self.by_view.get(&view).is_some_and(|watched| watched.open > 0)
    }

    pub fn any_open(&self) -> bool {
        self.by_view.values().any(|watched| watched.open > 0)
    }

    pub fn is_empty(&self) -> bool {
        self.by_view.is_empty()
    }

    pub fn sweep(&mut self, clock: Clock) {
        self.by_view.retain(|_, watched| watched.lasts(clock));
    }
}
