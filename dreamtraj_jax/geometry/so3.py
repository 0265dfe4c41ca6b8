"""Rotations as matrices (..., 3, 3) that act on column vectors.

Products are written as sums, because `@` drops to low precision on GPUs and TPUs.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

_TINY = 1e-12


def compose(a: Array, b: Array) -> Array:
    """The product a b."""
    return sum((a[..., :, k, None] * b[..., None, k, :] for k in (1, 2)), a[..., :, 0, None] * b[..., None, 0, :])


def relative(a: Array, b: Array) -> Array:
    """The rotation that carries b to a: a bᵀ."""
    return compose(a, b.swapaxes(-1, -2))


def rotate(rotation: Array, vector: Array) -> Array:
    return (rotation * vector[..., None, :]).sum(-1)


def _unit(vector: Array, fallback: Array) -> Array:
    """Normalises, with finite gradients even where the vector vanishes and `fallback` stands in."""
    vector = jnp.where(jnp.square(vector).sum(-1, keepdims=True) < _TINY, fallback, vector)
    return vector / jnp.linalg.norm(vector, axis=-1, keepdims=True)


def _perpendicular(unit: Array) -> Array:
    """Some vector at right angles to `unit`."""
    return jnp.cross(unit, jnp.eye(3, dtype=unit.dtype)[jnp.abs(unit).argmin(-1)])


def to_6d(rotation: Array) -> Array:
    """The first column, then the second: (..., 6)."""
    return jnp.concatenate([rotation[..., 0], rotation[..., 1]], -1)


def from_6d(six: Array) -> Array:
    """The rotation that Gram-Schmidt makes of any (..., 6), as in Zhou et al. 2019."""
    first = _unit(six[..., :3], jnp.array([1.0, 0.0, 0.0]))
    third = _unit(jnp.cross(first, six[..., 3:]), _perpendicular(first))
    second = _unit(jnp.cross(third, first), _perpendicular(first))
    return jnp.stack([first, second, jnp.cross(first, second)], -1)


def _sine_axis_and_cosine(rotation: Array) -> tuple[Array, Array]:
    """The axis scaled by the angle's sine (..., 3), and the angle's cosine (...)."""
    r = rotation
    skew = jnp.stack([r[..., 2, 1] - r[..., 1, 2], r[..., 0, 2] - r[..., 2, 0], r[..., 1, 0] - r[..., 0, 1]], -1)
    return skew / 2, (r[..., 0, 0] + r[..., 1, 1] + r[..., 2, 2] - 1) / 2


def geodesic(a: Array, b: Array) -> Array:
    """The angle between two rotations, in radians. Unlike arccos of the trace, atan2 is exact near 0 and π."""
    sine_axis, cosine = _sine_axis_and_cosine(relative(a, b))
    squared = jnp.square(sine_axis).sum(-1)
    vanishes = squared < _TINY  # The root has no gradient there.
    return jnp.arctan2(jnp.where(vanishes, 0.0, jnp.sqrt(jnp.where(vanishes, 1.0, squared))), cosine)


def chordal(a: Array, b: Array) -> Array:
    """The mean squared difference of the entries: smooth everywhere, and 8/9 sin²(angle / 2)."""
    return jnp.square(a - b).mean((-2, -1))


def swing(rotation: Array, axis: Array) -> Array:
    """A rotation without its twist about the unit `axis` (..., 3): the shortest one that moves the axis as it does.

    Where the axis is reversed, every half turn that does so is equally short, and the rotation is one of them. A zero
    axis means no symmetry, and also leaves the rotation as it is.
    """
    # Two reflections make a turn: first in the plane normal to the axis, then in that normal to the half-way vector.
    halfway = axis + rotate(rotation, axis)
    undefined = jnp.square(halfway).sum(-1) < 1e-7
    axis = jnp.broadcast_to(axis, halfway.shape)
    mirrors = (jnp.eye(3) - 2 * n[..., :, None] * n[..., None, :] for n in (_unit(halfway, jnp.ones(3)), axis))
    return jnp.where(undefined[..., None, None], rotation, compose(*mirrors))


def nearest(matrix: Array) -> Array:
    """The rotation closest to any (..., 3, 3). Of a mean of rotations, this is their chordal mean."""
    u, _, vt = jnp.linalg.svd(matrix)
    return compose(u.at[..., 2].multiply(jnp.sign(jnp.linalg.det(compose(u, vt)))[..., None]), vt)
