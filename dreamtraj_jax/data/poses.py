"""Checking and resampling pose tracks, in float64.

A track is (T, 4, 4): object to frame-0 camera, in metres, with x right, y down and z forward.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.errors import InputError, about, reading, writing
from dreamtraj_jax.data.files import on_disk, replacing

TOKENS = 13
MOST_POSES = 1_000_000
AT_REST = (0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0)  # Every trajectory's first pose token.
_ROUNDING = 2e-3  # How far RᵀR may be from the identity: enough for entries rounded to three decimals.
_FARTHEST_M = 1e6  # Well short of where float32 overflows on squaring.


class PoseError(InputError):
    """A fault in one pose; `index` locates it among the leading axes."""

    def __init__(self, index: tuple[int, ...], cause: str) -> None:
        super().__init__(f"pose {index[-1]} {cause}")
        self.index = index


def require(good: np.ndarray, cause: str) -> None:
    """Raises for the first pose that is not `good`."""
    if not good.all():
        raise PoseError(tuple(map(int, np.unravel_index(good.argmin(), good.shape))), cause)


def checked(poses: np.ndarray) -> np.ndarray:
    """Rigid poses (..., T, 4, 4), each rotation replaced by the nearest exact one."""
    if poses.dtype.kind not in "fiu":
        raise InputError(f"poses must be real numbers, not {poses.dtype}")
    poses = poses.astype(np.float64)
    require(np.isfinite(poses).all((-2, -1)), "holds NaN or infinity")
    require((np.abs(poses) < _FARTHEST_M).all((-2, -1)), f"holds a value beyond {_FARTHEST_M:g}")
    last_row = np.abs(poses[..., 3, :] - (0, 0, 0, 1)).max(-1) < _ROUNDING
    require(last_row, "does not end in the row 0 0 0 1; is it transposed?")
    rotations = poses[..., :3, :3]
    gram = rotations.swapaxes(-1, -2) @ rotations
    require(np.abs(gram - np.eye(3)).max((-2, -1)) < _ROUNDING, "is no rotation: its axes are not orthonormal")
    require(np.linalg.det(rotations) > 0, "is no rotation: it is a reflection")
    # The series of R (RᵀR)^(-1/2), the polar factor; the next term is below 1e-8.
    excess = gram - np.eye(3)
    poses[..., :3, :3] = rotations @ (np.eye(3) - excess / 2 + 3 / 8 * excess @ excess)
    poses[..., 3, :] = (0, 0, 0, 1)
    return poses


def in_front(poses: np.ndarray) -> None:
    require(poses[..., 2, 3] > 0, "is behind the camera (z <= 0); the axes must be x right, y down, z forward")


def rigid(rotation: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Rotations (..., 3, 3) and positions (..., 3) as poses (..., 4, 4)."""
    pose = np.zeros((*position.shape[:-1], 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, position, 1.0
    return pose


def inverse(poses: np.ndarray) -> np.ndarray:
    back = poses[..., :3, :3].mT
    return rigid(back, -(back @ poses[..., :3, 3:])[..., 0])


def transform(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (N, 3) moved by poses (..., 4, 4): (..., N, 3)."""
    return points @ pose[..., :3, :3].mT + pose[..., None, :3, 3]


def angles_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In degrees, between the rotations of poses (..., 4, 4)."""
    chord = np.linalg.norm(a[..., :3, :3] - b[..., :3, :3], axis=(-2, -1))
    return np.degrees(2 * np.arcsin(np.minimum(chord / 8**0.5, 1)))


def to_pixels(points: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Camera-frame points (..., 3) through fx, fy, cx, cy (..., 4). NaN for those that are not in front."""
    depth = np.where(points[..., 2:] > 0, points[..., 2:], np.nan)
    return points[..., :2] / depth * intrinsics[..., :2] + intrinsics[..., 2:]


def to_points(pixels: np.ndarray, depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """The inverse of `to_pixels`, given each pixel's z (...)."""
    rays = (pixels - intrinsics[2:]) / intrinsics[:2]
    return np.concatenate([rays, np.ones_like(rays[..., :1])], -1) * np.asarray(depth)[..., None]


def interpolate(poses: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A track (T, 4, 4) at fractional indices (S,): linear in position, slerp in rotation."""
    before = places.astype(int)
    result, fraction = poses[before], (places - before)[:, None]
    if fraction.any():
        after = poses[np.minimum(before + 1, len(poses) - 1)]
        step = Rotation.from_matrix(after[:, :3, :3] @ result[:, :3, :3].swapaxes(1, 2)).as_rotvec()
        result[:, :3, :3] = Rotation.from_rotvec(fraction * step).as_matrix() @ result[:, :3, :3]
        result[:, :3, 3] += fraction * (after[:, :3, 3] - result[:, :3, 3])
    return result


def resample(poses: np.ndarray, count: int = TOKENS) -> np.ndarray:
    """An evenly spaced track (T, 4, 4) at `count` evenly spaced times."""
    return interpolate(poses, np.arange(count) * (len(poses) - 1) / (count - 1))


def load_array(path: Path, most: int = 16 * MOST_POSES, limit: str = f"{MOST_POSES:,} poses") -> np.ndarray:
    """A .npy file of at most `most` numbers, which its header tells before any is read. Never a pickle."""
    with reading(path, "a .npy array"), on_disk(path) as local:
        if (mapped := np.lib.format.open_memmap(local, "r")).size > most:
            raise InputError(f"{path} has the shape {mapped.shape}; the limit is {limit}")
        return np.array(mapped)


def save_array(path: Path, array: np.ndarray) -> None:
    with writing(path), replacing(path) as partial:
        np.save(partial, array)


def load_track(path: Path, in_camera: bool = True) -> np.ndarray:
    """A clip's pose file, checked, (T, 4, 4)."""
    poses = load_array(path)
    with about(path):
        if poses.ndim != 3 or poses.shape[1:] != (4, 4) or len(poses) < 2:
            raise InputError(f"the shape is {poses.shape}, not (T, 4, 4) with T >= 2")
        poses = checked(poses)
        if in_camera:
            in_front(poses)
    return poses
