"""What every reader of robot episodes gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.poses import rigid


class Dropped(Exception):
    """A sound episode that gives no label which can be trusted. The message is the reason."""


@dataclasses.dataclass(frozen=True)
class Episode:
    name: str  # "train/12"
    instruction: str  # May be empty.
    poses: np.ndarray  # The hand in the robot's frame, in metres, (T, 4, 4).
    shut: np.ndarray  # bool (T,)
    frames: Callable[[], np.ndarray]  # Decodes them: uint8 (T, H, W, 3).
    notes: dict[str, Any]  # More fields for its clip.


Entry = tuple[str, Callable[[], Episode]]  # A name, and what reads that episode.


class Corpus(NamedTuple):
    source: str
    camera: str
    total: int
    entries: Iterator[Entry]


def hand_poses(states: np.ndarray) -> np.ndarray:
    """Rows (T, 7) of x, y, z, then roll, pitch and yaw about fixed axes, then the gripper, as poses (T, 4, 4)."""
    if states.ndim != 2 or states.shape[1] != 7:
        raise InputError(f"the shape is {states.shape}, not (steps, 7)")
    if not (sound := np.isfinite(states).all(1)).all():
        raise InputError(f"step {sound.argmin()} holds NaN or infinity")
    return rigid(Rotation.from_euler("xyz", states[:, 3:6]).as_matrix(), states[:, :3])


def unit_range(gripper: np.ndarray) -> np.ndarray:
    """Refuses other conventions, such as -1 to 1 or percent, whose moments would be misread."""
    if not (sound := np.abs(gripper - 0.5) < 0.6).all():
        raise InputError(f"the gripper is {gripper[sound.argmin()]:g} at step {sound.argmin()}, not from 0 to 1")
    return gripper
