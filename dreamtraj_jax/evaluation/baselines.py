"""Predictors that look at neither image nor instruction. Poses are (N, T, 4, 4)."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dreamtraj_jax.geometry import so3
from dreamtraj_jax.geometry.tokens import apply_motion, motion


def static(true: np.ndarray) -> np.ndarray:
    """Every object stays at its first pose."""
    return np.broadcast_to(true[:, :1], true.shape)


@jax.jit
def _mean_of_others(true: Array, fold: Array, trains: Array) -> Array:
    weights = trains / trains.sum(1, keepdims=True)
    displacement, rotation = (jnp.tensordot(weights, part, 1, precision="highest") for part in motion(true))
    return apply_motion(displacement[fold], so3.nearest(rotation)[fold], true[:, 0])


def fold_mean(true: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Every object follows the mean displacement and chordal mean rotation of the other folds' clips."""
    return np.asarray(_mean_of_others(true, fold, fold != np.arange(fold.max() + 1)[:, None]))
