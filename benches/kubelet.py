"""In place of a kubelet: says that a namespace's pods run, and finishes their deletion."""

from __future__ import annotations

import json
import threading

from harness import Client, Endpoint, Json


class Kubelet:
    def __init__(self, apiserver: Endpoint, namespace: str) -> None:
        self.pods: dict[str, Json] = {}
        self.gone: set[str] = set()
        self.path, self.client = f"/api/v1/namespaces/{namespace}/pods", Client(apiserver, "kubelet")
        self.events = Client(apiserver, "kubelet").open("GET", f"{self.path}?watch=true")
        threading.Thread(target=self.follow, daemon=True).start()

    def follow(self) -> None:
        for event in map(json.loads, self.events):
            pod = event["object"]
            if event["type"] == "DELETED":
                del self.pods[pod["metadata"]["name"]]
                self.gone.add(pod["metadata"]["name"])
                continue
            self.pods[pod["metadata"]["name"]] = pod
            if pod["spec"].get("nodeName"):
                self.tend(pod)

    def tend(self, pod: Json) -> None:
        metadata = pod["metadata"]
        # The UID keeps a late request off a replacement.
        path, same = f"{self.path}/{metadata['name']}", {"uid": metadata["uid"]}
        if metadata.get("deletionGracePeriodSeconds"):
            self.client.call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": same}, (200, 404, 409))
        elif pod["status"]["phase"] == "Pending" and "deletionTimestamp" not in metadata:
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            self.client.call("PATCH", f"{path}/status", {"metadata": same, "status": status}, (200, 404, 409, 422))

    def running(self, app: str) -> list[Json]:
        return [
            pod
            for pod in list(self.pods.values())
            if pod["metadata"]["labels"].get("app") == app
            and pod["status"]["phase"] == "Running"
            and "deletionTimestamp" not in pod["metadata"]
        ]
