"""Clips: what a manifest's rows mean, and the checks they must pass."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import math
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.files import check_version
from dreamtraj_jax.data.manifest import Row, find_manifest, read_rows
from dreamtraj_jax.data.poses import load_track

INTRINSICS = ("fx", "fy", "cx", "cy")
# Losing one of these to a typing slip would change the results with no error.
_QUIET_FIELDS = ("group", "poses", "mask", "depth_scale", "symmetry_axis", "duration_s")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclasses.dataclass(frozen=True)
class Clip:
    """One row of a manifest; docs/formats.md describes the fields."""

    id: str
    group: str
    instruction: str = ""
    image: Path | None = None
    poses: np.ndarray | None = None  # Resampled to (13, 4, 4).
    intrinsics: np.ndarray | None = None  # fx, fy, cx, cy.
    duration_s: float | None = None
    mask: Path | None = None
    depth: Path | None = None
    depth_scale: float | None = None
    symmetry_axis: np.ndarray | None = None
    object: str = ""
    source: str = ""
    generated: bool = False


def number(value: Any, positive: bool = False) -> float:
    """A finite number from JSON or typed text, which may have a decimal comma."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if re.fullmatch(r"[+-]?[1-9]\d?,\d{3}", text):  # No field reaches 100,000, so 615,123 is a decimal.
        raise InputError(f"{text!r} could be thousands or a decimal; write it with a decimal point and no grouping")
    try:
        result = float(text.replace(",", "."))
    except ValueError:
        result = math.nan
    if not math.isfinite(result) or (positive and result <= 0):
        raise InputError(f"{value!r} is not a {'positive' if positive else 'finite'} number")
    return result


def numbers(value: Any, count: int) -> tuple[float, ...]:
    """A list of numbers from JSON, or typed with commas, semicolons or spaces between them."""
    parts = value
    if not isinstance(value, list | tuple) and not np.ndim(value):
        text = str(value).strip("[]() ")
        parts = re.split(r"[,;\s]+", text)
        if len(parts) != count:  # The commas may be decimal ones.
            parts = re.split(r"[;\s]+", text)
    if len(parts) != count:
        raise InputError(f"{value!r} is not a list of {count} numbers")
    return tuple(map(number, parts))


def depth_unit(value: Any) -> float:
    """The metres in one unit of a depth map."""
    return {"mm": 0.001, "cm": 0.01, "m": 1.0}.get(str(value).strip().lower()) or number(value, positive=True)


def _text(value: Any) -> str:
    if isinstance(value, list | dict) or value != value:
        raise InputError(f"{value!r} is not text")
    if re.search("[\0\ud800-\udfff]", str(value)):
        raise InputError(f"{value!r} holds a NUL or half of a surrogate pair")
    return str(value)


def _axis(value: Any) -> np.ndarray:
    axis = np.array(numbers(value, 3))
    if abs(np.linalg.norm(axis) - 1) > 0.02:
        raise InputError(f"{value!r} is not a unit vector")
    return axis / np.linalg.norm(axis)


def _flag(value: Any) -> bool:
    if str(value).lower() not in _TRUTH:
        raise InputError(f"{value!r} is neither true nor false")
    return _TRUTH[str(value).lower()]


def _file(folder: Path, value: Any, must_exist: bool = True) -> Path:
    path = folder / _text(value).replace("\\", "/")
    if must_exist and not path.is_file():
        raise InputError(f"{path} does not exist")
    return path


def _clip(row: Row, folder: Path, required: Collection[str], optional_files: Collection[str]) -> Clip:
    file, positive = functools.partial(_file, folder), functools.partial(number, positive=True)
    parsers: dict[str, Any] = {
        **dict.fromkeys(("id", "group"), _text),
        **dict.fromkeys(("instruction", "object", "source"), lambda value: " ".join(_text(value).split())),
        **dict.fromkeys(("image", "mask", "depth"), file),
        **dict.fromkeys(optional_files, functools.partial(file, must_exist=False)),
        **dict.fromkeys(("fx", "fy", "duration_s"), positive),
        "depth_scale": depth_unit,
        **dict.fromkeys(("cx", "cy", "format_version"), number),
        "poses": lambda value: load_track(file(value)),
        "symmetry_axis": _axis,
        "generated": _flag,
    }
    fields = {}
    for name, parse in parsers.items():
        if name in row:
            with about(name):
                fields[name] = parse(row[name])
    if "format_version" in fields:
        check_version(fields.pop("format_version"), "the row")
    camera = INTRINSICS if any(name in fields for name in INTRINSICS) else ()
    if missing := [name for name in dict.fromkeys(("id", *required, *camera)) if name not in fields]:
        raise InputError(f"{', '.join(missing)} missing")
    if camera:
        fields["intrinsics"] = np.array([fields.pop(name) for name in camera])
    return Clip(**{"group": fields["id"], **fields})


def _check_spelling(names: set[str]) -> None:
    for field in _QUIET_FIELDS:
        others = sorted(names) if field not in names else []
        suffixed = [name for name in others if re.fullmatch(f"{field}_(id|name|path|file)", name)]
        others = suffixed or difflib.get_close_matches(field, others, cutoff=0.8)
        if others:
            raise InputError(f"the field {others[0]!r} is unknown; rename it to {field!r}, or to something unlike that")


def _check_groups(rows: list[Row]) -> None:
    """A group typed only on its first row, as merged cells save it, would let its clips stray between folds."""
    named = [str(row["group"]) for row in rows if "group" in row]
    if 2 < len(set(named)) == len(named) < len(rows) and not set(named) & {str(row.get("id")) for row in rows}:
        raise InputError("group: each name is on one row only, and other rows have none; fill it in on every row")


def load_clips(path: Path, required: Collection[str] = (), optional_files: Collection[str] = ()) -> list[Clip]:
    """The clips of a manifest or its folder. Each needs the `required` fields; `optional_files` may be absent."""
    manifest = find_manifest(path)
    rows = read_rows(manifest)
    clips: list[Clip] = []
    lines: dict[str, int] = {}
    with about(manifest):
        if not rows:
            raise InputError("it lists no clips")
        _check_spelling({name for _, row in rows for name in row})
        _check_groups([row for _, row in rows])
        for line, row in rows:
            with about(f"line {line}" + (f", clip {str(row['id'])!r}" if "id" in row else "")):
                clips.append(_clip(row, manifest.parent, required, optional_files))
                if lines.setdefault(clips[-1].id, line) != line:
                    raise InputError(f"duplicate id, first used on line {lines[clips[-1].id]}")
    return clips
