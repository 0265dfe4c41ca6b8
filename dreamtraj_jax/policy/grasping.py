"""Finding the object under a point, and a way to hold it, from depth alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.images import nearest_inside
from dreamtraj_jax.data.poses import to_points, transform
from dreamtraj_jax.policy.interface import Briefing
from dreamtraj_jax.policy.waypoints import grasp_pose

_LEVEL = 0.003  # Heights that differ by less are one.
_APART = 0.008  # Neighbouring pixels that are further apart on the table belong to two things.
_MISS = 0.02  # How far a click may be from the object.
_ELONGATED = 1.7  # The ratio of the top's variances, above which it has a long side.


class Found(NamedTuple):
    mask: np.ndarray
    centre: np.ndarray  # In the robot's frame.
    grasp: np.ndarray  # The gripper's pose.


def _regions(points: np.ndarray, standing: np.ndarray) -> np.ndarray:
    """A number for each pixel, which those of one thing share."""
    pixel = np.arange(standing.size).reshape(standing.shape)
    pairs = np.hstack([[pixel[:, 1:].ravel(), pixel[:, :-1].ravel()], [pixel[1:].ravel(), pixel[:-1].ravel()]])
    near = np.linalg.norm(np.subtract(*points.reshape(-1, 3)[pairs, :2]), axis=1) < _APART
    joined = pairs[:, near & standing.ravel()[pairs].all(0)]
    graph = coo_array((np.ones(joined.shape[1]), tuple(joined)), (standing.size,) * 2)
    return connected_components(graph, directed=False)[1].reshape(standing.shape)


def find_object(briefing: Briefing) -> Found:
    """What stands on the table at `this`. It is held across the narrow way of its top face."""
    depth, this = briefing.first.depth, briefing.gesture[0]
    pixels = np.indices(depth.shape)[::-1].transpose(1, 2, 0)
    points = transform(briefing.camera, to_points(pixels, depth, briefing.intrinsics))
    standing = points[..., 2] > _LEVEL
    x, y = nearest_inside(standing, this) if standing.any() else (0, 0)
    if not standing.any() or np.hypot(*(this - (x, y))) * depth[y, x] / briefing.intrinsics[0] > _MISS:
        raise InputError("nothing stands on the table at {:g},{:g}".format(*this))
    regions = _regions(points, standing)
    own = points[mask := regions == regions[y, x]]
    top = own[own[:, 2] > own[:, 2].max() - _LEVEL]
    middle = top.mean(0)
    (narrow, long), axes = np.linalg.eigh((top - middle)[:, :2].T @ (top - middle)[:, :2])
    yaw = (np.arctan2(axes[1, 1], axes[0, 1]) + np.pi / 2) % np.pi - np.pi / 2 if long > _ELONGATED * narrow else 0.0
    return Found(mask, middle * (1, 1, 0.5), grasp_pose(middle, yaw))
