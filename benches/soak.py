"""A mixed load against two real apiservers. It fails if the proxy's memory or descriptors keep growing."""

from __future__ import annotations

import argparse
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from harness import KUBEPAWL, Client, Endpoint, cluster, free_port, kubepawl, scratch, status, table

MAPS = "/api/v1/namespaces/default/configmaps"
PODS = "/api/v1/namespaces/default/pods"
POLICY = """
rules:
  deleteBudget: {limits: [{name: all, max: 1000000, per: 30s}]}
  protect: {guards: [{name: labelled, match: [{labels: [precious]}]}]}
  undo: {mode: enforce, keep: 30s}
cache: {discovery: {maxBytes: 4Mi}}
"""


def both(apiservers: dict[str, Endpoint], path: Path) -> Path:
    """A kubeconfig with a context for each."""
    document = json.loads(apiservers["busy"].kubeconfig(path).read_text())
    document["current-context"] = "busy"
    document["contexts"] = [{"name": name, "context": {"cluster": name, "user": "u"}} for name in apiservers]
    document["clusters"] = [
        {"name": name, "cluster": {"server": f"https://127.0.0.1:{each.port}", "certificate-authority": str(each.ca)}}
        for name, each in apiservers.items()
    ]
    path.write_text(json.dumps(document))
    return path


def loads(proxy: Endpoint, state: Path, kubeconfig: Path) -> list[Callable[[int], object]]:
    writer, forcer, reader = Client(proxy, "writer"), Client(proxy, "forcer"), Client(proxy, "reader")

    def write(n: int) -> None:
        writer.call("POST", MAPS, {"metadata": {"name": f"c{n}"}, "data": {"k": "x" * 3000}})
        writer.call("DELETE", f"{MAPS}/c{n - 50}", expect=(200, 404))

    def force(n: int) -> None:
        forcer.call(
            "POST", PODS, {"metadata": {"name": f"p{n}"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
        )
        forcer.call("DELETE", f"{PODS}/p{n}?gracePeriodSeconds=0")

    def read(n: int) -> None:
        reader.call("GET", f"/api/v1?n={n}")
        reader.call("GET", f"/apis/invented{n}/v1/things", expect=[404])

    def watch_and_leave(n: int) -> None:
        client = Client(proxy, f"caller-{n}")
        client.call("GET", MAPS)
        client.open("GET", f"{MAPS}?watch=true").readline()
        client.connection.close()

    def operate(n: int) -> None:
        apply = [KUBEPAWL, "policy", "apply", "-f", "-", "--state-dir", str(state)]
        subprocess.run(apply, input=f"{POLICY}warnings: {n % 2 == 0}", text=True, check=True, capture_output=True)
        get = ["kubectl", f"--kubeconfig={state}/kubeconfig", f"--cache-dir={state}/cache", "get", "configmaps"]
        subprocess.run(get, check=True, capture_output=True)
        time.sleep(1)

    def guard_and_undo(n: int) -> None:
        """In the other context: a delete is refused, allowed, and taken back."""

        def kubectl(words: str) -> int:
            command = ["kubectl", f"--kubeconfig={state}/kubeconfig", f"--cache-dir={state}/cache", "--context=other"]
            return subprocess.run([*command, *words.split()], check=False, capture_output=True).returncode

        def own(words: str) -> None:
            flags = [f"--kubeconfig={kubeconfig}", f"--state-dir={state}", "--context=other"]
            subprocess.run([KUBEPAWL, *words.split(), *flags], check=True, capture_output=True)

        if n == 0:
            kubectl("create configmap kept")
        codes = [kubectl("label --overwrite configmap kept precious=yes"), kubectl("delete configmap kept")]
        own("allow configmap/kept")
        codes.append(kubectl("delete configmap kept"))
        own("undo")
        if codes != [0, 1, 0]:
            raise RuntimeError(f"the label, the guarded delete and the allowed one ended with {codes}")
        time.sleep(2)

    return [write, force, read, watch_and_leave, operate, guard_and_undo]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    seconds = parser.parse_args().minutes * 60
    # Nothing listens there, so every span is queued and then dropped.
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    with ExitStack() as stack:
        apiservers = {name: stack.enter_context(cluster())[0] for name in ("busy", "other")}
        kubeconfig = both(apiservers, stack.enter_context(scratch()) / "kubeconfig")
        process, state = stack.enter_context(kubepawl(kubeconfig, POLICY, env=env, more_flags=["--all-contexts"]))
        start = time.monotonic()
        end = start + seconds

        def repeat(load: Callable[[int], object]) -> None:
            # At a fixed pace, because what the proxy remembers depends on the rate.
            for n in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
                load(n)
                time.sleep(max(0, start + n * 0.1 - time.monotonic()))

        samples = []
        with ThreadPoolExecutor(8) as pool:
            proxy = Endpoint(process.port, state / "ca.crt")
            running = [pool.submit(repeat, load) for load in loads(proxy, state, kubeconfig)]
            while time.monotonic() < end:
                samples.append((process.mib(), process.descriptors()))
                time.sleep(1)
            for load in running:
                load.result()
        requests, cpu = status(state)["requests"], process.cpu_seconds()
    size = len(samples) // 5
    fifths = [[median(column) for column in zip(*samples[n * size :][:size], strict=True)] for n in range(5)]
    rows = [(n + 1, f"{memory:.1f}", f"{descriptors:.0f}") for n, (memory, descriptors) in enumerate(fifths)]
    table([f"Fifth of {requests} requests", "RSS MiB", "Descriptors"], rows)
    print(f"{requests / seconds:.0f} requests a second took {cpu / seconds * 1000:.0f}m of CPU")
    # The first fifth fills the caches.
    if fifths[4][0] > fifths[1][0] * 1.05 or fifths[4][1] > fifths[1][1] + 3:
        sys.exit("memory or descriptors grew")


if __name__ == "__main__":
    main()
