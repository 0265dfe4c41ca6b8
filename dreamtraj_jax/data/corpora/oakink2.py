"""anno_preview/SEQUENCE.pkl, with data/SEQUENCE/SERIAL/N.png and program/{program_info,desc_info}/SEQUENCE.json."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data.corpora._pickles import load_numbers
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import load_json
from dreamtraj_jax.data.images import IMAGE_SUFFIXES
from dreamtraj_jax.data.importing import sources
from dreamtraj_jax.data.importing.recording import Action, Recording, Thing, Track

GIVEN = ()
_HEAD, _NUMBERS_A_SECOND = "egocentric", 120  # Video and motion capture share one numbering.


def find(root: Path) -> list[Path]:
    return sources.files_under(root / "anno_preview" if (root / "anno_preview").is_dir() else root, [".pkl"])


def _actions(path: Path, numbers: np.ndarray) -> dict[str, list[Action]] | None:
    """By object. A step spans the intervals of both hands, whose ends are exclusive."""
    if not (file := sources.above(path, f"program/program_info/{path.stem}.json")):
        return None
    texts = load_json(text) if (text := file.parents[1] / "desc_info" / file.name).exists() else {}
    actions: dict[str, list[Action]] = {}
    for key, step in load_json(file).items():
        starts, ends = zip(*filter(None, ast.literal_eval(key)), strict=True)
        if min(starts) > numbers[-1]:
            raise InputError(f"{file} has a step at {key}, but the frames of {path} end at {numbers[-1]}")
        first, end = np.searchsorted(numbers, [min(starts), max(ends)]).tolist()
        verb = sources.spaced(step.get("primitive") or "")
        action = Action(texts.get(key, {}).get("seg_desc") or verb, verb, first, max(end - 1, first))
        for part in step["obj_list"]:
            actions.setdefault(part, []).append(action)
    return actions


def read(path: Path, root: Path) -> Recording:
    content = load_numbers(path)
    numbers = np.asarray(content["frame_id_list"]).tolist()

    def track(by_number: Mapping[int, Any]) -> Track:
        return Track(path, np.array([np.asarray(by_number.get(n, np.full((4, 4), np.nan))) for n in numbers]))

    frames, serial = None, next(serial for serial, name in content["cam_def"].items() if name == _HEAD)
    if folder := sources.above(path, f"data/{path.stem}/{serial}"):
        files = sources.numbered(folder, IMAGE_SUFFIXES)
        sources.require_same(path, numbers, folder, files)
        frames = sources.image_frames(folder, list(files.values()))
    names = sources.above(path, "object_affordance/part_desc.json", "object_*/obj_desc.json")
    described, actions = load_json(names) if names else {}, _actions(path, np.array(numbers))
    things = [
        Thing(
            part,
            track(content["obj_transf"][part]),
            sources.spaced(described.get(part, {}).get("obj_name", "")),
            None if actions is None else actions.get(part, []),
            sources.shape_centre(sources.above(path, *(f"object_*/align_ds/{part}/*.{s}" for s in ("obj", "ply")))),
        )
        for part in content["obj_list"]
    ]
    return Recording(
        path.stem,
        things,
        np.array(numbers) / _NUMBERS_A_SECOND,
        frames=frames,
        camera=track(content["cam_extr"][_HEAD]),
        camera_from_world=True,
        intrinsics=sources.pinhole([np.asarray(content["cam_intr"][_HEAD][n]) for n in numbers], path),
    )
