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
         IMAGE=registry.example.com/kubepawl:0.3.0\n\
         docker build --platform linux/amd64 -f deploy/Dockerfile -t \"$IMAGE\" . && docker push \"$IMAGE\"",
        "laptop.md: cargo install --locked --path .",
    ];
    assert_eq!(not_run, expected);
}

#[test]
fn each_link_in_the_manual_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .chars()
            .filter(kept)
            .collect::<String>()
            .replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in manual() {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            if !target.exists() || !heading.is_empty() && !has_heading() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
