"""kubectl under `run`, as a ratio to kubectl going direct, with the apiserver 50 ms away."""

from __future__ import annotations

import base64
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from harness import KUBEPAWL, Client, Endpoint, cluster, fill, kubepawl, scratch, table, timed
from link import far_away

ROUNDS = 11
BYTES = 30_000_000
UNREAD = 50
LARGE = "/api/v1/namespaces/large/configmaps"
WATCH = ["get", "--raw", f"{LARGE}?watch=true"]
Command = list[str]


def read(command: Command) -> float:
    """Seconds until the command has printed `BYTES`."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=1 << 20) as child:
        assert child.stdout
        count = len(child.stdout.read(BYTES))
        took = time.perf_counter() - start
        child.terminate()
    if count < BYTES:
        raise RuntimeError(f"{command} printed only {count} bytes")
    return took


def finish(command: Command) -> float:
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def compare(name: str, aim: float, measure: Callable[[Command], float], ways: list[Command]) -> list[str]:
    # The first round fills kubectl's caches.
    rounds = [[measure(way) for way in ways] for _ in range(ROUNDS + 1)][1:]
    direct, proxied = (median(times) * 1e3 for times in zip(*rounds, strict=True))
    return [name, f"{direct:.0f}", f"{proxied:.0f}", f"{proxied / direct:.2f}", f"≤ {aim}"]


def beside_unread(kubeconfig: Path, direct: Command) -> tuple[list[str], float]:
    """A watch through `serve`, while other kubectls have stopped reading theirs, and the MiB that those cost."""
    with kubepawl(kubeconfig, credentials="proxy") as (process, state), ExitStack() as stack:
        through = [*direct, f"--kubeconfig={state}/kubeconfig"]
        finish([*through, "get", "--raw", "/version"])
        before = process.mib("RssAnon")
        for _ in range(UNREAD):
            stalled = stack.enter_context(subprocess.Popen([*through, *WATCH], stdout=subprocess.PIPE))
            stack.callback(stalled.kill)
            assert stalled.stdout
            stalled.stdout.read(1)
        # Until every window is full.
        time.sleep(10)
        cost = process.mib("RssAnon") - before
        name = f"The watch through `serve`, beside {UNREAD} unread ones"
        return compare(name, 1.3, lambda way: read([*way, *WATCH]), [direct, through]), cost


def populate(apiserver: Endpoint) -> None:
    # Random, so that gzip leaves most of the list to cross the link.
    texts = (base64.b64encode(os.urandom(22_500)).decode() for _ in range(BYTES // 30_000))
    objects = [{"metadata": {"name": f"m{n}"}, "data": {"text": text}} for n, text in enumerate(texts)]
    fill(apiserver, "large", "configmaps", objects)
    fill(apiserver, "default", "configmaps", [{"metadata": {"name": "kept"}}])


def main() -> None:
    with cluster() as (apiserver, _), far_away(apiserver) as far, scratch() as home:
        populate(apiserver)
        kubeconfig = far.kubeconfig(home / "kubeconfig")
        env = ["env", "-u", "XDG_CONFIG_HOME", "-u", "XDG_STATE_HOME", f"HOME={home}", f"KUBECONFIG={kubeconfig}"]
        ways = [[*env, "kubectl"], [*env, KUBEPAWL, "run", "--", "kubectl"]]

        def delete(way: Command) -> float:
            Client(apiserver).call("POST", "/api/v1/namespaces/default/configmaps", {"metadata": {"name": "gone"}})
            return finish([*way, "delete", "configmap", "gone"])

        rows = [
            compare("A watch's first 30 MB", 1.3, lambda way: read([*way, *WATCH]), ways),
            compare("A list of 30 MB", 1.1, lambda way: finish([*way, "get", "--raw", LARGE]), ways),
            compare("`kubectl get`", 1.0, lambda way: finish([*way, "get", "configmap", "kept"]), ways),
            compare("`kubectl delete`", 1.1, delete, ways),
        ]
        row, cost = beside_unread(kubeconfig, ways[0])
        table(["", "Directly, ms", "Through kubepawl, ms", "Ratio", "Aim"], [*rows, row])
        print(f"The {UNREAD} unread watches cost the proxy {cost:.1f} MiB.")


if __name__ == "__main__":
    main()
