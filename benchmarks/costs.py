"""What kernel_lab costs on the host: compiling, importing and simulating.

python benchmarks/costs.py
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile

import growth
from growth import processor_seconds

from kernel_lab.bench import workloads
from kernel_lab.driver.compile import compile
from kernel_lab.frontend.specs import spec
from kernel_lab.records import Cost
from kernel_lab.support.installation import PACKAGE

REPEATS = 5


def compiling() -> list[Cost]:
    def fresh(scan: workloads.Workload, factor: int) -> float:
        x = spec(scan.shapes[0], scan.dtype)
        return processor_seconds(
            lambda: compile(lambda x: scan.fn(x * factor), x, target="cuda").source
        )

    factors = range(2, 2 + REPEATS)
    medians = [statistics.median(fresh(scan, k) for k in factors) for scan in workloads.scans()]
    what = "compile a scan to CUDA source (geometric mean over the shapes)"
    return [Cost(what, statistics.geometric_mean(medians))]


def importing() -> list[Cost]:
    code = (
        "import numpy, time; start = time.process_time(); "
        "import kernel_lab; print(time.process_time() - start)"
    )
    beside = PACKAGE.parent
    with tempfile.TemporaryDirectory() as cache:
        # The first run fills a cache of bytecode, as installing does.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        _, *samples = (
            float(subprocess.check_output([sys.executable, "-c", code], cwd=beside, env=env))
            for _ in range(REPEATS + 1)
        )
    return [Cost("import kernel_lab, after NumPy", statistics.median(samples))]


if __name__ == "__main__":
    measures = compiling, importing, *growth.MEASUREMENTS
    print("| What | Time | Peak memory |\n|---|---|---|")
    for cost in (cost for measure in measures for cost in measure()):
        memory = f"{cost.peak_bytes / 1e6:.1f} MB" if cost.peak_bytes else ""
        print(f"| {cost.what} | {cost.seconds * 1e3:,.0f} ms | {memory} |")
