"""Medians and means over clips, with their intervals."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dreamtraj_jax.data.intervals import median_interval
from dreamtraj_jax.evaluation.metrics import clip_errors, own_errors

Errors = Mapping[str, np.ndarray]  # Each metric, for each clip.

BEST_OF_K = ("ade_cm", "fde_cm", "rot_deg")


def averages(errors: Errors) -> dict[str, Any]:
    """The medians, with the means under `means`."""
    # Only depth_corr may be undefined. A NaN elsewhere stays, so that no clip drops out of a figure unseen.
    defined = {name: values[~np.isnan(values)] if name == "depth_corr" else values for name, values in errors.items()}
    medians, means = (
        {name: float(average(values.astype(float))) if len(values) else None for name, values in defined.items()}
        for average in (np.median, np.mean)
    )
    return medians | {"means": means, "clips": len(errors["ade_cm"])}


def summarise(errors: Errors, groups: np.ndarray) -> dict[str, Any]:
    """One predictor's part of metrics.json."""
    groups = np.unique(groups, return_inverse=True)[1]
    return averages(errors) | {
        "groups": int(groups.max()) + 1,
        "depth_corr_undefined": int(np.isnan(errors["depth_corr"]).sum()),
        "intervals": {name: median_interval(values, groups) for name, values in errors.items()},
    }


def breakdown(errors: Errors, labels: Sequence[str] | np.ndarray) -> dict[str, Any]:
    """`averages` for each label, the commonest first."""
    names, owner, counts = np.unique(labels, return_inverse=True, return_counts=True)
    rows = np.split(np.argsort(owner, kind="stable"), counts.cumsum()[:-1])
    return {
        str(names[label]): averages({name: values[rows[label]] for name, values in errors.items()})
        for label in np.argsort(-counts, kind="stable")
    }


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Scores predictors on one set of clips."""

    true: np.ndarray  # (N, T, 4, 4)
    groups: np.ndarray
    symmetry_axis: np.ndarray | None = None
    context: int = 0  # How many of the first poses are not scored.
    in_camera: np.ndarray | bool = True  # Elsewhere z is no depth.

    def errors(self, predicted: np.ndarray, samples: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """With `samples` (N, K, T, 4, 4), also the least of their errors, for each metric apart."""
        errors = clip_errors(predicted, self.true, self.symmetry_axis, self.context)
        errors["depth_corr"] = np.where(self.in_camera, errors["depth_corr"], np.nan)
        errors |= own_errors(predicted, self.true, self.context)
        if samples is not None:
            each = [clip_errors(sample, self.true, None, self.context) for sample in samples.swapaxes(0, 1)]
            errors |= {f"best_of_k_{name}": np.min([own[name] for own in each], 0) for name in BEST_OF_K}
        return errors

    def summary(self, predicted: np.ndarray, only: np.ndarray | slice = slice(None)) -> dict[str, Any]:
        """Over all clips, or `only` some."""
        return summarise({name: values[only] for name, values in self.errors(predicted).items()}, self.groups[only])
