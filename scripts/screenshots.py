"""Photograph the views in real JupyterLab, at 1366 by 768, for the README and the docs.

uv run python scripts/screenshots.py            the images in docs/images
uv run python scripts/screenshots.py FOLDER     every view in both themes, to look through
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from browser import lab  # noqa: E402

CELLS = {
    "scan": """\
import ml_dtypes
import numpy as np
import kernel_lab as kl
from kernel_lab import tile as T, views

def running_total(x):
    doubled = x * 2
    return np.cumsum(doubled, axis=1)

x = np.random.default_rng(0).random((4, 256, 64), dtype=np.float32)
kl.compile(running_total, x, target="cuda")""",
    "rope": """\
def rope(x, cos, sin):
    half = x.shape[-1] // 2
    rotated = np.concatenate([-x[..., half:], x[..., :half]], -1)
    return x * cos + rotated * sin

angles = kl.spec((64, 128), ml_dtypes.bfloat16)
kl.compile(rope, kl.spec((2, 8, 64, 128), ml_dtypes.bfloat16), angles, angles, target="cuda")""",
    "tiles": """\
@T.kernel
def relay(x, out):
    for _ in T.grid(1, threads=128):
        a = T.shared((14, 24), "float32")
        b = T.shared((24, 14), "float32")
        c = T.shared((14, 24), "float32")
        T.copy(x, a)
        for i, j in T.forall(24, 14):
            b[i, j] = a[j, i]
        for i, j in T.forall(14, 24):
            c[i, j] = b[23 - j, i]
        for i, j in T.forall(14, 24):
            out[i, j] = c[13 - i, j]

tile = kl.spec((14, 24), "float32")
kl.compile(relay, tile, tile, target="cuda")""",
    "race": """\
def drop_barriers(ir, ctx):
    \"\"\"Delete every barrier, and hope.\"\"\"
    return kl.ir.rewrite(ir, lambda node: [] if isinstance(node, kl.ir.Barrier) else None)

hasty = kl.Pipeline.default().insert_after("insert_barriers", drop_barriers)
kl.compile(relay, tile, tile, target="cuda", pipeline=hasty)""",
    "explore": 'kl.explore(running_total, x, target="cuda:sm_90")',
    "diff": """\
forced = [kl.compile(running_total, x, target="cuda", scan=s) for s in ("columns", "serial")]
kl.diff(*forced)""",
    "domains": """\
kl.compile(rope, kl.spec((2, 8, 64, 128), "float32"), angles, angles).domains("loop")""",
    "trace": """\
@T.kernel
def kogge_stone(x, out):
    for _ in T.grid(1, threads=16, sync="explicit"):
        s, t = T.shared((16,), "float32"), T.thread_id()
        s[t] = x[t]
        for level in range(4):
            T.barrier()
            before = s[t - (1 << level)] if t >= 1 << level else 0.0
            T.barrier()
            s[t] += before
        out[t] = s[t]

digits = np.random.default_rng(0).integers(1, 10, 16).astype("float32")
stone = kl.compile(kogge_stone, digits, digits.copy(), target="cuda")
stone.trace(digits, digits.copy())""",
    "stone": "stone",
    "attention": """\
from kernel_lab.bench.models import causal_attention

heads = [kl.spec((128, 64), "float16")] * 3
kl.compile(causal_attention, *heads, target="cuda")""",
    "loop": """\
def rnn(h, xs):
    return kl.loop(lambda h, x: (np.tanh(h + x), None), h, xs)[0]

kl.compile(rnn, x[0], x, target="cuda")""",
    "tuning": "kl.tune(running_total, np.tile(x, (4, 4, 1)), seconds=15).plot()",
    "plot": "kl.compare(running_total, x).plot()",
}
ATTENTION_STAGES = (
    *("online_attention", "index_masks", "lower_to_loops", "use_tensor_cores"),
    *("load_matrices", "pipeline_copies"),
)
PUBLISHED = {
    ("lanes", "Light"),
    ("stepper", "Light"),
    ("graph", "Dark"),
    ("threads", "Light"),
    ("traffic", "Dark"),
    ("explore", "Light"),
    ("diff", "Light"),
    ("values", "Light"),
    ("run", "Dark"),
    ("tuning", "Light"),
}


def tour(page):
    """Walk through the views, and yield a name and an element at each."""
    outputs = page.locator(".jp-OutputArea").all()
    scan, rope, tiles, race, explore, diff, domains, trace, stone, *rest = outputs
    attention, loop, tuning, plot = rest

    def go(view, stage, tab, *buttons):
        view.locator(".kl-pass", has_text=stage).last.click()
        view.get_by_role("tab", name=tab, exact=True).click()
        page.keyboard.press("Escape")
        for button in buttons:
            view.get_by_role("button", name=button, exact=True).first.click()
        view.locator(".kl-waiting").wait_for(state="detached")
        return view.locator(".kl-root")

    def click_result(view, number):
        view.get_by_role("group", name="out", exact=True).locator(".kl-cell").nth(number).click()

    scan.get_by_role("button", name="Check").click()
    scan.locator(".kl-header .kl-good").wait_for()
    root = go(scan, "vectorize", "IR")
    scan.locator(".kl-python .kl-line", has_text="x * 2").click()
    yield "stepper", root
    go(scan, "insert_barriers", "CUDA")
    scan.locator(".kl-python .kl-line", has_text="x * 2").click()
    yield "source", root
    yield "ptx", go(scan, "insert_barriers", "PTX")
    yield "sass", go(scan, "insert_barriers", "SASS")
    yield "scan-threads", go(scan, "distribute_forall", "Threads")
    yield "traffic", go(scan, "vectorize", "Traffic")
    go(scan, "insert_barriers", "IR", "Heat")
    yield "heat", root
    go(scan, "insert_barriers", "IR", "Heat")
    go(scan, "insert_barriers", "Values")
    click_result(scan, 31)
    yield "scan-values", root
    go(scan, "insert_barriers", "Run", "4 MiB", "Time on this GPU")
    scan.get_by_role("button", name="Time on this GPU").wait_for(timeout=lab.PATIENCE * 1000)
    yield "run", root
    root = go(stone, "input", "Values")
    click_result(stone, 12)
    yield "values", root
    trace.get_by_role("button", name="Next barrier").click(click_count=3)
    trace.get_by_role("button", name="Next statement").click()
    yield "trace", trace.locator(".kl-root")
    yield "graph-ir", go(rope, "schedule", "IR")
    yield "tensors", go(rope, "recompute", "Graphs", "Tensors")
    yield "axes", go(rope, "schedule", "Graphs", "One tensor")
    yield "exact", go(rope, "schedule", "Graphs", "Exact")
    yield "early-loop", go(rope, "segment", "Graphs", "Loop")
    root = go(rope, "schedule", "Graphs", "Loop")
    rope.locator("[data-node^=g]", has_text="{64}").last.click()
    yield "graph", root
    yield "threads", go(tiles, "distribute_forall", "Threads")
    yield "shared", go(tiles, "merge_shared", "Shared memory")
    yield "banks", go(tiles, "insert_barriers", "Traffic")
    for stage in ATTENTION_STAGES:
        yield stage, go(attention, stage, "IR")
    for picture in "Lanes", "Swizzle", "Pipeline":
        yield picture.lower(), go(attention, "pipeline_copies", "Tensor cores", picture)
    yield "fragments", go(attention, "use_tensor_cores", "Values")
    yield "loop", go(loop, "segment", "Graphs", "Tensors")
    yield "loop-ir", go(loop, "lower_to_loops", "IR")
    yield "loop-values", go(loop, "lower_to_loops", "Values")
    race.get_by_role("button", name="Check").click()
    race.locator(".kl-alert").first.wait_for()
    yield "race", race.locator(".kl-root")
    panel = explore.locator(".kl-bench")
    for strategy in "columns", "transpose", "naive_transpose":
        panel.get_by_label("scan").select_option(strategy)
        panel.get_by_text(f'scan="{strategy}"').wait_for()
        panel.locator(".kl-busy").wait_for(state="detached")
        panel.get_by_role("button", name="Pin", exact=True).click()
        panel.locator("td", has_text=f", {strategy}").wait_for()
    panel.locator("button:enabled", has_text="Run").wait_for()
    yield "explore", panel
    panel.get_by_label("scan").select_option("auto")
    panel.get_by_role("button", name="Clear pins").click()
    yield "knobs", panel
    yield "diff", go(diff, "lower_to_loops", "IR")
    yield "profiles", go(diff, "insert_barriers", "Profiles")
    yield "domains", domains
    yield "tuning", tuning.locator(".kl-plot")
    yield "plot", plot


def after_a_restart(server, page):
    lab.save(page)
    lab.restart(page)
    page.locator(".kl-workbench .kl-banner").wait_for()
    yield "restarted", page.locator(".kl-workbench")
    server.open(page, "views.ipynb")
    page.wait_for_function("document.querySelectorAll('.kl-saved').length >= 8")
    yield "saved", page.locator(".kl-saved").first
    yield "saved-explore", page.locator(".kl-saved").nth(4)


def photograph(element, path, whole_window=False):
    element.page.mouse.move(0, 0)
    window = element.page.viewport_size
    if not whole_window:  # JupyterLab's bars would cover the end of a tall element.
        height = max(window["height"], int(element.bounding_box()["height"]) + 150)
        element.page.set_viewport_size(window | {"height": height})
    element.evaluate("it => it.scrollIntoView()")
    picture = (element.page if whole_window else element).screenshot()
    element.page.set_viewport_size(window)
    image = Image.open(io.BytesIO(picture)).convert("RGB")
    image.quantize(256, dither=Image.Dither.NONE).save(path, optimize=True)
    print(path)


def main(folder=None):
    out = Path(folder or ROOT / "docs" / "images")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home, lab.Lab(home) as server, lab.chromium() as browser:
        server.write("views.ipynb", list(CELLS.values()))
        page = lab.new_page(browser, device_scale_factor=1 if folder else 1.5)
        server.run(page, "views.ipynb")
        page.locator(".jp-OutputArea").last.locator(".kl-plot").wait_for()
        page.set_default_timeout(30_000)
        for theme in "Light", "Dark":
            lab.set_theme(page, theme)
            for name, element in tour(page):
                if folder:
                    photograph(element, out / f"{name}-{theme.lower()}.png", whole_window=True)
                elif (name, theme) in PUBLISHED:
                    photograph(element, out / f"{name}.png")
        if page.errors:
            sys.exit("\n".join(page.errors))
        for name, element in after_a_restart(server, page) if folder else ():
            photograph(element, out / f"{name}.png", whole_window=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
