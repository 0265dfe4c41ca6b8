"""The error of each clip. docs/metrics.md gives the definitions."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dreamtraj_jax.data import plugins
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.geometry import so3
from dreamtraj_jax.geometry.tokens import apply_motion, motion

METRICS = ("ade_cm", "fde_cm", "rot_deg", "final_rot_deg", "depth_corr", "symmetric_rot_deg")
OWN = "own_"
_FLAT = 1e-6  # Root mean square of a detrended log depth; float32 rounding alone reaches 1e-7.
_CHUNK = 4096  # Clips scored at a time.


def _depth_wiggle(poses: Array) -> Array:
    """The log-depth ratio less its straight-line trend, scaled to a mean square of one; NaN where flat."""
    z = poses[..., 2, 3]
    series = jnp.log1p((z - z[..., :1]) / z[..., :1])
    time = jnp.linspace(-1, 1, z.shape[-1])
    slope = (series * time).sum(-1, keepdims=True) / jnp.square(time).sum()
    residual = series - series.mean(-1, keepdims=True) - slope * time
    size = jnp.sqrt(jnp.square(residual).mean(-1, keepdims=True))
    return jnp.where(size > _FLAT, residual / size, jnp.nan)


@functools.partial(jax.jit, static_argnums=3)
def _errors(predicted: Array, true: Array, symmetry_axis: Array, context: int) -> tuple[Array, ...]:
    d_hat, q_hat, d, q = (part[:, context:] for poses in (predicted, true) for part in motion(poses))
    wiggles = _depth_wiggle(predicted[:, context:]) * _depth_wiggle(true[:, context:])
    distance = 100 * jnp.linalg.norm(d_hat - d, axis=-1)
    angle = jnp.degrees(so3.geodesic(q_hat, q))
    # For a symmetric object, all that can be wrong is where its axis points.
    axis = so3.rotate(true[..., :1, :3, :3], symmetry_axis[..., None, :])
    a, b = so3.rotate(q_hat, axis), so3.rotate(q, axis)
    tilt = jnp.degrees(jnp.arctan2(jnp.linalg.norm(jnp.cross(a, b), axis=-1), (a * b).sum(-1)))
    return (
        distance.mean(-1),
        distance[..., -1],
        angle.mean(-1),
        angle[..., -1],
        jnp.minimum(jnp.abs(wiggles.mean(-1)), 1.0),
        jnp.where(symmetry_axis.any(-1), tilt.mean(-1), angle.mean(-1)),
    )


def clip_errors(
    predicted: np.ndarray, true: np.ndarray, symmetry_axis: np.ndarray | None = None, context: int = 0
) -> dict[str, np.ndarray]:
    """Each of `METRICS` for each clip, (N,), from poses (N, T, 4, 4) and optional symmetry axes (N, 3).

    The first `context` poses are not scored, though motion is still measured from the first.
    """
    if predicted.shape != true.shape or true.ndim != 4:
        raise ValueError(f"predicted {predicted.shape} and true {true.shape} must both be (N, T, 4, 4)")
    axes = np.zeros((len(true), 3)) if symmetry_axis is None else symmetry_axis
    parts = [
        _errors(*(x[i : i + _CHUNK] for x in (predicted, true, axes)), context) for i in range(0, len(true), _CHUNK)
    ]
    return {name: np.concatenate(column) for name, column in zip(METRICS, zip(*parts, strict=True), strict=True)}


def own_errors(predicted: np.ndarray, true: np.ndarray, context: int) -> dict[str, np.ndarray]:
    """The users' own metrics, named `own_NAME`. Each gets both tracks from the true first pose, less the `context`."""
    found = {}
    for name, path in plugins.files("metrics").items():
        tracks = np.array([apply_motion(*motion(predicted), true[:, 0]), true], float)[:, :, context:]
        values = np.asarray(plugins.load("metrics", name, ["measure"]).measure(*tracks), float)
        if values.shape != (len(true),) or not np.isfinite(values).all():
            raise InputError(f"{path}: measure must give a finite number for each of the {len(true)} clips")
        found[OWN + name] = values
    return found
