"""What confinement adds to a start, and what masking adds to a list of Secrets."""

from __future__ import annotations

import argparse
import base64
import gzip
import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness import KUBEPAWL, Client, Endpoint, Json, cluster, fill, kubepawl, scratch, table, timed

SECRETS = "/api/v1/namespaces/many/secrets"
VALUE = base64.b64encode(b"planted-" * 32).decode()


def secret(index: int) -> Json:
    data = {"user": VALUE[:32], "password": VALUE}
    applied = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"s-{index}"}, "data": data}
    copy = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(applied)}
    return {"metadata": {"name": f"s-{index}", "annotations": copy}, "data": data}


def medians(rounds: int, *ways: Callable[[], object]) -> list[float]:
    """In milliseconds. The ways alternate, and the first round only warms up."""
    times = [[timed(way) for way in ways] for _ in range(rounds + 1)][1:]
    return [median(column) * 1e3 for column in zip(*times, strict=True)]


def start(kubeconfig: Path, home: Path) -> None:
    variables = {"HOME": str(home), "PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig)}

    def run(flag: str) -> Callable[[], object]:
        return lambda: subprocess.run([KUBEPAWL, "run", "--locked", flag, "--", "true"], env=variables, check=True)

    plain, confined = medians(41, run("--no-confine"), run("--confine"))
    row = ["`run --locked -- true`", f"{plain:.1f}", f"{confined:.1f}", f"{confined - plain:.1f}", 20]
    table(["", "Not confined, ms", "Confined, ms", "More, ms", "Aim"], [row])


def fetch(endpoint: Endpoint, is_gzipped: bool) -> bytes:
    client = Client(endpoint)
    client.headers |= {"Accept-Encoding": "gzip"} if is_gzipped else {}
    response = client.open("GET", SECRETS)
    body = response.read()
    return gzip.decompress(body) if response.getheader("Content-Encoding") == "gzip" else body


def kubectl(kubeconfig: Path, home: Path) -> bytes:
    words = ["kubectl", "--kubeconfig", str(kubeconfig), "--cache-dir", str(home), "get", "secrets", "-n", "many"]
    return subprocess.check_output(words)


def lists(apiserver: Endpoint, kubeconfig: Path, home: Path, count: int, rounds: int) -> None:
    fill(apiserver, "many", "secrets", [secret(index) for index in range(count)])
    with kubepawl(kubeconfig, more_flags=["--hide-secrets"]) as (process, state):
        proxy, idle = Endpoint(process.port, state / "ca.crt"), process.mib()
        masked = fetch(proxy, True)
        if VALUE.encode() in masked or len(json.loads(masked)["items"]) != count:
            raise RuntimeError("the list is not whole, or is not masked")
        times = {
            "One request": medians(rounds, lambda: fetch(apiserver, False), lambda: fetch(proxy, False)),
            "With gzip": medians(rounds, lambda: fetch(apiserver, True), lambda: fetch(proxy, True)),
            "`kubectl get secrets`": medians(
                rounds // 2, lambda: kubectl(kubeconfig, home), lambda: kubectl(state / "kubeconfig", home)
            ),
        }
        rows = [
            [name, f"{direct:.0f}", f"{own:.0f}", f"{own / direct:.2f}", 1.3] for name, (direct, own) in times.items()
        ]
        table([f"{count} Secrets", "Directly, ms", "Masked, ms", "Ratio", "Aim"], rows)
        print(f"The proxy's peak RSS was {process.mib('VmHWM') - idle:.1f} MiB above its idle one. The aim is 32.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--secrets", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with cluster({"ETCD_UNSAFE_NO_FSYNC": "true"}) as (apiserver, kubeconfig), scratch() as home:
        start(kubeconfig, home)
        lists(apiserver, kubeconfig, home, arguments.secrets, arguments.rounds)


if __name__ == "__main__":
    main()
