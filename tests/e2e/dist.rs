//! What `make dist` makes of its input. `tests/lab/try-release` runs the program in a whole release.

use crate::support::*;

/// It packs the first bytes of a Mach-O file beside a program for this host, since it runs only the host's.
#[test]
fn a_release_lists_each_platform_at_the_base_url_as_it_was_typed() {
    let files = Scratch::new();
    let mac = files.write("mac", b"\xcf\xfa\xed\xfe\x0c\0\0\x01");
    let url = "https://example.com/a'b/$(c)/$HOME/d&e;f:";
    let binaries = format!("{} {mac}", static_binary(&files));
    make_dist(&files, &format!("{url}/"), &binaries).ok();
    let read = "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)";
    let manifest = tool("python3 -c").arg(read).stdin(files.read("dist/pawl.yaml")).json();
    let platforms = manifest["spec"]["platforms"].as_array().unwrap();
    assert_eq!(platforms.len(), 2);
    assert_eq!(platforms[0]["selector"]["matchLabels"], json!({"os": "darwin", "arch": "arm64"}));
    for platform in platforms {
        let (os, arch) =
            (&platform["selector"]["matchLabels"]["os"], &platform["selector"]["matchLabels"]["arch"]);
        let name = format!(
            "kubepawl-{}-{}-{}.tar.gz",
            env!("CARGO_PKG_VERSION"),
            os.as_str().unwrap(),
            arch.as_str().unwrap()
        );
        assert_eq!(platform["uri"], format!("{url}/{name}"));
        assert_has(
            &files.read("dist/SHA256SUMS"),
            &format!("{}  {name}\n", platform["sha256"].as_str().unwrap()),
        );
        assert_has(
            &files.read("dist/kubepawl.rb"),
            &format!("url \"{url}/{name}\"\n      sha256 {}\n", platform["sha256"]),
        );
    }
}

#[test]
fn bad_input_is_named_before_anything_is_written() {
    let files = Scratch::new();
    let binary = &*static_binary(&files);
    let cut = files.write("cut", &std::fs::read(binary).unwrap()[..100]);
    let good = "https://example.com";
    for (url, binaries, expected) in [
        ("", binary, "must start with https://"),
        ("https://example.com/#{exit}", binary, "query or fragment"),
        ("https://example.com/\"\nx: y", binary, "percent-encode"),
        ("https://me:secret@example.com", binary, "credentials"),
        (good, "Makefile", "Makefile is not a program for"),
        (good, "/bin/sh", "/bin/sh is not static"),
        (good, &cut, "is cut short"),
        (good, "absent", "No such file"),
        (good, &format!("{binary} {binary}"), "are both for linux"),
    ] {
        let said = make_dist(&files, url, binaries).fails();
        assert_has(&said, expected);
        assert!(!said.contains("secret") && !std::fs::exists(files.path("dist")).unwrap());
    }
}

/// It hands over to the binary under test, which is not static.
fn static_binary(files: &Scratch) -> String {
    let source = format!(
        "#include <unistd.h>\nint main(int count, char **words) {{ return execv({:?}, words); }}",
        env!("CARGO_BIN_EXE_kubepawl")
    );
    tool("cc -static -x c - -o").arg(files.path("static")).stdin(source).ok();
    files.path("static")
}

fn make_dist(files: &Scratch, url: &str, binaries: &str) -> Cmd {
    let make = tool("make dist -C").arg(repository("")).env("CARGO_TARGET_DIR", files.path(""));
    make.arg(format!("BASE_URL={url}")).arg(format!("BINARIES={binaries}"))
}
