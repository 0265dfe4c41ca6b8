"""The pinhole camera. Intrinsics are (..., 4): fx, fy, cx, cy in pixels."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array


def project(points: Array, intrinsics: Array) -> Array:
    """Camera-frame points (..., 3) to pixels (..., 2), as (x, y)."""
    return points[..., :2] / points[..., 2:] * intrinsics[..., :2] + intrinsics[..., 2:]


def unproject(pixels: Array, depth: Array, intrinsics: Array) -> Array:
    """Pixels (..., 2) at depths z (...) to camera-frame points (..., 3)."""
    rays = (pixels - intrinsics[..., 2:]) / intrinsics[..., :2]
    return jnp.concatenate([rays, jnp.ones_like(rays[..., :1])], -1) * depth[..., None]
