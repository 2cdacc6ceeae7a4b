"""From DOT to SVG, by graphviz's `dot` if it is installed, and else by pygraphviz.

pygraphviz runs in a process of its own. Once its bundled libraries are loaded, asking Mesa for a
WebGPU adapter crashes Python, and its Fontconfig writes warnings past `sys.stderr`.
"""

from __future__ import annotations

import atexit
import json
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from kernel_lab.errors import Error

# One line of JSON in, and one out. The import is repeated so that its failure is an answer too.
_SERVER = """
import json, sys
sys.path[:] = sys.argv[1:]
for line in sys.stdin:
    try:
        import pygraphviz
        graph = pygraphviz.AGraph(string=json.loads(line))
        answer = {"svg": graph.draw(format="svg", prog="dot").decode()}
    except Exception as error:
        answer = {"error": str(error)}
    print(json.dumps(answer), flush=True)
"""


def lay_out(dot: str) -> str:
    if program := shutil.which("dot"):
        done = subprocess.run([program, "-Tsvg"], input=dot.encode(), capture_output=True)
        if done.returncode == 0:
            return done.stdout.decode()
    answer = _engine.ask(dot)
    if "error" in answer:
        raise Error(
            f"Drawing a graph needs graphviz, and pygraphviz failed: {answer['error']}. "
            "Run `pip install pygraphviz`, or put graphviz's `dot` on PATH."
        )
    return answer["svg"]


class _Engine:
    """Started on first use and then kept, since an exported page has a hundred graphs."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def ask(self, dot: str) -> dict[str, str]:
        with self._lock:
            answer = {"error": "its process ended"}
            try:
                with suppress(OSError, ValueError):
                    answer = json.loads(self._exchange(json.dumps(dot)))
                return answer
            finally:
                # After an interrupt, the late answer must not be taken for the next graph's.
                if "svg" not in answer:
                    self.stop()

    def _exchange(self, line: str) -> str:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            command = [sys.executable, "-I", "-c", _SERVER, *map(str, sys.path)]
            self._process = subprocess.Popen(
                command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, text=True
            )
        assert self._process.stdin and self._process.stdout
        print(line, file=self._process.stdin, flush=True)
        return str(self._process.stdout.readline())

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


_engine = _Engine()
atexit.register(_engine.stop)
