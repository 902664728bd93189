#!/usr/bin/env python3
"""Uses the kubepawl on PATH as a user's program would, on the lab cluster that KUBECONFIG names.

  observe.py POLICY DIR            writes what it saw to DIR/offered, and what the proxy stored to DIR/state
  observe.py --unused-keys POLICY  fails if the policy leaves out a key of the schema

`record` runs it on a release, and tests/e2e/released.rs on today's binary.
"""

import base64
import hashlib
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import interface

# Prose, and what differs from run to run. Only the type of these is a promise.
UNSTABLE = {
    *("reason", "warning", "summary", "risk", "command", "version", "etag", "auditId", "audit_id"),
    *("bytes", "entries", "hits", "misses", "hitRate", "rememberedUids", "requests", "uid", "token"),
    *("terminatingSeconds", "waitedSeconds", "certificate-authority-data", "error"),
}
LIMITS = """rules:
  deleteBudget:
    limits:
      - {name: spent, match: [{resources: [pods]}], max: 1, per: 1h}
      - {name: latched, match: [{resources: [configmaps]}], max: 1, per: 1h, latch: true}
"""
JOB = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "j"},
    "spec": {"ttlSecondsAfterFinished": 1, "template": {"spec": {"containers": [{"name": "a", "image": "a"}]}}},
}


def run(*words: str | Path, stdin: str = "", code: int = 0) -> str:
    done = subprocess.run(words, input=stdin, capture_output=True, text=True)
    if done.returncode != code:
        sys.exit(f"{words} ended with {done.returncode}, and not {code}:\n{done.stderr}")
    return done.stdout


def answer(*words: str | Path, stdin: str = "") -> Any:
    return json.loads(run("kubepawl", *words, "-o", "json", stdin=stdin))


def until(what: str, check: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not check():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(0.02)


def json_lines(file: Path) -> list[Any]:
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]]


class Program:
    """One that runs in the background, with its output in files."""

    def __init__(self, files: Path) -> None:
        self.stdout, self.stderr = files / "stdout", files / "stderr"

    def listening(self) -> Any:
        """The line in which a proxy has logged its addresses, if it has."""
        return next((line for line in json_lines(self.stderr) if line["message"] == "listening"), None)

    def get(self, route: str) -> str:
        client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return str(client.open(f"http://{self.listening()['metrics']}{route}").read().decode())


@contextmanager
def started(*words: str | Path, **variables: str) -> Iterator[Program]:
    program = Program(Path(tempfile.mkdtemp(dir=Path.home())))
    with program.stdout.open("w") as stdout, program.stderr.open("w") as stderr:
        process = subprocess.Popen(words, stdout=stdout, stderr=stderr, env=os.environ | variables)
    try:
        yield program
    except BaseException:
        print(program.stderr.read_text()[-2000:], file=sys.stderr)
        raise
    finally:
        process.terminate()
        process.wait()


@contextmanager
def serving(**variables: str) -> Iterator[Program]:
    with started("kubepawl", "serve", "--log-format", "json", "--metrics-listen", "127.0.0.1:0", **variables) as proxy:
        until("the proxy listens", lambda: proxy.listening() and proxy.stdout.read_text())
        yield proxy


class Session:
    """What a user does and sees, in a namespace of its own."""

    def __init__(self, policy: Path, output: Path) -> None:
        self.policy, self.output = policy, output
        self.namespace = f"released-{secrets.token_hex(4)}"
        self.api = f"/api/v1/namespaces/{self.namespace}"
        server = run("kubectl", "config", "view", "-o", "jsonpath={.clusters[0].cluster.server}")
        self.digest = hashlib.sha256(f"lab\n{server}".encode()).hexdigest()[:8]
        self.state = Path.home() / f".local/state/kubepawl/lab-{self.digest}"
        self.seen: dict[str, dict[str, Any]] = {}

    def note(self, section: str, name: str, value: Any) -> None:
        self.seen.setdefault(section, {})[name] = self.stable(value)

    def stable(self, value: Any, key: str = "") -> Any:
        """With a placeholder for each part that is no promise."""
        if isinstance(value, dict):
            # A cause that had no fix may gain one.
            return {name: self.stable(inner, name) for name, inner in value.items() if (name, inner) != ("fixes", [])}
        if isinstance(value, list):
            return [self.stable(inner, key) for inner in value]
        # The log joins changes in no promised order.
        if value is not None and (key in UNSTABLE or key == "changes" and ";" in value):
            return f"<{type(value).__name__}>"
        if not isinstance(value, str):
            return value
        if key == "body" and value and not value.startswith("{"):
            value = base64.b64decode(value).decode()
        for pattern, placeholder in [
            (re.escape(str(Path.home())), "<home>"),
            (self.namespace, "<namespace>"),
            (self.digest, "<digest>"),
            (r"127\.0\.0\.1:\d+", "<loopback>"),
            (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "<time>"),
            (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uid>"),
            (r"kubectl/v.*", "<kubectl>"),
            (r'(?<="DeleteOptions","apiVersion":")[^"]*', "<one that the apiserver takes>"),
            (r"^delete budget .*", "<refusal>"),
        ]:
            value = re.sub(pattern, placeholder, value)
        return value

    def ask(self, name: str, *words: str | Path, stdin: str = "") -> None:
        self.note("answers", name, answer(*words, stdin=stdin))

    def through_proxy(self, *words: str, code: int = 0) -> str:
        return run("kubectl", "--kubeconfig", self.state / "kubeconfig", *words, code=code)

    def grpcurl(self, method: str, request: Any) -> list[str]:
        target = [f"unix://{self.state}/admin.sock", f"kubepawl.admin.v1.AdminService/{method}"]
        return ["grpcurl", "-plaintext", "-emit-defaults", "-d", json.dumps(request), *target]

    def call(self, method: str, request: Any) -> None:
        self.note("grpc", method, json.loads(run(*self.grpcurl(method, request))))

    def create_objects(self) -> None:
        def item(kind: str, name: str, **metadata: Any) -> dict[str, Any]:
            return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}}

        spec = {"spec": {"nodeName": "gone", "containers": [{"name": "a", "image": "a"}]}}
        items = [item("Namespace", self.namespace), item("Pod", "a") | spec, item("Pod", "b") | spec]
        items += [item("ConfigMap", "a", finalizers=["example.com/hold"]), item("ConfigMap", "b")]
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        run("kubectl", "create", "--validate=false", "-n", self.namespace, "-f", "-", stdin=manifest)

    def use_offline_commands(self) -> None:
        self.seen["commands"] = dict(interface.commands())
        schema = answer("policy", "schema")
        self.seen["policy-keys"] = dict(interface.schema_keys(schema, schema))
        self.ask("policy default", "policy", "default")
        self.ask("policy check", "policy", "check", "-f", self.policy)
        run("kubepawl", "policy", "check", "-f", "-", stdin="rulez: {}", code=1)
        run("kubepawl", "status", code=1)
        run("kubepawl", "status", "--no-such-flag", code=2)

    def use_run(self) -> None:
        script = 'test -f "$KUBECONFIG" && test -d "$KUBECACHEDIR" && kubepawl status -o json && exit 7'
        status = json.loads(run("kubepawl", "run", "--mode", "Observe", "--", "sh", "-c", script, code=7))
        self.note("answers", "status under run --mode observe", status)
        run("kubepawl", "run", "no-such-program", code=127)

    def use_explain(self) -> None:
        pod = f"{self.api}/pods/a?gracePeriodSeconds=0"
        self.ask("explain a forced delete", "explain", "DELETE", pod, "--uid", "1234")
        self.ask("explain a stuck pod", "explain", "DELETE", pod, "--uid", "1234", "--pod-overdue", "1m")
        self.ask("explain a stopped pod", "explain", "DELETE", pod, "--uid", "1234", "--pod-stopped")
        kubectl = ["--user-agent", "kubectl/v1.34.0", "--kubectl-command", "kubectl delete"]
        allowing = ["--policy", "-", *kubectl]
        policy = "rules: {gracePeriod: {allowKubectlForce: true}}"
        self.ask("explain kubectl's force", "explain", "DELETE", pod, "--uid", "1234", *allowing, stdin=policy)
        policy = "rules: {deleteBudget: {limits: [{name: never, max: 0}]}}"
        self.ask("explain a refusal", "explain", "DELETE", pod, "--uid", "1234", "--policy", "-", stdin=policy)
        job = ["--body", json.dumps(JOB), "--content-type", "application/json"]
        self.ask("explain a Job", "explain", "POST", f"/apis/batch/v1/namespaces/{self.namespace}/jobs", *job)
        self.ask("explain a read", "explain", "GET", "/version")
        self.call("Explain", {"request": {"method": "DELETE", "url": pod}, "facts": {"uid": "1234"}})

    def exceed_the_limits(self) -> None:
        with started("kubepawl", "tail", "-o", "json", "-n", "released-*") as tail:
            until("tail is waiting", tail.stderr.read_text)
            self.through_proxy("get", "--raw", "/api")
            self.through_proxy("delete", "--raw", f"{self.api}/pods/a?gracePeriodSeconds=0")
            self.through_proxy("delete", "--raw", f"{self.api}/configmaps/a")
            self.through_proxy("delete", "--raw", f"{self.api}/configmaps/b", code=1)
            until("tail has the refusal", lambda: re.search(r'"refused".*\n', tail.stdout.read_text()))
        self.note("events", "tail", json_lines(tail.stdout))

    def use_the_admin_api(self) -> None:
        self.ask("status", "status")
        self.call("GetStatus", {})
        self.ask("policy apply --dry-run", "policy", "apply", "--dry-run", "-f", self.policy)
        mask = {"paths": ["rules.grace_period.min_seconds"]}
        self.call("UpdatePolicy", {"policy": {"rules": {"gracePeriod": {"minSeconds": 9}}}, "update_mask": mask})
        self.call("ResetPolicy", {})
        etag = answer("status")["policy"]["etag"]
        answer("policy", "apply", "-f", self.policy, "--etag", etag)
        self.ask("policy get", "policy", "get")
        self.call("GetPolicy", {})
        self.ask("policy reset", "policy", "reset")
        self.ask("policy apply", "policy", "apply", "-f", "-", stdin=LIMITS + "warnings: false")
        self.keep_state()
        self.ask("policy apply --for", "policy", "apply", "--for", "10m", "-f", "-", stdin=LIMITS)
        self.ask("budget reset", "budget", "reset", "latched")
        self.call("ResetBudget", {"name": "spent"})
        self.ask("cache flush", "cache", "flush")
        self.call("FlushCache", {})

    def use_why(self) -> None:
        self.ask("why a pod", "why", "pod/a", "-n", self.namespace)
        self.ask("why a finalizer", "why", "configmap", "a", "-n", self.namespace)
        self.ask("why nothing", "why", "cm/b", "-n", self.namespace)
        uid = json.loads(run("kubectl", "get", "--raw", f"{self.api}/configmaps/b"))["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "b", "uid": uid}
        owners = [owner | {"blockOwnerDeletion": True}]
        child = {"metadata": {"name": "c", "finalizers": ["example.com/hold"], "ownerReferences": owners}}
        run("kubectl", "create", "--raw", f"{self.api}/configmaps", "-f", "-", stdin=json.dumps(child))
        for path in ["/configmaps/c", "/configmaps/b?propagationPolicy=Foreground", ""]:
            run("kubectl", "delete", "--raw", self.api + path)
        self.ask("why an owner", "why", "cm/b", "-n", self.namespace)
        # Other tests' types come and go, so some may be unseen.
        self.note("answers", "why a namespace", answer("why", f"namespace/{self.namespace}") | {"unseen": None})

    def keep_state(self) -> None:
        """The JSON files, less the secrets and the port, and the policy file whose digest one of them has."""
        kept = self.output / "state"
        kept.mkdir(parents=True, exist_ok=True)
        (kept / "policy.yaml").write_text(LIMITS)
        for file in self.state.glob("*.json"):
            text = re.sub(r'"(caCertificate|caKey|token|port)": [^,\n]+', r'"\1": null', file.read_text())
            (kept / file.name).write_text(text)

    def use_serve(self) -> None:
        policy = Path.home() / "policy.yaml"
        policy.write_text(LIMITS)
        with serving(KUBEPAWL_POLICY=str(policy)) as proxy:
            self.note("answers", "serve", proxy.stdout.read_text())
            kubeconfig = json.loads(self.through_proxy("config", "view", "--minify", "-o", "json"))
            # Clusters and users are found through the context, and their names are the upstream kubeconfig's now.
            found = {key: kubeconfig[f"{key}s"][0][key] for key in ["cluster", "user"]}
            self.note("answers", "its kubeconfig", found | {"context": kubeconfig["current-context"]})
            self.use_explain()
            self.exceed_the_limits()
            for route in ["/healthz", "/readyz"]:
                self.note("answers", route, proxy.get(route))
            self.seen["metrics"] = interface.metrics(proxy.get("/metrics"))
            self.use_the_admin_api()
        self.note("events", "log", json_lines(proxy.stderr))

    def use_serve_with_no_apiserver(self) -> None:
        """With the admin API on TCP, and all of it set through variables."""
        token, kubeconfig, state = (Path.home() / name for name in ["token", "away.kubeconfig", "away"])
        token.write_text(secrets.token_hex())
        # It holds the port, and refuses whoever connects.
        with socket.socket() as away:
            away.bind(("127.0.0.1", 0))
            cluster = {"name": "away", "cluster": {"server": f"https://127.0.0.1:{away.getsockname()[1]}"}}
            context = {"name": "away", "context": {"cluster": "away", "user": "u"}}
            user = {"name": "u", "user": {"token": "t"}}
            kubeconfig.write_text(json.dumps({"clusters": [cluster], "contexts": [context], "users": [user]}))
            variables = {
                "KUBEPAWL_KUBECONFIG": str(kubeconfig),
                "KUBEPAWL_CONTEXT": "away",
                "KUBEPAWL_CREDENTIALS": "client",
                "KUBEPAWL_STATE_DIR": str(state),
                "KUBEPAWL_ADMIN": "127.0.0.1:0",
                "KUBEPAWL_ADMIN_TOKEN_FILE": str(token),
            }
            with serving(**variables) as proxy:
                run("kubectl", "--kubeconfig", state / "kubeconfig", "get", "--raw", "/nothing", code=1)
                admin = ["--admin", proxy.listening()["admin"], "--admin-token-file", token]
                self.ask("status with no apiserver", "status", *admin)
                errors = "kubepawl_request_errors_total"
                self.seen["metrics"][errors] = interface.metrics(proxy.get("/metrics"))[errors]
        self.note("events", "log with no apiserver", json_lines(proxy.stderr))

    def write(self) -> None:
        """An entry to a line, so that a diff shows which one has changed."""

        def entry(name: str, value: Any) -> str:
            lines = ",\n".join(f"    {json.dumps(item)}" for item in value) if isinstance(value, list) else ""
            return f"  {json.dumps(name)}: " + (f"[\n{lines}\n  ]" if lines else json.dumps(value))

        (self.output / "offered").mkdir(exist_ok=True)
        for section, entries in self.seen.items():
            text = ",\n".join(entry(name, value) for name, value in entries.items())
            (self.output / f"offered/{section}.json").write_text(f"{{\n{text}\n}}\n")


def check_keys(policy: str) -> None:
    schema, document = answer("policy", "schema"), answer("policy", "check", "-f", policy)["policy"]
    # The keys of a selector are the same wherever it is, so one use of each will do.
    unused, used = (
        {re.sub(r".*(match|except)\[\]", "selector", key) for key in keys}
        for keys in (dict(interface.schema_keys(schema, schema)), interface.document_keys(document))
    )
    if unused := unused - used:
        sys.exit(f"{policy} leaves out {sorted(unused)}")


def main() -> None:
    match sys.argv[1:]:
        case ["--unused-keys", policy]:
            check_keys(policy)
        case [policy, output]:
            with tempfile.TemporaryDirectory() as home:
                kept = {name: os.environ[name] for name in ["PATH", "KUBECONFIG"]}
                os.environ.clear()
                os.environ.update(kept, HOME=os.path.realpath(home))
                session = Session(Path(policy), Path(output))
                session.create_objects()
                session.use_offline_commands()
                session.use_run()
                session.use_serve()
                session.use_serve_with_no_apiserver()
                session.use_why()
                session.write()
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
