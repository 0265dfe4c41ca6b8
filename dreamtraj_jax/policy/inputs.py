"""What DiVA is given and gives, made in one way for training and for rollouts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from dreamtraj_jax.data.poses import rigid
from dreamtraj_jax.policy.diva import MOST_WORDS
from dreamtraj_jax.policy.interface import MOST_MOVE, MOST_TURN, action_between, pose_after

_SCALE = np.array([MOST_MOVE] * 3 + [MOST_TURN] * 3 + [1], "f")
_METRES = 0.1


def state_of(pose: np.ndarray, grip: np.ndarray | float) -> np.ndarray:
    """Gripper poses (..., 4, 4) as (..., 10): the position, two axes and the grip."""
    parts = pose[..., :3, 3] / _METRES, pose[..., :3, 0], pose[..., :3, 1], 4 * np.asarray(grip)[..., None]
    return np.concatenate(parts, -1, dtype="f")


def _levelled(pose: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """`poses` less the rotation of `pose` (..., 4, 4)."""
    return rigid(poses[..., :3, :3] @ pose[..., :3, :3].mT, poses[..., :3, 3])


def chunk_of(pose: np.ndarray, aims: np.ndarray, grips: np.ndarray) -> np.ndarray:
    """What the network learns, (..., K, 7): each step's aim, as a change from the present pose in the robot's axes.

    Every entry then says where the object is, while of step-to-step changes only the first few would.
    """
    pose = pose[..., None, :, :]
    return (action_between(_levelled(pose, pose), _levelled(pose, aims), grips) / _SCALE).astype("f")


def actions_of(pose: np.ndarray, chunk: np.ndarray) -> np.ndarray:
    """The actions (K, 7) that carry out a chunk from this pose."""
    levelled = pose_after(_levelled(pose, pose), chunk * _SCALE)
    aims = rigid(levelled[:, :3, :3] @ pose[:3, :3], levelled[:, :3, 3])
    return action_between(np.array([pose, *aims[:-1]]), aims, chunk[:, 6] > 0.5)


def goal_frames(length: int, count: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """The first frame, and one from each of `count` consecutive groups: its last, or with temporal noise any."""
    ends = np.ceil(np.arange(count + 1) * length / count).astype(int)
    return np.append(0, ends[1:] - 1 if rng is None else rng.integers(ends[:-1], ends[1:]))


def _words(instruction: str) -> list[str]:
    return re.findall(r"\w+", instruction.lower())


def vocabulary_of(instructions: Iterable[str]) -> list[str]:
    """The first entry pads, and stands for any unknown word."""
    return ["", *sorted({word for text in instructions for word in _words(text)})]


def word_numbers(instruction: str, vocabulary: Sequence[str]) -> np.ndarray:
    numbers = [vocabulary.index(word) if word in vocabulary else 0 for word in _words(instruction)]
    return np.array((numbers + [0] * MOST_WORDS)[:MOST_WORDS], np.int32)
