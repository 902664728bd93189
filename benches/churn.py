"""Work for kube-controller-manager and kube-scheduler. All of it goes directly to the apiserver."""

from __future__ import annotations

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from audit import KEEP
from harness import SETTLE, Client, Endpoint, Json, until
from kubelet import Kubelet

# Each kind's API version, and the field that scales it.
KINDS = {
    "StatefulSet": ("apps/v1", "replicas"),
    "Deployment": ("apps/v1", "replicas"),
    "ReplicaSet": ("apps/v1", "replicas"),
    "Job": ("batch/v1", "parallelism"),
}


def template(app: str, node: str, **spec: object) -> Json:
    # Nothing lifts the taint that a new node is given.
    place = {"nodeSelector": {"node": node}, "tolerations": [{"operator": "Exists"}]}
    containers = [{"name": "app", "image": "none"}]
    return {"metadata": {"labels": {"app": app}}, "spec": {"containers": containers, **place, **spec}}


def pod(name: str, source: Json) -> Json:
    kept = {key: value for key, value in source["metadata"].items() if key in ("labels", "ownerReferences")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **kept}, "spec": source["spec"]}


def owner(kind: str, name: str, pods: int, node: str) -> Json:
    version, size = KINDS[kind]
    spec: Json = {size: pods, "template": template(name, node, restartPolicy="Never" if kind == "Job" else "Always")}
    spec |= {"completions": 100} if kind == "Job" else {"selector": {"matchLabels": {"app": name}}}
    spec |= {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def at_once(action: Callable[[str], None], names: list[str]) -> None:
    """One after another would be slower than the controller, on a busy machine, and there would be no race."""
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(action, names))


class Churn:
    def __init__(self, apiserver: Endpoint, kubeconfig: Path, namespace: str) -> None:
        self.apiserver, self.kubeconfig, self.namespace = apiserver, kubeconfig, namespace
        self.kubelet, self.small_node = Kubelet(apiserver, namespace), f"{namespace}-small"
        for node, room in [(namespace, "1000"), (self.small_node, "1")]:
            metadata = {"name": node, "labels": {"node": node}}
            self.call("POST", "/api/v1/nodes", {"metadata": metadata, "status": {"allocatable": {"pods": room}}})
        priority = {"metadata": {"name": namespace}, "value": 1}
        self.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", priority)

    def call(self, method: str, path: str, body: Json | None = None) -> None:
        Client(self.apiserver).call(method, path, body)

    def path(self, kind: str) -> str:
        return f"/apis/{KINDS[kind][0]}/namespaces/{self.namespace}/{kind.lower()}s"

    def running(self, app: str, count: int, but: list[Json] | None = None) -> list[Json]:
        old = {each["metadata"]["uid"] for each in but or []}

        def new() -> list[Json]:
            return [each for each in self.kubelet.running(app) if each["metadata"]["uid"] not in old]

        until(f"{app} has {count} pods", lambda: len(new()) >= count, pause=0.05)
        return new()

    @contextmanager
    def replacing(self) -> Iterator[list[Json]]:
        """Replaces what is added to the list. kubectl starts first, since that takes it a while."""
        flags = ["--force", "--grace-period=0", "--timeout=1s", "--validate=false", "-n", self.namespace, "-f", "-"]
        command = ["kubectl", "--kubeconfig", str(self.kubeconfig), "replace", *flags]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
            items: list[Json] = []
            yield items
            _, errors = run.communicate(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}).encode())
        # A StatefulSet may take the name back first, and a Job's finalizer may hold it.
        if run.returncode and not any(text in errors for text in (b"already exists", b"timed out", b"deadline")):
            raise RuntimeError(f"kubectl replace: {errors.decode()}")

    def scale_to_zero(self, kind: str, name: str) -> None:
        self.call("PATCH", f"{self.path(kind)}/{name}", {"spec": {KINDS[kind][1]: 0}})

    def usurp(self, names: list[str]) -> None:
        """Pods that nothing owns take these names. kubectl would create none until all had gone, which is too late."""
        stranger = {**template("", self.namespace, schedulerName="none"), "metadata": {"labels": KEEP}}

        def take(name: str) -> None:
            client = Client(self.apiserver)
            client.call("DELETE", f"{self.kubelet.path}/{name}", {"gracePeriodSeconds": 0}, (200, 404))
            client.call("POST", self.kubelet.path, pod(name, stranger), (201, 409))

        at_once(take, names)

    def late(self, kind: str, name: str) -> None:
        """Pods are replaced while the controller's deletes of them queue behind its rate limit."""
        self.call("POST", self.path(kind), owner(kind, name, 10, self.namespace))
        self.running(name, 10)
        self.scale_to_zero(kind, name)
        until("the first delete", lambda: len(self.kubelet.running(name)) < 10)
        self.usurp([each["metadata"]["name"] for each in self.kubelet.running(name)])

    def surplus(self, name: str) -> None:
        """The same for pods that the controller did not create, and so knows only from its watch."""
        client, names = Client(self.apiserver), [f"{name}-{n}" for n in range(10)]
        made = json.loads(client.call("POST", self.path("ReplicaSet"), owner("ReplicaSet", name, 0, self.namespace)))
        reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": made["metadata"]["uid"]}
        source = template(name, self.namespace, schedulerName="none")
        source["metadata"]["ownerReferences"] = [{**reference, "controller": True}]
        at_once(lambda each: self.call("POST", self.kubelet.path, pod(each, source)), names)
        # The controller's first pass may have seen only one pod.
        until("its second delete", lambda: len(self.kubelet.gone.intersection(names)) >= 2)
        self.usurp([each for each in names if each not in self.kubelet.gone])

    def meant(self, kind: str, name: str) -> None:
        """An owner and then its pods are replaced by their like, and it is scaled to 0 once that is old news."""
        manifest = owner(kind, name, 3, self.namespace)
        with self.replacing() as items:
            self.call("POST", self.path(kind), manifest)
            first = self.running(name, 3)
            items.append(manifest)
        with self.replacing() as items:
            items += [pod(each["metadata"]["name"], each) for each in self.running(name, 3, but=first)]
        time.sleep(SETTLE + 0.5)
        self.scale_to_zero(kind, name)
        # A controller that is stalled is left to go on trying.
        with suppress(TimeoutError):
            until("its pods go", lambda: not self.kubelet.running(name), SETTLE, pause=0.05)

    def preempt(self, name: str) -> None:
        """The scheduler deletes only to make room. Its victim has been replaced."""
        victim, urgent = pod(name, template(name, self.small_node)), f"{name}-urgent"
        with self.replacing() as items:
            self.call("POST", self.kubelet.path, victim)
            self.running(name, 1)
            items.append(victim)
        time.sleep(SETTLE + 0.5)
        self.call(
            "POST", self.kubelet.path, pod(urgent, template(urgent, self.small_node, priorityClassName=self.namespace))
        )
        self.running(urgent, 1)
        self.call("DELETE", f"{self.kubelet.path}/{urgent}")

    def in_turn(self, kind: str, name: str) -> None:
        """One controller's rounds share its rate limit, so together they would lag by more than `settle`."""
        if kind == "Deployment":
            self.surplus(f"{name}-surplus")
        self.meant(kind, f"{name}-meant")
        self.late(kind, f"{name}-late")

    def rounds(self) -> list[Callable[[str], None]]:
        return [self.preempt, *(partial(self.in_turn, kind) for kind in ("StatefulSet", "Deployment", "Job"))]
