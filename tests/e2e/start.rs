//! What a start must not spend its time on.

use crate::support::*;

/// Whether aws-lc has made a random number in a `run` whose user has such a key. With its first one it measures CPU
/// jitter for 50 ms, and maps a page that is wiped on fork. glibc's own such pages are droppable too.
fn seeds_aws_lc(key: &str) -> bool {
    let (files, ca) = (Scratch::new(), cluster().file("ca"));
    let admin = std::fs::read_to_string(cluster().file("admin.kubeconfig")).unwrap();
    let kubeconfig = files.write("kubeconfig", admin.replace(&cluster().file("admin."), "user."));
    let script = format!(
        "cd {}; openssl req -new -newkey {key} -nodes -subj /CN=erin -keyout user.key -out request; \
         openssl x509 -req -in request -CA {ca}.crt -CAkey {ca}.key -set_serial 7 -out user.crt",
        files.path("")
    );
    tool("sh -ec").arg(script).ok();
    let run = cluster().tool("kubepawl run -- sh -ec").env("KUBECONFIG", kubeconfig);
    let maps = run.arg("kubectl get --raw /api; grep VmFlags /proc/$PPID/smaps").ok().stdout;
    maps.lines().any(|flags| flags.contains(" wf") && !flags.contains(" dp"))
}

#[test]
fn only_a_rare_kind_of_client_key_waits_for_aws_lc_to_measure_jitter() {
    let [p256, p521] = [256, 521].map(|bits| format!("ec -pkeyopt ec_paramgen_curve:P-{bits}"));
    assert_eq!([&p256, "rsa:2048", "ed25519", &p521].map(seeds_aws_lc), [false, false, false, true]);
}
