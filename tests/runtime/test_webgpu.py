import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import counts, needs_lavapipe, needs_webgpu
from host.places import Runner

import kernel_lab as kl
from kernel_lab import runtime, target
from kernel_lab.errors import Error
from kernel_lab.frontend.text import parse
from kernel_lab.runtime.webgpu_executable import WebGpuExecutable

pytestmark = needs_webgpu
run = Runner("webgpu")
adapter = runtime.webgpu.find()

INCREMENT = """
@T.kernel
def f(x: T.InOut["int32", ("n",)]):
    for b in T.grid(n, threads=1, sync="explicit"):
        x[b] = x[b] + 1
"""


@pytest.mark.parametrize("n", [0, 1, 65_535, 65_537, 140_001])
def test_every_block_runs_once(n):
    x = counts(n, dtype="int32")
    want = x + 1
    run(INCREMENT, x=x, n=n)
    np.testing.assert_array_equal(x, want)


def test_timing_changes_nothing_and_names_the_device():
    x = np.zeros(1000, "int32")
    timing = run.load(INCREMENT).time({"x": x}, {"n": 1000})
    assert timing.median > 0 and timing.spread >= 0 and timing.device == adapter.name
    assert not x.any()


def test_the_working_pass_is_the_one_that_is_stamped(monkeypatch):
    """Metal stamps an empty pass with zeros."""
    encoder = type(adapter.handle.create_command_encoder())
    begin, passes = encoder.begin_compute_pass, []

    def recording(self, **options):
        passes.append(options["timestamp_writes"])
        return begin(self, **options)

    monkeypatch.setattr(encoder, "begin_compute_pass", recording)
    timing = run.load(INCREMENT).time({"x": np.zeros(9, "int32")}, {"n": 9})
    both = {"beginning_of_pass_write_index", "end_of_pass_write_index"}
    assert all(both <= writes.keys() for writes in passes[1:]) and "host" not in str(timing)


def test_without_timestamps_the_hosts_clock_is_named(monkeypatch):
    encoder = type(adapter.handle.create_command_encoder())
    monkeypatch.setattr(encoder, "resolve_query_set", lambda *_: None)
    monkeypatch.setattr(runtime.timing, "SECONDS", 0)
    x = counts(100)
    prog = kl.compile(np.negative, x, target="webgpu")
    assert "host's clock" in str(prog.time(x)) and prog.time(x).median > 0
    assert "host's clock" in str(kl.compare({"ours": prog}, x))


def test_each_timed_repeat_clears_its_temporaries():
    text = INCREMENT.replace(
        "    for b", '    seen = T.temporary((n,), "int32", zeroed=True)\n    for b'
    )
    executable = run.load(text.replace("x[b] + 1", "seen[b]\n        seen[b] = 1"))
    with executable._prepared({"x": np.ones(5000, "int32")}, {"n": 5000}) as call:
        executable._make(call)
        executable._submit([*map(executable._clearing, call.zeroed), *call.dispatches], None)
        assert not any(adapter.handle.queue.read_buffer(call.memory.resource("x")["buffer"]))


@pytest.mark.parametrize("driver, threads", [("Metal", 64), ("Vulkan", 512)])
def test_a_launch_that_is_skipped_is_an_error(monkeypatch, driver, threads):
    device = replace(adapter, driver=driver, target=replace(adapter.target, max_threads=1024))
    text = INCREMENT.replace("threads=1", f"threads={threads}").replace("x[b] + 1", "7")
    executable, x = device.load(parse(text), device.target), np.zeros(3, "int32")
    executable.run({"x": x}, {"n": 3})
    work = type(adapter.handle.create_command_encoder().begin_compute_pass())
    monkeypatch.setattr(work, "dispatch_workgroups", lambda *_: None)
    for call in (executable.run, executable.time):
        with pytest.raises(Error, match="skipped a launch"):
            call({"x": x}, {"n": 3})
    assert (x == 7).all()


def counting(*loop):
    lines = "".join(f"        {line}\n" for line in loop)
    return f"""
@T.kernel
def f(x: T.InOut["int32", (2,)], n: T.index):
    for b in T.grid(1, threads=16, sync="explicit"):
        count = T.var(0, "index")
{lines}        if T.thread_id() == 15:
            x[1] = T.int32(count)
"""


@needs_lavapipe
@pytest.mark.parametrize(
    "loop",
    [
        ["for i in range(n):", "    count = count + T.index(x[i % 1] > 0)"],
        ["for i in range(n // 2):", "    for j in range(2):", "        count = count + 1"],
        ["for i in range(T.index(x[0])):", "    count = count + 1", "    T.barrier()"],
        ["while count < (n if T.thread_id() == 15 else 0):", "    count = count + 1"],
    ],
    ids=["known", "nested", "from memory", "while"],
)
def test_a_long_loop_is_right_or_refused(loop):
    executable, refused = run.load(counting(*loop)), []
    for n in (30_000, 32_766, 32_768, 65_532, 65_534, 65_536, 100_000, 1000):
        x = np.array([n, -1], "int32")
        try:
            executable.run({"x": x}, {"n": n})
        except Error as error:
            assert "65,535" in str(error) and x[1] == -1
            refused.append(n)
        else:
            assert x[1] == n
    assert 100_000 in refused and min(refused) > 30_000


def test_a_missing_feature_is_named_with_a_way_out():
    module = parse(INCREMENT.replace("int32", "int64"))
    with pytest.raises(Error, match=r"shader-int64.*dtype=np\.int32"):
        WebGpuExecutable(adapter, SimpleNamespace(features=set()), module, target.WEBGPU)


def test_an_array_beyond_the_binding_limit_is_refused():
    n = adapter.handle.limits["max-storage-buffer-binding-size"] // 4 + 1
    with pytest.raises(Error, match="binds at most"):
        run(INCREMENT.replace("T.grid(n", "T.grid(1"), x=np.broadcast_to(np.int32(0), n), n=n)


def test_a_program_for_another_kind_of_device_is_refused():
    with pytest.raises(Error, match="target='webgpu'"):
        adapter.load(parse(INCREMENT), target.cuda())


def test_calls_leave_no_objects_behind():
    import gc

    import wgpu

    def alive():
        gc.collect()
        return wgpu.diagnostics.object_counts.get_dict()["total"]["count"]

    x = counts(100, dtype="int32")
    run(INCREMENT, x=x, n=100)
    before = alive()
    for _ in range(5):
        run(INCREMENT, x=x, n=100)
    run.load(INCREMENT).time({"x": x}, {"n": 100})
    assert alive() <= before


def test_finding_the_adapter_prints_nothing(monkeypatch):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    code = "from kernel_lab import runtime; runtime.require_device('webgpu').handle"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout + done.stderr == ""


def test_triton_is_imported_before_an_adapter_is_opened(tmp_path):
    (tmp_path / "triton.py").write_text("import sys; print('wgpu' in sys.modules)")
    code = "import kernel_lab; kernel_lab.devices(); import triton"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"False"], done.stderr
