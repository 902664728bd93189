//! What the lab and the Makefile do about a program that is missing or broken.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

/// A PATH with the system's programs and the fetched ones, but not this one.
fn path_without(files: &Scratch, missing: &str) -> String {
    std::fs::create_dir(files.path("bin")).unwrap();
    let path = format!("{}:{}", repository(".tools/bin").display(), std::env::var("PATH").unwrap());
    for program in path.split(':').flat_map(std::fs::read_dir).flatten().flatten() {
        if program.file_name() != missing {
            // It fails for a name that an earlier directory had.
            _ = symlink(program.path(), files.path(&format!("bin/{}", program.file_name().display())));
        }
    }
    files.path("bin")
}

fn up(files: &Scratch, path: &str) -> Cmd {
    let words = format!("up {} --controllers", files.path("lab"));
    tool(&format!("{} {words}", repository("tests/lab/cluster").display())).env("PATH", path)
}

#[test]
fn the_lab_names_a_missing_program_before_it_starts_any() {
    for missing in ["etcd", "kube-controller-manager", "kubectl", "openssl"] {
        let files = Scratch::new();
        assert_has(&up(&files, &path_without(&files, missing)).fails(), &format!("cluster: {missing} is"));
        assert_eq!(std::fs::read_dir(files.path("lab")).unwrap().count(), 0);
    }
}

#[test]
fn the_lab_tells_of_a_program_that_dies_at_start_and_stops_the_others() {
    let files = Scratch::new();
    let path = path_without(&files, "kube-controller-manager");
    let broken = files.write("bin/kube-controller-manager", "#!/bin/sh\necho no such flag; exit 1\n");
    std::fs::set_permissions(broken, std::fs::Permissions::from_mode(0o755)).unwrap();
    let error = up(&files, &path).env("ETCD_UNSAFE_NO_FSYNC", "true").fails();
    assert_has(&error, "controllers has ended, and its log ends with:\nno such flag");
    assert_eq!(files.read("lab/apiserver.pid"), "");
}

#[test]
fn a_target_names_what_it_cannot_fetch_before_it_builds() {
    for (target, missing) in [
        ("demo", "openssl"),
        ("bench", "nginx"),
        ("bench-deletes", "nginx"),
        ("lint", "shellcheck"),
        ("fuzz", "cargo-fuzz"),
    ] {
        let files = Scratch::new();
        let make = tool(&format!("make {target} -C")).arg(repository(""));
        let ran = make.env("PATH", path_without(&files, missing)).env("TOOLS_DIR", files.path("tools")).run();
        assert_has(&ran.stderr, &format!("tools: {missing} is missing"));
        assert!(ran.code != 0 && !ran.stdout.contains("cargo"), "{ran:?}");
    }
}
