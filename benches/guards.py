"""What guards and undo cost, each as a ratio to the same work without them. The apiserver is 50 ms away."""

from __future__ import annotations

import argparse
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import documents
from harness import KUBEPAWL, Client, Endpoint, Json, cluster, fill, kubepawl, scratch, table, timed, until
from link import ROUND_TRIP, far_away

ROUNDS = 3
UNDO = "rules: {undo: {mode: enforce}}"


def config_maps(count: int) -> list[Json]:
    return [{"metadata": {"name": f"m{n}"}, "data": {"text": "x" * 2000}} for n in range(count)]


def pods_by_label(apiserver: Endpoint, kubeconfig: Path, home: Path) -> None:
    """Under `run` and the built-in policy."""
    env = ["env", "-u", "XDG_CONFIG_HOME", "-u", "XDG_STATE_HOME", f"HOME={home}", f"KUBECONFIG={kubeconfig}"]
    spec = {"containers": [{"name": "c", "image": "none"}]}
    pods = [{"metadata": {"name": f"p{n}", "labels": {"app": "web"}}, "spec": spec} for n in range(100)]

    def delete(way: list[str], flags: list[str]) -> float:
        fill(apiserver, "pods", "pods", pods)
        command = [*env, *way, "kubectl", "-n", "pods", "delete", "pods", "-l", "app=web", *flags]
        return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))

    rows = []
    for flags in [], ["--wait=false"]:
        rounds = [[delete(way, flags) for way in ([], [KUBEPAWL, "run", "--"])] for _ in range(ROUNDS)]
        direct, proxied = map(median, zip(*rounds, strict=True))
        rows.append([" ".join(flags) or "waiting", f"{direct:.1f}", f"{proxied:.1f}", f"{proxied / direct:.2f}"])
    table(["100 pods by label", "Directly, s", "Built-in policy, s", "Ratio"], rows)


def one_delete(apiserver: Endpoint, kubeconfig: Path) -> None:
    """By a client that has just read the object, so that without undo it costs no lookup."""
    fill(apiserver, "single", "configmaps", config_maps(42))
    # The lists of another command serve only for objects that were not new then.
    time.sleep(3)
    with ExitStack() as stack:
        proxies = [stack.enter_context(kubepawl(kubeconfig, policy)) for policy in ("{}", UNDO)]
        clients = [Client(Endpoint(process.port, state / "ca.crt")) for process, state in proxies]

        def delete(client: Client, index: int) -> float:
            url = f"/api/v1/namespaces/single/configmaps/m{index}"
            client.call("GET", url)
            return timed(partial(client.call, "DELETE", url))

        rounds = [[delete(client, 2 * n + way) for way, client in enumerate(clients)] for n in range(21)]
    first, (off, on) = rounds[0][1] * 1e3, (median(times) * 1e3 for times in zip(*rounds[1:], strict=True))
    row = [f"{off:.0f}", f"{on:.0f}", f"{(on - off) / (1e3 * ROUND_TRIP):.2f}", f"{first:.0f}"]
    table(["One delete with undo off, ms", "On, ms", "Round trips more", "The namespace's first, ms"], [row])


def large_namespace(apiserver: Endpoint, kubeconfig: Path, count: int) -> None:
    fill(apiserver, "large", "configmaps", config_maps(count))
    kubectl = ["kubectl", f"--kubeconfig={kubeconfig}"]
    types = subprocess.check_output([*kubectl, "api-resources", "--namespaced", "--verbs=list", "-oname"], text=True)
    listings = {
        "Its ConfigMaps alone": [*kubectl, "-n", "large", "get", "configmaps", "-oname"],
        "Every type": [*kubectl, "-n", "large", "get", ",".join(types.split()), "-oname"],
    }
    listed = {
        name: timed(partial(subprocess.run, words, check=True, capture_output=True)) for name, words in listings.items()
    }
    with kubepawl(kubeconfig, UNDO) as (process, state), ThreadPoolExecutor(1) as pool:
        deleter, other = (Client(Endpoint(process.port, state / "ca.crt")) for _ in range(2))
        probe = partial(other.call, "GET", "/api/v1/namespaces/default")
        calm = median(timed(probe) for _ in range(9))
        saving = pool.submit(timed, partial(deleter.call, "DELETE", "/api/v1/namespaces/large"))
        waits = [timed(probe)]
        while not saving.done():
            waits.append(timed(probe))
        history = subprocess.check_output([KUBEPAWL, "history", "--state-dir", state], text=True)
        if f"with {count} ConfigMaps" not in history:
            raise RuntimeError(f"not all was saved: {history}")
        saved = saving.result()
        rows = [[name, f"{took:.1f}", f"{saved:.1f}", f"{saved / took:.2f}"] for name, took in listed.items()]
        table([f"A namespace of {count} objects", "`kubectl get`, s", "Saved and deleted, s", "Ratio"], rows)
        print(f"The proxy's peak: {process.mib('VmHWM'):.0f} MiB. Another caller's GET: {calm * 1e3:.0f} ms before,")
        print(f"and meanwhile a median of {median(waits) * 1e3:.0f} ms and at most {max(waits) * 1e3:.0f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crds", type=int, default=300)
    parser.add_argument("--objects", type=int, default=10_000)
    args = parser.parse_args()
    with (
        cluster({"ETCD_UNSAFE_NO_FSYNC": "true"}) as (apiserver, _),
        far_away(apiserver) as far,
        scratch() as directory,
    ):
        client = Client(apiserver)
        for index in range(args.crds):
            client.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", documents.crd(index))
        last = documents.crd(args.crds - 1)["spec"]["group"].encode()
        until("all are served", lambda: last in client.call("GET", "/openapi/v3"), seconds=900, pause=1)
        kubeconfig = far.kubeconfig(directory / "kubeconfig")
        pods_by_label(apiserver, kubeconfig, directory)
        one_delete(apiserver, kubeconfig)
        large_namespace(apiserver, kubeconfig, args.objects)


if __name__ == "__main__":
    main()
