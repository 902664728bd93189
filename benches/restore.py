"""How long `kubepawl undo` takes for 500 and for 5,000 ConfigMaps, beside `kubectl create -f` of the same."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from statistics import median

from harness import KUBEPAWL, Client, Endpoint, cluster, kubepawl, scratch, table, timed

SIZES, ROUNDS = (500, 5000), 3
POLICY = "rules: {undo: {mode: enforce}}"


def run(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def round_trip(apiserver: Endpoint, kubeconfig: Path, namespace: str, size: int) -> tuple[float, float]:
    """Seconds for kubectl's creates, and for the undo of their delete."""
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    Client(apiserver).call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    maps = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"m{n}"}, "data": {"a": "x" * 200}}
        for n in range(size)
    ]
    with scratch() as directory, kubepawl(kubeconfig, POLICY) as (process, state):
        manifests = directory / "maps.json"
        manifests.write_text("\n".join(map(json.dumps, maps)))
        create = timed(lambda: run("kubectl", "--kubeconfig", kubeconfig, "-n", namespace, "create", "-f", manifests))
        Client(Endpoint(process.port, state / "ca.crt")).call("DELETE", path)
        if json.loads(Client(apiserver).call("GET", path))["items"]:
            raise RuntimeError("the delete left some")
        undo = timed(lambda: run(KUBEPAWL, "undo", "1", "--kubeconfig", kubeconfig, "--state-dir", state))
    if len(json.loads(Client(apiserver).call("GET", path))["items"]) != size:
        raise RuntimeError("not all are back")
    return create, undo


def main() -> None:
    times: dict[int, list[tuple[float, float]]] = {size: [] for size in SIZES}
    with cluster() as (apiserver, kubeconfig):
        for number in range(ROUNDS):
            for size in SIZES:
                times[size].append(round_trip(apiserver, kubeconfig, f"n{size}-{number}", size))
    create = {size: median(seconds for seconds, _ in own) for size, own in times.items()}
    undo = {size: median(seconds for _, seconds in own) for size, own in times.items()}
    rows = [(size, f"{create[size]:.2f}", f"{undo[size]:.2f}") for size in SIZES]
    table([f"ConfigMaps, median of {ROUNDS}", "`kubectl create -f`, s", "`kubepawl undo`, s"], rows)
    few, many = SIZES
    ratios = [
        (f"Undo of {many} to undo of {few}", f"{undo[many] / undo[few]:.2f}", 12),
        (f"Undo of {many} to `kubectl create -f`", f"{undo[many] / create[many]:.2f}", 1),
    ]
    table(["", "Ratio", "Goal, at most"], ratios)


if __name__ == "__main__":
    main()
