//! The README and the guides show what really happens. The guide for controllers is in `node::guide`.

use crate::support::*;

#[test]
fn the_readme_shows_what_the_demo_prints() {
    let mut demo = tool("bash").arg(repository("tests/lab/demo")).env("ETCD_UNSAFE_NO_FSYNC", "true").spawn();
    // A wait for each part, since together they may outlast one on a busy machine.
    for part in ["# It corrects", "# It explains"] {
        until(part, || demo.stdout().contains(part) || demo.has_ended());
    }
    let ran = demo.wait();
    assert_eq!(ran.code, 0, "{ran:?}");
    let printed = transcript(&ran.stdout, true);
    let shown: Vec<_> = Page::read("README.md").steps.into_iter().filter(|it| it.output.is_some()).collect();
    assert!(shown.len() >= 4);
    for step in shown {
        let is_it =
            printed.iter().any(|it| it.command == step.command && step.shows(it.output.as_ref().unwrap()));
        assert!(is_it, "{step:?} is not in:\n{}", ran.stdout);
    }
}

#[test]
fn the_guides_for_a_laptop_and_for_ci_work_as_written() {
    // Of its own, since the guides choose their names, and other tests break discovery.
    let cluster = Cluster::start(&["--controllers"], "");
    // The guides count what these make in each namespace.
    for made in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
        until("the controllers run", || cluster.direct.exists(&format!("/api/v1/namespaces/default/{made}")));
    }
    for guide in ["docs/guides/laptop.md", "docs/guides/ci-and-agents.md"] {
        Page::read(guide).follow(cluster.tool("bash"), &Scratch::new().path(""));
    }
}

#[test]
fn the_guides_leave_only_installing_and_pushing_unrun() {
    let mut not_run: Vec<_> = std::fs::read_dir(repository("docs/guides"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .map(|name| (Page::read(&format!("docs/guides/{name}")).not_run.join("\n"), name))
        .map(|(commands, name)| format!("{name}: {commands}"))
        .collect();
    not_run.sort();
    let expected = [
        "ci-and-agents.md: cargo install --locked --path .",
        "controllers.md: cargo install --locked --path .\n\
         IMAGE=registry.example.com/kubepawl:0.2.0\n\
         docker build -f deploy/Dockerfile -t \"$IMAGE\" . && docker push \"$IMAGE\"",
        "laptop.md: cargo install --locked --path .",
    ];
    assert_eq!(not_run, expected);
}
