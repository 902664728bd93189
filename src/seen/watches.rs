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

    /// Such a watch is a wait, with no cache behind it.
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
}

impl Watched {
    /// A cache is stalest while its watch is broken, so that time counts too.
    fn lasts(&self, clock: Clock) -> bool {
        self.open > 0 || clock.now < self.last_closed + clock.remember
    }
}

impl Watches {
    pub fn opened(&mut self, view: View) {
        self.by_view.entry(view).or_default().open += 1;
    }

    pub fn closed(&mut self, view: View, clock: Clock) {
        let has_many = self.by_view.len() > MAX_VIEWS;
        let Some(watched) = self.by_view.get_mut(&view) else { return };
        (watched.open, watched.last_closed) = (watched.open.saturating_sub(1), clock.now);
        if (has_many || view.is_of_one_name()) && watched.open == 0 {
            self.by_view.remove(&view);
        }
    }

    pub fn covers(&self, view: View, clock: Clock) -> bool {
        self.by_view.get(&view).is_some_and(|watched| watched.lasts(clock))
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
