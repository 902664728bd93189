"""The CPU of each proxy with kube-controller-manager behind it, under the same churn. Needs nginx and haproxy."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import median

import documents
from churn import owner
from harness import Client, Endpoint, Process, background, cluster, fill, kubepawl, scratch, table, until
from proxies import Site

DEPLOYMENTS, REPLICAS, WAVES = 10, 20, 3
STANDING_PODS = 1000
CONTROLLERS = "deployment,replicaset,statefulset,job,garbagecollector,endpointslice,disruption,resourcequota"
URL = "/apis/apps/v1/namespaces/churn/deployments"


def churn(apiserver: Endpoint) -> None:
    """It goes directly. No scheduler runs, so a pod is gone as soon as it is deleted."""
    client = Client(apiserver)

    def has_settled(replicas: int) -> bool:
        deployments = json.loads(client.call("GET", URL))["items"]
        return all(
            each["status"].get("observedGeneration") == each["metadata"]["generation"]
            and each["status"].get("replicas", 0) == replicas
            for each in deployments
        )

    def scale(replicas: int) -> None:
        for n in range(DEPLOYMENTS):
            client.call("PATCH", f"{URL}/d{n}", {"spec": {"replicas": replicas}})
        until(f"each has {replicas} pods", lambda: has_settled(replicas), pause=0.2)

    for replicas in [REPLICAS, 0] * WAVES:
        scale(replicas)


def cost(apiserver: Endpoint, proxy: Process, kubeconfig: Path) -> float:
    """Milliseconds of CPU, from the controller manager's first lists to the end of the churn."""
    before = proxy.cpu_seconds()
    flags = ["--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=200"]
    with background(["kube-controller-manager", f"--kubeconfig={kubeconfig}", f"--controllers={CONTROLLERS}", *flags]):
        churn(apiserver)
        return (proxy.cpu_seconds() - before) * 1e3


def populate(apiserver: Endpoint) -> None:
    spec = {"containers": [{"name": "app", "image": "none"}]}
    metadata = {"annotations": {"original": documents.compact(documents.pod(0)).decode()}}
    pods = [{"metadata": {"name": f"p{n}", **metadata}, "spec": spec} for n in range(STANDING_PODS)]
    fill(apiserver, "standing", "pods", pods)
    fill(apiserver, "churn", "pods", [])
    for n in range(DEPLOYMENTS):
        Client(apiserver).call("POST", URL, owner("Deployment", f"d{n}", 0, "none"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with cluster({"ETCD_UNSAFE_NO_FSYNC": "true"}) as (apiserver, kubeconfig), scratch() as root:
        site = Site(root)
        site.make_certificate()
        populate(apiserver)

        def peer(start: Callable[[int, Path], AbstractContextManager[Process]]) -> float:
            with start(apiserver.port, apiserver.ca) as process:
                return cost(apiserver, process, site.kubeconfig(process.port))

        def ours() -> float:
            with kubepawl(kubeconfig) as (process, state):
                return cost(apiserver, process, Endpoint(process.port, state / "ca.crt").kubeconfig(root / "ours"))

        samples = [[peer(site.nginx_proxy), peer(site.haproxy), ours()] for _ in range(rounds)]
    costs = dict(zip(["nginx", "HAProxy", "kubepawl"], map(median, zip(*samples, strict=True)), strict=True))
    rows = [[name, f"{each:.0f}", f"{each / costs['nginx']:.2f}"] for name, each in costs.items()]
    table([f"Median of {rounds} rounds", "CPU, ms", "Ratio to nginx (aim: at most 1.25)"], rows)


if __name__ == "__main__":
    main()
