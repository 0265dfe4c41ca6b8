"""What plain pose files share: the optional files beside TAKE.txt that make it one's own footage."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dreamtraj_jax.data import number_files
from dreamtraj_jax.data.images import IMAGE_SUFFIXES, load_mask
from dreamtraj_jax.data.importing import sources
from dreamtraj_jax.data.importing.recording import Frames, Recording, Thing, Track

GIVEN = ("fps", "intrinsics", "unit", "axes", "instruction", "object")
_TABLES = (".txt", ".tum", ".kitti", ".csv", ".tsv")
_VIDEOS = (".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v")
_NOT_POSES = ("times", "calib", "readme", "license", "rgb", "depth", "accelerometer")


def find(root: Path) -> list[Path]:
    def is_track(stem: str) -> bool:
        return stem not in _NOT_POSES and not stem.endswith((".camera", ".times"))

    return [path for path in sources.files_under(root, _TABLES) if path == root or is_track(path.stem.lower())]


def _beside(path: Path, part: str, suffixes: tuple[str, ...]) -> Path | None:
    spellings = (path.with_name(path.stem + part + form) for suffix in suffixes for form in (suffix, suffix.upper()))
    return next((other for other in spellings if other.exists()), None)


def _frames(path: Path) -> tuple[Frames | None, np.ndarray | None]:
    """With a video's own times."""
    if video := _beside(path, "", _VIDEOS):
        return sources.timed_frames(video)
    if (folder := path.with_suffix("")) != path and folder.is_dir():
        return sources.image_frames(folder, list(sources.unbroken(folder, IMAGE_SUFFIXES).values())), None
    return None, None


def recording(path: Path, root: Path, read_track: Callable[[Path], Track], times_file: Path | None = None) -> Recording:
    track, (frames, video_times) = read_track(path), _frames(path)
    times: np.ndarray | None
    camera = _beside(path, ".camera", _TABLES)
    if times_file := _beside(path, ".times", _TABLES) or times_file:
        times = number_files.read_matrix(times_file, 1, "a time in seconds")[:, 0]
    elif track.times is not None:  # With no clock for the frames, they and the poses go one to one.
        times, track = track.times, dataclasses.replace(track, times=None)
    else:
        times = video_times
    masks = sources.numbered(folder, IMAGE_SUFFIXES) if (folder := path.with_suffix(".masks")).is_dir() else {}

    def mask(index: int) -> np.ndarray | None:
        return load_mask(masks[index], frames.size) if frames and index in masks else None

    name = path.relative_to(root if root.is_dir() else root.parent).with_suffix("").as_posix()
    return Recording(
        name.replace("/", "-"),
        [Thing("object", track, centre=np.zeros(3), mask=mask)],
        times,
        timed=times is not None,
        frames=frames,
        camera=read_track(camera) if camera else None,
    )
