import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kernel_lab as kl
from kernel_lab.bench import recorded_runs
from kernel_lab.support import installation

# Written by version 1 of the format. Every later release must read it, so never regenerate it.
SAMPLE = Path(__file__).with_name("format_1.json")
TEXT = SAMPLE.read_text(encoding="utf-8")


def test_format_1_is_read():
    results = kl.Results.load(SAMPLE)
    assert results.machine.device.name == "Example GPU" and results.sweep == "n"
    first = results.rows[0]
    assert (first.contender, first.size, first.median) == ("kernel_lab", 1000, 0.002)
    assert first.bandwidth == 4e9 and results.rows[1].traffic == 3
    assert results.counts[0].registers == 32 and results.costs[0].seconds == 0.05
    assert "Recorded on 2026-01-02, on Example GPU" in str(results)


def test_saving_gives_the_same_text(tmp_path):
    kl.Results.load(SAMPLE).save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == TEXT
    assert [path.name for path in tmp_path.iterdir()] == ["again.json"]


def test_an_interrupted_save_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "run.json").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        kl.Results.load(SAMPLE).save(tmp_path / "run.json")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"run.json": "old"}


@pytest.mark.parametrize("name", ["absent/run.json", ""])
def test_a_bad_path_is_named(name, tmp_path):
    for act in (kl.Results.load, kl.Results.load(SAMPLE).save):
        with pytest.raises(kl.Error, match=tmp_path.name):
            act(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_saved_again(encoding, tmp_path):
    (tmp_path / "run.json").write_text(TEXT, encoding=encoding, newline="\r\n")
    assert kl.Results.load(tmp_path / "run.json") == kl.Results.load(SAMPLE)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "cut short at line 1"),
        (TEXT[:400], "cut short at line"),
        ("[" * 100_000, "not JSON"),
        ("[1]", "not a file that Results.save"),
        (TEXT.replace('"version": 1', '"version": 2'), "version 2 .* Upgrade"),
        (TEXT.replace('"version": 1', '"version": true'), "version should be a whole number"),
        (TEXT.replace("0.002", "NaN"), r"Expected `float.*rows\[0\].median"),
        (TEXT.replace("0.002", "-1"), r">= 0.*rows\[0\].median"),
        (TEXT.replace("0.002", '"0.002"'), r"got `str`.*rows\[0\].median"),
        (TEXT.replace('"ok"', '"fine"'), r"'fine'.*rows\[0\].status"),
        (TEXT.replace('"median"', '"mean"'), r"rows\[0\].median is missing"),
        (TEXT.replace('"spread"', '"median"'), "'median' appears twice"),
        (TEXT.replace("Example GPU", r"\ud800"), "not JSON text"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(text, cause, tmp_path):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(kl.Error, match=f"run.json: .*{cause}"):
        kl.Results.load(tmp_path / "run.json")


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def is_read(content, folder):
    """False if it is refused."""
    (folder / "fuzzed.json").write_bytes(content)
    try:
        results = kl.Results.load(folder / "fuzzed.json")
    except kl.Error as error:
        assert "fuzzed.json" in str(error)
        return False
    assert str(results).encode() and results._repr_html_()
    results.save(folder / "fuzzed.json")
    assert kl.Results.load(folder / "fuzzed.json") == results
    return True


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)


def fuzz(contents, folder):
    outcomes = set()

    @settings(max_examples=100)
    @given(contents)
    def holds(content):
        outcomes.add(is_read(content, folder))

    holds()
    assert outcomes == {True, False}


def test_fuzzed_values_are_read_or_refused(tmp_path):
    def changed(position, value):
        document = json.loads(TEXT)
        parent, key = list(places(document))[position]
        parent[key] = value
        return json.dumps(document).encode()

    positions = st.integers(0, len(list(places(json.loads(TEXT)))) - 1)
    fuzz(st.builds(changed, positions, values), tmp_path)


def test_fuzzed_bytes_are_read_or_refused(tmp_path):
    def changed(start, cut, new):
        return TEXT.encode()[:start] + new + TEXT.encode()[start + cut :]

    edits = st.integers(0, len(TEXT)), st.integers(0, 8), st.binary(max_size=4)
    fuzz(st.builds(changed, *edits), tmp_path)


def test_names_stay_text_in_a_table():
    results = kl.Results.load(SAMPLE)
    results = replace(results, rows=(replace(results.rows[0], contender="<b>a|b</b>"),))
    assert "<b>" not in results._repr_html_() and r"<b>a\|b</b>" in str(results)


def test_the_performance_page_shows_a_recorded_run():
    page = (installation.ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
    runs = recorded_runs().values()
    assert any(str(run) in page for run in runs)
    assert not [row for run in runs for row in run.rows if row.status == "wrong"]


def test_a_low_bandwidth_keeps_two_digits():
    results = kl.Results.load(SAMPLE)
    slow = replace(results.rows[0], floor_bytes=2468)
    assert "| 0.0012 " in str(replace(results, rows=(slow,)))
