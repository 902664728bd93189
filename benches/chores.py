"""Work for an operator, set directly at the apiserver.

The operator deletes a ConfigMap by name `delete-after-ms` after it sees that label. For one labelled `create`, it
creates a ConfigMap of that name, to be deleted at once.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from contextlib import suppress

from audit import KEEP
from harness import SETTLE, Client, Endpoint, until

LITTER = {"delete-after-ms": "0"}
# Long enough for the operator to have seen an object.
GLANCE = 0.3


class Chores:
    def __init__(self, apiserver: Endpoint, namespace: str) -> None:
        self.apiserver, self.maps = apiserver, f"/api/v1/namespaces/{namespace}/configmaps"

    def create(self, client: Client, name: str, labels: dict[str, str]) -> None:
        client.call("POST", self.maps, {"metadata": {"name": name, "labels": labels}})

    def make_way(self, client: Client, name: str, labels: dict[str, str]) -> None:
        self.create(client, name, labels)
        time.sleep(GLANCE)
        client.call("DELETE", f"{self.maps}/{name}", expect=(200, 404))

    def goes(self, client: Client, name: str) -> bool:
        def is_gone() -> bool:
            return b"NotFound" in client.call("GET", f"{self.maps}/{name}", expect=(200, 404))

        with suppress(TimeoutError):
            until("it goes", is_gone, 2 * SETTLE, pause=0.1)
        return is_gone()

    def late(self, name: str) -> None:
        """Someone else replaces the object while the operator is on its way to delete it."""
        client, lag = Client(self.apiserver), random.Random(name).uniform(0.1, 0.75 * SETTLE)
        self.make_way(client, name, {"delete-after-ms": str(round(1000 * (GLANCE + lag)))})
        self.create(client, name, KEEP)
        time.sleep(lag)

    def janitor(self, name: str) -> None:
        """The name comes back as soon as the operator has deleted it."""
        client = Client(self.apiserver)
        for _ in range(5):
            self.create(client, name, LITTER)
            if not self.goes(client, name):
                return
            time.sleep(0.1)

    def own(self, name: str) -> None:
        """The operator creates the replacement itself, and deletes it when its watch shows it."""
        client = Client(self.apiserver)
        self.make_way(client, name, {})
        self.create(client, f"{name}-order", {"create": name})
        time.sleep(GLANCE)

    def ambiguous(self, name: str) -> None:
        """Someone else replaces the object, and the operator rightly deletes the replacement at once."""
        client = Client(self.apiserver)
        self.make_way(client, name, {})
        self.create(client, name, LITTER)
        self.goes(client, name)
        time.sleep(1)

    def rounds(self) -> list[Callable[[str], None]]:
        return [self.late, self.late, self.janitor, self.own, self.ambiguous]
