"""What a reviewer sees of each clip, and what each of their edits does to its row."""

from __future__ import annotations

import functools
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dreamtraj_jax.data import images
from dreamtraj_jax.data.annotation.drafting import WORDS, reworded
from dreamtraj_jax.data.caveats import SIMULATED
from dreamtraj_jax.data.clips import ACCEPTED, CORRECTED, REJECTED, load_rows, parse_clip
from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.files import digest, safe_name
from dreamtraj_jax.data.footage import Film
from dreamtraj_jax.data.manifest import add_rows, change_row, find_manifest, is_json_lines, moved, own_manifest
from dreamtraj_jax.data.poses import in_front, inverse, save_array
from dreamtraj_jax.data.tables import Row
from dreamtraj_jax.data.takes import INTRINSICS
from dreamtraj_jax.data.values import plain_text, unit_axis

_CROPS = "crops"
_OF_THE_FIRST_FRAME = ("image", "mask", "depth", "depth_scale", "this", "there", *INTRINSICS)
_OF_THE_CROP = (*_OF_THE_FIRST_FRAME, "poses", "duration_s", "video_start", "video_end")
_SIDE = 720
_MOST_FRAMES = 3000


def editable_manifest(clips: Path, out: Path | None) -> Path:
    """The manifest itself, or with `out` a copy there, which gains any clips that it lacks."""
    source = find_manifest(clips)
    rows = [row for _, row in load_rows(source)]
    if out is None and not is_json_lines(source):
        raise InputError(f"{source} is a spreadsheet, which is not edited in place; give --out=FOLDER for a copy")
    if out is None:
        return source
    manifest = out / "clips.jsonl" if out.resolve() == source.parent.resolve() else own_manifest(out)
    add_rows(manifest, (moved(row, source.parent, out) for row in rows if "id" in row))
    return manifest


def _known(array: np.ndarray) -> Any:
    return np.where(np.isfinite(array), array.round(6), np.array(None)).tolist()


class Review:
    """The manifest is the only state, so edits made to it by hand meanwhile are kept."""

    def __init__(self, manifest: Path) -> None:
        self._manifest, self._read = manifest, functools.lru_cache(1)(self._rows_as_of)
        self._pictures = functools.lru_cache(4)(self._encode)

    def _rows_as_of(self, *_: int) -> dict[str, Row]:
        return {str(row["id"]): row for _, row in load_rows(self._manifest) if "id" in row}

    def rows(self) -> dict[str, Row]:
        state = os.stat(self._manifest)
        return self._read(state.st_ino, state.st_mtime_ns, state.st_size)

    def _row(self, name: str) -> Row:
        if name not in self.rows():
            raise InputError(f"{self._manifest} has no clip {name!r}")
        return self.rows()[name]

    def _film(self, row: Row) -> Film:
        """Of the clip as it was before any crop."""
        original = {k: v for k, v in row.items() if k not in _OF_THE_CROP or "uncropped" not in row}
        film = Film(parse_clip(original | row.get("uncropped", {}), self._manifest.parent))
        if len(film.take) > _MOST_FRAMES:
            raise InputError(f"its video has {len(film.take):,} frames; the limit is {_MOST_FRAMES:,}")
        return film

    def view(self, name: str) -> dict[str, Any]:
        """The row, and what draws its track on each frame; or `error`, if that cannot be shown."""
        row = self._row(name)
        try:
            film = self._film(row)
            now = parse_clip(row, self._manifest.parent)
        except InputError as error:
            return {"row": row, "error": str(error)}
        take, cropped = film.take, "uncropped" in row
        return {
            "row": row,
            "axis": None if now.symmetry_axis is None else now.symmetry_axis.tolist(),
            "size": film.size,
            "moving": film.has_video,
            "crop": [now.footage.video_start, now.footage.video_end] if cropped else [film.first, film.last],
            "times": _known(take.times),
            "poses": _known(take.poses),
            "views": _known(inverse(take.cameras)),
            "lenses": _known(take.intrinsics),
        }

    def _encode(self, name: str) -> list[bytes]:
        film, pictures = self._film(self._row(name)), []
        for frame in film.frames(range(len(film.take) if film.has_video else 1)):
            (picture := Image.fromarray(frame)).thumbnail((_SIDE, _SIDE))
            picture.save(content := io.BytesIO(), "JPEG", quality=85)
            pictures.append(content.getvalue())
        return pictures

    def pictures(self, name: str) -> list[bytes]:
        """A JPEG of each frame. A browser can step through these exactly, whatever the video's codec."""
        return self._pictures(name)

    def _cropped(self, row: Row, crop: Any) -> Row:
        """New files are written, and the old are kept and named under `uncropped`."""
        film, before = self._film(row), row.get("uncropped") or {k: row[k] for k in _OF_THE_CROP if k in row}
        if not film.has_video:
            raise InputError("it needs the clip's video")
        if not (
            isinstance(crop, list) and list(map(type, crop)) == [int, int] and 0 <= crop[0] < crop[1] < len(film.take)
        ):
            raise InputError(f"it must be a first and a later last frame, from 0 to {len(film.take) - 1}")
        changes: Row = dict.fromkeys(_OF_THE_CROP)
        if crop == [film.first, film.last]:
            return changes | before | {"uncropped": None}
        take = film.take.part(*crop)
        stem = f"{_CROPS}/{safe_name(str(row['id']))}-{crop[0]}-{crop[1]}-{digest(repr(before), take.poses)[:6]}"
        changes |= {"video_start": crop[0], "video_end": crop[1], "uncropped": before}
        if "poses" in before:
            if not np.isfinite(take.poses).all():
                raise InputError(f"only frames {film.first} to {film.last} have poses")
            in_front(track := take.track())
            save_array(self._manifest.parent / f"{stem}.npy", track)
            changes["poses"] = f"{stem}.npy"
        if crop[0] == film.first:
            # With another end, the object no longer ends `there`.
            kept = {name: before[name] for name in _OF_THE_FIRST_FRAME if name in before and name != "there"}
            return changes | take.fields("duration_s" in before) | kept
        if "poses" in before and "video_poses" not in row and row.get("source") != SIMULATED:
            raise InputError("the start can move only if video_poses says where the camera is then")
        image = parse_clip(row | before, self._manifest.parent).image
        if image and images.preview(image, 1)[1] != film.size:
            raise InputError("the start can move only if the video has the size of the image")
        images.save_image(self._manifest.parent / f"{stem}.png", next(film.frames(crop[:1])))
        return changes | take.fields("duration_s" in before) | {"image": f"{stem}.png"}

    def _changes(self, row: Row, edit: Row) -> Row:
        changes: Row = {}
        for field, value in edit.items():
            with about(field):
                if field in WORDS:
                    text = " ".join(plain_text(value).split())
                    if not text and field == "instruction":
                        raise InputError("it must not be empty")
                    if text != str(row.get(field, "")):
                        changes |= (
                            reworded(row, {field: text}, CORRECTED) if field == "instruction" else {field: text or None}
                        )
                        changes["corrected"] = sorted(
                            {field, *(word for word in WORDS if word in str((row | changes).get("corrected")))}
                        )
                elif field == "symmetry_axis":
                    changes[field] = None if value is None else unit_axis(value).tolist()
                elif field == "review" and value in (ACCEPTED, REJECTED, None):
                    changes[field] = value
                elif field == "crop":
                    changes |= self._cropped(row, value)
                else:
                    raise InputError(f"it cannot be set to {value!r}")
        return changes

    def edit(self, name: str, edit: Row) -> Row:
        """Saves new `WORDS`, a `symmetry_axis`, a `review` or a `crop`, and gives the row."""
        return change_row(self._manifest, name, functools.partial(self._changes, edit=edit))
