"""Medians over clips, with bootstrap intervals over groups."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dreamtraj_jax.evaluation.metrics import clip_errors

RESAMPLES = 1000
_CELLS = 2**22  # Resamples times clips held at once.


@functools.lru_cache(2)
def _times_drawn(groups: int) -> np.ndarray:
    """How often each resample holds each group, (groups, RESAMPLES). One draw serves every metric and predictor."""
    rng = np.random.RandomState(0)
    draws = (np.bincount(rng.randint(groups, size=groups), minlength=groups) for _ in range(RESAMPLES))
    return np.stack([times.astype(np.uint8) for times in draws], 1)


def median_interval(values: np.ndarray, group_of_clip: np.ndarray) -> list[float] | None:
    """The 95% percentile interval of the median when whole groups are drawn with replacement.

    NaN values are left out. None if fewer than two groups remain.
    """
    defined = ~np.isnan(values)
    order = np.argsort(values[defined])
    names, owner = np.unique(group_of_clip[defined][order], return_inverse=True)
    ordered, count = values[defined][order], len(names)
    if count < 2:
        return None
    medians = []
    for times_drawn in np.array_split(_times_drawn(count), min(RESAMPLES, 1 + RESAMPLES * len(owner) // _CELLS), 1):
        # A resample is the sorted values, each repeated; its median lies where the repeats pass half their total.
        twice_below = 2 * times_drawn[owner].cumsum(0, np.int32)
        total = twice_below[-1] // 2
        medians.append((ordered[(twice_below < total).sum(0)] + ordered[(twice_below <= total).sum(0)]) / 2)
    return np.percentile(np.concatenate(medians), [2.5, 97.5]).tolist()


class Scorer:
    """Scores predictors on one set of clips: true poses (N, T, 4, 4), groups (N,) and optional symmetry axes (N, 3)."""

    def __init__(
        self, true: np.ndarray, groups: Sequence[str] | np.ndarray, symmetry_axis: np.ndarray | None = None
    ) -> None:
        self._true, self._axes = true, symmetry_axis
        self._groups = np.unique(groups, return_inverse=True)[1]

    def summary(self, predicted: np.ndarray, only: np.ndarray | slice = slice(None)) -> dict[str, Any]:
        """One predictor's part of metrics.json, over all clips or `only` some."""
        errors = {name: values[only] for name, values in clip_errors(predicted, self._true, self._axes).items()}
        groups = self._groups[only]
        # Only depth_corr may be undefined. A NaN elsewhere stays, so that no clip drops out of a median unseen.
        defined = errors | {"depth_corr": errors["depth_corr"][~np.isnan(errors["depth_corr"])]}
        return {
            **{name: float(np.median(values)) if len(values) else None for name, values in defined.items()},
            "clips": len(groups),
            "groups": len(np.unique(groups)),
            "depth_corr_undefined": len(groups) - len(defined["depth_corr"]),
            "intervals": {name: median_interval(values, groups) for name, values in errors.items()},
        }
