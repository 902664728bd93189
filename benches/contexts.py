"""`kubepawl run -- true` with 200 contexts, as a ratio to the same with one."""

from __future__ import annotations

import base64
import subprocess
from pathlib import Path
from statistics import median

from harness import KUBEPAWL, scratch, table, timed

ROUNDS = 401


def kubeconfig(path: Path, count: int, ca: str) -> Path:
    """In the form that cloud tools write. The second context's plugin hangs, and no server answers."""

    def user(n: int) -> str:
        if n == 0:
            return "    token: t\n"
        plugin = (
            ["sh", "-c", f"touch {path}.ran; sleep 1000"] if n == 1 else ["aws", "eks", "get-token", f"--cluster=c{n}"]
        )
        args = "".join(f"      - {arg}\n" for arg in plugin[1:])
        version = "client.authentication.k8s.io/v1beta1"
        return f"    exec:\n      apiVersion: {version}\n      args:\n{args}      command: {plugin[0]}\n"

    lines = ["apiVersion: v1\nkind: Config\ncurrent-context: c0\nclusters:\n"]
    for n in range(count):
        lines.append(
            f"- cluster:\n    certificate-authority-data: {ca}\n    server: https://127.0.0.1:1/{n}\n  name: c{n}\n"
        )
    lines.append("contexts:\n")
    lines.extend(f"- context:\n    cluster: c{n}\n    user: c{n}\n  name: c{n}\n" for n in range(count))
    lines.append("users:\n")
    lines.extend(f"- name: c{n}\n  user:\n{user(n)}" for n in range(count))
    path.write_text("".join(lines))
    return path


def main() -> None:
    with scratch() as home:
        make_ca = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=ca",
            "-keyout",
            "/dev/null",
        ]
        ca = base64.b64encode(subprocess.check_output(make_ca, stderr=subprocess.DEVNULL)).decode()
        one, many = kubeconfig(home / "one", 1, ca), kubeconfig(home / "many", 200, ca)
        env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}

        def run(file: Path) -> float:
            command = [KUBEPAWL, "run", "--kubeconfig", str(file), "--", "true"]
            return timed(lambda: subprocess.run(command, check=True, env=env))

        rounds = [(run(one), run(many)) for _ in range(ROUNDS)]
        if list(home.glob("*.ran")):
            raise RuntimeError("another context's plugin ran")
        alone, among = (median(times) * 1e3 for times in zip(*rounds, strict=True))
        rows = [["1", f"{alone:.1f}", "1.00"], ["200", f"{among:.1f}", f"{among / alone:.2f}"]]
        table(["Contexts", "`run -- true`, ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
