//! The docs' examples, and the way that the tests get their tools.

use crate::support::*;

#[test]
fn each_policy_in_the_docs_loads() {
    let text: String = manual().into_iter().map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let policies: Vec<_> = blocks.filter(|block| !block.starts_with("# kustomization.yaml")).collect();
    assert!(policies.len() >= 5);
    policies.into_iter().for_each(|policy| _ = kubepawl("policy check -f -").stdin(policy).ok());
}

#[test]
fn the_offline_commands_need_no_cluster() {
    assert_eq!(
        kubepawl("policy check -f -").stdin(kubepawl("policy default").ok().stdout).ok().stdout,
        "- is valid\n"
    );
    assert_eq!(kubepawl("policy schema").json()["properties"]["kind"]["const"], "Policy");
    tool("bash -n").stdin(kubepawl("completions bash").ok().stdout).ok();
    let mistyped = kubepawl("policy check -f -").env("KUBEPAWL_DEFAULTS", "sidcar").stdin("{}");
    assert_has(&mistyped.fails(), "did you mean sidecar?");
    assert_has(&kubepawl("policy check -f /dev/zero").fails(), "1 MiB");
}

#[test]
fn tools_come_from_a_mirror_only_if_their_checksums_match() {
    let files = Scratch::new();
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let (server, etcd) =
        (format!("release/v1.34.3/bin/linux/{arch}/kube-apiserver"), format!("etcd-v3.5.21-linux-{arch}"));
    files.write(&server, "server");
    files.write(&format!("v3.5.21/{etcd}/etcd"), "store");
    let publish = format!(
        "cd {}; sha256sum {server} >{server}.sha256; cd v3.5.21; tar czf {etcd}.tar.gz {etcd}; sha256sum *.gz >SHA256SUMS",
        files.path("")
    );
    tool("sh -ec").arg(publish).ok();
    let fetch = |into: &str| {
        let (command, mirror) = (
            tool(&format!("{} etcd kube-apiserver", repository("tests/lab/tools").display())),
            format!("file://{}", files.path("")),
        );
        command
            .env("TOOLS_SOURCE", "release")
            .env("TOOLS_DIR", files.path(into))
            .env("KUBERNETES_MIRROR", &mirror)
            .env("ETCD_MIRROR", &mirror)
    };
    fetch("good").ok();
    assert_eq!(
        ["good/bin/etcd", "good/bin/kube-apiserver"].map(|name| files.read(name)),
        ["store", "server"]
    );
    files.write(&server, "tampered");
    assert_has(&fetch("bad").fails(), "checksum");
    assert_eq!(files.read("bad/bin/kube-apiserver"), "");
}
