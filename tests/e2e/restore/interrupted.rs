//! An undo that is killed, or whose apiserver stops answering.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::snapshot::Snapshot;
use super::*;

/// Passes requests on to the cluster. `around` is told whether each is a write, and is given the step that sends it.
fn relay(around: impl Fn(bool, &mut dyn FnMut() -> u16) + Send + Sync + 'static) -> StandIn {
    StandIn::start(move |seen| {
        let mut answer = full(503, "{}");
        // The proxy tries some writes as a dry run first.
        around(seen.method() != "GET" && !seen.uri().to_string().contains("dryRun"), &mut || {
            let path = seen.uri().path_and_query().unwrap().as_str();
            let mut call =
                fully_controlled().direct.call(seen.method().as_str(), path).body(seen.body().clone());
            for name in
                ["accept", "content-type"].into_iter().filter(|name| seen.headers().contains_key(*name))
            {
                call = call.header(name, seen.headers()[name].to_str().unwrap());
            }
            let reply = call.send();
            answer = full(reply.code, reply.body);
            answer.headers_mut().insert("content-type", reply.headers["content-type"].clone());
            reply.code
        });
        answer
    })
}

#[test]
fn an_undo_that_is_killed_after_each_of_its_writes_ends_with_the_right_owners_and_managers() {
    let user = user();
    user.define_widgets();
    user.create_widget("w");
    user.start_partitioned_rollout("db");
    user.bind("data", "Retain", false, "");
    user.direct("apply --server-side -f -").stdin(workload("Deployment", "web", "", "")).ok();
    until("it has its pod", || user.images("web").len() == 1);
    user.direct("create service clusterip web --tcp 80").ok();
    user.direct("label sa default a=b").ok();
    for name in ["a", "b", "password"] {
        user.namespace.config_map(name);
    }
    for (object, owner) in
        [("cm/a", "cm/b"), ("cm/b", "cm/a"), ("cm/password", "widgets.v1.NS.example.com/w")]
    {
        user.give_owner(object, owner);
    }
    let before = Snapshot::settled(&user);

    let (victim, is_armed) = (Arc::new(Mutex::new(None::<(Pid, Signal)>)), Arc::new(AtomicBool::new(false)));
    let (its_victim, its_is_armed) = (victim.clone(), is_armed.clone());
    let relay = relay(move |is_write, send| {
        if !is_write || !its_is_armed.load(SeqCst) {
            send();
            return;
        }
        // The write is made, and its sender never hears of it.
        let mut victim = its_victim.lock();
        if victim.is_some() && send() < 300 {
            let (process, signal) = victim.take().unwrap();
            _ = kill_process(process, signal);
        }
    });
    let relayed = |words: &str| user.tool(words).env("KUBECONFIG", relay.plain_kubeconfig());
    relayed("kubepawl run -- kubectl delete namespace NS --wait=false").ok();
    is_armed.store(true, SeqCst);
    let mut kills = 0;
    let ran = loop {
        let mut slot = victim.lock();
        // A shell that starts the tests in the background has them ignore SIGINT.
        let mut undo = relayed("env --default-signal=INT kubepawl undo").spawn();
        *slot = Some((Pid::from_raw(undo.id() as i32).unwrap(), [Signal::KILL, Signal::INT][kills % 2]));
        drop(slot);
        let ran = undo.wait();
        if ran.signal.is_none() {
            break ran;
        }
        kills += 1;
        assert!(kills < 100, "it gets no further");
    };
    assert!(ran.code == 0 && kills > 20, "after {kills} kills: {ran:?}");
    before.await_again(&user, |_, _| false);
}

#[test]
fn a_frozen_apiserver_ends_the_undo_after_the_requests_that_were_under_way() {
    let user = user();
    (0..200).for_each(|n| _ = user.namespace.config_map(&format!("m{n}")));
    let (may_freeze, unanswered) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let (its_may_freeze, its_unanswered) = (may_freeze.clone(), unanswered.clone());
    let relay = relay(move |is_write, send| {
        if its_may_freeze.load(SeqCst) && (is_write || its_unanswered.load(SeqCst) > 0) {
            its_unanswered.fetch_add(1, SeqCst);
            return until("it thaws", || !its_may_freeze.load(SeqCst));
        }
        send();
    });
    let relayed = |words: &str| user.tool(words).env("KUBECONFIG", relay.plain_kubeconfig());
    relayed("kubepawl run -- kubectl delete --raw /api/v1/namespaces/NS/configmaps").ok();
    may_freeze.store(true, SeqCst);
    let ran = relayed("kubepawl undo --timeout 1s").run();
    let sent = unanswered.load(SeqCst);
    // Frozen from the start, it does not even check which cluster it is.
    let again = relayed("kubepawl undo --timeout 1s").fails();
    may_freeze.store(false, SeqCst);

    assert_has(&ran.stdout, "FAILED: 200 ConfigMaps (the apiserver does not answer");
    // 16 creates, and the look at which cluster it is that goes with their record.
    assert!(ran.code == 1 && sent <= 17, "{sent} requests: {ran:?}");
    assert_has(&again, "nothing was restored: the apiserver does not answer");
    assert_has(&relayed("kubepawl undo").ok().stdout, "restored 200 ConfigMaps");
}
