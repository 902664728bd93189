#!/usr/bin/env python3
"""Puts what a release holds in target/dist, to be served from BASE_URL. It needs helm."""

import argparse
import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
SUMMARY = "Transparent proxy for the Kubernetes apiserver that makes deletes safe"
COMPLETIONS = {"bash": "completions/kubepawl.bash", "zsh": "completions/_kubepawl", "fish": "completions/kubepawl.fish"}
HEADERS = {
    ("darwin", "amd64"): rb"\xcf\xfa\xed\xfe\x07\x00\x00\x01",
    ("darwin", "arm64"): rb"\xcf\xfa\xed\xfe\x0c\x00\x00\x01",
    ("linux", "amd64"): rb"\x7fELF.{14}\x3e\x00",
    ("linux", "arm64"): rb"\x7fELF.{14}\xb7\x00",
}
# krew links one name only.
CAVEATS = """\
Messages and aliases call this program kubepawl. For that name, and for
completion of `kubectl pawl`, run once:
  for name in kubepawl kubectl_complete-pawl; do
    ln -s kubectl-pawl "${KREW_ROOT:-$HOME/.krew}/bin/$name"
  done
Then start with: kubectl pawl init
"""

Platform = tuple[str, str]


@dataclass
class Download:
    """An archive, as a package manager finds it."""

    system: str
    arch: str
    url: str
    sha256: str


def base_url(text: str) -> str:
    """The errors do not repeat it, since it may hold a password."""
    if not re.fullmatch(r"[A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=%{}-]*", text):
        raise ValueError("the base URL has characters that no URL has; percent-encode them")
    parts = urlsplit(text)
    if parts.scheme not in ("https", "http") or not parts.hostname:
        raise ValueError("the base URL must start with https:// and a host, as in BASE_URL=https://example.com/v1")
    if "?" in text or "#" in text:
        raise ValueError("the base URL cannot have a query or fragment, since file names go after it")
    if "@" in parts.netloc:
        raise ValueError("the base URL cannot hold credentials, since it is published")
    return text.rstrip("/")


def is_static(elf: bytes) -> bool:
    """Whether none of a 64-bit program's headers names a loader for shared libraries (PT_INTERP, type 3)."""
    start, size, count = struct.unpack_from("<Q14xHH", elf, 32)
    return all(struct.unpack_from("<I", elf, start + size * index) != (3,) for index in range(count))


def by_platform(binaries: list[Path]) -> dict[Platform, Path]:
    """Each file's own header tells, so that no archive can be mislabelled."""
    found: dict[Platform, Path] = {}
    for binary in binaries:
        with binary.open("rb") as file:
            # The program headers come right after the file's own.
            head = file.read(1 << 16)
        kind = next((kind for kind, header in HEADERS.items() if re.match(header, head, re.DOTALL)), None)
        if kind is None:
            raise ValueError(f"{binary} is not a program for Linux or macOS on x86-64 or arm64")
        try:
            if kind[0] == "linux" and not is_static(head):
                raise ValueError(f"{binary} is not static, so it would not run on every Linux; use `make static`")
        except (struct.error, OverflowError):
            raise ValueError(f"{binary} is cut short or damaged") from None
        if kind in found:
            raise ValueError(f"{found[kind]} and {binary} are both for {'-'.join(kind)}")
        found[kind] = binary
    return dict(sorted(found.items()))


def for_this_host(binaries: dict[Platform, Path]) -> Path:
    arch = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    if (sys.platform, arch) not in binaries:
        raise ValueError(f"one binary must be for {sys.platform}-{arch}, to print the version and completions here")
    return binaries[sys.platform, arch].resolve()


def output(*command: str | Path) -> bytes:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def compressed(path: Path) -> gzip.GzipFile:
    """With no time in it, so that the same input has the same checksum."""
    return gzip.GzipFile(path, "xb", compresslevel=6, mtime=0)


def write_archive(path: Path, files: dict[str, bytes]) -> None:
    with compressed(path) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755 if name == "kubepawl" else 0o644
            # Some tools take a time of zero for none.
            entry.mtime = int(os.environ.get("SOURCE_DATE_EPOCH", 1_000_000_000))
            archive.addfile(entry, io.BytesIO(content))


def write_image(out: Path, image: Path, version: str) -> None:
    try:
        manifest = json.loads(output("tar", "-xOf", image, "manifest.json"))[0]
        config = json.loads(output("tar", "-xOf", image, manifest["Config"]))
    except subprocess.CalledProcessError:
        raise ValueError(f"{image} is not an image as `make image` writes it") from None
    if f"localhost/kubepawl:{version}" not in (manifest["RepoTags"] or []):
        raise ValueError(f"{image} is tagged {manifest['RepoTags']}, and the binary's version is {version}")
    with compressed(out / f"kubepawl-image-{version}-linux-{config['architecture']}.tar.gz") as stream:
        stream.write(image.read_bytes())


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def krew_manifest(version: str, downloads: list[Download]) -> str:
    """A JSON string is a YAML string."""
    platforms = "".join(
        f"""\
    - selector:
        matchLabels: {{os: {each.system}, arch: {each.arch}}}
      uri: {json.dumps(each.url)}
      sha256: "{each.sha256}"
      bin: kubepawl
"""
        for each in downloads
    )
    caveats = "".join(f"    {line}\n" for line in CAVEATS.splitlines())
    return f"""\
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: pawl
spec:
  version: v{version}
  shortDescription: Make deletes safe, and take them back
  description: {SUMMARY}.
  caveats: |
{caveats}  platforms:
{platforms}"""


def formula(version: str, downloads: list[Download]) -> str:
    """A JSON string is a Ruby string too, as long as it has no `#`."""
    sources = ""
    for system, block in [("darwin", "on_macos"), ("linux", "on_linux")]:
        archives = "".join(
            f"""\
    {"on_arm" if each.arch == "arm64" else "on_intel"} do
      url {json.dumps(each.url)}
      sha256 "{each.sha256}"
    end
"""
            for each in downloads
            if each.system == system
        )
        sources += f"  {block} do\n{archives}  end\n\n" if archives else ""
    return f"""\
class Kubepawl < Formula
  desc "{SUMMARY}"
  version "{version}"

{sources}  def install
    bin.install "kubepawl"
    bin.install_symlink "kubepawl" => "kubectl-pawl"
    bin.install_symlink "kubepawl" => "kubectl_complete-pawl"
    bash_completion.install "{COMPLETIONS["bash"]}" => "kubepawl"
    zsh_completion.install "{COMPLETIONS["zsh"]}"
    fish_completion.install "{COMPLETIONS["fish"]}"
  end

  test do
    policy = shell_output("#{{bin}}/kubepawl policy default")
    assert_match "is valid", pipe_output("#{{bin}}/kubepawl policy check -f -", policy, 0)
  end
end
"""


def write_release(out: Path, url: str, binaries: dict[Platform, Path], images: list[Path]) -> None:
    program = for_this_host(binaries)
    said = re.fullmatch(r"kubepawl ([\w.+-]+)\n", output(program, "--version").decode())
    if not said:
        raise ValueError(f"{program} is not kubepawl")
    version = said[1]
    shared = {name: output(program, "completions", shell) for shell, name in COMPLETIONS.items()}
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]:
        shared[str(page.relative_to(ROOT))] = page.read_bytes()
    downloads = []
    for (system, arch), binary in binaries.items():
        archive = out / f"kubepawl-{version}-{system}-{arch}.tar.gz"
        write_archive(archive, {"kubepawl": binary.read_bytes(), **shared})
        downloads.append(Download(system, arch, f"{url}/{archive.name}", sha256(archive)))
    for image in images:
        write_image(out, image, version)
    output("helm", "package", ROOT / "deploy/chart", "--version", version, "--app-version", version, "-d", out)
    (out / "pawl.yaml").write_text(krew_manifest(version, downloads))
    (out / "kubepawl.rb").write_text(formula(version, downloads))
    sums = "".join(f"{sha256(file)}  {file.name}\n" for file in sorted(out.iterdir()))
    (out / "SHA256SUMS").write_text(sums)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--binaries", nargs="*", type=Path, default=[], help="by default, that of `make static`")
    parser.add_argument("--images", nargs="*", type=Path, default=[], help="archives from `make image`")
    args = parser.parse_args()
    url = base_url(args.base_url)
    if not args.binaries:
        if sys.platform != "linux":
            raise ValueError("the image is built on Linux only; run `cargo build --release`, and name it in BINARIES")
        subprocess.run([ROOT / "deploy/build-image"], check=True)
        args.binaries = [TARGET / "static/kubepawl"]
        args.images.append(TARGET / "image/kubepawl.tar")
    binaries, dist = by_platform(args.binaries), TARGET / "dist"
    TARGET.mkdir(parents=True, exist_ok=True)
    # A failure leaves no half of a release.
    with tempfile.TemporaryDirectory(dir=TARGET) as scratch:
        out = Path(scratch, "dist")
        out.mkdir()
        write_release(out, url, binaries, args.images)
        shutil.rmtree(dist, ignore_errors=True)
        out.rename(dist)
    print(*sorted(dist.iterdir()), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"dist: {error}")
