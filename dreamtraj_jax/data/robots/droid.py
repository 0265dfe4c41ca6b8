"""DROID as Ctrl-World lays it out: annotation/SPLIT/ID.json, and videos/SPLIT/ID/CAMERA.mp4."""

from __future__ import annotations

import functools
import json
from pathlib import Path

import numpy as np

from dreamtraj_jax.data.errors import InputError, about, reading
from dreamtraj_jax.data.robots.episode import Corpus, Episode, hand_poses, unit_range
from dreamtraj_jax.data.values import plain_text
from dreamtraj_jax.data.videos import describe_video, read_video

MOST_FRAMES = 150  # 30 s. DROID's operators are slower than Bridge's.
_SHUT = 0.25  # Around a wide object the fingers never get half way.
_FIXED_CAMERAS = ("0", "1")


def _frames(video: Path, count: int) -> np.ndarray:
    if (found := len(describe_video(video)[0])) != count:
        raise InputError(f"{video} has {found} frames, but its annotation has {count} states")
    return np.stack(list(read_video(video, range(count))))


def _read(path: Path, name: str, video: Path) -> Episode:
    with reading(path, "a DROID annotation"), about(path):
        content = json.loads(path.read_bytes())
        with about("states"):
            states = np.array(content["states"], float)
            poses, shut = hand_poses(states), unit_range(states[:, 6]) > _SHUT
        with about("texts"):
            if not isinstance(texts := content["texts"], list):
                raise InputError(f"{texts!r} is not a list")
            instruction = plain_text(next(filter(None, texts), ""))
    notes = {"success": bool(content["success"])} if "success" in content else {}
    return Episode(name, instruction, poses, shut, functools.partial(_frames, video, len(states)), notes)


def open_corpus(root: Path, camera: str | None) -> Corpus:
    if (camera := camera or _FIXED_CAMERAS[0]) not in _FIXED_CAMERAS:
        raise InputError(f"--camera is {camera!r}, but DROID's fixed cameras are 0 and 1; a gesture needs a fixed one")
    paths = {f"{path.parent.name}/{path.stem}": path for path in sorted(root.glob("annotation/*/[!.]*.json"))}
    if not paths:
        raise InputError(f"{root} holds no episode of {__doc__}")
    entries = (
        (name, functools.partial(_read, path, name, root / "videos" / name / f"{camera}.mp4"))
        for name, path in paths.items()
    )
    return Corpus("droid", camera, len(paths), entries)
