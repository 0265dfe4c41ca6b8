"""All that can be told from one row and its files."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dreamtraj_jax.data import images, motion, values
from dreamtraj_jax.data.clips import GESTURE, is_placeholder, parse_fields
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import digest
from dreamtraj_jax.data.phrases import object_and_verb
from dreamtraj_jax.data.poses import to_pixels
from dreamtraj_jax.data.tables import Row

LIKENESS = 32  # Pixels on a side.
_NEAREST_M, _FARTHEST_M, _LONGEST_S = 0.03, 10.0, 60.0
_DEPTH_FACTOR = 2.0  # The map sees the surface and the pose is of the centre, so they differ a little anyway.
_MASK_MARGIN = 0.25  # Of the mask's size. A hand may hide the centre, and a ring has nothing there.


@dataclasses.dataclass
class Findings:
    faults: list[str]
    warnings: list[tuple[str, str]]  # The kind, which is counted, and this clip's detail.
    facts: dict[str, Any]
    frame: str | None = None  # A digest of the first frame's pixels,
    likeness: np.ndarray | None = None  # and a small grey copy.

    @contextlib.contextmanager
    def noting(self, field: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.faults.append(f"{field}: {error}")


def _check_track(found: Findings, fields: dict[str, Any]) -> None:
    track, duration = fields["poses"], fields.get("duration_s")
    found.facts["cm"], found.facts["deg"] = motion.extent(track)
    distance = float(np.linalg.norm(track[0, :3, 3]))
    if fields.get("world_frame"):
        found.warnings += [("move over 10 m; are they in metres?", "")] * (found.facts["cm"] > 100 * _FARTHEST_M)
    elif not _NEAREST_M <= distance <= _FARTHEST_M:
        unit = "centimetres or millimetres" if distance > _FARTHEST_M else "scaled down twice"
        found.faults.append(f"poses: the object starts {distance:.4g} m away; the unit must be metres, not {unit}")
        return
    elif found.facts["cm"] > 100 * _FARTHEST_M:
        found.faults.append(f"poses: the object moves {found.facts['cm'] / 100:.4g} m; the unit must be metres")
    for index, cause in motion.tracker_faults(track, duration and duration / (len(track) - 1)).items():
        if duration or "flip" in cause:
            found.faults.append(f"poses: {cause} at pose {index}")
        else:
            found.warnings.append(
                ("seem to jump, though with no duration_s it may be real", f"{cause} at pose {index}")
            )
    if still := motion.too_still(track):
        found.warnings.append(("hardly move", still))


def _check_place(found: Findings, pixel: np.ndarray, size: tuple[int, int], mask: np.ndarray | None) -> None:
    said = "poses: the object's first pose projects to ({:.0f}, {:.0f})".format(*pixel)
    advice = "check the intrinsics, the axes, and that poses are object to camera"
    if ((pixel < -0.5) | (pixel > np.subtract(size, 0.5))).any():
        found.faults.append(f"{said}, outside the {size[0]}x{size[1]} image; {advice}")
    elif mask is not None:
        low, high = np.array([np.flatnonzero(mask.any(axis))[[0, -1]] for axis in (0, 1)]).T
        margin = 1 + _MASK_MARGIN * (high - low).max()
        if ((pixel < low - margin) | (pixel > high + margin)).any():
            spans = f"x {low[0]} to {high[0]} and y {low[1]} to {high[1]}"
            found.faults.append(f"{said}, outside its mask, which spans {spans}; {advice}")


def _check_pictures(found: Findings, fields: dict[str, Any]) -> None:
    size = mask = None
    if "image" in fields:
        with found.noting("image"):
            preview, size = images.preview(fields["image"], 4 * LIKENESS)
            found.frame = digest(repr(size), np.asarray(preview))
            found.likeness = np.asarray(preview.convert("L").resize((LIKENESS, LIKENESS), Image.Resampling.BOX))
    if "mask" in fields:
        with found.noting("mask"):
            mask = images.load_mask(fields["mask"], size)
    for name in GESTURE:
        with found.noting(name):
            if size and name in fields:
                values.pixel(fields[name], size)
    first = None if "poses" not in fields or fields.get("world_frame") else fields["poses"][0, :3, 3]
    if size and "intrinsics" in fields:
        with found.noting("fx, fy, cx, cy"):
            images.check_intrinsics(fields["intrinsics"], size)
            if first is not None:
                _check_place(found, to_pixels(first, fields["intrinsics"]), size, mask)
    if "depth" in fields:
        with found.noting("depth"):
            depth = images.load_depth(fields["depth"], size, fields.get("depth_scale"))
            seen = np.nan if mask is None or mask.shape != depth.shape else images.depth_under(mask, depth)
            if first is not None and abs(np.log(seen / first[2])) > np.log(_DEPTH_FACTOR):
                raise InputError(
                    f"the map has the object {seen:.3g} m away, but poses {first[2]:.3g} m; check their units"
                )


def inspect(row: Row, folder: Path) -> Findings:
    fields, faults = parse_fields(row, folder)
    noun, verb = object_and_verb(*(fields.get(name, "") for name in ("instruction", "object", "verb")))
    facts = {name: fields.get(name) for name in ("source", "generated", "duration_s")}
    facts |= {"group": fields.get("group", fields.get("id")), "object": noun, "verb": verb}
    found = Findings(faults, [], facts | {"instruction_source": str(row.get("instruction_source", "")) or None})
    if "poses" in fields:
        _check_track(found, fields)
    _check_pictures(found, fields)
    if "poses" in row and "image" in row and not any(name in row for name in ("fx", "fy", "cx", "cy")):
        found.faults.append("fx, fy, cx, cy missing; poses need them to become tokens")
    if not row.keys() & {"image", "poses", "video"}:
        found.faults.append("it has no image, poses or video, so it is no clip; remove any row of totals or notes")
    kinds = {
        "have no image, so cannot be exported": "image" not in row,
        "have no instruction, so cannot be exported": "instruction" not in row,
        "have no poses, so cannot be learnt from or scored": "poses" not in row,
        "have only one of this and there, so have no gesture": ("this" in row) != ("there" in row),
        "are in a world frame, so cannot be exported": fields.get("world_frame"),
        "have a placeholder for an instruction; annotate replaces it": is_placeholder(row),
        "last over a minute; is duration_s in seconds?": fields.get("duration_s", 0) > _LONGEST_S,
        "name a video or video_poses that does not exist": not all(
            fields[name].is_file() for name in ("video", "video_poses") if name in fields
        ),
    }
    found.warnings += [(kind, "") for kind, applies in kinds.items() if applies]
    return found
