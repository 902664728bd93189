"""The official Python client: a create, a watch, a dry run with a body, and a forced delete."""

import sys

from kubernetes import client, config, watch

namespace = sys.argv[1]
config.load_kube_config()
api = client.CoreV1Api()
spec = {"nodeName": "gone", "containers": [{"name": "app", "image": "none"}]}
api.create_namespaced_pod(namespace, {"metadata": {"name": "p"}, "spec": spec})
event = next(watch.Watch().stream(api.list_namespaced_pod, namespace))
print("watched", event["object"].metadata.name)
api.delete_namespaced_pod("p", namespace, dry_run="All", body=client.V1DeleteOptions())
print("after a dry run", api.read_namespaced_pod("p", namespace).metadata.deletion_grace_period_seconds)
api.delete_namespaced_pod("p", namespace, grace_period_seconds=0)
print("after a force", api.read_namespaced_pod("p", namespace).metadata.deletion_grace_period_seconds)
