"""The requests that a delete makes, counted in the apiserver's audit log, and its time from 50 ms away.

Each command is a `kubepawl run` of its own, with the built-in policy.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import uuid
from pathlib import Path
from statistics import median

import documents
from harness import KUBEPAWL, REPOSITORY, Client, Endpoint, cluster, fill, scratch, table, timed, until
from link import far_away

ROUNDS = 3
CHART = str(REPOSITORY / "tests/data/web")
Command = list[str]
# Requests and seconds.
Cost = tuple[int, float]


class Bench:
    def __init__(self, apiserver: Endpoint, audit: Path, kubeconfig: Path, home: Path) -> None:
        self.apiserver, self.audit = apiserver, audit
        unset = [word for name in ("CONFIG", "STATE", "DATA") for word in ("-u", f"XDG_{name}_HOME")]
        self.direct = ["env", *unset, "-u", "DBUS_SESSION_BUS_ADDRESS", f"HOME={home}", f"KUBECONFIG={kubeconfig}"]
        self.proxied = [*self.direct, KUBEPAWL, "run", "--"]

    def cost(self, command: Command) -> Cost:
        with self.audit.open() as log:
            log.seek(0, 2)
            start = log.tell()
            took = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
            mark = str(uuid.uuid4())
            Client(self.apiserver, mark).call("GET", "/version")
            until("the log has it all", lambda: log.seek(start) >= 0 and mark in log.read())
            log.seek(start)
            events = [json.loads(line) for line in log if line.endswith("\n") and mark not in line]
        return len({event["auditID"] for event in events if event["user"]["username"] == "root"}), took

    def delete(self, way: Command, namespace: str) -> Cost:
        fill(self.apiserver, namespace, "configmaps", [{"metadata": {"name": "gone"}}])
        return self.cost([*way, "kubectl", "-n", namespace, "delete", "configmap", "gone"])

    def install(self, namespace: str, release: str, components: int) -> None:
        near = [f"--kube-apiserver=https://127.0.0.1:{self.apiserver.port}", "--create-namespace"]
        values = f"--set=components={components}"
        command = [*self.direct, "helm", "-n", namespace, "install", release, CHART, values, *near]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        pods = f"/api/v1/namespaces/{namespace}/pods?labelSelector=release%3D{release}"
        until(
            "it has its pods",
            lambda: len(json.loads(Client(self.apiserver).call("GET", pods))["items"]) == 2 * components,
        )

    def uninstall(self, way: Command, namespace: str, components: int) -> Cost:
        release = f"web-{uuid.uuid4().hex[:6]}"
        self.install(namespace, release, components)
        return self.cost([*way, "helm", "-n", namespace, "uninstall", release])

    def pods(self, way: Command, namespace: str) -> Cost:
        spec = {"containers": [{"name": "c", "image": "none"}]}
        pods = [{"metadata": {"name": f"p{n}", "labels": {"app": "many"}}, "spec": spec} for n in range(100)]
        fill(self.apiserver, namespace, "pods", pods)
        return self.cost([*way, "kubectl", "-n", namespace, "delete", "pods", "-l", "app=many", "--wait=false"])

    def rows(self, crds: int, is_last: bool) -> list[list[object]]:
        namespace, ways = f"with-{crds}", (self.direct, self.proxied)
        # So that the namespace has owned objects, and kubectl's own caches are warm.
        self.install(namespace, "kept", 1)
        for way in ways:
            self.cost([*way, "kubectl", "api-resources"])
        first = self.delete(self.proxied, namespace)
        rounds = [[self.delete(way, namespace) for way in ways] for _ in range(ROUNDS)]
        direct, later = ((max(n for n, _ in own), median(s for _, s in own)) for own in zip(*rounds, strict=True))
        costs = {
            "The namespace's first delete of a ConfigMap": [direct, first],
            "A later one": [direct, later],
            "`helm uninstall` of 50 objects": [self.uninstall(way, namespace, 10) for way in ways],
        }
        if is_last:
            costs["`helm uninstall` of 5 objects"] = [self.uninstall(way, namespace, 1) for way in ways]
            costs["100 pods by label, `--wait=false`"] = [self.pods(way, namespace) for way in ways]
        return [
            [crds, name, count, own_count, f"{took * 1e3:.0f}", f"{own_took * 1e3:.0f}", f"{own_took / took:.2f}"]
            for name, [(count, took), (own_count, own_took)] in costs.items()
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crds", type=int, nargs="+", default=[0, 30, 300])
    counts = sorted(parser.parse_args().crds)
    with (
        cluster({"ETCD_UNSAFE_NO_FSYNC": "true"}, ["--all-controllers"]) as (apiserver, near),
        far_away(apiserver) as far,
        scratch() as home,
    ):
        bench = Bench(apiserver, near.parent / "audit.log", far.kubeconfig(home / "kubeconfig"), home)
        rows = []
        for had, count in zip([0, *counts], counts, strict=False):
            client = Client(apiserver)
            for index in range(had, count):
                client.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", documents.crd(index))
            if count > had:
                last = documents.crd(count - 1)["spec"]
                url = f"/apis/{last['group']}/v1/{last['names']['plural']}"
                until("all are served", lambda: b'"items"' in client.call("GET", url, expect=(200, 404, 429)))  # noqa: B023
            rows += bench.rows(count, is_last=count == counts[-1])
        table(
            ["CRDs", "", "Requests directly", "Through kubepawl", "Directly, ms", "Through kubepawl, ms", "Ratio"], rows
        )


if __name__ == "__main__":
    main()
