"""Comparisons, their results, and the standard suite."""

from kernel_lab.bench.comparison import compare
from kernel_lab.bench.results import Results, recorded_runs
from kernel_lab.bench.tune import tune
