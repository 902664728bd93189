"""What a long history and a large save cost. It exits with 1 if a figure is over its bound."""

from __future__ import annotations

import argparse
import json
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

from harness import KUBEPAWL, Client, Endpoint, Json, Process, cluster, fill, kubepawl, table, timed, until

MAX_CPU_RATIO = 1.2
MAX_MIB = 64
TOTAL_BYTES = 100_000_000
ROUNDS, DELETES = 15, 20


def policy(max_bytes: object = "1Gi") -> str:
    return f"rules: {{undo: {{mode: enforce, maxBytes: {max_bytes}}}}}"


def config_map(name: str, size: int) -> Json:
    return {"metadata": {"name": name}, "data": {"text": "x" * size}}


def history(state: Path) -> Json:
    command = [KUBEPAWL, "history", "-o", "json", "--state-dir", str(state)]
    # Its notices are in the JSON too.
    answer: Json = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return answer


def lengthen(state: Path, count: int) -> int:
    """Copies the store's one entry until there are so many. Returns how many bytes they hold."""
    with closing(sqlite3.connect(state / "state.db")) as db:
        db.executescript(f"""
            BEGIN;
            WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
            INSERT INTO entries (id, cluster, cluster_uid, context, client, command, created, updated, expires)
                SELECT i, cluster, cluster_uid, context, client, lower(hex(randomblob(16))), created, updated, expires
                FROM n, entries;
            INSERT INTO saves (id, entry, state, started) SELECT id, id, 'deleted', created FROM entries WHERE id > 1;
            INSERT INTO saved SELECT id, uid, root, about FROM saved, saves WHERE save = 1 AND id > 1;
            INSERT INTO bodies SELECT id, uid, body, checksum FROM bodies, saves WHERE save = 1 AND id > 1;
            COMMIT;
            PRAGMA wal_checkpoint(TRUNCATE);
        """)
        return int(db.execute("SELECT bytes FROM history").fetchone()[0])


def long_history(apiserver: Endpoint, kubeconfig: Path, count: int) -> bool:
    """The proxies take turns, so that a busy machine slows them alike. Each delete is a command of its own."""
    cases = [(10, False), (count, False), (10, True), (count, True)]
    names = iter(range(10**6, 10**7))

    def delete(process: Process, state: Path, number: int) -> float:
        objects = [config_map(f"m{next(names)}", 500) for _ in range(number)]
        fill(apiserver, "long", "configmaps", objects)
        client, before = Client(Endpoint(process.port, state / "ca.crt")), process.cpu_seconds()
        for item in objects:
            name = item["metadata"]["name"]
            client.headers["Kubectl-Session"] = name
            client.call("DELETE", f"/api/v1/namespaces/long/configmaps/{name}")
        return (process.cpu_seconds() - before) / number

    with ExitStack() as stack:
        proxies = [stack.enter_context(kubepawl(kubeconfig, policy())) for _ in cases]
        for (process, state), (entries, is_full) in zip(proxies, cases, strict=True):
            delete(process, state, 1)
            size = lengthen(state, entries)
            if is_full:
                apply = [KUBEPAWL, "policy", "apply", "-f", "-", "--state-dir", str(state)]
                subprocess.run(apply, input=policy(size), text=True, check=True, stdout=subprocess.DEVNULL)
        listings = [median(timed(partial(history, state)) for _ in range(5)) for _, state in proxies]
        rounds = [[delete(*proxy, DELETES) for proxy in proxies] for _ in range(ROUNDS)]
        for (_, state), (_, is_full) in zip(proxies, cases, strict=True):
            if any("erased" in problem for problem in history(state)["problems"]) != is_full:
                raise RuntimeError(f"entries were {'not ' * is_full}erased: {history(state)['problems']}")

    costs = [median(column) for column in zip(*rounds, strict=True)]
    ratios = [median(turn[index] / turn[0] for turn in rounds) for index in range(len(cases))]
    rows = [
        [f"{entries:,}", "yes" if is_full else "no", f"{cost * 1e3:.2f}", f"{ratio:.2f}", f"{listing * 1e3:.0f}"]
        for (entries, is_full), cost, ratio, listing in zip(cases, costs, ratios, listings, strict=True)
    ]
    table(["Entries", "At maxBytes", "CPU per delete, ms", "Ratio to the first", "`history`, ms"], rows)
    return max(ratios) <= MAX_CPU_RATIO


def config_maps(sizes: list[int], apiserver: Endpoint, namespace: str) -> int:
    fill(apiserver, namespace, "configmaps", [config_map(f"m{n:05}", size) for n, size in enumerate(sizes)])
    return len(sizes)


def many_types(apiserver: Endpoint, namespace: str) -> int:
    types, each, client = 40, 4, Client(apiserver)
    fill(apiserver, namespace, "configmaps", [])
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    for n in range(types):
        names = {"plural": f"t{n}s", "kind": f"T{n}"}
        spec = {"group": "bench.example.com", "scope": "Namespaced", "names": names, "versions": versions}
        definition = {"metadata": {"name": f"t{n}s.bench.example.com"}, "spec": spec}
        client.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    # The apiserver holds back the first create of a type that is under 5 s old.
    time.sleep(6)
    for n in range(types):
        for index in range(each):
            item = config_map(f"o{index}", TOTAL_BYTES // (types * each))
            item |= {"apiVersion": "bench.example.com/v1", "kind": f"T{n}"}
            client.call("POST", f"/apis/bench.example.com/v1/namespaces/{namespace}/t{n}s", item)
    until("discovery has them", lambda: client.call("GET", "/apis/bench.example.com/v1").count(b'"verbs"') == types)
    return types * each


def large_saves(apiserver: Endpoint, kubeconfig: Path) -> bool:
    """One proxy for each shape. A second, small delete then evicts the large entry."""
    shapes: dict[str, Callable[[Endpoint, str], int]] = {
        "100 objects of 1 MB": partial(config_maps, [1_000_000] * 100),
        "50 tiny ones, then 143 of 700 KB": partial(config_maps, [1] * 50 + [700_000] * 143),
        "10,000 of 10 KB": partial(config_maps, [10_000] * 10_000),
        "40 types, each with 4 of 625 KB": many_types,
    }
    rows, peaks = [], []
    for index, (shape, make) in enumerate(shapes.items()):
        namespace = f"/api/v1/namespaces/large{index}"
        count = make(apiserver, f"large{index}")
        with kubepawl(kubeconfig, policy()) as (process, state):
            endpoint = Endpoint(process.port, state / "ca.crt")
            idle = process.mib("VmHWM")
            seconds = timed(partial(Client(endpoint).call, "DELETE", namespace))
            entry, peak = history(state)["entries"][0], process.mib("VmHWM")
            if not entry["whole"] or entry["objectCount"] != count + 1:
                raise RuntimeError(f"{shape}: not all saved: {entry}")
            apply = [KUBEPAWL, "policy", "apply", "-f", "-", "--state-dir", str(state)]
            subprocess.run(apply, input=policy("1Mi"), text=True, check=True, stdout=subprocess.DEVNULL)
            fill(apiserver, "small", "configmaps", [config_map("m", 1)])
            Client(endpoint).call("DELETE", "/api/v1/namespaces/small/configmaps/m")
            if len(history(state)["entries"]) != 1:
                raise RuntimeError(f"{shape}: it was not evicted")
            peaks.append(process.mib("VmHWM"))
        rows.append([shape, f"{seconds:.1f}", f"{idle:.0f}", f"{peak:.0f}", f"{peaks[-1]:.0f}"])
    table(["A namespace of 100 MB", "Its delete, s", "Peak RSS before, MiB", "Saved, MiB", "Evicted, MiB"], rows)
    return max(peaks) < MAX_MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=100_000, help="the length of the long history")
    parser.add_argument("--only", choices=["length", "size"], help="run one of the two parts")
    arguments = parser.parse_args()
    within = []
    with cluster({"AUDIT_READS": "None"}) as (apiserver, kubeconfig):
        if arguments.only != "size":
            within.append(long_history(apiserver, kubeconfig, arguments.entries))
        if arguments.only != "length":
            within.append(large_saves(apiserver, kubeconfig))
    if not all(within):
        sys.exit(f"over a bound: {MAX_CPU_RATIO} times the CPU, or {MAX_MIB} MiB")


if __name__ == "__main__":
    main()
