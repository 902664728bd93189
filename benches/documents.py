"""The documents that the benchmarks serve: a 3 KB pod, and lists and watches of it."""

from __future__ import annotations

import json
import uuid

from harness import Json


def pod(index: int) -> Json:
    when = "2025-01-01T00:00:00Z"
    env = [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(20)]
    owned: Json = {f'k:{{"name":"{variable["name"]}"}}': {".": {}, "f:name": {}, "f:value": {}} for variable in env}
    conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
    return {
        "kind": "Pod",
        "apiVersion": "v1",
        "metadata": {
            "name": f"web-{index}",
            "namespace": "default",
            "uid": str(uuid.uuid5(uuid.NAMESPACE_URL, str(index))),
            "resourceVersion": str(index),
            "creationTimestamp": when,
            "labels": {"app": "web", "pod-template-hash": "7d9c6b5f4"},
            "managedFields": [{"manager": "kube-controller-manager", "fieldsV1": {"f:env": owned}}],
        },
        "spec": {"nodeName": "node-1", "containers": [{"name": "web", "image": "shop/web:1.42.0", "env": env}]},
        "status": {
            "phase": "Running",
            "conditions": [{"type": kind, "status": "True", "lastTransitionTime": when} for kind in conditions],
        },
    }


def compact(document: Json) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def json_list(count: int) -> bytes:
    return b'{"kind":"PodList","items":[' + b",".join(compact(pod(n)) for n in range(count)) + b"]}"


def json_watch(count: int) -> bytes:
    return b"".join(compact({"type": "MODIFIED", "object": pod(n)}) + b"\n" for n in range(count))


def field(number: int, content: bytes) -> bytes:
    length, size = bytearray(), len(content)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def protobuf_list(count: int) -> bytes:
    """Real framing and metadata. The fields that no proxy reads are filled with JSON."""

    def item(whole: Json) -> bytes:
        own = whole["metadata"]
        names = b"".join(field(n, own[key].encode()) for n, key in [(1, "name"), (3, "namespace"), (5, "uid")])
        return field(1, names + field(11, compact(own))) + field(2, compact(whole["spec"]))

    return b"k8s\0" + field(2, b"".join(field(2, item(pod(n))) for n in range(count)))


def crd(index: int) -> Json:
    """Five to a group, as large operators have them."""
    group, plural = f"g{index // 5}.bench.test", f"thing{index}s"
    schema = {"type": "object", "properties": {f"field{n}": {"type": "string"} for n in range(10)}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"plural": plural, "kind": f"Thing{index}"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    return {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
