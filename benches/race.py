"""A controller deletes by name from its watch cache, while another client replaces the object.

In each race the controller has seen object A. A is deleted and B takes its name. The controller's cache lags, so
it deletes the name, meaning A. The lag is spread evenly from nothing up to just under `settle`, which is 2 s.
"""

from __future__ import annotations

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from harness import Client, Endpoint, cluster, kubepawl, table, until

RACES = 1000
WAYS = [
    ("Directly", None, (0.0, 1.8)),
    ("Lookup alone", "rules: {uidPrecondition: {remember: 0s, fromWatches: false}}", (0.0, 1.8)),
    ("Remembered UIDs (the default)", "{}", (0.0, 1.8)),
    ("Remembered UIDs, lag beyond `settle`", "{}", (2.3, 2.6)),
]


def race(apiserver: Endpoint, through: Endpoint, maps: str, cache: set[str], lags: tuple[float, float], n: int) -> bool:
    """Whether the replacement was deleted."""
    other, name = Client(apiserver, "other"), f"c{n}"
    controller = Client(through, "controller")
    controller.connection.connect()
    other.call("POST", maps, {"metadata": {"name": name}})
    until("the controller has seen it", lambda: name in cache)
    other.call("DELETE", f"{maps}/{name}")
    replaced = time.monotonic()
    other.call("POST", maps, {"metadata": {"name": name}})
    time.sleep(max(0, replaced + lags[0] + (lags[1] - lags[0]) * n / RACES - time.monotonic()))
    controller.call("DELETE", f"{maps}/{name}", expect=(200, 409))
    return b"NotFound" in other.call("GET", f"{maps}/{name}", expect=(200, 404))


def wrongly_deleted(apiserver: Endpoint, through: Endpoint, namespace: str, lags: tuple[float, float]) -> int:
    Client(apiserver).call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    maps = f"/api/v1/namespaces/{namespace}/configmaps"
    events, cache = Client(through, "controller").open("GET", f"{maps}?watch=true"), set[str]()

    def follow() -> None:
        for line in events:
            cache.add(json.loads(line)["object"]["metadata"]["name"])

    threading.Thread(target=follow, daemon=True).start()
    with ThreadPoolExecutor(40) as pool:
        return sum(pool.map(partial(race, apiserver, through, maps, cache, lags), range(RACES)))


def main() -> None:
    rows = []
    # The watches break when the servers stop.
    threading.excepthook = lambda _: None
    with cluster() as (apiserver, kubeconfig):
        for index, (way, policy, lags) in enumerate(WAYS):
            with ExitStack() as stack:
                through = apiserver
                if policy:
                    process, state = stack.enter_context(kubepawl(kubeconfig, policy))
                    through = Endpoint(process.port, state / "ca.crt")
                rows.append([way, f"{lags[0]} to {lags[1]} s", wrongly_deleted(apiserver, through, f"n{index}", lags)])
    table(["", "Lag", f"Replacements deleted, of {RACES}"], rows)


if __name__ == "__main__":
    main()
