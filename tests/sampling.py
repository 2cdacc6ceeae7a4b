"""Keeps the everyday run short. `pytest --thorough` runs every combination instead.

A test with several `parametrize` marks is a grid, such as 30 functions on 3 back ends. By default
it runs a covering sample: each value of each mark at least once. A test whose cases are slow and
alike can ask for fewer still, with `@pytest.mark.sample(count)`. A case that is named, or chosen
with `-k`, always runs.
"""

import math
from collections import Counter, defaultdict


def covering(items):
    """The items to run, in their order."""
    tests = defaultdict(list)
    for item in items:
        if not _is_skipped(item):
            tests[item.nodeid.partition("[")[0]].append(item)
    left_out = {item for cases in tests.values() for item in set(cases) - set(_sample(cases))}
    return [item for item in items if item not in left_out]


def _sample(cases):
    if len(_values(cases[0])) > 1:
        cases = _cover(cases)
    if mark := cases[0].get_closest_marker("sample"):
        return cases[:: math.ceil(len(cases) / mark.args[0])]
    return cases


def _values(item):
    """Each mark's position, with the id of its value."""
    return list(enumerate(item.callspec._idlist)) if hasattr(item, "callspec") else []


def _is_skipped(item):
    return any(mark.args[0] for mark in item.iter_markers("skipif"))


def _cover(grid):
    """Greedy set cover. Of the cases with the most new values, it takes the least used values."""
    chosen, uses = [], Counter()

    def merit(item):
        counts = [uses[value] for value in _values(item)]
        return counts.count(0), -sum(counts)

    while merit(best := max(grid, key=merit))[0]:
        chosen.append(best)
        uses.update(_values(best))
    return chosen
