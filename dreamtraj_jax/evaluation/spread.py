"""A best estimate from several samples, and how far from it the truth may lie.

The spread at each token is a radius, for displacement and for rotation, that is to hold the truth 90% of the time.
It starts as the radius that holds 90% of the samples. A Reader is surer than it should be about clips that it has not
seen, so that radius is multiplied by a factor measured on held-out clips: split conformal prediction.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dreamtraj_jax.geometry import so3
from dreamtraj_jax.geometry.tokens import decode, motion

COVERAGE = 0.9
FEWEST_CLIPS = 20  # To calibrate on.


class Estimate(NamedTuple):
    poses: np.ndarray  # (N, T, 4, 4)
    samples: np.ndarray  # (N, K, T, 4, 4)
    radii: np.ndarray  # (N, T, 2): length, and degrees.


@jax.jit
def distances(a: Array, b: Array) -> Array:
    """Between the displacements, and in degrees between the rotations, of poses (..., T, 4, 4): (..., T, 2)."""
    (d_a, q_a), (d_b, q_b) = motion(a), motion(b)
    return jnp.stack([jnp.linalg.norm(d_a - d_b, axis=-1), jnp.degrees(so3.geodesic(q_a, q_b))], -1)


def estimate(draws: np.ndarray, first: np.ndarray, intrinsics: np.ndarray, size: np.ndarray) -> Estimate:
    """From samples of tokens (N, K, T, 9), and each clip's first pose and camera. The radii are not yet calibrated."""
    poses = np.asarray(decode(draws.mean(1), first, intrinsics, size))
    samples = np.asarray(decode(draws, first[:, None], intrinsics[:, None], size[:, None]))
    return Estimate(poses, samples, np.quantile(np.asarray(distances(samples, poses[:, None])), COVERAGE, axis=1))


def error_ratios(found: Estimate, true: np.ndarray) -> np.ndarray:
    """Each error over its radius, (N, T, 2). The first token has neither."""
    ratios = np.asarray(distances(found.poses, true)) / np.maximum(found.radii, 1e-9)
    ratios[:, 0] = 0
    return ratios


def calibration(ratios: np.ndarray) -> list[list[float]]:
    """The factors (T, 2) that make the radii hold a new clip's error with at least the stated chance."""
    return np.sort(ratios, 0)[math.ceil((len(ratios) + 1) * COVERAGE) - 1].astype(float).round(4).tolist()
