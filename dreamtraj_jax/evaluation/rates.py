"""Success rates over independent trials, with Wilson's 95% intervals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from scipy.stats import binomtest


def rates(outcomes: Mapping[str, Sequence[bool]]) -> dict[str, Any]:
    """Each name's fraction, and its bounds under `intervals`."""
    tests = {name: binomtest(sum(own), len(own)) for name, own in outcomes.items()}
    intervals = {name: list(map(float, test.proportion_ci(method="wilson"))) for name, test in tests.items()}
    return {name: float(test.statistic) for name, test in tests.items()} | {"intervals": intervals}


def shown(found: Mapping[str, Any], name: str) -> str:
    return "{:.1f} [{:.0f}, {:.0f}]".format(*(100 * x for x in (found[name], *found["intervals"][name])))
