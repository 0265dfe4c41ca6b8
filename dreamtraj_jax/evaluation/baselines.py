"""Simple predictors to set a model beside. Poses are (N, T, 4, 4). Those that learn do so from the other folds."""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.files import digest
from dreamtraj_jax.data.poses import rigid
from dreamtraj_jax.geometry import so3
from dreamtraj_jax.geometry.tokens import apply_motion, motion

DESCRIPTIONS = {
    "static": "predicts no motion.",
    "mean": "is the mean trajectory of the other folds.",
    "instruction_only": "is the same Reader, trained the same way, with no image features.",
    "nearest_instruction": "copies the motion of the clip in another fold whose instruction is most alike.",
    "constant_velocity_true_context": "carries on the last step of the true context poses.",
    "nearest_true_context": "carries on the true context poses as the clip in another fold with the nearest ones does.",
    "ridge_true_context": "is a ridge regression on the true context poses and the instruction's words.",
    "ridge_true_depth_and_first_pose": "is a ridge regression on the true first pose, the depth map and the words.",
}
_WORD_BINS, _CHUNK = 512, 1024
_PENALTIES = np.geomspace(1e-3, 1e5, 17)
_MOST_CANDIDATES = 20_000


def static(true: np.ndarray) -> np.ndarray:
    return np.broadcast_to(true[:, :1], true.shape)


@jax.jit
def _mean_of_others(true: Array, fold: Array, trains: Array) -> Array:
    weights = trains / trains.sum(1, keepdims=True)
    displacement, rotation = (jnp.tensordot(weights, part, 1, precision="highest") for part in motion(true))
    return apply_motion(displacement[fold], so3.nearest(rotation)[fold], true[:, 0])


def fold_mean(true: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """The mean displacement and the chordal mean rotation."""
    return np.asarray(_mean_of_others(true, fold, fold != np.arange(fold.max() + 1)[:, None]))


def word_features(instructions: Sequence[str]) -> np.ndarray:
    """Unit vectors of hashed words and pairs of words, (N, bins). Nothing is fitted, so nothing can leak."""
    counts = np.zeros((len(instructions), _WORD_BINS), "f")
    for row, text in zip(counts, instructions, strict=True):
        words = re.findall(r"\w+", text.lower())
        row[
            [zlib.crc32(" ".join(words[i : i + n]).encode()) % _WORD_BINS for n in (1, 2) for i in range(len(words))]
        ] = 1
    return counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1)


def motion_features(poses: np.ndarray) -> np.ndarray:
    """Displacements and rotation vectors after the first pose, (N, 6 (T - 1)). A radian counts as 10 cm."""
    displacement, rotation = (np.asarray(part[:, 1:], float) for part in motion(poses))
    turns = Rotation.from_matrix(rotation.reshape(-1, 3, 3)).as_rotvec().reshape(displacement.shape)
    return np.concatenate([displacement, 0.1 * turns], -1).reshape(len(poses), -1)


def _after(true: np.ndarray, known: int, later: np.ndarray) -> np.ndarray:
    """The first `known` true poses, then the `motion_features` that carry on from the last of them."""
    shift, turn = np.split(later.reshape(len(true), -1, 6), 2, -1)
    turns = Rotation.from_rotvec(10 * turn.reshape(-1, 3)).as_matrix().reshape(*turn.shape, 3)
    last = true[:, known - 1, None]
    return np.concatenate([true[:, :known], rigid(turns @ last[..., :3, :3], last[..., :3, 3] + shift)], 1)


def constant_velocity(true: np.ndarray, known: int) -> np.ndarray:
    step = motion_features(true[:, known - 2 : known])
    return _after(true, known, step[:, None] * np.arange(1, true.shape[1] - known + 1)[:, None])


def nearest(true: np.ndarray, fold: np.ndarray, features: np.ndarray, known: int = 1) -> np.ndarray:
    """By the Euclidean distance between `features` (N, D). Of equals, the first is taken."""
    keys = np.array([digest(row, own) for row, own in zip(features, fold, strict=True)])
    _, distinct, owner = np.unique(keys, return_index=True, return_inverse=True)
    among = np.sort(distinct)
    if len(among) > _MOST_CANDIDATES:  # So that the time is not quadratic. Each fold keeps its share.
        share = -(-len(among) // _MOST_CANDIDATES)
        among = np.sort(np.concatenate([among[fold[among] == own][::share] for own in np.unique(fold)]))
    candidates, chosen = features[among], []
    lengths = np.square(candidates).sum(1)
    for rows in np.array_split(distinct, -(-len(distinct) // _CHUNK)):
        distances = (lengths - 2 * features[rows] @ candidates.T).round(6 if features.dtype == "f" else 14)
        chosen.append(among[np.where(fold[rows, None] == fold[among], np.inf, distances).argmin(1)])
    return _after(true, known, motion_features(true[:, known - 1 :])[np.concatenate(chosen)[owner]])


def ridge(true: np.ndarray, fold: np.ndarray, numbers: np.ndarray, words: np.ndarray, known: int = 1) -> np.ndarray:
    """`numbers` (N, D) are standardised. Each fold's penalty is chosen on its training clips, by generalised
    cross-validation."""
    targets = motion_features(true[:, known - 1 :])
    predicted = np.empty_like(targets)
    for trains in (fold != own for own in np.unique(fold)):
        deviation = numbers[trains].std(0)
        features = np.hstack([numbers / np.where(deviation > 1e-9, deviation, np.inf), words])
        features, mean = features - features[trains].mean(0), targets[trains].mean(0)
        x, y = features[trains], targets[trains] - mean
        powers, axes = np.linalg.eigh(x.T @ x)
        along, inverses = axes.T @ (x.T @ y), 1 / (powers + _PENALTIES[:, None])
        left = np.square(y).sum() - (inverses * (2 - powers * inverses)) @ np.square(along).sum(1)
        freedom = np.maximum(len(x) - 1 - (powers * inverses).sum(1), 1e-9)
        best = inverses[(np.maximum(left, 0) / freedom**2).argmin()]
        predicted[~trains] = features[~trains] @ (axes @ (best[:, None] * along)) + mean
    return _after(true, known, predicted)
