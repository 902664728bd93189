"""The Python dynamic client, reading all of discovery into an empty cache."""

import tempfile

from kubernetes import config, dynamic
from kubernetes.dynamic.discovery import EagerDiscoverer

with tempfile.TemporaryDirectory() as cache:
    api = dynamic.DynamicClient(config.new_client_from_config(), f"{cache}/file", EagerDiscoverer)
    print(api.resources.get(api_version="apps/v1", kind="Deployment").name)
