"""Picking something up, carrying it through some poses and setting it down, by feedback on the gripper's own pose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.poses import rigid
from dreamtraj_jax.policy.interface import FINISHED, Observation, action_between, limited

PINCH_DEPTH = 0.025  # Below the top of what is held.
_HOVER = 0.13  # The fingertips then clear the tallest block.
_RETREAT = 0.08
_NEAR, _NEAR_TURN = 0.012, 0.08
_STILL = 0.002
_TOUCHING_STEP = 0.02


class Waypoint(NamedTuple):
    pose: np.ndarray
    grip: float
    touching: bool = False  # It is approached slowly, and counts as reached when something is in the way.


def grasp_pose(top: np.ndarray, yaw: float) -> np.ndarray:
    """From above, given the middle of an object's top face and the angle of its long side."""
    return rigid(Rotation.from_rotvec([0, 0, yaw]).as_matrix(), top - (0, 0, PINCH_DEPTH))


def raised(poses: np.ndarray, height: float) -> np.ndarray:
    return rigid(poses[..., :3, :3], poses[..., :3, 3] + (0, 0, height))


def pick_and_place(grasp: np.ndarray, carried: Sequence[np.ndarray], release: np.ndarray) -> list[Waypoint]:
    return [
        Waypoint(raised(grasp, max(_HOVER - grasp[2, 3], 2 * PINCH_DEPTH)), 0),
        Waypoint(grasp, 0),
        Waypoint(grasp, 1),
        *(Waypoint(pose, 1) for pose in carried),
        Waypoint(release, 1, touching=True),
    ]


class Following:
    """A `Policy` that visits waypoints in turn, and then lets go and rises."""

    def __init__(self, waypoints: Sequence[Waypoint]) -> None:
        self._left, self._released = list(waypoints), False
        self._last: Observation | None = None  # When the present waypoint was last steered for.
        self._grip = 0.0

    def _reached(self, waypoint: Waypoint, now: Observation) -> bool:
        gap = action_between(now.pose, waypoint.pose, 0)
        distance, turn = np.linalg.norm(gap[:3]), np.linalg.norm(gap[3:6])
        blocked = self._last is not None and np.linalg.norm((now.pose - self._last.pose)[:3]) < 2 * _STILL
        near = distance < (_STILL if waypoint.touching else _NEAR) and turn < _NEAR_TURN
        return bool(waypoint.grip == self._grip and (near or blocked))

    def __call__(self, now: Observation) -> np.ndarray:
        while self._left and self._reached(self._left[0], now):
            self._left, self._last = self._left[1:], None
            if not self._left and not self._released:
                self._left, self._released = [Waypoint(now.pose, 0), Waypoint(raised(now.pose, _RETREAT), 0)], True
        if not self._left:
            return FINISHED
        waypoint, self._last, self._grip = self._left[0], now, self._left[0].grip
        action = limited(action_between(now.pose, waypoint.pose, waypoint.grip))
        if waypoint.touching:
            action[:3] *= _TOUCHING_STEP / max(float(np.linalg.norm(action[:3])), _TOUCHING_STEP)
        return action[None]
