"""Keeps the everyday run short. `pytest --thorough` runs every combination instead.

A test with several `parametrize` marks is a grid, such as 30 functions on 3 back ends. By default
it runs a covering sample: each value of each mark at least once, in combinations that are spread
evenly. A case that is named, or chosen with `-k`, always runs.
"""

from collections import Counter, defaultdict


def covering(items):
    """The items to run, in their order."""
    grids = defaultdict(list)
    for item in items:
        if len(_values(item)) > 1 and not _is_skipped(item):
            grids[item.nodeid.partition("[")[0]].append(item)
    left_out = {item for grid in grids.values() for item in set(grid) - _cover(grid)}
    return [item for item in items if item not in left_out]


def _values(item):
    """Each mark's position, with the id of its value."""
    return list(enumerate(item.callspec._idlist)) if hasattr(item, "callspec") else []


def _is_skipped(item):
    return any(mark.args[0] for mark in item.iter_markers("skipif"))


def _cover(grid):
    """Greedy set cover. Of the cases with the most new values, it takes the least used values."""
    chosen, uses = set(), Counter()

    def merit(item):
        counts = [uses[value] for value in _values(item)]
        return counts.count(0), -sum(counts)

    while merit(best := max(grid, key=merit))[0]:
        chosen.add(best)
        uses.update(_values(best))
    return chosen
