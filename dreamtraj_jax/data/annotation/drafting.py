"""Asking a vision-language model what happens in each clip."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

from dreamtraj_jax.data.clips import (
    ACCEPTED,
    CORRECTED,
    MODEL_LABELLED,
    is_placeholder,
    is_rejected,
    load_rows,
    parse_clip,
)
from dreamtraj_jax.data.errors import InputError, noting
from dreamtraj_jax.data.footage import Film
from dreamtraj_jax.data.images import fitted
from dreamtraj_jax.data.manifest import change_row
from dreamtraj_jax.data.poses import inverse, to_pixels
from dreamtraj_jax.data.tables import Row

WORDS = ("object", "verb", "manner", "instruction")
Describe = Callable[
    [Sequence[Image.Image], str], dict[str, str]
]  # From frames and what is known of them to the `WORDS`.

_FRAMES, _SIDE = 6, 448
_LONGEST_ANSWER = 300


def _pictures(film: Film) -> tuple[list[Image.Image], bool]:
    """Frames from all through the clip, and whether the first has a ring around the object."""
    wanted = np.unique(np.linspace(film.first, film.last, _FRAMES).round().astype(int)).tolist()
    zoom, size = _SIDE / max(film.size), fitted(film.size, _SIDE)
    pictures, take = [Image.fromarray(frame).resize(size) for frame in film.frames(wanted)], film.take
    centre = (inverse(take.cameras[film.first]) @ take.poses[film.first])[:3, 3]
    pixel = zoom * (to_pixels(centre, take.intrinsics[film.first]) + 0.5)
    if ringed := bool(np.isfinite(pixel).all()):
        ImageDraw.Draw(pictures[0]).circle(tuple(pixel), _SIDE / 10, outline="white", width=2)
    return pictures, ringed


def _context(row: Row, ringed: bool) -> str:
    label = None if is_placeholder(row) or row.get("instruction_source") == MODEL_LABELLED else row.get("instruction")
    hints = {
        "In the first, a white ring has been drawn around it; do not mention the ring.": ringed,
        f"It is listed as: {row.get('object')}.": "object" in row,
        f"The action is listed as: {label}.": label,
    }
    return " ".join(
        ["These are frames of one video, in order, in which an object is moved.", *filter(hints.get, hints)]
    )


def _wants_draft(row: Row, model: str, redraft: bool) -> bool:
    """What a person has corrected or judged is never drafted again."""
    if row.get("instruction_source") == CORRECTED or is_rejected(row) or str(row.get("review")).lower() == ACCEPTED:
        return False
    return row.get("labelled_by") != model and (redraft or "instruction" not in row or is_placeholder(row))


def reworded(row: Row, words: Row, source: str) -> Row:
    """The changes that give a row new words. An instruction that came with the clip is kept beside them."""
    ours = is_placeholder(row) or row.get("instruction_source") in (MODEL_LABELLED, CORRECTED)
    original = {} if ours or "instruction" not in row else {"original_instruction": row["instruction"]}
    return words | {"instruction_source": source} | original


def _draft(manifest: Path, row: Row, describe: Describe, model: str, redraft: bool) -> None:
    if "video" not in row:
        raise InputError("it has no video to describe")
    pictures, ringed = _pictures(Film(parse_clip(row, manifest.parent)))
    answer = describe(pictures, _context(row, ringed))
    words = {name: " ".join(answer.get(name, "").split()) for name in WORDS}
    if wrong := [name for name, text in words.items() if len(text) > _LONGEST_ANSWER or not (text or name == "manner")]:
        raise InputError(f"{model} gave no usable {wrong[0]}: {str(answer)[:200]}")
    if "object" in row and "mask" in row:  # The mask is of that object, whatever the model saw.
        del words["object"]

    def change(now: Row) -> Row:  # The page may have been used meanwhile.
        own = {name: text for name, text in words.items() if name not in str(now.get("corrected", ""))}
        return reworded(now, own, MODEL_LABELLED) | {"labelled_by": model} if _wants_draft(now, model, redraft) else {}

    change_row(manifest, str(row["id"]), change)


def draft_all(manifest: Path, load: Callable[[], Describe], model: str, redraft: bool) -> tuple[int, dict[str, str]]:
    """Saves each draft as it comes. Gives how many clips were due, and the cause for each that failed."""
    rows = [row for _, row in load_rows(manifest) if _wants_draft(row, model, redraft)]
    failures: dict[str, str] = {}
    if rows:
        describe = load()
    for row in tqdm(rows, "draft", unit="clip", mininterval=2, disable=not rows):
        with noting(failures, str(row.get("id"))):
            _draft(manifest, row, describe, model, redraft)
    return len(rows), failures
