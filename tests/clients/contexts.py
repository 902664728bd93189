"""The official Python client, told which context to use: it deletes a ConfigMap there."""

import sys

from kubernetes import client, config

context, namespace, name = sys.argv[1:]
api = client.CoreV1Api(config.new_client_from_config(context=context))
api.delete_namespaced_config_map(name, namespace)
