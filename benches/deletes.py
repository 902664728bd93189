"""How long a delete takes against a real apiserver: directly, with a remembered UID, and with a lookup."""

from __future__ import annotations

import random
from functools import partial
from statistics import median

from harness import Client, Endpoint, cluster, kubepawl, table, timed

MAPS = "/api/v1/namespaces/default/configmaps"
ROUNDS = 1000


def main() -> None:
    with cluster() as (apiserver, kubeconfig), kubepawl(kubeconfig) as (process, state):
        proxy = Endpoint(process.port, state / "ca.crt")
        direct, remembering = Client(apiserver), Client(proxy, "remembering")
        # Who creates the object, and who deletes it.
        ways = {
            "Directly": (direct, direct),
            "UID remembered": (remembering, remembering),
            "UID looked up": (Client(proxy, "another"), Client(proxy, "looking")),
        }
        times: dict[str, list[float]] = {way: [] for way in ways}
        for index, way in enumerate(random.Random(1).sample(list(ways) * ROUNDS, len(ways) * ROUNDS)):
            creator, deleter = ways[way]
            creator.call("POST", MAPS, {"metadata": {"name": f"c{index}"}})
            # The body that kubectl sends.
            times[way].append(
                timed(partial(deleter.call, "DELETE", f"{MAPS}/c{index}", {"propagationPolicy": "Background"}))
            )
    base = median(times["Directly"])
    rows = [(way, f"{median(own) * 1e3:.2f}", f"{median(own) / base:.2f}") for way, own in times.items()]
    table([f"Median of {ROUNDS} deletes", "ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
