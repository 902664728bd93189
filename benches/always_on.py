"""Commands through the links of `shellenv`, as a ratio to going direct, with 300 CRDs and the built-in policy."""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import documents
from harness import KUBEPAWL, TOKEN, Client, Endpoint, Json, Process, cluster, scratch, table, timed, until
from link import far_away

CLUSTERS = 20
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
GET = "kubectl get configmap kept"
EXEC_VERSION = "client.authentication.k8s.io/v1beta1"
ANSWER = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": TOKEN}})
PLUGIN: Json = {"exec": {"apiVersion": EXEC_VERSION, "command": "sh", "args": ["-c", f"sleep 0.5; echo '{ANSWER}'"]}}
Variables = dict[str, str]
Row = list[str]


@dataclass(frozen=True)
class Laptop:
    """One home, and the variables of a shell without the links and of one with them."""

    home: Path
    direct: Variables
    linked: Variables

    def run(self, command: str, variables: Variables) -> float:
        words, quiet = command.split(), subprocess.DEVNULL
        start = time.perf_counter()
        ran = subprocess.run(words, env=variables, cwd=self.home, stdin=quiet, capture_output=True, check=False)
        if ran.returncode:
            raise RuntimeError(f"{command}: {ran.stderr.decode()}")
        return time.perf_counter() - start

    def stop(self) -> None:
        self.run(f"{KUBEPAWL} stop", self.linked)

    def background(self) -> Json:
        status = json.loads(subprocess.check_output([KUBEPAWL, "status", "-o", "json"], env=self.linked))
        held: Json = status["alwaysOn"]["background"]
        return held

    def compare(self, name: str, command: str, aim: str, rounds: int, before: Callable[[], object] = tuple) -> Row:
        def measure(variables: Variables) -> float:
            before()
            return self.run(command, variables)

        # The first round fills the clients' caches.
        times = [[measure(way) for way in (self.direct, self.linked)] for _ in range(rounds + 1)][1:]
        direct, linked = (median(column) * 1e3 for column in zip(*times, strict=True))
        return [name, f"{direct:.0f}", f"{linked:.0f}", f"{linked / direct:.2f}", aim]


@contextmanager
def laptop(apiserver: Endpoint, user: Json | None) -> Iterator[Laptop]:
    with scratch() as home:
        kubeconfig = apiserver.kubeconfig(home / "kubeconfig", user)
        direct = {"HOME": str(home), "PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig)}
        script = 'eval "$("$0" shellenv)"; printf %s "$PATH"'
        path = subprocess.check_output(["bash", "-c", script, KUBEPAWL], env=direct, text=True)
        (home / "chart/templates").mkdir(parents=True)
        (home / "chart/Chart.yaml").write_text("{apiVersion: v2, name: chart, version: 1.0.0}")
        (home / "chart/templates/map.yaml").write_text(manifest("of-chart", "{{ .Release.Revision }}"))
        made = Laptop(home, direct, {**direct, "PATH": path})
        try:
            yield made
        finally:
            made.stop()


def manifest(name: str, value: str) -> str:
    return f'apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{value: "{value}"}}\n'


def everyday(at: Laptop, apiserver: Endpoint, aims: tuple[str, str, str], rounds: int) -> list[Row]:
    def create() -> None:
        Client(apiserver).call("POST", CONFIG_MAPS, {"metadata": {"name": "gone"}})

    return [
        at.compare("`kubectl get`", GET, aims[0], rounds),
        at.compare("`kubectl delete`, saved and guarded", "kubectl delete configmap gone", aims[1], rounds, create),
        at.compare("The first `kubectl get`", GET, aims[2], rounds, at.stop),
    ]


def others(at: Laptop, rounds: int) -> list[Row]:
    def edit() -> None:
        (at.home / "map.yaml").write_text(manifest("applied", str(time.time())))

    return [
        at.compare("`kubectl apply`", "kubectl apply -f map.yaml", "", rounds, edit),
        at.compare("`helm upgrade`", "helm upgrade --install shop ./chart", "", rounds),
        at.compare("`helm list`", "helm list", "", rounds),
        at.compare("A tab completion", "kubectl __complete get configmap ke", "", rounds),
    ]


def faults(at: Laptop) -> list[Row]:
    rows = []
    for name, fault in [("A kill", signal.SIGKILL), ("A hang", signal.SIGSTOP)]:
        at.run(GET, at.linked)
        os.kill(at.background()["pid"], fault)
        rows.append([name, *(f"{at.run(GET, way) * 1e3:.0f}" for way in (at.direct, at.linked))])
        at.stop()
    at_once = ["sh", "-c", f"seq 50 | xargs -P 50 -I N {GET} >/dev/null"]

    def fifty(variables: Variables) -> str:
        return f"{timed(lambda: subprocess.run(at_once, env=variables, check=True)) * 1e3:.0f}"

    return [*rows, ["50 at once, until the last ends", fifty(at.direct), fifty(at.linked)]]


def memory(at: Laptop) -> str:
    """One apiserver stands for all: a CA file that differs gives each a pool and cache entries of its own."""
    config = json.loads((at.home / "kubeconfig").read_text())
    entry = config["clusters"][0]["cluster"]
    authority = Path(entry["certificate-authority"]).read_text()
    at.stop()
    for index in range(CLUSTERS):
        entry["certificate-authority"] = str(at.home / f"ca-{index}")
        Path(entry["certificate-authority"]).write_text(authority + "\n" * index)
        (at.home / "other").write_text(json.dumps(config))
        at.run("kubectl --kubeconfig other api-resources", at.linked)
    held = at.background()
    size = Process(held["pid"], 0).mib()
    return f"With {len(held['clusters'])} clusters, the background process has {size:.1f} MiB RSS. The aim is 64."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    heading = ["Directly, ms", "Through a link, ms", "Ratio", "Aim"]
    with cluster() as (apiserver, _), far_away(apiserver) as far:
        client = Client(apiserver)
        for index in range(300):
            client.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", documents.crd(index))
        last = documents.crd(299)["spec"]["group"].encode()
        until("all are served", lambda: last in client.call("GET", "/openapi/v3"), seconds=900, pause=1)
        client.call("POST", CONFIG_MAPS, {"metadata": {"name": "kept"}})
        with laptop(far, PLUGIN) as at:
            rows = everyday(at, apiserver, ("0.33", "1.0", "1.1"), rounds) + others(at, rounds // 2 + 1)
            table(["50 ms away, with a login of 0.5 s", *heading], rows)
        with laptop(far, None) as at:
            rows = everyday(at, apiserver, ("0.67", "1.1", "1.1"), rounds) + others(at, rounds // 2 + 1)
            table(["50 ms away, with a token", *heading], rows)
            table(["`kubectl get` after", *heading[:2]], faults(at))
        with laptop(apiserver, None) as at:
            table(["On loopback, with a token", *heading], everyday(at, apiserver, ("", "", ""), rounds))
            print(memory(at))


if __name__ == "__main__":
    main()
