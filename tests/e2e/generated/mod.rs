//! Generated deletes, each sent directly, through the proxy, and through a proxy that protects everything.
//!
//! `DIFFERENTIAL_CASES` and `DIFFERENTIAL_SEED` choose the cases. Each has a seed of its own, so one that fails
//! runs alone with its seed and a count of 1.

mod requests;
mod world;

use self::world::{Damage, Fate, World};
use crate::support::*;

/// The three ways to the apiserver, in one protocol.
struct Ways {
    direct: RawClient,
    proxied: RawClient,
    guarded: RawClient,
}

/// Returns what the request did directly.
fn compare(world: &mut World<'_>, ways: &mut Ways, request: &RawRequest) -> Result<Damage, String> {
    let (reply, guarded) = world.try_out(&mut ways.guarded, request);
    if !guarded.is_empty() || !world.is_untouched() {
        return Err(format!("it passed max: 0, or the case before deleted under an error: {reply:?}"));
    }
    let (direct_reply, direct) = world.try_out(&mut ways.direct, request);
    let (reply, proxied) = world.try_out(&mut ways.proxied, request);
    let report = |fault| format!("{fault}: {proxied:?} {reply:?}, and directly {direct:?} {direct_reply:?}");
    if proxied.iter().any(|(object, fate)| direct.get(object).is_none_or(|directly| directly < fate)) {
        return Err(report("it did more through the proxy"));
    }
    // The documented ways of doing less: a dry run in the query beside a body, and a 400 of the proxy's.
    let url = String::from_utf8_lossy(&request.url).replace("%52", "R");
    let may_do_less = url.contains("dryRun=All") && !request.body.is_empty()
        || reply.code == 400 && reply.body.contains("kubepawl");
    if !may_do_less && !proxied.keys().eq(direct.keys()) {
        return Err(report("it did less through the proxy"));
    }
    Ok(direct)
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn nothing_is_deleted_that_survives_directly_and_nothing_passes_max_0() {
    let cluster = Cluster::start(
        &[],
        &format!("--audit-log-path= --enable-priority-and-fairness=false {}", cbor_flag()),
    );
    let mut world = World::new(&cluster);
    // A force that is carried through later would land in another request's turn.
    let proxy = cluster.proxy("rules: {gracePeriod: {stuckAfter: 24h}, emptyName: {mode: warn}}");
    let guard = cluster.proxy("rules: {deleteBudget: {limits: [{name: all, max: 0}]}}");
    let mut ways = [false, true].map(|http2| Ways {
        direct: RawClient::new(&cluster.direct, http2),
        proxied: RawClient::new(&proxy.client, http2),
        guarded: RawClient::new(&guard.client, http2),
    });

    for (url, gone) in [
        ("/apis/rbac.authorization.k8s.io/v1/namespaces/NS/roles/a#2", Some("roles/a#2")),
        ("/api/v1/namespaces/NS/configmaps/#x", None),
        ("/api/v1/namespaces/NS/configmaps/a?note=a#b&dryRun=All", None),
        ("/apis/odd.test/v1/namespaces//things/a", Some("things/a")),
        ("/apis/odd.test/v1/namespaces/NS/widgets?labelSelector=name=b", Some("widgets/b")),
        ("/apis/rbac.authorization.k8s.io/v1/namespaces/NS/roles?labelSelector=name=a", Some("roles/a")),
    ] {
        for ways in &mut ways {
            let request = RawRequest { method: "DELETE".into(), url: url.into(), ..RawRequest::default() };
            let damage = compare(&mut world, ways, &request).unwrap();
            let is_expected = |(object, fate): (&String, &Fate)| {
                gone.is_some_and(|gone| object.ends_with(gone)) && *fate == Fate::Gone
            };
            assert!(
                damage.len() == gone.iter().count() && damage.iter().all(is_expected),
                "{url}: {damage:?}"
            );
        }
    }

    let (first, cases) = (setting("DIFFERENTIAL_SEED", 1), setting("DIFFERENTIAL_CASES", 400));
    let (mut deleting, mut faults) = (0, 0);
    for seed in first..first + cases {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let http2 = rng.bool();
        let request = requests::request(rng, http2);
        match compare(&mut world, &mut ways[usize::from(http2)], &request) {
            Ok(damage) => deleting += u64::from(!damage.is_empty()),
            Err(fault) => {
                faults += 1;
                eprintln!("seed {seed}, HTTP/2 {http2}: {request:?}\n    {fault}");
            }
        }
        if (seed - first + 1) % 5000 == 0 {
            eprintln!("{} cases, {faults} faults", seed - first + 1);
        }
    }
    eprintln!("{cases} cases from seed {first}: {deleting} deleted something directly, {faults} faults");
    assert!(faults == 0 && world.is_untouched());
    assert!(deleting >= cases / 10, "too few of the requests delete anything");
}
