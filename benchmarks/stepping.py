"""How long a step of the stepper takes in Chromium, from the key to the finished layout."""

import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import kernel_lab as kl
from kernel_lab.bench import workloads

STEP = """() => {
    const root = document.querySelector(".kl-root"), start = performance.now();
    root.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowRight"}));
    root.getBoundingClientRect();
    return performance.now() - start;
}"""


def chain(x):
    for k in range(600):
        x = x * 0.999 + k
    return x


def programs():
    rope, _ = workloads.rope(workloads.models()["Llama-3-8B"])
    yield "RoPE", rope.fn, [kl.spec(shape, rope.dtype) for shape in rope.shapes]
    yield "a look-back scan", lambda x: np.cumsum(x, 0), [kl.spec((65_536, 64), "float32")]
    yield "a chain of 1,200 operations", chain, [kl.spec(1 << 22, "float32")]


def main():
    print("| Program | Longest stage | Median step | Slowest step |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name, fn, args in programs():
            prog, path = kl.compile(fn, *args, target="cuda"), Path(folder, "page.html")
            prog.save_html(path)
            page.goto(path.as_uri())
            page.wait_for_timeout(1000)
            steps = [page.evaluate(STEP) for _ in prog.stages[2:]]
            lines = max(len(stage.lines) for stage in prog.stages)
            figures = f"{statistics.median(steps):.0f} ms | {max(steps):.0f} ms"
            print(f"| {name} | {lines:,} lines | {figures} |", flush=True)


if __name__ == "__main__":
    main()
