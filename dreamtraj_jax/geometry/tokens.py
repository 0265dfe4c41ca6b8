"""Pose tokens: a trajectory in terms that one image can decide.

A token has nine numbers: the change of the object's pixel over the image's width and height, log(z / z₀), and the
first two columns of Q = R R₀ᵀ. Poses are (..., T, 4, 4), object to camera; `size` is (..., 2), width and height.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array

from dreamtraj_jax.geometry import so3
from dreamtraj_jax.geometry.camera import project, unproject


def rigid(rotation: Array, position: Array) -> Array:
    """Rotations (..., 3, 3) and positions (..., 3) as poses (..., 4, 4)."""
    pose = jnp.broadcast_to(jnp.eye(4), (*position.shape[:-1], 4, 4))
    return pose.at[..., :3, :3].set(rotation).at[..., :3, 3].set(position)


@jax.jit
def motion(poses: Array) -> tuple[Array, Array]:
    """Displacement d = p - p₀ (..., T, 3) and relative rotation Q = R R₀ᵀ (..., T, 3, 3)."""
    return poses[..., :3, 3] - poses[..., :1, :3, 3], so3.relative(poses[..., :3, :3], poses[..., :1, :3, :3])


@jax.jit
def apply_motion(displacement: Array, rotation: Array, first: Array) -> Array:
    """The inverse of `motion`, given the first pose (..., 4, 4)."""
    return rigid(so3.compose(rotation, first[..., None, :3, :3]), first[..., None, :3, 3] + displacement)


@jax.jit
def encode(poses: Array, intrinsics: Array, size: Array, symmetry_axis: Array | None = None) -> Array:
    """Tokens (..., T, 9). Q loses its twist about a non-zero `symmetry_axis` (..., 3), given in the object's frame."""
    positions, rotation = poses[..., :3, 3], motion(poses)[1]
    if symmetry_axis is not None:
        rotation = so3.swing(rotation, so3.rotate(poses[..., :1, :3, :3], symmetry_axis[..., None, :]))
    pixels = project(positions, intrinsics[..., None, :])
    shift = (pixels - pixels[..., :1, :]) / size[..., None, :]
    return jnp.concatenate([shift, jnp.log(positions[..., 2:] / positions[..., :1, 2:]), so3.to_6d(rotation)], -1)


@jax.jit
def decode(tokens: Array, first: Array, intrinsics: Array, size: Array) -> Array:
    """The inverse of `encode`: poses that start from the anchor pose `first` (..., 4, 4)."""
    start, camera = first[..., None, :3, 3], intrinsics[..., None, :]
    pixels = project(start, camera) + tokens[..., :2] * size[..., None, :]
    positions = unproject(pixels, start[..., 2] * jnp.exp(tokens[..., 2]), camera)
    return rigid(so3.compose(so3.from_6d(tokens[..., 3:]), first[..., None, :3, :3]), positions)


@jax.jit
def anchor_pose(pixel_and_depth: Array, intrinsics: Array) -> Array:
    """A first pose (..., 4, 4) with the camera's axes, at a pixel and depth (..., 3)."""
    return rigid(jnp.eye(3), unproject(pixel_and_depth[..., :2], pixel_and_depth[..., 2], intrinsics))
