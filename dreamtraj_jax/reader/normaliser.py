"""PCA and scaling, fitted on training clips alone."""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dreamtraj_jax.geometry.tokens import AT_REST

_SPARE_DIRECTIONS = 32
_POWER_STEPS = 8
_matmul = functools.partial(jnp.matmul, precision="highest")


class Features(NamedTuple):
    """Raw readouts of N clips."""

    motion: Array  # (N, T, M)
    hidden: Array  # (N, T, H)
    text: Array  # (N, E)


class Normaliser(NamedTuple):
    """Means are taken for each frame, since every clip shares the backbone's noise and that differs by frame."""

    motion_mean: Array  # (T, M)
    motion_scale: Array  # (M,)
    hidden_mean: Array  # (T, H)
    projection: Array  # (H, components)
    text_mean: Array  # (E,)
    text_scale: Array  # (E,)
    token_scale: Array  # (9,)

    def inputs(self, features: Features) -> tuple[Array, Array]:
        """The Reader's context (N, T, M + components) and instruction (N, E)."""
        motion = (features.motion - self.motion_mean) * self.motion_scale
        scene = _matmul(features.hidden - self.hidden_mean, self.projection)
        return jnp.concatenate([motion, scene], -1), (features.text - self.text_mean) * self.text_scale

    def normalise(self, tokens: Array) -> Array:
        return (tokens - jnp.array(AT_REST)) / self.token_scale

    def to_raw(self, tokens: Array) -> Array:
        return tokens * self.token_scale + jnp.array(AT_REST)


def _standardise(values: Array, trains: Array) -> tuple[Array, Array, Array]:
    """The training rows' mean, each channel's inverse deviation, and the standard scores with other rows zeroed."""
    keep = trains.reshape(-1, *[1] * (values.ndim - 1))
    mean = jnp.where(keep, values, 0).sum(0) / trains.sum()
    centred = jnp.where(keep, values - mean, 0)
    deviation = jnp.sqrt(jnp.square(centred).sum(0).reshape(-1, values.shape[-1]).mean(0) / trains.sum())
    # A channel that is constant in training taught nothing; scaling up its rounding error would swamp the rest.
    varies = deviation > 1e-5 * jnp.abs(mean).reshape(-1, values.shape[-1]).max(0) + 1e-12
    scale = jnp.where(varies, 1 / deviation, 0)
    return mean, scale, centred * scale


def principal_axes(rows: Array, count: int) -> tuple[Array, Array]:
    """The leading `count` eigenvalues and eigenvectors (H, count) of rowsᵀ rows, by subspace iteration.

    The H x H covariance is never formed: for Wan2.2, H is 15,360. Directions beyond H are zero.
    """
    width = min(count + _SPARE_DIRECTIONS, rows.shape[1])
    basis = jax.random.normal(jax.random.key(0), (rows.shape[1], width))
    basis = jax.lax.fori_loop(0, _POWER_STEPS, lambda _, q: jnp.linalg.qr(_matmul(rows.T, _matmul(rows, q)))[0], basis)
    scores = _matmul(rows, basis)
    values, turn = jnp.linalg.eigh(_matmul(scores.T, scores))
    values, axes = values[::-1][:count], _matmul(basis, turn[:, ::-1][:, :count])
    axes *= jnp.sign(jnp.take_along_axis(axes, jnp.abs(axes).argmax(0)[None], 0))  # The same signs on every device.
    missing = count - len(values)
    return jnp.pad(values, (0, missing)), jnp.pad(axes, ((0, 0), (0, missing)))


def fit_normaliser(features: Features, tokens: Array, trains: Array, components: int, whiten: float) -> Normaliser:
    """Fits on the clips where `trains` (N,) is true.

    Each component is divided by its deviation to the power `whiten`; together they then have a mean variance of one.
    """
    motion_mean, motion_scale, _ = _standardise(features.motion, trains)
    text_mean, text_scale, _ = _standardise(features.text, trains)
    hidden_mean, hidden_scale, scores = _standardise(features.hidden, trains)
    energy, axes = principal_axes(scores.reshape(-1, scores.shape[-1]), components)
    variance = energy / (trains.sum() * scores.shape[1])
    real = variance > 1e-6 * variance[0] + 1e-12
    gain = jnp.where(real, variance ** (-whiten / 2), 0)
    gain *= jax.lax.rsqrt((variance * gain**2).sum() / jnp.maximum(real.sum(), 1) + 1e-12)

    moved = jnp.where(trains[:, None, None], tokens - jnp.array(AT_REST), 0)
    power = jnp.square(moved).sum(0).mean(0) / trains.sum()
    # The six rotation channels share one scale, so that the loss favours no axis.
    token_scale = jnp.maximum(jnp.sqrt(power.at[3:].set(power[3:].mean())), 1e-4)
    projection = hidden_scale[:, None] * axes * gain
    return Normaliser(motion_mean, motion_scale, hidden_mean, projection, text_mean, text_scale, token_scale)
