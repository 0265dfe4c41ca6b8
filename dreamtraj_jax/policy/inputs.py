"""What DiVA is given, made in one way for training and for rollouts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from dreamtraj_jax.policy.diva import MOST_WORDS
from dreamtraj_jax.policy.interface import MOST_MOVE, MOST_TURN

ACTION_SCALE = np.array([MOST_MOVE] * 3 + [MOST_TURN] * 3 + [1], "f")
_METRES = 0.1


def state_of(pose: np.ndarray, grip: np.ndarray | float) -> np.ndarray:
    """Gripper poses (..., 4, 4) as (..., 10): the position, two axes and the grip."""
    parts = pose[..., :3, 3] / _METRES, pose[..., :3, 0], pose[..., :3, 1], 4 * np.asarray(grip)[..., None]
    return np.concatenate(parts, -1, dtype="f")


def goal_frames(length: int, count: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """The first frame, and one from each of `count` consecutive groups: its last, or with temporal noise any."""
    ends = np.ceil(np.arange(count + 1) * length / count).astype(int)
    return np.append(0, ends[1:] - 1 if rng is None else rng.integers(ends[:-1], ends[1:]))


def resized(frames: Iterable[np.ndarray], size: int) -> np.ndarray:
    return np.array([Image.fromarray(frame).resize((size, size), Image.Resampling.LANCZOS) for frame in frames])


def _words(instruction: str) -> list[str]:
    return re.findall(r"\w+", instruction.lower())


def vocabulary_of(instructions: Iterable[str]) -> list[str]:
    """The first entry pads, and stands for any unknown word."""
    return ["", *sorted({word for text in instructions for word in _words(text)})]


def word_numbers(instruction: str, vocabulary: Sequence[str]) -> np.ndarray:
    numbers = [vocabulary.index(word) if word in vocabulary else 0 for word in _words(instruction)]
    return np.array((numbers + [0] * MOST_WORDS)[:MOST_WORDS], np.int32)
