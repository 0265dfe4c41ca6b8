"""95% intervals: by a bootstrap over groups for medians and means, and Wilson's for rates over independent trials."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

RESAMPLES = 1000
_CELLS = 2**22  # Resamples times clips held at once.


@functools.lru_cache(2)
def times_drawn(groups: int) -> np.ndarray:
    """How often each resample holds each group, (groups, RESAMPLES). One draw serves every metric and predictor."""
    rng = np.random.RandomState(0)
    draws = (np.bincount(rng.randint(groups, size=groups), minlength=groups) for _ in range(RESAMPLES))
    return np.stack([times.astype(np.uint8) for times in draws], 1)


def resampled_medians(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The median of each resample of whole groups, (RESAMPLES,). The same groups get the same resamples."""
    order = np.argsort(values)
    names, owner = np.unique(groups[order], return_inverse=True)
    ordered, medians = values[order], []
    for times in np.array_split(times_drawn(len(names)), min(RESAMPLES, 1 + RESAMPLES * len(owner) // _CELLS), 1):
        # A resample is the sorted values, each repeated; its median lies where the repeats pass half their total.
        twice_below = 2 * times[owner].cumsum(0, np.int32)
        total = twice_below[-1] // 2
        medians.append((ordered[(twice_below < total).sum(0)] + ordered[(twice_below <= total).sum(0)]) / 2)
    return np.concatenate(medians)


def group_totals(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sum of values (N, ...) in each group, the index of each value's group, and the groups' sizes."""
    _, owner, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    totals = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(totals, owner, values)
    return totals, owner, sizes


def resampled_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Likewise for the means of values (N, ...): (RESAMPLES, ...)."""
    totals, _, sizes = group_totals(values, groups)
    parts = np.array_split(times_drawn(len(sizes)).T, min(RESAMPLES, 1 + RESAMPLES * len(sizes) // _CELLS))
    return np.concatenate([(np.tensordot(times, totals, 1).T / (times @ sizes)).T for times in parts])


def interval(resampled: np.ndarray) -> Any:
    """The middle 95%."""
    return np.percentile(resampled, [2.5, 97.5], axis=0).tolist()


def median_interval(values: np.ndarray, group_of_clip: np.ndarray) -> list[float] | None:
    """NaN values are left out. None if fewer than two groups remain."""
    defined = ~np.isnan(values)
    if len(np.unique(group_of_clip[defined])) < 2:
        return None
    return list(interval(resampled_medians(values[defined], group_of_clip[defined])))


def rates(outcomes: Mapping[str, Sequence[bool]]) -> dict[str, Any]:
    """Each name's fraction, and its bounds under `intervals`."""
    from scipy.stats import binomtest  # Slow to import.

    tests = {name: binomtest(sum(own), len(own)) for name, own in outcomes.items()}
    intervals = {name: list(map(float, test.proportion_ci(method="wilson"))) for name, test in tests.items()}
    return {name: float(test.statistic) for name, test in tests.items()} | {"intervals": intervals}


def shown(found: Mapping[str, Any], name: str) -> str:
    return "{:.1f} [{:.0f}, {:.0f}]".format(*(100 * x for x in (found[name], *found["intervals"][name])))
