"""TAKE.txt, whose lines are the top three rows of an object's pose in the world, with times.txt beside it."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from dreamtraj_jax.data import number_files
from dreamtraj_jax.data.corpora import _plain
from dreamtraj_jax.data.importing.recording import Recording, Track
from dreamtraj_jax.data.poses import rigid

GIVEN, find = _plain.GIVEN, _plain.find


def read_track(path: Path) -> Track:
    rows = number_files.number_rows(path)[1]
    if len(rows[0][1]) == 16:  # With the last row too.
        return Track(path, number_files.as_matrix(path, rows, 16, "a pose, row by row").reshape(-1, 4, 4))
    top = np.reshape(number_files.as_matrix(path, rows, 12, "the top three rows of a pose"), (-1, 3, 4))
    return Track(path, rigid(top[..., :3], top[..., 3]))


def read(path: Path, root: Path) -> Recording:
    places = path.with_name("times.txt"), path.parent.parent / "sequences" / path.stem / "times.txt"
    return _plain.recording(path, root, read_track, next((place for place in places if place.exists()), None))
