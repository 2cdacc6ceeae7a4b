"""The data and notebooks that come with kernel_lab."""

from __future__ import annotations

from pathlib import Path

from kernel_lab.bench.results import Results

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the two folders inside the package. A checkout has them beside it.
IS_CHECKOUT = not (_PACKAGE / "data").is_dir()
ROOT = _PACKAGE.parent if IS_CHECKOUT else _PACKAGE
DATA = ROOT / "data"
NOTEBOOKS = ROOT / "notebooks"


def recorded_runs() -> dict[str, Results]:
    """Each run of the standard suite that is kept in `data/runs`, by the name of its file."""
    return {path.stem: Results.load(path) for path in sorted((DATA / "runs").glob("*.json"))}
