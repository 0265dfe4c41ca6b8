"""How much an attention track says about its own clip's motion."""

from __future__ import annotations

import numpy as np


def margin(tracks: np.ndarray, motion: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each track's mean correlation with its own clip's motion, less that with the motion of other groups' clips.

    `tracks` (N, T, K, 2) are K centroid tracks and `motion` (N, T, 2) is the true change of pixel. The control matters:
    clips move alike, so a track that merely drifts the usual way correlates with all of them. Returns (K,).
    """

    def unit(paths: np.ndarray) -> np.ndarray:
        centred = paths - paths.mean(1, keepdims=True)
        return centred / (np.sqrt(np.square(centred).sum((1, -1), keepdims=True)) + 1e-6)

    tracks, motion = unit(tracks), unit(motion)
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    totals = np.zeros((len(sizes), *motion.shape[1:]))
    np.add.at(totals, group, motion)
    others = (motion.sum(0) - totals[group]) / (len(motion) - sizes[group])[:, None, None]
    return np.einsum("ntkc,ntc->k", tracks, motion - others) / len(motion)
