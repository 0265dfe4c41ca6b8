"""Clips: what a manifest's rows mean, and the checks they must pass."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import functools
import hashlib
import math
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from dreamtraj_jax.data.errors import InputError, about, some
from dreamtraj_jax.data.files import check_version, digest, on_disk
from dreamtraj_jax.data.manifest import find_manifest, read_rows
from dreamtraj_jax.data.poses import load_track, resample
from dreamtraj_jax.data.tables import Row
from dreamtraj_jax.data.takes import INTRINSICS

ACCEPTED, REJECTED = "accepted", "rejected"  # A row's `review`.
# A row's `instruction_source`.
CORPUS, PLACEHOLDER, MODEL_LABELLED, CORRECTED = "corpus", "placeholder", "model-labelled", "corrected"
GESTURE = ("this", "there")
# Losing one of these to a typing slip would change the results with no error.
_QUIET_FIELDS = ("group", "poses", "mask", "depth_scale", "symmetry_axis", "duration_s")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclasses.dataclass(frozen=True)
class Footage:
    """Where a clip's later frames and its whole track lie. No model reads them."""

    track: Path | None = None  # The file of `poses`.
    video: Path | None = None
    video_poses: Path | None = None  # A `Take` for the video's frames.
    video_start: int = 0
    video_end: int | None = None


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
    verb: str = ""
    source: str = ""
    generated: bool = False
    world_frame: bool = False
    this: tuple[float, ...] | None = None
    there: tuple[float, ...] | None = None
    footage: Footage = Footage()

    def gesture_in(self, size: tuple[int, int]) -> np.ndarray:
        """`this` and `there` (2, 2), which must be pixels of an image of this size."""
        require_gestures([self])
        for name in GESTURE:
            with about(name):
                pixel(getattr(self, name), size)
        return np.array([self.this, self.there])


def require_gestures(clips: Sequence[Clip]) -> None:
    if lacking := [clip.id for clip in clips if clip.this is None or clip.there is None]:
        raise InputError(f"clip {some(lacking)}: this or there missing; the config reads gestures, so each needs both")


def clip_digest(clip: Clip) -> str:
    """Changes with a clip's fields and the content of its files, not with where they lie."""
    fields = []
    for name, value in (vars(clip) | {"footage": None}).items():
        if isinstance(value, os.PathLike):
            # A file that cannot be read fails its own clip later, and must not stop the others here.
            with contextlib.suppress(OSError), on_disk(cast(Path, value)) as local, local.open("rb") as file:
                value = hashlib.file_digest(file, "sha256").hexdigest()
        elif isinstance(value, np.ndarray):
            value = np.rint(value * 1e6).astype(int).tolist()  # Machines differ in the last bits of a resampled pose.
        fields.append(repr((name, value)))
    return digest(*fields)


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


def pixel(value: Any, size: tuple[int, int]) -> tuple[float, ...]:
    """x and y. A pair that looks like fractions of the image is refused."""
    x, y = numbers(value, 2)
    if not (0 <= x < size[0] and 0 <= y < size[1]) or 0 < max(x, y) < 1:
        raise InputError(f"{x:g},{y:g} is no pixel of the {size[0]}x{size[1]} image")
    return x, y


def depth_unit(value: Any) -> float:
    """The metres in one unit of a depth map."""
    return {"mm": 0.001, "cm": 0.01, "m": 1.0}.get(str(value).strip().lower()) or number(value, positive=True)


def plain_text(value: Any) -> str:
    if isinstance(value, list | dict) or value != value:
        raise InputError(f"{value!r} is not text")
    if re.search("[\0\ud800-\udfff]", str(value)):
        raise InputError(f"{value!r} holds a NUL or half of a surrogate pair")
    return str(value)


def unit_axis(value: Any) -> np.ndarray:
    axis = np.array(numbers(value, 3))
    if abs(np.linalg.norm(axis) - 1) > 0.02:
        raise InputError(f"{value!r} is not a unit vector")
    return axis / np.linalg.norm(axis)


def _flag(value: Any) -> bool:
    if str(value).lower() not in _TRUTH:
        raise InputError(f"{value!r} is neither true nor false")
    return _TRUTH[str(value).lower()]


def _file(folder: Path, value: Any, must_exist: bool = True) -> Path:
    path = folder / plain_text(value).replace("\\", "/")
    if must_exist and not path.is_file():
        raise InputError(f"{path} does not exist")
    return path


def _frame_number(value: Any) -> int:
    if (result := number(value)) < 0 or result % 1:
        raise InputError(f"{value!r} is not a frame's number")
    return int(result)


def parse_fields(row: Row, folder: Path, optional_files: Collection[str] = ()) -> tuple[dict[str, Any], list[str]]:
    """The fields of a row that parse, with `poses` whole, and what is wrong with each of the others."""
    file, positive = functools.partial(_file, folder), functools.partial(number, positive=True)
    fields, faults = dict[str, Any](), []
    parsers: dict[str, Any] = {
        **dict.fromkeys(("id", "group"), plain_text),
        **dict.fromkeys(("instruction", "object", "verb", "source"), lambda value: " ".join(plain_text(value).split())),
        **dict.fromkeys(("image", "mask", "depth"), file),
        **dict.fromkeys(("video", "video_poses", *optional_files), functools.partial(file, must_exist=False)),
        **dict.fromkeys(("video_start", "video_end"), _frame_number),
        **dict.fromkeys(("fx", "fy", "duration_s"), positive),
        **dict.fromkeys(("cx", "cy"), number),
        **dict.fromkeys(("generated", "world_frame"), _flag),
        "format_version": lambda value: check_version(int(v) if (v := number(value)) % 1 == 0 else v, "the row"),
        **dict.fromkeys(GESTURE, functools.partial(numbers, count=2)),
        "depth_scale": depth_unit,
        "poses": lambda value: load_track(fields.setdefault("track", file(value)), not fields.get("world_frame")),
        "symmetry_axis": unit_axis,
    }
    for name, parse in parsers.items():
        try:
            fields |= {name: parse(row[name])} if name in row else {}
        except InputError as error:
            faults.append(f"{name}: {error}")
    fields.pop("format_version", None)
    camera = {name: fields.pop(name) for name in INTRINSICS if name in fields}
    if len(camera) == len(INTRINSICS):
        fields["intrinsics"] = np.array(list(camera.values()))
    needed = ("id", *(INTRINSICS if any(name in row for name in INTRINSICS) else ()))
    if missing := [name for name in needed if name not in row]:
        faults.append(f"{', '.join(missing)} missing")
    return fields, faults


def parse_clip(row: Row, folder: Path, required: Collection[str] = (), optional_files: Collection[str] = ()) -> Clip:
    fields, faults = parse_fields(row, folder, optional_files)
    if missing := [name for name in required if name not in row]:
        faults.append(f"{', '.join(missing)} missing")
    if faults:
        raise InputError("; ".join(faults))
    footage = Footage(**{name: fields.pop(name) for name in Footage.__annotations__ if name in fields})
    fields |= {"poses": resample(fields["poses"])} if "poses" in fields else {}
    return Clip(**{"group": fields["id"], **fields}, footage=footage)


def is_rejected(row: Row) -> bool:
    return str(row.get("review")).lower() in (REJECTED, "reject")


def is_placeholder(row: Row) -> bool:
    """No longer, once someone has typed over it."""
    unchanged = row.get("instruction") in (placeholder(str(row.get("object", ""))), placeholder(""))
    return row.get("instruction_source") == PLACEHOLDER and unchanged


def placeholder(noun: str) -> str:
    return f"move the {noun or 'object'}"


def where(line: int, row: Row) -> str:
    return f"line {line}" + (f", clip {str(row['id'])!r}" if "id" in row else "")


def manifest_faults(rows: Sequence[tuple[int, Row]]) -> Iterator[str]:
    """What is wrong with the rows as a whole."""
    names = {name for _, row in rows for name in row}
    for field in _QUIET_FIELDS:
        others = sorted(names - {"video_poses"}) if field not in names else []
        suffixed = [name for name in others if re.fullmatch(f"{field}_(id|name|path|file)", name)]
        if others := suffixed or difflib.get_close_matches(field, others, cutoff=0.8):
            yield f"the field {others[0]!r} is unknown; rename it to {field!r}, or to something unlike that"
    # A group typed only on its first row, as merged cells save it, would let its clips stray between folds.
    named = [str(row["group"]) for _, row in rows if "group" in row]
    if 2 < len(set(named)) == len(named) < len(rows) and not set(named) & {str(row.get("id")) for _, row in rows}:
        yield "group: each name is on one row only, and other rows have none; fill it in on every row"
    lines: dict[str, int] = {}
    for line, row in rows:
        if "id" in row and lines.setdefault(str(row["id"]), line) != line:
            yield f"{where(line, row)}: duplicate id, first used on line {lines[str(row['id'])]}"


def load_rows(manifest: Path) -> list[tuple[int, Row]]:
    """A manifest's rows, checked as a whole but not yet field by field."""
    rows = read_rows(manifest)
    if fault := next(manifest_faults(rows), None if rows else "it lists no clips"):
        raise InputError(f"{manifest}: {fault}")
    return rows


def load_clips(path: Path, required: Collection[str] = (), optional_files: Collection[str] = ()) -> list[Clip]:
    """The clips of a manifest or its folder, less those rejected in review.

    Each needs the `required` fields; `optional_files` may be absent.
    """
    manifest, clips = find_manifest(path), []
    for line, row in load_rows(manifest):
        with about(f"{manifest}: {where(line, row)}"):
            clips += [] if is_rejected(row) else [parse_clip(row, manifest.parent, required, optional_files)]
    if not clips:
        raise InputError(f"{manifest}: every clip has been rejected")
    return clips
