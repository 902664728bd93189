"""Real programs delete while their objects are replaced, directly and through the proxy under the default policy."""

from __future__ import annotations

import argparse
import itertools
import json
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

import audit
from chores import Chores
from churn import Churn
from harness import REPOSITORY, SETTLE, Client, Endpoint, background, cluster, kubepawl, scratch, table, until

PROGRAMS = {
    "controllers": "Controller manager and scheduler",
    "accounts": "The same, with an account for each controller",
    "kopf": "kopf",
    "kube-rs": "kube-rs",
}
COLUMNS = {
    "sent": "Deletes sent",
    "other token": "With another token than the watch",
    "spared": "409s that spared a replacement",
    "replacement": "Replacements deleted",
    "replacement after settle": "Deleted after `settle`",
    "refused": "409s for meant deletes",
    "within settle": "Ambiguous: within `settle`",
    "no watch": "Ambiguous: no watch",
}
RENEW_SECONDS = 5


def commands(program: str, kubeconfig: Path, namespace: str) -> list[list[object]]:
    if program == "kopf":
        return [["kopf", "run", "--standalone", "--quiet", "-n", namespace, REPOSITORY / "benches/kopf_janitor.py"]]
    if program == "kube-rs":
        return [[subprocess.check_output([REPOSITORY / "benches/kube-rs/build"], text=True).strip()]]
    common = ["--kubeconfig", kubeconfig, "--secure-port=0", "--leader-elect=false"]
    manager = [
        "--controllers=deployment,replicaset,statefulset,job,garbagecollector",
        f"--use-service-account-credentials={program == 'accounts'}",
        # Deletes then wait their turn, as they do in a large cluster.
        "--kube-api-qps=10",
        "--kube-api-burst=1",
    ]
    return [["kube-controller-manager", *common, *manager], ["kube-scheduler", *common]]


def account(apiserver: Endpoint, namespace: str, token_file: Path) -> Callable[[], None]:
    """Makes a namespace and an account that may do anything. Returns what renews its token."""
    client, accounts = Client(apiserver), f"/api/v1/namespaces/{namespace}/serviceaccounts"
    client.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    client.call("POST", accounts, {"metadata": {"name": "program"}})
    binding = {
        "metadata": {"name": namespace},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "program", "namespace": namespace}],
    }
    client.call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)

    def renew() -> None:
        answer = json.loads(Client(apiserver).call("POST", f"{accounts}/program/token", {"spec": {}}))
        token_file.with_suffix(".new").write_text(answer["status"]["token"])
        token_file.with_suffix(".new").replace(token_file)

    renew()
    return renew


def repeat(rounds: list[Callable[[str], None]], seconds: float, renew: Callable[[], None]) -> None:
    deadline, numbers = time.monotonic() + seconds, itertools.count()

    def loop(play: Callable[[str], None]) -> None:
        while time.monotonic() < deadline:
            play(f"r{next(numbers)}")

    with ThreadPoolExecutor(len(rounds)) as pool:
        loops = [pool.submit(loop, play) for play in rounds]
        while wait(loops, RENEW_SECONDS).not_done:
            renew()
        for each in loops:
            each.result()


def run(apiserver: Endpoint, root: Path, program: str, way: str, seconds: float) -> list[audit.Request]:
    namespace, log, is_operator = f"{program}-{way}", root.with_name("audit.log"), program in ("kopf", "kube-rs")
    start = log.stat().st_size
    with scratch() as directory, ExitStack() as stack:
        through, renew = apiserver, account(apiserver, namespace, directory / "token")
        if way == "proxy":
            process, state = stack.enter_context(kubepawl(root))
            through = Endpoint(process.port, state / "ca.crt")
        kubeconfig = through.kubeconfig(directory / "kubeconfig", {"tokenFile": str(directory / "token")}, namespace)
        env = {"KUBECONFIG": str(kubeconfig), "USER": "bench"}
        checks = [stack.enter_context(background(each, env))[1] for each in commands(program, kubeconfig, namespace)]

        def is_watching() -> bool:
            for check in checks:
                check()
            # The garbage collector, which alone watches Leases, is the last controller to start.
            reader = f"system:serviceaccount:{namespace}:program", "configmaps" if is_operator else "leases"
            return any(request.did("watch") and request.reader == reader for request in audit.read(log, start))

        until(f"{program} watches", is_watching, pause=0.5)
        # A client-go client first reads the file when it is first used, so the deletes get a newer token than this.
        renew()
        work = Chores(apiserver, namespace) if is_operator else Churn(apiserver, root, namespace)
        repeat(work.rounds(), seconds, renew)
        time.sleep(2 * SETTLE)
        for check in checks:
            check()
        return audit.read(log, start)


def longest(outcome: audit.Outcome) -> str:
    seconds = max((seconds for seconds, _ in outcome.holds.values()), default=0)
    left = sum(not went for _, went in outcome.holds.values())
    return f"{seconds:.1f} s" + (f"; {left} never went" if left else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--seconds", type=float, default=30, help="for how long new rounds are started")
    parser.add_argument("--audit-log", type=Path, help="keep the audit log in this file, and list the misses in it")
    options, rows = parser.parse_args(), []
    # The watches break when the servers stop.
    threading.excepthook = lambda _: None
    with scratch() as directory:
        (directory / "audit.json").write_text(json.dumps(audit.POLICY))
        with cluster({"APISERVER_FLAGS": f"--audit-policy-file={directory}/audit.json"}) as (apiserver, root):
            for program in options.only:
                pin_themselves: set[str] = set()
                for way, label in [("direct", PROGRAMS[program]), ("proxy", "through kubepawl")]:
                    requests = run(apiserver, root, program, way, options.seconds)
                    outcome = audit.judge(requests, f"{program}-{way}", pin_themselves)
                    if not outcome.counts["sent"]:
                        raise RuntimeError(f"{program} sent no deletes")
                    pin_themselves = outcome.pinning
                    rows.append(
                        [label, *(outcome.counts[key] for key in COLUMNS), f"{outcome.latest:.2f} s", longest(outcome)]
                    )
                    print(*rows[-1], file=sys.stderr)
                    if options.audit_log and way == "proxy":
                        shutil.copy(root.with_name("audit.log"), options.audit_log)
                        for verdict, delete in outcome.misses:
                            print(verdict, delete.field("auditID"), delete.field("requestURI"), file=sys.stderr)
    table(["", *COLUMNS.values(), "Latest 409", "Longest held up"], rows)


if __name__ == "__main__":
    main()
