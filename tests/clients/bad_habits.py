"""The official Python client, with each habit that the report knows. Arguments: a namespace, and habits."""

import sys
from contextlib import suppress

from kubernetes import client, config, watch

namespace = sys.argv[1]
config.load_kube_config()
api = client.CoreV1Api()


def create(name, data=None):
    return api.create_namespaced_config_map(namespace, {"metadata": {"name": name}, "data": data})


def write_loop():
    """A reconciler that writes without comparing."""
    state = create("state")
    for _ in range(40):
        api.replace_namespaced_config_map("state", namespace, state)


def fight():
    """Two controllers that each put a field back."""
    create("fought")
    for turn in range(40):
        current = api.read_namespaced_config_map("fought", namespace)
        current.data = {"owner": "ab"[turn % 2]}
        api.replace_namespaced_config_map("fought", namespace, current)


def create_flood():
    """A report for each event, and nothing that cleans up."""
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "policy", "uid": create("policy").metadata.uid}
    for _ in range(210):
        api.create_namespaced_config_map(namespace, {"metadata": {"generateName": "r-", "ownerReferences": [owner]}})


def polling():
    for _ in range(25):
        api.list_namespaced_pod(namespace)


def retry_storm():
    for _ in range(35):
        with suppress(client.ApiException):
            create("Not A Name")


def big_list():
    for n in range(3):
        api.create_namespaced_secret(
            namespace, {"metadata": {"name": f"s{n}"}, "stringData": {"k": "hunter2" * 60_000}}
        )
    api.list_namespaced_secret(namespace)


def watch_churn():
    api.create_namespaced_service_account(namespace, {"metadata": {"name": "watched"}})
    for _ in range(12):
        events = watch.Watch().stream(api.list_namespaced_service_account, namespace)
        next(events)
        events.close()


def deprecated_api():
    api.list_namespaced_endpoints(namespace)


def forbidden():
    with suppress(client.ApiException):
        client.CoreV1Api(client.ApiClient(header_name="Impersonate-User", header_value="nobody")).list_node()


for habit in sys.argv[2:]:
    globals()[habit]()
