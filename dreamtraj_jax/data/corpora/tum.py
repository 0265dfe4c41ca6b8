"""TAKE.txt, whose lines are `timestamp tx ty tz qx qy qz qw`: an object's pose in the world."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

import numpy as np

from dreamtraj_jax.data import number_files
from dreamtraj_jax.data.corpora import _plain
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.importing.recording import Recording, Track, quaternion_track

GIVEN, find = _plain.GIVEN, _plain.find
_COLUMNS = ("timestamp", "tx", "ty", "tz", "qx", "qy", "qz", "qw")
_SPELLINGS = (
    r"t|time.*|stamp",
    *(rf"(t|p|pos|position|trans|translation)?[_.]?{axis}" for axis in "xyz"),
    *(rf"(q|quat|quaternion|r|rot|rotation|orientation)[_.]?{axis}" for axis in "xyzw"),
)
_UNITS = {"mm": 1e-3, "cm": 1e-2, "m": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def _named(words: list[str]) -> list[tuple[str, float | None]]:
    """Each column's name, and the unit in brackets after it."""
    pairs = re.findall(r"([^\s(\[]+) ?(?:[(\[]([^)\]]*)[)\]])?", " ".join(words))
    return [(name, _UNITS.get(unit)) for name, unit in pairs]


def _columns(path: Path, above: list[list[str]], width: int) -> tuple[list[int], int, list[float | None]]:
    """Where each column lies, how many there are, and their units. A line that names the quaternion's w decides."""
    headers = [line for line in map(_named, above) if any(re.fullmatch(f"w|{_SPELLINGS[-1]}", n) for n, _ in line)]
    if not headers:
        return list(range(len(_COLUMNS))), len(_COLUMNS), [None] * len(_COLUMNS)
    names, units = zip(*headers[-1], strict=True)
    found = [[i for i, name in enumerate(names) if re.fullmatch(form, name)] for form in _SPELLINGS]
    if any(len(places) != 1 for places in found):
        raise InputError(f"{path}: the header {' '.join(names)!r} must name each of {' '.join(_COLUMNS)} once")
    places = [own for (own,) in found]
    if len(_COLUMNS) < width <= len(names) and max(places) < width:
        return places, width, [units[place] for place in places]
    # Its other words are no columns of numbers.
    return list(map(sorted(places).index, places)), len(_COLUMNS), [units[place] for place in places]


def read_track(path: Path) -> Track:
    above, rows = number_files.number_rows(path)
    places, width, (seconds, metres, *_) = _columns(path, above, len(rows[0][1]))
    values = number_files.as_matrix(path, rows, width, " ".join(_COLUMNS))[:, places]
    if not np.isfinite(times := values[:, 0] * (seconds or 1)).all():
        raise InputError(f"{path}: line {rows[np.isfinite(times).argmin()][0]} needs a time, even if it has no pose")
    if times[-1] > 1e11:
        raise InputError(f"{path}: the timestamp {times[-1]:.0f} is not in seconds")
    return dataclasses.replace(quaternion_track(path, values[:, 1:4], values[:, 4:], times), metres=metres)


def read(path: Path, root: Path) -> Recording:
    return _plain.recording(path, root, read_track)
