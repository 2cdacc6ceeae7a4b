import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import needs_webgpu

import kernel_lab as kl
from kernel_lab import cli, runtime
from kernel_lab.bench import trials, workloads
from kernel_lab.cli import lab
from kernel_lab.passes.context import BASELINES, STRATEGIES
from kernel_lab.runtime import toolkit
from kernel_lab.runtime.webgpu_executable import WebGpuExecutable
from kernel_lab.support import installation

SAMPLE = Path(__file__).parent.parent / "bench" / "format_1.json"


@pytest.mark.parametrize("flag, words", [("--help", "doctor"), ("--version", "kernel-lab 0.")])
def test_help_and_version(flag, words):
    command = [sys.executable, "-m", "kernel_lab", flag]
    assert words in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("words", [["docter"], ["bench", "--scale", "0"], ["bench", "--fast"]])
def test_a_mistake_is_refused(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(words)
    assert "error" in capsys.readouterr().err


def test_the_tour_opens_with_only_the_users_own_options(tmp_path, monkeypatch):
    from jupyterlab.labapp import LabApp

    calls = []
    monkeypatch.setattr(LabApp, "launch_instance", calls.append)
    assert cli.main(["--port", "8899", "--folder", str(tmp_path)]) == 0
    tour = "--LabApp.default_url=/lab/tree/01_tour.ipynb"
    assert calls == [[f"--ServerApp.root_dir={tmp_path}", tour, "--port", "8899"]]
    assert (tmp_path / lab.TOUR).read_bytes() == (installation.NOTEBOOKS / lab.TOUR).read_bytes()


def test_an_upgrade_refreshes_notebooks_but_never_a_changed_one(tmp_path):
    source, folder = tmp_path / "source", tmp_path / "work" / "here"
    source.mkdir()

    def release(text):
        for name in "abc":
            (source / f"{name}.ipynb").write_text(f"{text} {name}")
        return lab.copy_notebooks(source, folder)

    assert release("old") == []
    (folder / "a.ipynb").write_text("mine")
    (folder / "c.ipynb").unlink()
    assert release("new") == release("new") == ["a.ipynb"]
    assert [(folder / f"{n}.ipynb").read_text() for n in "abc"] == ["mine", "new b", "new c"]


def test_doctor_says_what_adds_each_missing_part():
    code = (
        "import sys; sys.modules.update(wgpu=None, cupy=None, cuda=None)\n"
        "from kernel_lab.cli import main; sys.exit(main(['doctor']))"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    parts = said.stdout.replace("\n" + " " * 20, " ").splitlines()
    for name in ("CUDA", "WebGPU", "NVRTC"):
        (line,) = [line for line in parts if line.startswith(name)]
        assert "missing" in line and "install" in line.lower()


@needs_webgpu
def test_doctor_runs_a_kernel_and_sees_a_wrong_answer(monkeypatch, capsys):
    assert cli.main(["doctor"]) == 0 and "with the right answer" in capsys.readouterr().out
    monkeypatch.setattr(WebGpuExecutable, "run", lambda _, arrays, __: arrays["out"].fill(0))
    assert cli.main(["doctor"]) == 1 and "BROKEN" in capsys.readouterr().out


@needs_webgpu
def test_the_sanitizers_cases_are_right():
    ran = " ".join(trials.every_strategy("webgpu"))
    assert all(name in ran for name in (*BASELINES, "two_pass", "forward", "backward"))
    assert {case[0] for case in trials.STRATEGIES} == {*STRATEGIES, *BASELINES}


@pytest.mark.skipif(sys.platform == "win32", reason="its stand-in is a shell script")
def test_each_of_the_sanitizers_tools_leaves_a_log(tmp_path, monkeypatch, capsys):
    tool = tmp_path / "compute-sanitizer"
    tool.write_text('#!/bin/sh\necho "$@"\ntest "$1" != --tool=racecheck\n')
    tool.chmod(0o755)
    monkeypatch.setattr(runtime, "require_device", lambda kind: None)
    monkeypatch.setattr(toolkit, "program", lambda name: None)
    assert cli.main(["bench", "--sanitize", "--out", str(tmp_path)]) == 1
    assert "compute-sanitizer is missing" in capsys.readouterr().err
    monkeypatch.setattr(toolkit, "program", lambda name: str(tmp_path / name))
    assert cli.main(["bench", "--sanitize", "--out", str(tmp_path)]) == 1
    verdicts = [line.partition(",")[0] for line in capsys.readouterr().out.splitlines()]
    assert verdicts == ["memcheck: clean", "racecheck: FAILED", "synccheck: clean"]
    assert trials.__name__ in (tmp_path / "synccheck.log").read_text()


@needs_webgpu
def test_bench_writes_one_file_named_after_the_device(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(workloads, "SCANS", {"small": ((100, 40), 0, "float16")})
    for others in "ropes", "model_kernels":
        monkeypatch.setattr(workloads, others, lambda scale: ())
    assert cli.main(["bench", "--only", "scans", "counts", "--out", str(tmp_path)]) == 0
    (path,) = tmp_path.iterdir()
    results = kl.Results.load(path)
    assert path.name.startswith(results.machine.device.name.lower().split()[0])
    timed = {row.contender for row in results.rows if row.median}
    assert {"kernel_lab", "serial", "transpose", "naive_transpose", "copy"} <= timed
    assert results.counts[0].launches == 1 and "vs transpose" in capsys.readouterr().out


def test_the_gpu_tests_need_nothing_but_pytest_and_xdist():
    absent = "wgpu hypothesis matplotlib nbclient playwright anywidget ipywidgets graphviz cuda"
    code = (
        f"import sys, pytest; sys.modules.update(dict.fromkeys({absent.split()}))\n"
        "sys.exit(pytest.main(['-p', 'xdist', '-p', 'tests.only_cuda', '--collect-only', '-v']))"
    )
    options = {
        "cwd": installation.ROOT,
        "env": os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    }
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "test_cupy_is_given_device_arrays" in done.stdout and "test_refusals" not in done.stdout


def test_tables_go_into_a_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("above\n<!-- tables -->\nstale\n<!-- end of tables -->\nbelow\n")
    cli.main(["bench", "--show", str(SAMPLE), "--into", str(page)])
    tables = f"<!-- tables -->\n\n{kl.Results.load(SAMPLE)}\n\n<!-- end of tables -->"
    assert page.read_text(encoding="utf-8") == f"above\n{tables}\nbelow\n"


def test_a_bad_path_is_refused_before_anything_runs(tmp_path, capsys):
    assert cli.main(["bench", "--out", str(tmp_path / "absent" / "run.json")]) == 1
    assert "absent" in capsys.readouterr().err


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Starts an installed copy in a folder, and gives JupyterLab's root and its first page."""
    from jupyterlab.labapp import LabApp

    def start(where, *words):
        calls = []
        monkeypatch.setattr(LabApp, "launch_instance", calls.append)
        monkeypatch.chdir(where)
        cli.main(words)
        return calls and [word.partition("=")[2] for word in calls[0][:2]]

    monkeypatch.setattr(installation, "IS_CHECKOUT", False)
    return start


def test_inside_its_own_folder_no_second_copy_is_made(opened, tmp_path, capsys):
    folder = tmp_path / lab.WORKING_FOLDER
    tour = [str(folder), "/lab/tree/01_tour.ipynb"]
    assert opened(tmp_path) == tour
    (folder / lab.TOUR).write_text("mine")
    (folder / "drafts").mkdir()
    assert opened(folder) == opened(folder / "drafts") == tour
    assert [path.read_text() for path in tmp_path.rglob(lab.TOUR)] == ["mine"]
    assert f"Your notebooks are in {folder}" in capsys.readouterr().out


def test_a_named_notebook_opens(opened, tmp_path, capsys):
    for name in "here", "there":
        (tmp_path / name).mkdir()
    (tmp_path / "here" / "my #1.ipynb").write_text("{}")
    mine = [str(tmp_path / "here"), "/lab/tree/my%20%231.ipynb"]
    assert opened(tmp_path / "here", "my #1.ipynb") == mine
    assert opened(tmp_path / "there", "--no-browser", "../here/my #1.ipynb") == mine
    assert (
        not opened(tmp_path, "typo.ipynb") and "no notebook typo.ipynb" in capsys.readouterr().err
    )
    assert not list(tmp_path.rglob(lab.TOUR))
    course = [str(tmp_path / lab.WORKING_FOLDER), "/lab/tree/02_scans.ipynb"]
    assert opened(tmp_path, "02_scans.ipynb") == course
