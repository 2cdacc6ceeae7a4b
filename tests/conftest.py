"""Hypothesis profiles: `quick` by default, and `pytest tests/fuzz --hypothesis-profile=long`."""

import importlib.util

# The GPU test command runs without hypothesis.
if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    _common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    settings.register_profile("quick", max_examples=12, derandomize=True, **_common)
    settings.register_profile("long", max_examples=300, derandomize=False, **_common)
    settings.load_profile("quick")
