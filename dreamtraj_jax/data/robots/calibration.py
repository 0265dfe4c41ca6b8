"""A user's calibration file, and where it puts the fingertips in the image."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.files import digest, load_json
from dreamtraj_jax.data.images import check_intrinsics, resized_intrinsics
from dreamtraj_jax.data.poses import checked, inverse, to_pixels, transform
from dreamtraj_jax.data.robots.episode import Dropped
from dreamtraj_jax.data.values import numbers

_LONGEST_TOOL_M, _FARTHEST_CAMERA_M = 1.0, 20.0


class Calibration(NamedTuple):
    size: np.ndarray  # The width and height that the intrinsics are for.
    intrinsics: np.ndarray  # fx, fy, cx, cy.
    camera_to_robot: np.ndarray  # (4, 4), with OpenCV's axes.
    tool_offset: np.ndarray  # The point between the fingertips, in the hand's own frame.

    def fingertips(self, poses: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Hand poses (T, 4, 4) as pixels (T, 2) of frames that were resized to `size`. NaN if behind the camera."""
        points = transform(inverse(self.camera_to_robot) @ poses, self.tool_offset[None])[:, 0]
        return to_pixels(points, resized_intrinsics(self.intrinsics, self.size, size))


def _parse(entry: dict[str, Any]) -> Calibration:
    if unknown := sorted(entry.keys() - Calibration._fields):
        raise InputError(f"{unknown[0]!r} is unknown; the fields are {', '.join(Calibration._fields)}")
    if missing := [name for name in Calibration._fields if name not in entry]:
        raise InputError(f"{', '.join(missing)} missing")
    with about("size"):
        width, height = map(int, numbers(entry["size"], 2))
        if min(width, height) < 1:
            raise InputError(f"{entry['size']} is no width and height")
    with about("intrinsics"):
        check_intrinsics(intrinsics := np.array(numbers(entry["intrinsics"], 4)), (width, height))
    with about("camera_to_robot"):
        if not isinstance(rows := entry["camera_to_robot"], list) or len(rows) != 4:
            raise InputError("it is not 4 rows of 4 numbers")
        (pose,) = checked(np.array([[numbers(row, 4) for row in rows]]))
        if (distance := np.linalg.norm(pose[:3, 3])) > _FARTHEST_CAMERA_M:
            raise InputError(f"the camera is {distance:g} m away; the unit must be metres")
    with about("tool_offset"):
        if (length := np.linalg.norm(offset := np.array(numbers(entry["tool_offset"], 3)))) > _LONGEST_TOOL_M:
            raise InputError(f"it is {length:g} m long; the unit must be metres")
    return Calibration(np.array([width, height]), intrinsics, pose, offset)


class Calibrations:
    """One for every episode; or under `episodes` one for each by name, whose fields default to the outer ones."""

    def __init__(self, path: Path) -> None:
        content = load_json(path)
        self.digest, self._own = digest(json.dumps(content, sort_keys=True)), dict[str, Calibration]()
        with about(path):
            if not isinstance(content, dict) or not isinstance(episodes := content.pop("episodes", {}), dict):
                raise InputError("it, and its `episodes` if any, must be JSON objects")
            self._shared = None if episodes and not content.keys() >= {*Calibration._fields} else _parse(content)
            for name, entry in episodes.items():
                with about(f"episodes: {name!r}"):
                    if not isinstance(entry, dict):
                        raise InputError("it is not a JSON object")
                    self._own[name] = _parse(content | entry)

    def of(self, episode: str) -> Calibration:
        if (found := self._own.get(episode, self._shared)) is None:
            raise Dropped(f"the calibration has no episode {episode!r}")
        return found
