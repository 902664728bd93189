"""A small operator: each ConfigMap gets a Secret, which goes when the ConfigMap does."""

import kopf
from kubernetes import client


@kopf.on.create("configmaps", labels={"operated": "yes"})
def created(name, namespace, **_):
    client.CoreV1Api().create_namespaced_secret(namespace, {"metadata": {"name": name}})


@kopf.on.delete("configmaps", labels={"operated": "yes"})
def deleted(name, namespace, **_):
    client.CoreV1Api().delete_namespaced_secret(name, namespace)
