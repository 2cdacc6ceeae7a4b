"""The calls that the CUDA runtime makes, against a stand-in for CuPy that records them."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import needs_nvrtc

import kernel_lab as kl
from kernel_lab import runtime, target
from kernel_lab.bench import benchmark
from kernel_lab.errors import Error
from kernel_lab.frontend.text import parse
from kernel_lab.records import Row
from kernel_lab.runtime import cuda, cuda_executable, cuda_failures, cuda_timing, nvrtc

pytestmark = needs_nvrtc

MODULE = parse("""
@T.kernel
def f(x: T.In["float32", ("n",)], y: T.Out["float32", ("n",)], given: T.float64):
    gain = T.float32(given)
    flags = T.temporary((3,), "uint64", zeroed=True)
    for b in T.grid(T.ceildiv(n, 64), threads=64, sync="explicit"):
        s = T.shared((n,), "float32")
        s[0] = x[n - 1] * gain
        y[0] = s[0] + T.float32(flags[0])
""")


@pytest.fixture
def cupy(monkeypatch):
    log = []

    class Array:
        def __init__(self, host, ptr=256, device_id=0):
            self.host, self.nbytes = host, host.nbytes
            self.data = SimpleNamespace(ptr=ptr, device_id=device_id, memset_async=self.memset)
            self.data.copy_from_device_async = lambda source, size: log.append(("copy", size))

        def memset(self, value, size):
            log.append(("memset", value, size))

        def __getitem__(self, part):
            return Array(self.host[part], self.data.ptr + part.start)

        def get(self, out=None):
            if out is None:
                return self.host
            out[:] = self.host

        def copy(self):
            return Array(self.host.copy())

    class Function:
        max_dynamic_shared_size_bytes = 48 * 1024
        ptr = property(lambda self: self)

        def __call__(self, grid, block, args, *, shared_mem):
            assert shared_mem <= self.max_dynamic_shared_size_bytes
            log.append(("launch", grid, block, args, shared_mem))
            args[1].host.view("float32")[:] = 7

    class Module:
        def load(self, cubin):
            fake.loaded.append(cubin)

        def get_function(self, name):
            return Function() if name != "busy" else lambda *launch: log.append(("busy", *launch))

    class Event:
        def record(self, stream):
            self.at = len(log)

        def synchronize(self):
            pass

    attributes = {"MultiProcessorCount": 40, "MaxSharedMemoryPerBlockOptin": 64 * 1024}
    attributes["L2CacheSize"] = 1000
    fake = SimpleNamespace(
        log=log,
        ndarray=Array,
        empty=lambda size, dtype: Array(np.empty(size, dtype)),
        asarray=lambda host: Array(host.copy()),
        zeros=lambda size, dtype: Array(np.zeros(size, dtype)),
        loaded=[],
        cuda=SimpleNamespace(
            Module=Module,
            driver=SimpleNamespace(
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES="max_dynamic_shared_size_bytes",
                funcSetAttribute=setattr,
            ),
            is_available=lambda: True,
            Device=lambda n=0: SimpleNamespace(compute_capability="75", attributes=attributes),
            Event=Event,
            get_current_stream=lambda: SimpleNamespace(is_capturing=bool),
            get_elapsed_time=lambda start, end: end.at - start.at,
            runtime=SimpleNamespace(
                getDevice=lambda: 0,
                getDeviceProperties=lambda n: {"name": b"Tesla T4"},
                driverGetVersion=lambda: 12040,
            ),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", fake)
    monkeypatch.setattr(cuda_failures, "reserve", lambda *_: np.uint64(256))
    forget_devices()
    yield fake
    forget_devices()


def forget_devices():
    cuda._cupy.cache_clear()
    cuda._describe.cache_clear()


def load():
    device = runtime.require_device("cuda")
    return device.load(MODULE, device.target)


def test_the_gpu_at_hand_is_the_default_target(cupy):
    device = runtime.devices()[0]
    assert (device.name, device.driver, device.software) == ("Tesla T4", "CUDA 12.4", False)
    assert runtime.choose_target(None) == runtime.choose_target("cuda") == target.cuda(75)
    assert runtime.choose_target("cuda:sm_90") == target.cuda(90)


def test_numpy_arrays_go_there_and_back(cupy):
    x, y = np.arange(100, dtype="float32"), np.zeros(100, "float32")
    load().run({"x": x, "y": y}, {"n": 100, "given": 0.5})
    memset, (_, grid, block, args, shared) = cupy.log
    assert (memset, grid, block, shared) == (("memset", 0, 24), (2,), (64,), 400)
    assert args[0].host.tobytes() == x.tobytes() and (y == 7).all()
    assert [(type(arg), arg) for arg in args[3:]] == [(np.float32, 0.5), (np.int32, 100)]


def test_cupy_arrays_are_passed_as_they_are_and_floats_stay_fresh(cupy, monkeypatch):
    x, y = (cupy.ndarray(np.zeros(9, "float32")) for _ in range(2))
    assert runtime.array_module(x) is cupy and runtime.array_module(x.host) is np
    executable = load()
    executable.run({"x": x, "y": y}, {"n": 9, "given": 1.0})
    monkeypatch.setattr(cuda_executable, "prepare", None)  # The second call must not plan again.
    executable.run({"x": x, "y": y}, {"n": 9, "given": 2.0})
    args = cupy.log[-1][3]
    assert args[0] is x and args[1] is y and args[3] == 2


def test_a_float_that_sizes_a_launch_is_planned_anew(cupy):
    device = runtime.require_device("cuda")
    module = parse(str(MODULE).replace("T.grid(", "T.grid(T.index(gain) * "))
    executable = device.load(module, device.target)
    for given in (2.0, 3.0):
        executable.run({name: np.zeros(1, "float32") for name in "xy"}, {"n": 1, "given": given})
        assert cupy.log[-1][1] == (given,)


def test_large_shared_memory_is_opted_in_to_or_refused(cupy):
    def call(n):
        load().run({name: np.zeros(n, "float32") for name in "xy"}, {"n": n, "given": 1.0})

    call(16_000)
    assert cupy.log[-1][-1] == 64_000
    with pytest.raises(Error, match="shared memory"):
        call(17_000)


@pytest.mark.parametrize("place, words", [({"ptr": 260}, "16 bytes"), ({"device_id": 1}, "GPU 1")])
def test_a_pointer_that_would_fault_is_refused(cupy, place, words):
    x = cupy.ndarray(np.zeros(9, "float32"), **place)
    with pytest.raises(Error, match=words):
        load().run({"x": x, "y": np.zeros(9, "float32")}, {"n": 9, "given": 1.0})
    assert not cupy.log


@pytest.fixture
def asserting(cupy):
    """The stand-in's launch writes 7 into its second array, and here that is the report."""
    module = parse("""
@T.kernel
def f(y: T.InOut["float32", (4,)]):
    for b in T.grid(1, threads=4, sync="explicit"):
        assert y[T.thread_id()] > 0.0, "y must be positive"
        y[T.thread_id()] = 1.0
""")
    device = runtime.require_device("cuda")
    return device.load(module, device.target)


def test_a_failed_assertion_is_raised_before_any_result_comes_back(cupy, asserting, monkeypatch):
    y, fetched, get = np.zeros(4, "float32"), [], cupy.ndarray.get
    monkeypatch.setattr(cupy.ndarray, "get", lambda x, **out: fetched.append(x) or get(x, **out))
    with pytest.raises(Error, match="y must be positive"):
        asserting.run({"y": y}, {})
    assert fetched == [cupy.log[-1][3][1]]
    asserting.time({"y": y}, {})


def test_the_cubin_that_runs_is_the_one_that_is_shown_and_it_keeps_subnormals(cupy):
    x = np.ones(64, "float32")
    prog = kl.compile(lambda x: x + x * x, x)
    prog(x)
    (kernel,) = prog.resources()
    assert cupy.loaded[-1] == kernel._cubin and "FFMA " in kernel.sass and "FTZ" not in kernel.sass


def test_a_program_for_another_architecture_is_compiled_for_the_one_at_hand(cupy):
    prog = kl.compile(np.negative, x := np.ones(64, "float32"), target="cuda:sm_90")
    prog(x)
    assert cupy.loaded[-1] == nvrtc.compiled(prog.source, "sm_75").cubin


def test_timed_calls_are_all_queued_behind_a_busy_kernel(cupy, monkeypatch):
    monkeypatch.setattr(
        cuda_timing, "time", SimpleNamespace(perf_counter=lambda: len(cupy.log) / 1e5)
    )
    load().time({name: np.zeros(9, "float32") for name in "xy"}, {"n": 9, "given": 1.0})
    kinds = [entry[0] for entry in cupy.log]
    (nanoseconds,) = cupy.log[start := kinds.index("busy")][-1]
    assert kinds[:start].count("launch") == 2 and kinds[start:].count("launch") >= 9
    assert nanoseconds / 1e9 > len(kinds[start:]) / 1e5


def test_timing_counts_the_memset_and_changes_no_array(cupy):
    x, y = (cupy.ndarray(np.zeros(9, "float32")) for _ in range(2))
    timing = load().time({"x": x, "y": y}, {"n": 9, "given": 1.0})
    assert timing == (2e-3, 0, "Tesla T4")  # The stand-in takes a millisecond for each call.
    assert not y.host.any()


@pytest.mark.parametrize("n, sets", [(50, 5), (250, 1), (1, 64)])
def test_timing_rotates_buffers_that_would_stay_in_the_cache(cupy, n, sets):
    load().time({name: np.zeros(n, "float32") for name in "xy"}, {"n": n, "given": 1.0})
    launches = [entry[3] for entry in cupy.log if entry[0] == "launch"]
    assert all(len({id(args[position]) for args in launches}) == sets for position in range(3))


def test_the_ceiling_is_the_faster_copy(cupy, monkeypatch):
    blank = Row("case", "", "copy", "copy", 64)
    for ours, note in (2e-3, "the driver's memcpy"), (5e-4, ""):
        monkeypatch.setattr(benchmark, "_judged", lambda *_, t=ours: replace(blank, median=t))
        row = benchmark._ceiling(blank, "float32", "cuda:sm_75")
        assert (row.median, row.note) == (min(ours, 1e-3), note)
    assert {entry for entry in cupy.log if entry[0] != "busy"} == {("copy", 32)}


def test_a_callable_that_wants_device_arrays_gets_them_and_is_timed_by_events(cupy):
    class OnDevice(cupy.ndarray):
        __dlpack__ = None

        def __dlpack_device__(self):
            return 2, 0

        def get(self):
            return self.host

        def copy(self, order):
            return OnDevice(self.host.copy())

    def cumsum(x):
        if not isinstance(x, OnDevice):
            raise TypeError("Argument 'a' has incorrect type")
        cupy.log.append(x)
        return OnDevice(x.host.cumsum())

    cupy.array = OnDevice
    results = kl.compare({"cupy": cumsum}, np.ones(50, "float32"), expected=np.cumsum)
    assert [(row.status, row.median) for row in results.rows] == [("ok", 1e-3)]
    given = [entry for entry in cupy.log if isinstance(entry, OnDevice)]
    assert "Timed on Tesla T4" in str(results) and len(set(map(id, given[2:]))) == 5


def fail(*_, **__):
    raise RuntimeError("CUDA_ERROR_SOMETHING: it went wrong")


def test_a_fault_on_the_gpu_is_an_error_of_ours(cupy):
    executable, cupy.asarray = load(), fail
    with pytest.raises(Error, match="Tesla T4 failed: CUDA_ERROR_SOMETHING"):
        executable.run({name: np.zeros(9, "float32") for name in "xy"}, {"n": 9, "given": 1.0})


@pytest.mark.parametrize("part", ["driver", "compiler"])
def test_a_cupy_that_cannot_work_is_passed_over_with_the_reason(cupy, monkeypatch, part):
    monkeypatch.setattr(
        *((cupy.cuda, "is_available") if part == "driver" else (cupy.cuda, "Module")), fail
    )
    monkeypatch.setattr(cuda, "_driver_version", lambda: 12040)
    with pytest.warns(UserWarning, match="it went wrong.*cuda12") as warned:
        assert kl.compile(np.negative, np.ones(4), target="cuda").target == "cuda:sm_90"
        with pytest.raises(Error, match="it went wrong"):
            runtime.require_device("cuda")
    assert len(warned) == 1


@pytest.mark.parametrize("version, extra", [(12080, "cuda12"), (13000, "cuda13")])
def test_a_driver_without_cupy_is_pointed_out_once(cupy, monkeypatch, version, extra):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(cuda, "_driver_version", lambda: version)
    with pytest.warns(UserWarning, match=extra) as warned:
        assert runtime.default_device(target.cuda()) is None
        with pytest.raises(Error, match=extra):
            runtime.require_device("cuda")
    assert len(warned) == 1


def test_without_a_driver_an_installed_cupy_is_not_asked_for(monkeypatch):
    monkeypatch.setattr(cuda, "_driver_version", lambda: None)
    monkeypatch.setattr(cuda, "installed_version", {"cupy-cuda13x": "14.2"}.get)
    assert "driver" in cuda._unusable("") and "cuda13" not in cuda._unusable("")


def test_the_default_target_without_a_gpu(monkeypatch):
    def default(features, described, dtypes):
        adapter = SimpleNamespace(features=features)
        found = runtime.webgpu.WebGpuDevice("adapter", "driver", described, adapter)
        monkeypatch.setattr(runtime.webgpu, "find", lambda: found)
        return runtime.choose_target(None, dtypes).kind

    monkeypatch.setattr(cuda, "find", lambda: None)
    assert default(set(), target.WEBGPU, ["float32"]) == "webgpu"
    assert default(set(), target.WEBGPU, ["int64"]) == "cuda"
    assert default({"shader-int64"}, target.WEBGPU, ["int64"]) == "webgpu"
    assert default(set(), target.SOFTWARE_WEBGPU, ["float32"]) == "cuda"
    with pytest.raises(Error, match="webgpu"):
        runtime.require_device("webgp")
