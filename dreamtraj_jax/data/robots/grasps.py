"""When the gripper closes and opens, and which episodes are one clean pick and place."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dreamtraj_jax.data.motion import runs
from dreamtraj_jax.data.robots.episode import Dropped, Episode

_CARRY_M = 0.03  # A hand that stays nearer than this while shut has missed, or is taking a better hold.


class Grasp(NamedTuple):
    close: int  # The first shut frame,
    open: int  # and the first open one after it, or the number of frames if there is none.


def grasps(shut: np.ndarray) -> list[Grasp]:
    return [Grasp(first, last + 1) for first, last in runs(shut)]


def only_carry(episode: Episode, least_frames: int, most_frames: int) -> Grasp:
    """The one grasp that carries something. One instruction and one gesture cannot describe several."""
    count, places = len(episode.shut), episode.poses[:, :3, 3]
    if count < least_frames:
        raise Dropped(f"too short: {count} frames, under {least_frames}")
    if count > most_frames:
        raise Dropped(f"too long: {count} frames, over {most_frames}")
    if not (found := grasps(episode.shut)):
        raise Dropped("the gripper never closes")
    carries = [
        g for g in found if np.linalg.norm(places[g.close : g.open + 1] - places[g.close], axis=1).max() > _CARRY_M
    ]
    if not carries:
        raise Dropped(f"the hand moves under {100 * _CARRY_M:g} cm while it is shut")
    if len(carries) > 1:
        raise Dropped(f"several grasps: {len(carries)} of them carry")
    if carries[0].close == 0:
        raise Dropped("the gripper is shut from the start")
    if carries[0].open == count:
        raise Dropped("the gripper never opens again")
    if carries[0].open == count - 1:
        raise Dropped("lost: the episode ends at the release")
    return carries[0]
