"""CATEGORY/OBJECT/TASK.json, whose `goals` are x y z qx qy qz qw in a world with z up."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import load_json
from dreamtraj_jax.data.importing import sources
from dreamtraj_jax.data.importing.recording import Action, Recording, Thing, quaternion_track

GIVEN = ("fps",)
_LIKELY_RATE_HZ = 3.0  # Every tenth pose of a video.


def find(root: Path) -> list[Path]:
    return sources.files_under(root, [".json"])


def read(path: Path, root: Path) -> Recording:
    goals = np.array(load_json(path)["goals"], float)  # An unknown time lies between `start_pose` and these.
    if goals.shape[1:] != (7,):
        raise InputError(f"{path}: goals has the shape {goals.shape}, not (T, 7)")
    tool, task = sources.spaced(path.parent.name), sources.spaced(path.stem)
    action = Action(f"{task} with the {tool}", task.split()[0])
    thing = Thing("tool", quaternion_track(path, goals[:, :3], goals[:, 3:]), tool, [action])
    return Recording(f"{path.parent.name}-{path.stem}", [thing], rate_hz=_LIKELY_RATE_HZ, timed=False)
