"""What the report costs, beside a build without it: CPU for each request, and memory after a million objects.

Needs nginx and h2load. BASELINE is the path of the other build. The upstream makes up each object from its URL.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from statistics import median

import documents
from harness import KUBEPAWL, TOKEN, Process, kubepawl, scratch, table
from proxies import Site

PODS = "/api/v1/namespaces/default/pods"
# The store of UIDs has a bound of its own, and would take most of the time and the memory.
SMALL_STORE = ["--max-remembered", "1000"]


def upstream(site: Site) -> AbstractContextManager[Process]:
    """A 3 KB pod, or in the namespace `small` only its metadata. Each answer has a new version and a new content."""
    pod = documents.pod(0)
    pod["metadata"] |= {"name": "$name", "uid": "$name", "resourceVersion": "$request_id"}
    pod["status"]["message"] = "$request_id"
    small = {"metadata": {key: pod["metadata"][key] for key in ("name", "namespace", "uid", "resourceVersion")}}
    whole, brief = (documents.compact(each).decode() for each in (pod, small))
    return site.nginx(f"""
        default_type application/json; http2_max_concurrent_streams 100;
        location ~ /small/pods/(?<name>.+) {{ return 200 '{brief}'; }}
        location ~ /pods/(?<name>.+) {{ return 200 '{whole}'; }}
        location / {{ set $name made; return 201 '{whole}'; }}""")


@contextmanager
def proxy(binary: str, site: Site, port: int) -> Iterator[tuple[Process, Path]]:
    with kubepawl(site.kubeconfig(port), more_flags=SMALL_STORE, binary=binary) as started:
        yield started


def load(site: Site, process: Process, method: str, paths: list[str], body: bytes) -> float:
    """One request for each path. Returns the µs of CPU that each took."""
    urls, sent = site.root / "urls", site.root / "body"
    urls.write_text("".join(f"https://127.0.0.1:{process.port}{path}\n" for path in paths))
    sent.write_bytes(body)
    headers = [f":method: {method}", f"authorization: Bearer {TOKEN}", "content-type: application/json"]
    command = ["h2load", f"-n{len(paths)}", "-m32", "-i", str(urls), *(f"-H{header}" for header in headers)]
    before = process.cpu_seconds()
    printed = subprocess.check_output(command + (["-d", str(sent)] if body else []), text=True)
    if f"{len(paths)} 2xx" not in printed:
        raise RuntimeError(f"not every {method} succeeded:\n{printed}")
    return (process.cpu_seconds() - before) * 1e6 / len(paths)


def cpu(site: Site, port: int, binaries: list[str], requests: int, rounds: int) -> None:
    pod, distinct = documents.compact(documents.pod(0)), [f"{PODS}/p{n}" for n in range(requests)]
    cases = {
        "GET of one pod, which is polling": ("GET", [f"{PODS}/p"] * requests, b""),
        "GET of distinct pods": ("GET", distinct, b""),
        "PUT of distinct pods": ("PUT", distinct, pod),
        "POST, which is a flood": ("POST", [PODS] * requests, pod),
    }
    rows = []
    with ExitStack() as stack:
        processes = [stack.enter_context(proxy(binary, site, port))[0] for binary in binaries]
        for name, case in cases.items():
            # The first round warms up. Each ratio is of two neighbouring runs, so that a slow spell hits both.
            samples = [[load(site, process, *case) for process in processes] for _ in range(rounds + 1)][1:]
            before, after = (median(each) for each in zip(*samples, strict=True))
            rows.append([name, f"{before:.1f}", f"{after:.1f}", f"{median(new / old for old, new in samples):.3f}"])
    table([f"µs of CPU, median of {rounds}", "Baseline", "This build", "Ratio (aim: at most 1.05)"], rows)


def memory(site: Site, port: int, binary: str, objects: int) -> float:
    paths = [f"/api/v1/namespaces/small/pods/p{n}" for n in range(objects)]
    with proxy(binary, site, port) as (process, state):
        # Reads and writes fill different tables.
        load(site, process, "GET", paths[: objects // 2], b"")
        load(site, process, "PUT", paths[objects // 2 :], b"{}")
        if binary == KUBEPAWL:
            report = json.loads(subprocess.check_output([binary, "report", "-o", "json", "--state-dir", state]))
            if report["requests"] != objects or report["findings"]:
                raise RuntimeError(f"the report is wrong: {report}")
        return process.mib("RssAnon")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=3000, help="in each round")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--objects", type=int, default=1_000_000)
    options, baseline = parser.parse_args(), os.environ.get("BASELINE")
    if not baseline:
        parser.error("set BASELINE to a kubepawl that was built before the report")
    with scratch() as root:
        site = Site(root)
        site.make_certificate()
        with upstream(site) as server:
            cpu(site, server.port, [baseline, KUBEPAWL], options.requests, options.rounds)
            # A tenth fills the baseline's tables too, and fewer objects can only make it look smaller.
            before = memory(site, server.port, baseline, options.objects // 10)
            after = memory(site, server.port, KUBEPAWL, options.objects)
    row = [f"{options.objects:,}", f"{before:.1f}", f"{after:.1f}", f"{after - before:.1f}"]
    table(["Distinct objects", "Baseline, MiB", "This build, MiB", "More (aim: under 16)"], [row])


if __name__ == "__main__":
    main()
