//! Follows the decisions of a fleet, as its pods come and go.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;

use super::fleet_output::{pods, told_of};
use super::sidecars::{AT_ONCE, Fleet};
use crate::admin::client::Client;
use crate::cli::output;
use crate::fleet::pod_name::PodName;
use crate::fleet::roster::Sidecar;
use crate::fleet::tunnel;

/// How often new pods are looked for, and lost ones tried again. A large fleet waits longer.
const RELIST: Duration = Duration::from_secs(5);
const RELIST_PER_POD: Duration = Duration::from_millis(25);

/// What is known of a pod that has been tried.
#[derive(Default)]
struct Tried {
    is_followed: bool,
    /// So that the same failure is told once.
    last_failure: String,
}

/// Runs `follow` on a connection to each sidecar. It ends only with an error: of the first list, or of the output.
pub async fn follow_all(
    fleet: &Fleet,
    follow: impl AsyncFn(Client, &PodName) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (tried, dialling) = (RefCell::new(HashMap::<PodName, Tried>::new()), Semaphore::new(AT_ONCE));
    let attend = async |pod: PodName| {
        let permit = dialling.acquire().await;
        let client = tunnel::connect(&fleet.upstream, &pod).await;
        drop(permit);
        let ended = async { follow(client?, &pod).await }.await;
        (pod, ended)
    };
    let (mut following, mut members, mut is_first) = (FuturesUnordered::new(), fleet.members().await?, true);
    loop {
        members.retain(|member| member.sidecar == Sidecar::Running);
        if std::mem::take(&mut is_first) {
            output::note(&format!(
                "waiting for decisions of {} {}, and of any that start",
                pods(members.len()),
                fleet.place()
            ));
        }
        for member in &members {
            if !std::mem::replace(
                &mut tried.borrow_mut().entry(member.pod.clone()).or_default().is_followed,
                true,
            ) {
                following.push(attend(member.pod.clone()));
            }
        }
        let pause = RELIST.max(RELIST_PER_POD * members.len() as u32);
        let mut relist = std::pin::pin!(async {
            tokio::time::sleep(pause).await;
            fleet.members().await
        });
        let listed = loop {
            tokio::select! {
                listed = &mut relist => break listed,
                Some((pod, ended)) = following.next() => note_end(tried.borrow_mut().entry(pod.clone()).or_default(), &pod, ended)?,
            }
        };
        members = listed.inspect_err(output::error).unwrap_or(members);
    }
}

fn note_end(tried: &mut Tried, pod: &PodName, ended: anyhow::Result<()>) -> anyhow::Result<()> {
    tried.is_followed = false;
    match ended {
        Err(error) if output::is_closed(&error) => return Err(error),
        Err(error) if told_of(pod, &error) != tried.last_failure => {
            tried.last_failure = told_of(pod, &error);
            output::note(&tried.last_failure);
        }
        _ => {}
    }
    Ok(())
}
