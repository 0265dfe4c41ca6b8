"""Clips: what a manifest's rows mean, and the checks they must pass."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import functools
import hashlib
import itertools
import os
import re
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
from dreamtraj_jax.data.values import depth_unit, number, numbers, pixel, plain_text, truth, unit_axis

ACCEPTED, REJECTED = "accepted", "rejected"  # A row's `review`.
# A row's `instruction_source`.
CORPUS, PLACEHOLDER, MODEL_LABELLED, CORRECTED = "corpus", "placeholder", "model-labelled", "corrected"
GESTURE = ("this", "there")
# Losing one of these to a typing slip would change the results with no error.
_QUIET_FIELDS = ("group", "poses", "mask", "depth_scale", "symmetry_axis", "duration_s")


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
        **dict.fromkeys(("generated", "world_frame"), truth),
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


def _groups_look_merged(rows: Sequence[Row]) -> bool:
    """A group typed only on its first row, as merged cells save it, would let its clips stray between folds."""
    groups = [str(row.get("group", "")) for row in rows]
    named = list(filter(None, groups))
    if set(named) & {str(row.get("id")) for row in rows}:  # Variants that name their source, which needs no group.
        return False
    runs = [(name, len(list(run))) for name, run in itertools.groupby(groups)]
    lone = sum(length == 1 and not after for (_, length), (after, _) in itertools.pairwise(runs))
    mostly_lone = len(set(named)) > 1 and lone >= max(2, sum(bool(name) for name, _ in runs) / 2)
    return mostly_lone or 2 < len(set(named)) == len(named) < len(rows)


def manifest_faults(rows: Sequence[tuple[int, Row]]) -> Iterator[str]:
    """What is wrong with the rows as a whole."""
    names = {name for _, row in rows for name in row}
    for field in _QUIET_FIELDS:
        others = sorted(names - {"video_poses"}) if field not in names else []
        suffixed = [name for name in others if re.fullmatch(f"{field}_(id|name|path|file)", name)]
        if others := suffixed or difflib.get_close_matches(field, others, cutoff=0.8):
            yield f"the field {others[0]!r} is unknown; rename it to {field!r}, or to something unlike that"
    if _groups_look_merged([row for _, row in rows]):
        yield "group: names stand on one row only, and other rows have none; fill it in on every row"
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
