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


def state_of(pose: np.ndarray, grip: np.ndarray | float, turned: np.ndarray | bool = True) -> np.ndarray:
    """Gripper poses (..., 4, 4) as (..., 10): the position, two axes (zeros unless `turned`) and the grip."""
    axes = pose[..., :3, :2] * np.asarray(turned)[..., None, None]
    parts = pose[..., :3, 3] / _METRES, axes[..., 0], axes[..., 1], 4 * np.asarray(grip)[..., None]
    return np.concatenate(parts, -1, dtype="f")


def _unturned(pose: np.ndarray) -> np.ndarray:
    return rigid(np.eye(3), pose[..., :3, 3])


def chunk_of(pose: np.ndarray, aims: np.ndarray, grips: np.ndarray) -> np.ndarray:
    """What the network learns, (..., K, 7): each step's aim from the present position, in the robot's axes.

    Every entry then says where the object is and how it lies, while of step-to-step changes only the first few would.
    """
    return (action_between(_unturned(pose)[..., None, :, :], aims, grips) / _SCALE).astype("f")


def actions_of(pose: np.ndarray, chunk: np.ndarray) -> np.ndarray:
    """The actions (K, 7) that carry out a chunk from this pose."""
    aims = pose_after(_unturned(pose), chunk * _SCALE)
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
