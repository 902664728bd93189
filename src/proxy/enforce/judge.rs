//! From a request and its facts to a plan that the budget has room for. Live traffic and `explain` both call it.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::k8s::body::cheap_size;
use crate::policy::rules::engine::{Charge, Plan, Rules};
use crate::policy::rules::facts::{Facts, Needs};
use crate::policy::rules::limit::{Claim, Standing, Unchecked};
use crate::policy::rules::request::Request;
use crate::proxy::budget::limits::{Limits, Reservation};

/// How long a delete waits to learn whether those in flight leave it room.
const MAX_WAIT: Duration = Duration::from_secs(30);

const LEASE_POLL: Duration = Duration::from_millis(200);

/// Whether a request that fits is to take its place in the budget.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Send,
    Explain,
}

pub async fn needs(rules: &Rules, request: &Request) -> Needs {
    without_stalling(rules, request, &Facts::default(), |rules, request, _| rules.needs(request)).await
}

/// With a reservation if the request is to be sent, and a budget counts it.
pub async fn judge(
    rules: &Rules,
    budget: &Limits,
    request: &Request,
    facts: &mut Facts,
    purpose: Purpose,
) -> (Plan, Option<Reservation>) {
    // The rules run twice: first to learn what the request claims, then with the budget's answer as a fact.
    let plan = without_stalling(rules, request, facts, Rules::decide).await;
    let Some(charge) = plan.charge.as_ref().filter(|_| plan.refusal.is_none()) else { return (plan, None) };
    let mut reservation = None;
    let standings = if purpose == Purpose::Send && !plan.request.is_dry_run() {
        reserve(budget, charge).await.map(|(standings, reserved)| {
            reservation = reserved;
            standings
        })
    } else {
        budget.standings(&charge.claims).await
    };
    facts.standings = Some(standings);
    let in_lease = |claim: &Claim| Some((claim.limit.name.clone(), budget.lease_flags(&claim.limit)?));
    facts.lease_flags = charge.claims.iter().filter_map(in_lease).collect();
    facts.lost_state = charge.claims.iter().find_map(|claim| budget.stored.damage(&claim.limit.name));
    (rules.decide(request, facts), reservation)
}

/// If only requests in flight leave no room, this waits for them: they may fail, and give their room back.
async fn reserve(
    budget: &Limits,
    Charge { claims, enforced }: &Charge,
) -> Result<(Vec<Standing>, Option<Reservation>), Unchecked> {
    let deadline = Instant::now() + MAX_WAIT;
    loop {
        let (standings, reservation) = budget.reserve(claims, !enforced).await?;
        let may_yet_fit = claims
            .iter()
            .zip(&standings)
            .all(|(claim, standing)| standing.admits(&claim.limit) || standing.awaits_others(&claim.limit));
        if reservation.is_some() || !may_yet_fit || Instant::now() >= deadline {
            return Ok((standings, reservation));
        }
        if claims.iter().any(|claim| claim.limit.shared) {
            tokio::time::sleep(LEASE_POLL).await;
        } else {
            budget.stored.changed().await;
        }
    }
}

/// A large body is read on another thread, and one at a time, so that it holds up no other caller.
pub(super) async fn without_stalling<T: Send + 'static>(
    rules: &Rules,
    request: &Request,
    facts: &Facts,
    work: fn(&Rules, &Request, &Facts) -> T,
) -> T {
    static LARGE_BODY: Semaphore = Semaphore::const_new(1);
    if request.body.len() <= cheap_size(request.encoding()) {
        return work(rules, request, facts);
    }
    let permit = LARGE_BODY.acquire().await;
    let (rules, request, facts) = (rules.clone(), request.clone(), facts.clone());
    let task = tokio::task::spawn_blocking(move || {
        // Moved into the task, which goes on running if the caller hangs up.
        let _permit = permit;
        work(&rules, &request, &facts)
    });
    task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
