//! All of a policy's limits as one budget: most in the store, and each `shared` one in its Lease.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use tokio::sync::Mutex;

use super::alone::Alone;
use super::lease::{Leases, Unusable};
use super::moves::{self, Move};
use super::stored::{self, Budget};
use super::tally::Tally;
use crate::policy::rules::limit::{Claim, Limit, Standing, Unchecked};
use crate::proxy::home::Home;
use crate::store;

/// One cluster's limits. An error is a phrase that says why one cannot be checked.
pub struct Limits {
    pub stored: Budget,
    pub home: Arc<Home>,
    /// Locked while a Lease is changed, so that only other replicas can cause a conflict.
    /// It holds the last failure and its time, for the changes that were queued behind it.
    changing: Mutex<Option<Failed>>,
    alone: Alone,
    in_force: InForce,
    /// The limits that the latches were last carried to.
    followed: Mutex<Vec<Limit>>,
}

/// Gives the limits of the present policy.
pub type InForce = Arc<dyn Fn() -> Vec<Limit> + Send + Sync>;

/// A change of a Lease that did not succeed.
struct Failed {
    at: Instant,
    limit: String,
    error: String,
}

/// The objects that one request may delete. If this is dropped before it is settled, they count as deleted.
pub struct Reservation {
    stored: stored::Reservation,
    number: u32,
    shared: Vec<Limit>,
}

fn is_in_lease(limit: &Limit) -> bool {
    limit.shared && limit.max > 0
}

/// A claim of nothing, whose standing is the limit's own.
fn plain(limit: &Limit) -> Claim {
    Claim { limit: limit.clone(), uids: Vec::new() }
}

impl Limits {
    pub fn new(stored: Budget, home: Arc<Home>, in_force: InForce) -> Self {
        Self {
            stored,
            home,
            changing: Mutex::default(),
            alone: Alone::default(),
            in_force,
            followed: Mutex::default(),
        }
    }

    fn leases(&self) -> Result<Leases<'_>, String> {
        Ok(Leases::new(self.home.upstream()?, &self.home.namespace))
    }

    /// Whose count in the Lease is this proxy's. Empty is the namespace's.
    pub fn workload_for(&self, limit: &Limit) -> &str {
        self.home.pod.as_ref().filter(|_| limit.each.is_some()).map_or("", |pod| &pod.workload)
    }

    /// Why a shared limit is counted by this proxy alone, if it is.
    pub fn why_alone(&self, limit: &Limit) -> Option<String> {
        self.alone.why(&limit.name).filter(|_| limit.shared)
    }

    /// The flags with which `budget reset` finds a limit's count, if that is in a Lease.
    pub fn lease_flags(&self, limit: &Limit) -> Option<Vec<String>> {
        let workload = Some(self.workload_for(limit)).filter(|it| !it.is_empty());
        let flags = ["-n", &self.home.namespace]
            .into_iter()
            .chain(workload.into_iter().flat_map(|it| ["--workload", it]));
        is_in_lease(&self.alone.limit(limit)).then(|| flags.map(String::from).collect())
    }

    async fn in_lease<T>(&self, limit: &Limit, edit: impl Fn(&mut Tally, i64) -> T) -> Result<T, String> {
        let edit = |tally: &mut Tally, now| (edit(tally, now), tally.latched);
        match self.leases()?.change(limit, self.workload_for(limit), edit).await {
            Ok((result, is_latched)) => {
                self.alone.saw_latch(&limit.name, is_latched);
                Ok(result)
            }
            Err(Unusable { message, is_lasting }) => {
                // Outside a pod, whoever started the proxy is there to read its refusals.
                if is_lasting && self.home.pod.is_some() && self.alone.begin(&limit.name, &message) {
                    _ = self.stored.latch(&self.alone.limit(limit)).await;
                }
                Err(message)
            }
        }
    }

    async fn change<T>(&self, limit: &Limit, edit: impl Fn(&mut Tally, i64) -> T) -> Result<T, String> {
        let asked = Instant::now();
        let mut last = self.changing.lock().await;
        // It failed while this one was queued. Share that failure, or each would wait out a timeout of its own.
        if let Some(failed) = last.as_ref().filter(|failed| failed.at > asked && failed.limit == limit.name) {
            return Err(failed.error.clone());
        }
        self.in_lease(limit, edit).await.inspect_err(|error| {
            *last = Some(Failed { at: Instant::now(), limit: limit.name.clone(), error: error.clone() });
        })
    }

    /// In a sidecar, takes each shut latch to where the present policy keeps it. What fails is tried at the next call.
    async fn carry_latches(&self) {
        // Any other proxy may share its store with one that has another policy.
        if self.home.pod.is_none() {
            return;
        }
        let Ok(mut followed) = self.followed.try_lock() else {
            // Requests wait for one attempt, and do not each make their own.
            return drop(self.followed.lock().await);
        };
        let now = (self.in_force)();
        if *followed != now && self.carry(moves::between(&followed, &now), &now).await.is_some() {
            *followed = now;
        }
    }

    /// `None` if a latch cannot be read or shut.
    async fn carry(&self, moves: Vec<Move>, now: &[Limit]) -> Option<()> {
        let mut shut = Vec::new();
        for one in moves {
            shut.extend(self.is_latched(&one.from).await?.then_some(one));
        }
        for Move { to, .. } in &shut {
            if !self.is_latched(to).await? {
                self.latch(to).await;
                self.is_latched(to).await?.then_some(())?;
                tracing::warn!(limit = to.name, "a latch stays shut, though its limit has changed");
            }
        }
        // A copy left in the store would shut the latch again, after a reset and a restart.
        let is_stored = |limit: &Limit| !is_in_lease(&self.alone.limit(limit));
        for Move { from, .. } in shut.iter().filter(|one| is_stored(&one.from)) {
            if !now.iter().any(|limit| limit.name == from.name && is_stored(limit)) {
                self.stored.reset(&from.name).await.ok()?;
            }
        }
        // So would one in a Lease. It stays for the other replicas, unless they find the latch in its new Lease.
        for Move { from, .. } in shut.iter().filter(|one| !is_stored(&one.from) && !is_stored(&one.to)) {
            if !now.iter().any(|limit| limit.name == from.name && moves::is_in_lease_with_latch(limit)) {
                self.change(from, |tally, _| tally.latched = false).await.ok()?;
            }
        }
        Some(())
    }

    async fn is_latched(&self, limit: &Limit) -> Option<bool> {
        Some(self.each_standing(&[plain(limit)]).await.pop()?.ok()?.latched)
    }

    /// The claims as they are counted now. A limit goes back to its Lease once it can, unless that would open a latch.
    async fn as_counted(&self, claims: &[Claim]) -> Vec<Claim> {
        for claim in claims.iter().filter(|claim| self.alone.is_due(&claim.limit.name)) {
            let own = self.stored.standings(&self.alone.claims(std::slice::from_ref(claim))).await;
            if own.is_ok_and(|own| !own[0].latched)
                && let Ok(leases) = self.leases()
                && leases.is_usable(&claim.limit.name).await
            {
                self.alone.end(&claim.limit.name);
            }
        }
        self.alone.claims(claims)
    }

    /// Whether one of these has just lost its Lease.
    fn has_lost_a_lease(&self, counted: &[Claim]) -> bool {
        counted.iter().any(|claim| self.why_alone(&claim.limit).is_some())
    }

    async fn each_standing(&self, claims: &[Claim]) -> Vec<Result<Standing, String>> {
        let counted = self.as_counted(claims).await;
        let standings = self.each_standing_as(&counted).await;
        if self.has_lost_a_lease(&counted) {
            self.each_standing_as(&self.alone.claims(claims)).await
        } else {
            standings
        }
    }

    /// The Leases are read concurrently, and one that fails does not fail the others.
    async fn each_standing_as(&self, claims: &[Claim]) -> Vec<Result<Standing, String>> {
        let stored = &self.stored.standings(claims).await.map_err(|error| error.to_string());
        let of_one = |(index, claim): (usize, &Claim)| {
            let claim = claim.clone();
            async move {
                if !is_in_lease(&claim.limit) {
                    return stored.as_ref().map(|all| all[index]).map_err(String::clone);
                }
                self.in_lease(&claim.limit, |tally, now| tally.standing(&claim, now)).await
            }
        };
        join_all(claims.iter().enumerate().map(of_one).collect::<Vec<_>>()).await
    }

    pub async fn standings(&self, claims: &[Claim]) -> Result<Vec<Standing>, Unchecked> {
        self.carry_latches().await;
        let standings = claims.iter().zip(self.each_standing(claims).await);
        standings.map(|(claim, standing)| standing.map_err(|why| Unchecked::of(claim, why))).collect()
    }

    /// The state of each limit that can be read, and the errors of those that cannot.
    pub async fn states<'a>(&self, limits: &'a [Limit]) -> (Vec<(&'a Limit, Standing)>, BTreeSet<String>) {
        self.carry_latches().await;
        let standings = self.each_standing(&limits.iter().map(plain).collect::<Vec<_>>()).await;
        let (mut known, mut failures) = (Vec::new(), BTreeSet::new());
        for (limit, standing) in limits.iter().zip(standings) {
            match standing {
                Ok(standing) => known.push((limit, standing)),
                Err(why) => _ = failures.insert(why),
            }
        }
        failures.extend(self.stored.failure().map(|error| error.to_string()));
        (known, failures)
    }

    /// Marks the objects as in flight if every limit admits them, or `regardless`. The standings are those from before.
    pub async fn reserve(
        &self,
        claims: &[Claim],
        regardless: bool,
    ) -> Result<(Vec<Standing>, Option<Reservation>), Unchecked> {
        self.carry_latches().await;
        let mut counted = self.as_counted(claims).await;
        loop {
            match self.reserve_as(&counted, regardless).await {
                Err(_) if self.has_lost_a_lease(&counted) => counted = self.alone.claims(&counted),
                done => return done,
            }
        }
    }

    async fn reserve_as(
        &self,
        claims: &[Claim],
        regardless: bool,
    ) -> Result<(Vec<Standing>, Option<Reservation>), Unchecked> {
        let own: Vec<_> = claims.iter().filter(|claim| !is_in_lease(&claim.limit)).cloned().collect();
        let unchecked =
            |error: store::Error| Unchecked::of(own.first().unwrap_or(&claims[0]), error.to_string());
        let (own, stored) = self.stored.reserve(&own, regardless).await.map_err(unchecked)?;
        let mut reservation =
            stored.map(|stored| Reservation { stored, number: fastrand::u32(..), shared: Vec::new() });
        let (mut own, mut standings) = (own.into_iter(), Vec::new());
        for claim in claims {
            if !is_in_lease(&claim.limit) {
                standings.extend(own.next());
                continue;
            }
            let number = reservation.as_ref().map(|reservation| reservation.number);
            let reserve = |tally: &mut Tally, now| {
                let standing = tally.standing(claim, now);
                if let Some(number) = number.filter(|_| regardless || standing.admits(&claim.limit)) {
                    tally.reserve(claim, number, now);
                }
                standing
            };
            let standing = self.change(&claim.limit, reserve).await;
            let has_its_place =
                standing.as_ref().is_ok_and(|standing| regardless || standing.admits(&claim.limit));
            match &mut reservation {
                Some(reservation) if has_its_place => reservation.shared.push(claim.limit.clone()),
                other => {
                    // All or nothing: give back what the earlier limits have reserved.
                    if let Some(partial) = other.take() {
                        self.settle(partial, &[]).await;
                    }
                }
            }
            standings.push(standing.map_err(|why| Unchecked::of(claim, why))?);
        }
        Ok((standings, reservation))
    }

    /// Releases the reservation and charges `deleted`. A failure is logged, and then all that was reserved counts.
    pub async fn settle(&self, Reservation { stored, number, shared }: Reservation, deleted: &[Claim]) {
        // Each is charged where it was reserved.
        let in_store = |claim: &&Claim| shared.iter().all(|limit| limit.name != claim.limit.name);
        let unshared =
            |claim: &Claim| Claim { limit: Limit { shared: false, ..claim.limit.clone() }, ..claim.clone() };
        _ = self
            .stored
            .settle(stored, &deleted.iter().filter(in_store).map(unshared).collect::<Vec<_>>())
            .await;
        for limit in shared {
            let claim = deleted.iter().find(|claim| claim.limit.name == limit.name);
            if let Err(error) = self.change(&limit, |tally, now| tally.settle(number, claim, now)).await {
                tracing::error!(
                    error,
                    "a delete's outcome was not written to its Lease, so it counts as deleted"
                );
            }
        }
    }

    /// False if another request has shut it first. A failure is logged: a Lease's window is full in any case, and
    /// the next delete tries again.
    pub async fn latch(&self, limit: &Limit) -> bool {
        let limit = &self.alone.limit(limit);
        if !is_in_lease(limit) {
            _ = self.stored.latch(limit).await;
            return true;
        }
        let was_open = self.change(limit, |tally, _| !std::mem::replace(&mut tally.latched, true)).await;
        was_open
            .inspect_err(|error| {
                tracing::error!(error, "a delete budget's latch was not written to its Lease")
            })
            .unwrap_or(false)
    }

    /// Says whether it was latched.
    pub async fn reset(&self, limit: &Limit) -> Result<bool, String> {
        // It may not be known yet that the Lease is out of reach.
        self.states(std::slice::from_ref(limit)).await;
        if is_in_lease(&self.alone.limit(limit)) {
            let workload = Some(self.workload_for(limit)).filter(|it| !it.is_empty());
            let was_latched = self.leases()?.reset(&limit.name, workload).await.map_err(|it| it.message)?;
            self.alone.saw_latch(&limit.name, false);
            return Ok(was_latched == Some(true));
        }
        self.stored.reset(&limit.name).await.map_err(|error| error.to_string())
    }
}
