"""What the benchmarks share: processes and their cost, a cluster, and a client. Linux only, on loopback."""

from __future__ import annotations

import http.client
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
KUBEPAWL = os.environ.get("KUBEPAWL", str(REPOSITORY / "target/release/kubepawl"))
TOKEN = "root-token"
# The default policy's `settle`, in seconds.
SETTLE = 2.0
Json = dict[str, Any]

# So that `finally` blocks stop the children.
signal.signal(signal.SIGTERM, signal.default_int_handler)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def until(what: str, check: Callable[[], object], seconds: float = 120, pause: float = 0.01) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if check():
                return
        time.sleep(pause)
    raise TimeoutError(f"gave up waiting until {what}")


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="kubepawl-bench-") as name:
        # nginx's worker gives up root.
        Path(name).chmod(0o755)
        yield Path(name)


@dataclass(frozen=True)
class Process:
    """A server, with its children, that listens on a port."""

    pid: int
    port: int

    def directories(self) -> list[Path]:
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        return [Path(f"/proc/{pid}") for pid in [self.pid, *children]]

    def cpu_seconds(self) -> float:
        # The kernel's clock of a process's CPU time, in nanoseconds where /proc has ticks.
        return sum(time.clock_gettime(~int(directory.name) << 3 | 2) for directory in self.directories())

    def mib(self, field: str = "VmRSS") -> float:
        status = "".join((directory / "status").read_text() for directory in self.directories())
        return sum(map(int, re.findall(rf"^{field}:\s+(\d+)", status, re.MULTILINE))) / 1024

    def descriptors(self) -> int:
        return sum(len(list((directory / "fd").iterdir())) for directory in self.directories())


@contextmanager
def background(
    command: Sequence[object], env: dict[str, str] | None = None
) -> Iterator[tuple[int, Callable[[], None]]]:
    """A program's process ID, and a check that raises, with its output, if it has ended."""
    with tempfile.TemporaryFile("w+") as log:
        words, variables = list(map(str, command)), {**os.environ, **(env or {})}
        child = subprocess.Popen(words, stdout=log, stderr=log, env=variables, start_new_session=True)

        def check() -> None:
            if child.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{words[0]} ended: {log.read()}")

        try:
            yield child.pid, check
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


@contextmanager
def server(command: Sequence[object], port: int, env: dict[str, str] | None = None) -> Iterator[Process]:
    with background(command, env) as (pid, check):

        def listens() -> bool:
            check()
            socket.create_connection(("127.0.0.1", port)).close()
            return True

        until(f"{command[0]} listens", listens, pause=0.001)
        yield Process(pid, port)


@contextmanager
def kubepawl(
    kubeconfig: Path,
    policy: str = "{}",
    credentials: str = "client",
    env: dict[str, str] | None = None,
    more_flags: Sequence[str] = (),
    binary: str = KUBEPAWL,
) -> Iterator[tuple[Process, Path]]:
    """The proxy, and its state directory."""
    with scratch() as directory:
        port, state = free_port(), directory / "state"
        (directory / "policy.yaml").write_text(policy)
        flags = ["--kubeconfig", kubeconfig, "--credentials", credentials, "--policy", directory / "policy.yaml"]
        command = [binary, "serve", "--listen", f"127.0.0.1:{port}", "--state-dir", state, *flags, *more_flags]
        with server(command, port, env) as process:
            until("it has written its kubeconfig", (state / "kubeconfig").exists)
            yield process, state


def status(state: Path) -> Json:
    answer: Json = json.loads(subprocess.check_output([KUBEPAWL, "status", "-o", "json", "--state-dir", state]))
    return answer


@dataclass(frozen=True)
class Endpoint:
    port: int
    ca: Path

    def connect(self) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self.ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=120)

    def kubeconfig(self, path: Path, user: Json | None = None, namespace: str = "default") -> Path:
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.ca)}
        document = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": namespace}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user or {"token": TOKEN}}],
        }
        path.write_text(json.dumps(document))
        return path


@contextmanager
def cluster(env: dict[str, str] | None = None, flags: Sequence[str] = ()) -> Iterator[tuple[Endpoint, Path]]:
    """A real control plane, and its kubeconfig."""
    script = REPOSITORY / "tests/lab/cluster"
    with scratch() as directory:
        try:
            variables = {**os.environ, **(env or {})}
            subprocess.run([script, "up", directory, *flags], check=True, stdout=subprocess.DEVNULL, env=variables)
            kubeconfig = directory / "root.kubeconfig"
            port = int(re.findall(r"127.0.0.1:(\d+)", kubeconfig.read_text())[0])
            yield Endpoint(port, directory / "ca.crt"), kubeconfig
        finally:
            subprocess.run([script, "down", directory], check=True)


class Client:
    """One caller, on one HTTP/1.1 connection."""

    def __init__(self, endpoint: Endpoint, agent: str = "bench") -> None:
        self.connection = endpoint.connect()
        self.headers = {"Authorization": f"Bearer {TOKEN}", "User-Agent": agent}

    def open(self, method: str, path: str, body: Json | None = None) -> http.client.HTTPResponse:
        headers = self.headers | ({"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {})
        self.connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
        return self.connection.getresponse()

    def call(self, method: str, path: str, body: Json | None = None, expect: Iterable[int] = (200, 201)) -> bytes:
        response = self.open(method, path, body)
        content = response.read()
        if response.status not in expect:
            raise RuntimeError(f"{method} {path}: {response.status} {content[:300]!r}")
        return content


def fill(apiserver: Endpoint, namespace: str, resource: str, objects: list[Json]) -> None:
    Client(apiserver).call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}}, (201, 409))

    def create(share: list[Json]) -> None:
        client = Client(apiserver)
        for item in share:
            client.call("POST", f"/api/v1/namespaces/{namespace}/{resource}", item)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, [objects[start::8] for start in range(8)]))


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
