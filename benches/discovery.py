"""kubectl with an empty cache, directly and through a warm proxy, with many CRDs behind a 50 ms round trip."""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import documents
from harness import Client, cluster, kubepawl, scratch, status, table, timed, until
from link import far_away

ROUNDS = 9


def kubectl(words: str, kubeconfig: Path, cache: str | None = None) -> None:
    manifest = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}})
    with tempfile.TemporaryDirectory() as empty:
        command = ["kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={cache or empty}", *words.split()]
        subprocess.run(command, input=manifest, text=True, check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crds", type=int, default=300)
    count = parser.parse_args().crds
    with cluster() as (apiserver, _), far_away(apiserver) as far, scratch() as directory:
        client = Client(apiserver)
        for index in range(count):
            client.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", documents.crd(index))
        last = documents.crd(count - 1)["spec"]["group"].encode()
        until("all are served", lambda: last in client.call("GET", "/openapi/v3"), seconds=900, pause=1)
        direct = far.kubeconfig(directory / "kubeconfig")
        with kubepawl(direct, credentials="proxy") as (process, state):
            rows, both = [], [direct, state / "kubeconfig"]
            own_cache = str(directory / "cache")
            for words, cache in [("api-resources", None), ("apply -f -", None), ("get configmap c", own_cache)]:
                # The first round warms the proxy. Its ttl is the default, so some rounds include a revalidation.
                rounds = [[timed(partial(kubectl, words, way, cache)) for way in both] for _ in range(ROUNDS + 1)]
                plain, proxied = (median(times) * 1e3 for times in zip(*rounds[1:], strict=True))
                own = "warm" if cache else "empty"
                rows.append([f"`kubectl {words}`", own, f"{plain:.0f}", f"{proxied:.0f}", f"{plain / proxied:.2f}"])
            table([f"{count} CRDs", "kubectl's cache", "Directly, ms", "Through kubepawl, ms", "Times as fast"], rows)
            held = status(state)["cache"]["bytes"] / 2**20
            print(
                f"The proxy: {process.cpu_seconds():.2f} s of CPU, {process.mib():.1f} MiB RSS, {held:.1f} MiB cached"
            )


if __name__ == "__main__":
    main()
