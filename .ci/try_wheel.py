"""What a user does first after `pip install`. Run it with that Python, in an empty folder."""

import json
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np

import kernel_lab as kl
from kernel_lab.bench import recorded_runs, workloads
from kernel_lab.support import installation

COMMAND = str(Path(sys.executable).with_name("kernel-lab"))


def served(path):
    """Start `kernel-lab`, fetch one path from its JupyterLab, and stop it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--no-browser", "--allow-root", f"--port={port}", "--IdentityProvider.token=trial"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([COMMAND, *options, "--log-level=ERROR"]) as server:
        try:
            for _ in range(240):
                try:
                    return json.load(direct.open(f"http://127.0.0.1:{port}{path}?token=trial"))
                except urllib.error.URLError:
                    assert server.poll() is None, "kernel-lab ended"
                    time.sleep(0.25)
            raise TimeoutError("JupyterLab did not serve the tour")
        finally:
            server.terminate()


assert not installation.IS_CHECKOUT
assert "Llama-3-8B" in workloads.models() and recorded_runs()
subprocess.run([COMMAND, "--version"], check=True)
subprocess.run([COMMAND, "doctor"], check=True)

x = np.arange(24, dtype="float32").reshape(4, 6)
prog = kl.compile(lambda x: x.cumsum(0), x)
np.testing.assert_array_equal(prog(x), x.cumsum(0))
prog.save_html("stepper.html")
assert "insert_barriers" in Path("stepper.html").read_text(encoding="utf-8")

assert served("/api/contents/01_tour.ipynb")["content"]["cells"]
copies = sorted(path.name for path in Path("kernel-lab-notebooks").glob("*.ipynb"))
assert copies == sorted(path.name for path in installation.NOTEBOOKS.glob("*.ipynb"))
print("The wheel works.")
