"""Types into an interactive bash on a terminal of its own, and copies what it shows to stderr.

stdin is a JSON list of pairs: keys to type, and the text to wait for after them.
"""

import json
import os
import pty
import sys


def wait_for(terminal: int, text: str) -> None:
    # A byte at a time, so that what follows the text is left for the next step.
    shown = b""
    while not shown.endswith(text.encode()):
        shown += os.read(terminal, 1)
        sys.stderr.buffer.write(shown[-1:])
        sys.stderr.buffer.flush()


def main() -> None:
    steps = json.load(sys.stdin)
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvpe("bash", ["bash", "--norc", "--noediting"], {**os.environ, "PS1": "prompt>"})
    wait_for(terminal, "prompt>")
    for keys, text in steps:
        os.write(terminal, keys.encode())
        wait_for(terminal, text)


main()
