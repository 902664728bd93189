"""`status --fleet` over many pods, 50 ms from a real apiserver."""

from __future__ import annotations

import argparse
import copy
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness import KUBEPAWL, TOKEN, Client, Endpoint, Json, cluster, fill, free_port, scratch, server, table, until
from link import far_away

POLICY = "rules: {deleteBudget: {limits: [{name: pods, max: 20, latch: true, each: workload}]}}"
PER_NAMESPACE, PER_WORKLOAD = 500, 5
RUNNING = {"name": "kubepawl", "state": {"running": {}}, "image": "", "imageID": "", "ready": True, "restartCount": 0}


@contextmanager
def sidecar(apiserver: Endpoint, pod: Path) -> Iterator[Path]:
    """Its admin socket."""
    for name in ["account", "published"]:
        (pod / name).mkdir()
    shutil.copy(apiserver.ca, pod / "account/ca.crt")
    (pod / "account/token").write_text(TOKEN)
    (pod / "policy.yaml").write_text(POLICY)
    port, socket = free_port(), pod / "state/admin.sock"
    files = ["--state-dir", pod / "state", "--publish-dir", pod / "published", "--policy", pod / "policy.yaml"]
    command = [KUBEPAWL, "sidecar", "--listen", f"127.0.0.1:{port}", "--service-account-dir", pod / "account", *files]
    env = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(apiserver.port), "POD_NAME": "app"}
    with server(command, port, env):
        until("it has its socket", socket.exists)
        yield socket


def add_namespace(apiserver: Endpoint, namespace: str) -> None:
    spec = {"nodeName": "node", "serviceAccountName": "app", "containers": [{"name": "app", "image": "none"}]}
    plain = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": spec})
    injected = subprocess.run([KUBEPAWL, "inject", "-f", "-"], input=plain, text=True, capture_output=True, check=True)
    template: Json = json.loads(injected.stdout)

    def pod(index: int) -> Json:
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": f"w{index // PER_WORKLOAD}", "uid": "u"}
        made = copy.deepcopy(template)
        made["metadata"] |= {"name": f"p{index}", "ownerReferences": [owner | {"controller": True}]}
        return made

    def start(first: int) -> None:
        client, status = Client(apiserver), {"phase": "Running", "initContainerStatuses": [RUNNING]}
        for index in range(first, PER_NAMESPACE, 4):
            client.call("PATCH", f"/api/v1/namespaces/{namespace}/pods/p{index}/status", {"status": status})

    fill(apiserver, namespace, "pods", [pod(index) for index in range(PER_NAMESPACE)])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, range(4)))


def status(kubeconfig: Path, count: int) -> tuple[float, float]:
    """Its seconds, and its peak RSS in MiB."""
    words, start = [KUBEPAWL, "status", "--fleet", "-A", "--kubeconfig", str(kubeconfig)], time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read() if child.stdout else ""
        usage = os.wait4(child.pid, 0)[2]
    if printed.count(f" {PER_WORKLOAD}/{PER_WORKLOAD} ") * PER_WORKLOAD != count:
        raise RuntimeError(f"not every pod has answered:\n{printed[:2000]}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, nargs="+", default=[1000, 10_000], help="multiples of 500, rising")
    counts, port, rows = parser.parse_args().pods, free_port(), []
    with (
        cluster({"ETCD_UNSAFE_NO_FSYNC": "true", "GOGC": "400"}) as (apiserver, kubeconfig),
        scratch() as pod,
        sidecar(apiserver, pod) as socket,
        server([sys.executable, Path(__file__).with_name("exec_kubelet.py"), port, kubeconfig.parent, socket], port),
        far_away(apiserver) as far,
    ):
        addresses = [{"type": "Hostname", "address": "127.0.0.1"}]
        node = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}
        Client(apiserver).call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": node})
        for had, count in zip([0, *counts], counts, strict=False):
            for index in range(had // PER_NAMESPACE, count // PER_NAMESPACE):
                add_namespace(apiserver, f"team-{index}")
            rows.append((count, *status(far.kubeconfig(pod / "kubeconfig"), count)))
    shown = [[count, f"{seconds:.1f}", f"{seconds / rows[0][1]:.1f}", f"{mib:.0f}"] for count, seconds, mib in rows]
    table(["Pods", "Seconds", "To the first", "Peak RSS, MiB"], shown)
    print("The aims are 10 s and 128 MiB for 1,000 pods, and 12 times that time for ten times the pods.")


if __name__ == "__main__":
    main()
