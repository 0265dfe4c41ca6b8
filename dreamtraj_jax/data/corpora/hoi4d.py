"""ZY*/H*/C*/N*/S*/s*/T*/ with objpose/N.json, 3Dseg/output.log, action/color.json and align_rgb/image.mp4, and
camera_params/ZY*/intrin.npy above."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data import number_files
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import load_json
from dreamtraj_jax.data.importing import sources
from dreamtraj_jax.data.importing.recording import Action, Recording, Thing, Track
from dreamtraj_jax.data.poses import load_array, rigid

GIVEN = ("intrinsics",)
_RATE_HZ, _LEVELS = 15.0, 7
_CATEGORIES = {
    **dict(enumerate("toy car,mug,laptop,storage furniture,bottle,safe,bowl,bucket,scissors".split(","), 1)),
    **{11: "pliers", 12: "kettle", 13: "knife", 14: "trash can", 17: "lamp", 18: "stapler", 20: "chair"},
}
_VERBS = {"pickup": "pick up", "putdown": "put down", "reachout": "reach for", "carrywithbothhands": "carry"}


def find(root: Path) -> list[Path]:
    return [path.parent for path in sources.walk(root, "objpose".__eq__)]


def _parts(files: list[Path]) -> dict[str, np.ndarray]:
    """Each part's poses. A file's own `frameId` is not its frame."""
    parts: dict[str, np.ndarray] = {}
    for index, file in enumerate(files):
        content = load_json(file)
        if not content.get("isEffective", 1):
            continue
        seen: list[str] = []
        for entry in content["dataList"] if "dataList" in content else content["objects"]:
            seen.append(label := str(entry.get("label", "part")))
            centre, angles = (np.array([entry[key][axis] for axis in "xyz"], float) for key in ("center", "rotation"))
            name = label if seen.count(label) == 1 else f"{label}{seen.count(label)}"
            poses = parts.setdefault(name, np.full((len(files), 4, 4), np.nan))
            poses[index] = rigid(Rotation.from_euler("XYZ", angles).as_matrix(), centre)
    return parts


def _camera(path: Path) -> Track:
    """An Open3D trajectory: for each frame, a line of three integers and four rows of camera to world."""
    rows = [row for place, row in enumerate(number_files.number_rows(path)[1]) if place % 5]
    if len(rows) % 4:
        raise InputError(f"{path} ends in the middle of a pose")
    return Track(path, number_files.as_matrix(path, rows, 4, "a row of a pose").reshape(-1, 4, 4))


def _nested(content: Any) -> Iterator[dict[str, Any]]:
    """Every object in some JSON, with its keys in lower case. The action files nest theirs in two ways."""
    if isinstance(content, dict):
        yield {key.lower(): value for key, value in content.items()}
    for inner in content.values() if isinstance(content, dict) else content if isinstance(content, list) else ():
        yield from _nested(inner)


def _actions(path: Path, frames: int, noun: str) -> list[Action]:
    entries = list(_nested(load_json(path)))
    events: list[Any] = [
        (sources.spaced(e["event"]), e.get("starttime", e.get("hdtimestart")), e.get("endtime", e.get("hdtimeend")))
        for e in entries
        if "event" in e
    ]
    # Times are those of the annotators' copy of the video, which the events fill from end to end.
    duration = next((e["duration"] for e in entries if "duration" in e and "event" not in e), None)
    duration = duration or entries[0].get("duration") or max((end for *_, end in events), default=1)
    actions = []
    for event, *span in events:
        verb, (first, last) = _VERBS.get(event, event), (round(time / duration * frames) for time in span)
        if event not in ("rest", "stop"):
            # An event may end at the duration, which is one past the last frame.
            actions.append(Action(f"{verb} the {noun}", verb, *(x - (x == frames) for x in (first, last))))
    return actions


def read(path: Path, root: Path) -> Recording:
    levels, files = path.parts[-_LEVELS:], list(sources.unbroken(path / "objpose", [".json"]).values())
    category = levels[2][1:] if len(levels) == _LEVELS else ""
    noun = _CATEGORIES.get(int(category) if category.isdigit() else 0, "object")
    actions = _actions(file, len(files), noun) if (file := path / "action/color.json").exists() else None
    things = [
        Thing(name, Track(path / "objpose", poses), noun, actions, centre=np.zeros(3))  # Poses are of a box's centre.
        for name, poses in _parts(files).items()
    ]
    # The videos and the annotations are separate downloads, which may lie side by side.
    video = sources.above(path / "objpose", "align_rgb/image.mp4", f"HOI4D_release/{'/'.join(levels)}/align_rgb/*.mp4")
    lens = sources.above(path, f"camera_params/{levels[0]}/intrin.npy")
    return Recording(
        "-".join(levels),
        things,
        rate_hz=_RATE_HZ,
        frames=sources.video_frames(video) if video else None,
        camera=_camera(path / "3Dseg/output.log"),
        in_camera=True,
        intrinsics=sources.pinhole(load_array(lens), lens) if lens else None,
    )
