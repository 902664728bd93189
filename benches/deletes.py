"""How long a delete takes against a real apiserver: directly, with a remembered UID, and with a lookup.

The client is h2load, which speaks HTTP/2 as client-go does, with one request at a time. Needs haproxy too, which
shows what any proxy's extra hop costs.
"""

from __future__ import annotations

import random
import subprocess
from pathlib import Path
from statistics import median

from harness import TOKEN, Client, Endpoint, cluster, kubepawl, scratch, table
from proxies import Site

MAPS = "/api/v1/namespaces/default/configmaps"
ROUNDS, BATCH = 150, 10


def delete(port: int, names: list[str], directory: Path) -> list[int]:
    """Microseconds for each, less the first, which opens the connection."""
    body, log = directory / "body", directory / "log"
    # What kubectl sends.
    body.write_text('{"propagationPolicy":"Background"}')
    log.unlink(missing_ok=True)
    headers = [":method: DELETE", f"authorization: Bearer {TOKEN}", "user-agent: deleter"]
    flags = [f"-n{len(names)}", f"--data={body}", f"--log-file={log}", *(f"--header={line}" for line in headers)]
    urls = [f"https://127.0.0.1:{port}{MAPS}/{name}" for name in names]
    subprocess.run(["h2load", *flags, *urls], check=True, stdout=subprocess.DEVNULL)
    rows = [line.split() for line in log.read_text().splitlines()]
    if [row[1] for row in rows] != ["200"] * len(names):
        raise RuntimeError(f"some deletes failed: {rows}")
    return [int(row[2]) for row in rows[1:]]


def main() -> None:
    with cluster() as (apiserver, kubeconfig), kubepawl(kubeconfig) as (process, state), scratch() as root:
        site, proxy = Site(root), Endpoint(process.port, state / "ca.crt")
        site.make_certificate()
        with site.haproxy(apiserver.port, apiserver.ca) as haproxy:
            # Who creates the objects, and where the deletes go.
            ways = {
                "Directly": (Client(apiserver), apiserver.port),
                "Through HAProxy": (Client(apiserver), haproxy.port),
                "Through kubepawl, UID remembered": (Client(proxy, "deleter"), proxy.port),
                "Through kubepawl, UID looked up": (Client(apiserver), proxy.port),
            }
            times: dict[str, list[int]] = {way: [] for way in ways}
            for index, way in enumerate(random.Random(1).sample(list(ways) * ROUNDS, len(ways) * ROUNDS)):
                (creator, port), names = ways[way], [f"c{index}-{n}" for n in range(BATCH + 1)]
                for name in names:
                    creator.call("POST", MAPS, {"metadata": {"name": name}})
                times[way] += delete(port, names, root)
    base = median(times["Directly"])
    rows = [(way, f"{median(own) / 1e3:.2f}", f"{median(own) / base:.2f}") for way, own in times.items()]
    table([f"Median of {ROUNDS * BATCH} deletes", "ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
