"""All that a controller may know and do. It is plain data, with no place for an object's state or mask.

The robot's frame has its origin on the table and z up. A gripper pose's origin is between the fingers, which point
down its z and close along its y.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.poses import inverse, rigid

# An action is a move and a rotation vector in the gripper's own frame, and a grip from 0, open, to 1, shut.
ACTION_SIZE = 7
STEP_S = 0.2
MOST_MOVE, MOST_TURN = 0.05, 0.3  # In one step: metres and radians.


class Observation(NamedTuple):
    image: np.ndarray  # uint8 (H, W, 3)
    depth: np.ndarray  # z in metres, (H, W).
    pose: np.ndarray  # Gripper to robot, (4, 4).
    grip: float  # How far the fingers have closed.


class Briefing(NamedTuple):
    """What is given before the robot moves."""

    instruction: str
    gesture: np.ndarray  # The pixels `this` and `there` in the first image, (2, 2).
    first: Observation
    intrinsics: np.ndarray  # fx, fy, cx, cy.
    camera: np.ndarray  # Camera to robot, (4, 4).


# Gives the actions (K, 7) to take before it is asked again, and none when it has finished.
Policy = Callable[[Observation], np.ndarray]
FINISHED = np.empty((0, ACTION_SIZE))


class Controller(Protocol):
    @property
    def image_size(self) -> int:
        """The side of the images that its policy is to get."""

    def plan(self, briefing: Briefing) -> Policy: ...


def limited(action: np.ndarray) -> np.ndarray:
    """The same directions, within what one step can do."""
    move, turn = action[:3], action[3:6]
    move, turn = (x * most / max(np.linalg.norm(x), most) for x, most in ((move, MOST_MOVE), (turn, MOST_TURN)))
    return np.array([*move, *turn, np.clip(action[6], 0, 1)])


def action_between(pose: np.ndarray, target: np.ndarray, grip: np.ndarray | float) -> np.ndarray:
    """This and its inverse, `pose_after`, take any leading axes."""
    change = inverse(pose) @ target
    turn = Rotation.from_matrix(change[..., :3, :3], assume_valid=True).as_rotvec()
    return np.concatenate([change[..., :3, 3], turn, np.asarray(grip)[..., None]], -1)


def pose_after(pose: np.ndarray, action: np.ndarray) -> np.ndarray:
    return pose @ rigid(Rotation.from_rotvec(action[..., 3:6]).as_matrix(), action[..., :3])
