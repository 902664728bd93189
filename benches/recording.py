"""What recording costs a command with the apiserver 50 ms away, and the memory that a large entry takes."""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from statistics import median

from harness import KUBEPAWL, Endpoint, Json, cluster, fill, scratch, table, timed
from link import far_away

OBJECTS = int(os.environ.get("OBJECTS", "5000"))
ROUND_TRIP_MS = 50
Command = list[str]
# Each command writes a value that none has before it, so that every write changes something.
fresh = count(1)


def finish(command: Command) -> float:
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def in_home(home: Path, kubeconfig: Path) -> Command:
    """With the built-in policy, a history of its own, and no keyring."""
    unset = [word for name in ("CONFIG", "STATE", "DATA") for word in ("-u", f"XDG_{name}_HOME")]
    return ["env", *unset, f"HOME={home}", f"KUBECONFIG={kubeconfig}", f"DBUS_SESSION_BUS_ADDRESS=unix:path={home}/no"]


def config_map(name: str, value: object) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": f"v{value}" * 200}}


def manifests(home: Path, prefix: str, number: int) -> str:
    value, file = next(fresh), home / f"{prefix}.json"
    file.write_text("".join(json.dumps(config_map(f"{prefix}{n}", value)) for n in range(number)))
    return str(file)


def chart(home: Path) -> str:
    templates = home / "chart/templates"
    templates.mkdir(parents=True)
    (home / "chart/Chart.yaml").write_text("{apiVersion: v2, name: c, version: 1.0.0}")
    for n in range(10):
        text = f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: h{n}\ndata:\n  a: v{{{{ .Values.a }}}}\n"
        (templates / f"{n}.yaml").write_text(text)
    return str(home / "chart")


def times(near: Endpoint, far: Endpoint, home: Path) -> None:
    at_hand, env = (in_home(home, it.kubeconfig(home / f"{it.port}.kubeconfig")) for it in (near, far))
    ways, web = [env, [*env, KUBEPAWL, "run", "--"]], chart(home)
    finish([*at_hand, "kubectl", "apply", "-f", manifests(home, "m", 100)])
    finish([*at_hand, "kubectl", "create", "deployment", "d", "--image=i"])
    finish([*at_hand, "helm", "install", "web", web])
    # This fills kubectl's caches, and makes the history.
    for way in ways:
        finish([*way, "kubectl", "apply", "-f", manifests(home, "m", 1)])

    def compare(name: str, aim: str, rounds: int, command: Callable[[], Command]) -> list[str]:
        measured = [[finish([*way, *command()]) for way in ways] for _ in range(rounds)]
        direct, proxied = (median(own) * 1e3 for own in zip(*measured, strict=True))
        more = (proxied - direct) / ROUND_TRIP_MS
        return [name, f"{direct:.0f}", f"{proxied:.0f}", f"{proxied / direct:.2f}", f"{more:.1f}", aim]

    def patch() -> Command:
        return ["kubectl", "patch", "configmap", "m0", "-p", json.dumps({"data": {"b": f"v{next(fresh)}"}})]

    # Or kubectl would parse the schema for each object, which takes longer than the round trips and would hide ours.
    apply, one_more = ["kubectl", "apply", "--openapi-patch=false", "-f"], "1 round trip, and starting `run`"
    rows = [
        compare("`kubectl apply` of 100 changed objects", "1.1", 1, lambda: [*apply, manifests(home, "m", 100)]),
        compare("`helm upgrade` of 10", "1.1", 3, lambda: ["helm", "upgrade", "web", web, f"--set=a={next(fresh)}"]),
        compare("`kubectl patch`", one_more, 3, patch),
        compare("`kubectl scale`", one_more, 3, lambda: ["kubectl", "scale", "deploy/d", f"--replicas={next(fresh)}"]),
        compare("A server-side apply", one_more, 3, lambda: [*apply, manifests(home, "s", 1), "--server-side"]),
        compare("`kubectl get`, which is not recorded", "", 3, lambda: ["kubectl", "get", "configmap", "m0"]),
    ]
    table(["", "Directly, ms", "Under `run`, ms", "Ratio", "More, in round trips", "Aim"], rows)


def peak(name: str, command: Command) -> list[str]:
    """Of the command's own process. `getrusage` would count kubectl too."""
    start, kib = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                kib = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0])
            time.sleep(0.005)
    if process.returncode != 0:
        raise RuntimeError(f"{command} ended with {process.returncode}")
    return [name, f"{time.perf_counter() - start:.1f}", f"{kib / 1024:.0f}", "64"]


def memory(near: Endpoint, home: Path) -> None:
    fill(near, "large", "configmaps", [config_map(f"m{n}", 0) for n in range(OBJECTS)])
    own = [*in_home(home, near.kubeconfig(home / "kubeconfig", namespace="large")), KUBEPAWL]
    rows = [peak("Recorded", [*own, "run", "--", "kubectl", "label", "configmaps", "--all", "a=b"])]
    entry = json.loads(subprocess.check_output([*own, "history", "1", "-o", "json"]))
    if entry["objectCount"] < OBJECTS or not entry["whole"]:
        raise RuntimeError(f"the entry is not whole: {entry['summary']}")
    rows += [peak("Shown", [*own, "history", "1", "--diff"]), peak("Undone", [*own, "undo", "--yes"])]
    table([f"An entry of {OBJECTS} changed objects", "s", "Peak RSS, MiB", "Aim"], rows)


def main() -> None:
    with cluster() as (near, _), far_away(near) as far, scratch() as home, scratch() as other_home:
        times(near, far, home)
        memory(near, other_home)


if __name__ == "__main__":
    main()
