"""A kopf operator that deletes ConfigMaps by name through the Python client. `chores.py` sets it its work."""

# `make lint` does not install kopf or the client.
# mypy: disable-error-code="import-not-found, import-untyped, untyped-decorator"

import time
from typing import Any

import kopf
from kubernetes import client

newest: dict[str, str] = {}


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    # So that a handler's sleep is the only lag.
    settings.execution.max_workers = 32


@kopf.on.event("configmaps")
def tidy(event: kopf.RawEvent, **_: Any) -> None:
    if event["type"] not in (None, "ADDED"):
        return
    metadata = event["object"]["metadata"]
    name, namespace, labels = metadata["name"], metadata["namespace"], metadata.get("labels", {})
    newest[name], api = metadata["uid"], client.CoreV1Api()
    if "create" in labels:
        litter: Any = {"metadata": {"name": labels["create"], "labels": {"delete-after-ms": "0"}}}
        api.create_namespaced_config_map(namespace, litter)
    if "delete-after-ms" not in labels:
        return
    time.sleep(int(labels["delete-after-ms"]) / 1000)
    # kopf never retries an event's handler. This does, to show how long a refusal lasts.
    while is_refused(api, name, namespace) and newest[name] == metadata["uid"]:
        time.sleep(0.1)


def is_refused(api: client.CoreV1Api, name: str, namespace: str) -> bool:
    try:
        api.delete_namespaced_config_map(name, namespace)
    except client.ApiException as error:
        return bool(error.status == 409)
    return False
