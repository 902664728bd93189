"""Two SDKs, each told to use ~/.kube/config: they print a Secret's password, and try to delete the Secret."""

import base64
import os
import sys

import kr8s
from kubernetes import client, config

namespace, kubeconfig = sys.argv[1], os.path.expanduser("~/.kube/config")

config.load_kube_config(kubeconfig)
api = client.CoreV1Api()
print("kubernetes", base64.b64decode(api.read_namespaced_secret("db", namespace).data["password"]).decode())
try:
    api.delete_namespaced_secret("db", namespace)
except client.ApiException as error:
    print("kubernetes", error.status, error.body)

(secret,) = kr8s.api(kubeconfig=kubeconfig).get("secrets", "db", namespace=namespace)
print("kr8s", base64.b64decode(secret.raw["data"]["password"]).decode())
try:
    secret.delete()
except kr8s.ServerError as error:
    print("kr8s", error)
