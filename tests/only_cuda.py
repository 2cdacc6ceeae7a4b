"""A pytest plugin that keeps the tests for an NVIDIA GPU. `kernel-lab bench --tests` loads it."""

import re


def pytest_ignore_collect(collection_path):
    """Other files are not even imported, because they may need more than pytest."""
    if collection_path.match("test_*.py"):
        text = collection_path.read_text(encoding="utf-8")
        if (
            not re.search(
                r"\b(needs_cuda|everywhere|on_cuda|on_every_back_end|in_every_place)\b", text
            )
            or "hypothesis" in text
        ):
            return True
    return collection_path.name in ("browser", "fuzz") or None


def pytest_configure(config):
    config.option.thorough = True


def pytest_collection_modifyitems(items):
    from helpers import needs_cuda

    items[:] = [item for item in items if needs_cuda.mark in item.iter_markers()]
