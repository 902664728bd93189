"""kubepawl beside kubectl proxy, nginx and HAProxy, in one interleaved run. Needs nginx, haproxy and h2load."""

from __future__ import annotations

import argparse
import gzip
import re
import subprocess
import time
import urllib.request
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from statistics import median

import documents
from harness import KUBEPAWL, TOKEN, Client, Endpoint, Process, kubepawl, scratch, status, table, timed, until
from proxies import Site

POD = "/api/v1/namespaces/default/pods/web-0"
SLOW = "/api/v1/namespaces/slow/pods?watch=true"
BULK = {
    "JSON list": "/api/v1/pods",
    "protobuf list": "/api/v1/namespaces/protobuf/pods",
    "gzip list": "/api/v1/namespaces/gzip/pods",
    "watch events": "/api/v1/namespaces/events/pods?watch=true",
}
LARGE_GZIP = "/api/v1/namespaces/gzip/configmaps"
PODS = 1675
PLAIN, OURS, TRACED = "kubectl proxy", "kubepawl", "kubepawl, every span exported"
Start = Callable[[int], AbstractContextManager[Process]]


def h2load(name: str, process: Process, url: str, count: int, at_once: int) -> list[str]:
    # kubectl proxy has neither TLS nor HTTP/2.
    connections = -(-at_once // 100)
    shape = ["--h1", f"-c{at_once}"] if name == PLAIN else [f"-c{connections}", f"-m{at_once // connections}"]
    address = f"{'http' if name == PLAIN else 'https'}://127.0.0.1:{process.port}{url}"
    headers = ["-H", f"authorization: Bearer {TOKEN}", "-H", "accept-encoding: gzip"]
    return ["h2load", f"-n{count}", *shape, *headers, address]


def cpu_per_request(site: Site, name: str, process: Process, url: str, count: int, at_once: int) -> float:
    before = process.cpu_seconds()
    report = subprocess.check_output(h2load(name, process, url, count, at_once), text=True)
    if f"({count * site.size(url)}) data" not in report:
        raise RuntimeError(f"{name} did not deliver every byte of {url}:\n{report}")
    return (process.cpu_seconds() - before) / count


def watch_cost(site: Site, name: str, start: Start, count: int) -> tuple[float, float, float]:
    """KiB and µs of CPU for each open watch, in a new process, and the MiB of all its RSS."""
    with site.upstream() as upstream, start(upstream.port) as process:
        cpu_per_request(site, name, process, POD, 100, 1)
        memory, cpu = process.mib("RssAnon"), process.cpu_seconds()
        with subprocess.Popen(h2load(name, process, SLOW, count, count), stdout=subprocess.DEVNULL) as load:
            try:
                # Each watch starts with 4 KB, which the upstream has to have read.
                read = Path(f"{upstream.directories()[-1]}/io")
                until("all are open", lambda: int(re.findall(r"rchar: (\d+)", read.read_text())[0]) > count * 4096)
                time.sleep(0.5)
                if load.poll() is not None:
                    raise RuntimeError(f"{name} did not keep the watches open")
                added, spent = process.mib("RssAnon") - memory, process.cpu_seconds() - cpu
                return added * 1024 / count, spent * 1e6 / count, process.mib()
            finally:
                load.kill()


def waits_beside_lists(site: Site, name: str, process: Process, ca: Path) -> list[float]:
    """The milliseconds that small GETs take, one after another, for as long as eight gzip lists pass at once."""
    client, waits = Client(Endpoint(process.port, ca)), []
    client.call("GET", POD)
    with subprocess.Popen(h2load(name, process, LARGE_GZIP, 24, 8), stdout=subprocess.PIPE, text=True) as load:
        while load.poll() is None:
            waits.append(timed(lambda: client.call("GET", POD)) * 1e3)
            time.sleep(0.002)
        if f"({24 * site.size(LARGE_GZIP)}) data" not in load.communicate()[0]:
            raise RuntimeError(f"{name} did not deliver every byte of the lists")
    return waits


def fairness(site: Site, upstream: int) -> None:
    site.publish(LARGE_GZIP, gzip.compress(documents.json_list(PODS * 10), 1))
    with ExitStack() as stack:
        peers = {"nginx": site.nginx_proxy, "HAProxy": site.haproxy}
        running = {name: (stack.enter_context(start(upstream)), site.root / "crt") for name, start in peers.items()}
        process, state = stack.enter_context(kubepawl(site.kubeconfig(upstream)))
        running[OURS] = process, state / "ca.crt"
        waits = {name: waits_beside_lists(site, name, *each) for name, each in running.items()}
    rows = [[name, len(each), f"{median(each):.1f}", f"{max(each):.1f}"] for name, each in waits.items()]
    table(["A GET beside eight gzip lists of 50 MB", "GETs", "Median, ms", "Longest, ms (aim: 20)"], rows)


def start_up(site: Site, upstream: int) -> list[float]:
    def first_answer() -> float:
        start = time.perf_counter()
        with site.kubectl_proxy(upstream) as process:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(f"http://127.0.0.1:{process.port}{POD}").read()
            return time.perf_counter() - start

    run = [KUBEPAWL, "run", "--kubeconfig", str(site.kubeconfig(upstream)), "--", "true"]
    env = {"HOME": str(site.root), "PATH": "/usr/bin:/bin"}
    rounds = [(timed(lambda: subprocess.run(run, check=True, env=env)), first_answer()) for _ in range(15)]
    return [median(times) * 1e3 for times in zip(*rounds, strict=True)]


def ten_times(site: Site, upstream: int) -> None:
    rows = []
    for count in (2000, 20000):
        memory, cpu, _ = watch_cost(site, OURS, site.kubepawl, count)
        rows.append([f"{count} watches", f"{cpu:.0f} µs each", f"{memory:.1f} KiB each"])
    for count in (PODS * 10, PODS * 100):
        url = f"/api/v1/namespaces/large{count}/pods"
        site.publish(url, documents.json_list(count))
        with kubepawl(site.kubeconfig(upstream)) as (process, state):
            cpu_per_request(site, OURS, process, POD, 100, 1)
            before = process.mib()
            cost = cpu_per_request(site, OURS, process, url, 1, 1) * 1e11 / site.size(url)
            peak = f"{process.mib('VmHWM') - before:.1f} MiB at peak, for {status(state)['rememberedUids']} UIDs"
            rows.append([f"a list of {site.size(url) / 1e6:.0f} MB", f"{cost:.0f} ms per 100 MB", peak])
    table(["kubepawl under", "CPU", "Memory added"], rows)


def compare(site: Site, upstream: int, rounds: int) -> None:
    starts: dict[str, Start] = {
        PLAIN: site.kubectl_proxy,
        "nginx": site.nginx_proxy,
        "HAProxy": site.haproxy,
        OURS: site.kubepawl,
    }
    with ExitStack() as stack:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{stack.enter_context(site.collector()).port}"}
        running = {name: stack.enter_context(start(upstream)) for name, start in starts.items()}
        running[TRACED], state = stack.enter_context(kubepawl(site.kubeconfig(upstream), env=env))
        for name, process in running.items():
            cpu_per_request(site, name, process, POD, 1, 1)
        idle = {name: process.mib() for name, process in running.items()}

        def measure(name: str) -> list[float]:
            get = cpu_per_request(site, name, running[name], POD, 10_000 if name == PLAIN else 40_000, 16) * 1e6
            bulk = [cpu_per_request(site, name, running[name], url, 40, 1) for url in BULK.values()]
            # Gzip counts by the bytes inside it.
            sizes = [site.size(url.replace("/namespaces/gzip", "")) for url in BULK.values()]
            return [get, *(seconds * 1e11 / size for seconds, size in zip(bulk, sizes, strict=True))]

        # The first round warms up.
        samples = [{name: measure(name) for name in running} for _ in range(rounds + 1)][1:]
        after = status(state)
        if after["spansDropped"] or after["unreadableAnswers"] or after["rememberedUids"] < PODS:
            raise RuntimeError(f"kubepawl skipped some of its work: {after}")

    cpu = {name: [median(column) for column in zip(*(s[name] for s in samples), strict=True)] for name in running}
    watch = {name: watch_cost(site, name, start, 2000)[0] for name, start in starts.items()}
    rss = {name: watch_cost(site, name, starts[name], 1000)[2] for name in (OURS, "HAProxy")}
    ours, theirs = start_up(site, upstream)
    print(f"Medians of {rounds} rounds. A pod is {site.size(POD)} bytes; lists are in ms of CPU per 100 MB.\n")
    rows = [
        [name, *(f"{x:.1f}" for x in [*cpu[name], idle[name]]), f"{watch[name]:.1f}" if name in watch else ""]
        for name in running
    ]
    table(["", "CPU µs per GET", *BULK, "Idle RSS MiB", "KiB per watch"], rows)
    ratios = [
        ("CPU per GET, to nginx", cpu[OURS][0] / cpu["nginx"][0], 1.0),
        ("CPU per GET, to kubectl proxy", cpu[OURS][0] / cpu[PLAIN][0], 0.3),
        ("CPU per GET with every span exported, to without", cpu[TRACED][0] / cpu[OURS][0], 1.5),
        ("CPU per byte of a JSON list, to HAProxy", cpu[OURS][1] / cpu["HAProxy"][1], 1.0),
        ("RSS with 1,000 watches open, to HAProxy", rss[OURS] / rss["HAProxy"], 1.0),
        (f"`run -- true` ({ours:.1f} ms), to kubectl proxy's first answer ({theirs:.1f} ms)", ours / theirs, 0.5),
    ]
    table(["Ratio", "Measured", "Aim"], [(what, f"{value:.2f}", f"≤ {aim}") for what, value, aim in ratios])
    print(f"With 1,000 watches open, kubepawl has {rss[OURS]:.1f} MiB and HAProxy {rss['HAProxy']:.1f}.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-scale", action="store_true", help="leave out the runs at ten times the load")
    args = parser.parse_args()
    with scratch() as root:
        site = Site(root)
        site.make_certificate()
        pods, events = documents.json_list(PODS), documents.json_watch(PODS)
        contents = [pods, documents.protobuf_list(PODS), gzip.compress(pods, 1), events]
        for url, content in [(POD, documents.compact(documents.pod(0))), (SLOW, events)]:
            site.publish(url.split("?")[0], content)
        for url, content in zip(BULK.values(), contents, strict=True):
            site.publish(url.split("?")[0], content)
        with site.upstream() as upstream:
            compare(site, upstream.port, args.rounds)
            fairness(site, upstream.port)
            if not args.no_scale:
                ten_times(site, upstream.port)


if __name__ == "__main__":
    main()
