"""How much an attention track says about its own clip's motion."""

from __future__ import annotations

import numpy as np

from dreamtraj_jax.data.intervals import group_totals


def _unit(paths: np.ndarray) -> np.ndarray:
    """Paths (N, T, ..., 2), centred and scaled so that their products are correlations. One at rest has none."""
    centred = paths - paths.mean(1, keepdims=True)
    return centred / (np.sqrt(np.square(centred).sum((1, -1), keepdims=True)) + 1e-6)


def references(motion: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """What to correlate each clip's tracks with, (N, 2, T, 2): its own `motion` (N, T, 2), and that of other groups.

    The second is the control. Clips move alike, so a track that merely drifts the usual way correlates with them all.
    """
    own = _unit(motion)
    totals, group, sizes = group_totals(own, groups)
    return np.stack([own, (own.sum(0) - totals[group]) / (len(own) - sizes[group])[:, None, None]], 1)


def correlations(tracks: np.ndarray, against: np.ndarray) -> np.ndarray:
    """Of K centroid tracks (N, T, K, 2) with their `references`: (N, 2, K). The margin is the first less the second."""
    return np.einsum("ntkc,nrtc->nrk", _unit(tracks), against)
