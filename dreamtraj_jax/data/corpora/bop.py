"""DATASET/SPLIT/SCENE/ with scene_gt.json, scene_camera.json and rgb/N.png, and DATASET/models/models_info.json."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from dreamtraj_jax.data import motion
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import load_json
from dreamtraj_jax.data.images import IMAGE_SUFFIXES, load_image
from dreamtraj_jax.data.importing import sources
from dreamtraj_jax.data.importing.recording import Frames, Recording, Thing, Track
from dreamtraj_jax.data.poses import inverse, rigid

GIVEN = ("fps", "instruction", "object")
_MM = 0.001
_FIXED = "Some scenes have no cam_R_w2c, so their camera is taken to be fixed."


def find(root: Path) -> list[Path]:
    return [path.parent for path in sources.walk(root, "scene_gt.json".__eq__)]


def _by_image(path: Path) -> dict[int, Any]:
    return dict(sorted((int(key), value) for key, value in load_json(path).items()))


def _pose(entry: dict[str, Any], kind: str) -> np.ndarray:
    if f"cam_R_{kind}" not in entry:
        return np.full((4, 4), np.nan)
    return rigid(np.reshape(entry[f"cam_R_{kind}"], (3, 3)), np.reshape(entry[f"cam_t_{kind}"], 3))


def _instances(images: list[list[dict[str, Any]]], kind: int) -> list[dict[int, int]]:
    """For each copy of an object, its place in each image's list. The lists keep no order, so the nearest follows."""
    places: list[dict[int, int]] = []
    last_seen = np.empty((0, 3))
    for index, entries in enumerate(images):
        own = [place for place, entry in enumerate(entries) if entry["obj_id"] == kind]
        here = np.reshape([entries[place]["cam_t_m2c"] for place in own], (-1, 3))
        follows = dict(zip(*linear_sum_assignment(np.linalg.norm(here[:, None] - last_seen, axis=-1)), strict=True))
        for row, place in enumerate(own):
            if row not in follows:
                follows[row], last_seen = len(places), np.vstack([last_seen, here[row]])
                places.append({})
            places[follows[row]][index], last_seen[follows[row]] = place, here[row]
    return places


def _mask(path: Path, numbers: list[int], places: dict[int, int], index: int) -> np.ndarray | None:
    file = path / "mask_visib" / f"{numbers[index]:06d}_{places[index]:06d}.png"
    return np.asarray(load_image(file)).max(-1) > 0 if file.exists() else None


def _things(path: Path, truth: dict[int, Any]) -> list[Thing]:
    images, things = list(truth.values()), []
    shapes = next(map(load_json, sorted(path.parents[1].glob("models*/models_info.json"))), dict[str, Any]())
    shown = _by_image(file) if (file := path / "scene_gt_info.json").exists() else None
    for kind in sorted({entry["obj_id"] for entries in images for entry in entries}):
        shape = shapes.get(str(kind), {})
        centre = [_MM * (shape[f"min_{a}"] + shape[f"size_{a}"] / 2) for a in "xyz"] if "min_x" in shape else None
        axes = [np.array(symmetry["axis"], float) for symmetry in shape.get("symmetries_continuous", [])]
        for copy, places in enumerate(_instances(images, kind)):
            poses, visibility = np.full((len(images), 4, 4), np.nan), np.ones(len(images))
            for index, number in ((index, number) for index, number in enumerate(truth) if index in places):
                poses[index] = _pose(images[index][places[index]], "m2c")
                visibility[index] = shown[number][places[index]]["visib_fract"] if shown else 1
            thing = Thing(
                f"obj{kind}_{copy}",
                Track(path / "scene_gt.json", poses),
                centre=None if centre is None else np.array(centre),
                symmetry_axis=axes[0] / np.linalg.norm(axes[0]) if axes else None,
                visibility=visibility,
                mask=functools.partial(_mask, path, list(truth), places),
            )
            things.append(thing)
    return things


def _require_fixed_camera(path: Path, things: list[Thing]) -> None:
    """Objects that all move, but not relative to each other, show that it is the camera that moves."""
    whole = [t.track.poses * [1, 1, 1, _MM] for t in things if np.isfinite(t.track.poses).all()]
    whole = [rigid(poses[:, :3, :3], poses[:, :3, 3]) for poses in whole]
    as_one = all(motion.too_still(inverse(whole[0]) @ poses) for poses in whole[1:])
    if len(whole) > 1 and as_one and not any(map(motion.too_still, whole)):
        cause = f"{path / 'scene_camera.json'} has no cam_R_w2c to remove that motion"
        raise InputError(f"the objects of {path / 'scene_gt.json'} move as one, so the camera moves, but {cause}")


def _frames(path: Path, cameras: dict[int, Any]) -> Frames | None:
    if not (folder := next((path / name for name in ("rgb", "gray") if (path / name).is_dir()), None)):
        return None
    files, numbers = sources.numbered(folder, IMAGE_SUFFIXES), list(cameras)
    sources.require_same(path / "scene_gt.json", numbers, folder, files)

    def depth(index: int) -> np.ndarray | None:
        scale = cameras[numbers[index]].get("depth_scale")
        return sources.stored_depth(path / "depth" / f"{numbers[index]:06d}.png", _MM * scale) if scale else None

    return sources.image_frames(folder, list(files.values()), depth)


def read(path: Path, root: Path) -> Recording:
    truth, cameras = _by_image(path / "scene_gt.json"), _by_image(camera_file := path / "scene_camera.json")
    sources.require_same(path / "scene_gt.json", truth, camera_file, cameras)
    step = int(np.diff(list(truth)).min(initial=2**31))  # Some datasets keep every nth image.
    sources.require_unbroken(path / "scene_gt.json", {number: f"image {number}" for number in truth}, step)
    things, moves = _things(path, truth), any("cam_R_w2c" in entry for entry in cameras.values())
    if not moves:
        _require_fixed_camera(path, things)
    return Recording(
        "-".join(path.parts[-3:]),
        things,
        timed=False,
        frames=_frames(path, cameras),
        camera=Track(camera_file, np.array([_pose(entry, "w2c") for entry in cameras.values()])) if moves else None,
        camera_from_world=True,
        in_camera=True,
        metres=_MM,
        intrinsics=sources.pinhole([np.reshape(entry["cam_K"], (3, 3)) for entry in cameras.values()], camera_file),
        notes=[] if moves else [_FIXED],
    )
