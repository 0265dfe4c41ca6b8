"""SEQUENCE/ with dynamic_objects.csv, headset_trajectory.csv, its calibration and recording.vrs; or HOT3D-Clips'
clip-N.tar."""

from __future__ import annotations

import io
import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dreamtraj_jax.data import tables
from dreamtraj_jax.data.corpora._vrs import ARIA_RGB, vrs_frames
from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.files import load_json
from dreamtraj_jax.data.importing import sources
from dreamtraj_jax.data.importing.recording import Frames, Recording, Thing, Track, quaternion_track

GIVEN = ()
_QUEST_LEFT, _OBJECTS, _STAMP = "1201-1", "dynamic_objects.csv", "timestamp[ns]"
_POSE = (_STAMP, "object_uid", "t_wo_x[m]", "t_wo_y[m]", "t_wo_z[m]", "q_wo_x", "q_wo_y", "q_wo_z", "q_wo_w")
_SAME_FRAME_NS = 1_000_000  # Aria stamps each frame twice, once for its colour camera and once for the others.


def find(root: Path) -> list[Path]:
    found = sources.walk(root, lambda name: name == _OBJECTS or re.fullmatch(r"clip-\d+\.tar", name))
    return [path.parent if path.suffix == ".csv" else path for path in found]


def _track(source: object, transforms: Sequence[dict[str, Any] | None]) -> Track:
    rows = [[*t["translation_xyz"], *t["quaternion_wxyz"]] if t else [np.nan] * 7 for t in transforms]
    return quaternion_track(source, np.array(rows)[:, :3], np.roll(np.array(rows)[:, 3:], -1, 1))


def _lens(parameters: Sequence[float]) -> dict[str, Any]:
    """The focal length is given once or twice."""
    values = np.array([parameters[0], *parameters] if len(parameters) == 15 else parameters).reshape(16)
    return {"intrinsics": values[:4], "fisheye": values[4:], "sideways": True}


def _calibration(path: Path) -> tuple[str, dict[str, Any], Sequence[float]]:
    """The stream to use, its camera's pose on the headset, and its lens."""
    if (file := path / "mps/slam/online_calibration.jsonl").exists():
        with file.open("rb") as lines:
            camera = next(c for c in json.loads(next(lines))["CameraCalibrations"] if c["Label"] == "camera-rgb")
        (w, xyz), position = camera["T_Device_Camera"]["UnitQuaternion"], camera["T_Device_Camera"]["Translation"]
        return ARIA_RGB, {"translation_xyz": position, "quaternion_wxyz": [w, *xyz]}, camera["Projection"]["Params"]
    cameras = {camera["stream_id"]: camera for camera in load_json(path / "camera_models.json")}
    stream = ARIA_RGB if ARIA_RGB in cameras else _QUEST_LEFT
    return stream, cameras[stream]["T_Device_Camera"], cameras[stream]["projectionParams"]


def _tracks(file: Path, stamps: np.ndarray | None) -> tuple[np.ndarray, dict[str, Track]]:
    """The frames' stamps, by default one for each moment in the file, and each object's poses at them."""
    rows = tables.read_columns(file, _POSE)
    with reading(file, "poses"):
        own, values = np.array([row[0] for row in rows], np.int64), np.array([row[2:] for row in rows], float)
    if stamps is None:
        stamps = np.unique(own)
        stamps = stamps[np.append(True, np.diff(stamps) > _SAME_FRAME_NS)]
    frame = np.rint(np.interp(own, stamps, np.arange(len(stamps)))).astype(int)
    offset = np.abs(stamps[frame] - own)
    if offset.min() > _SAME_FRAME_NS:
        spans = f"{own.min()} to {own.max()} ns, but the frames of {file.parent} from {stamps[0]} to {stamps[-1]}"
        raise InputError(f"the clocks do not overlap: {file} runs from {spans}")
    tracks: dict[str, np.ndarray] = {}
    for row in np.argsort(-offset, kind="stable"):  # The nearest stamp is written last.
        if offset[row] <= _SAME_FRAME_NS:
            if (uid := rows[row][1]) not in tracks:
                tracks[uid] = np.full((len(stamps), 7), np.nan)
            tracks[uid][frame[row]] = values[row]
    return stamps, {uid: quaternion_track(file, x[:, :3], x[:, 3:]) for uid, x in sorted(tracks.items())}


def _sequence(path: Path) -> Recording:
    stream, mount, lens = _calibration(path)
    stamps, shown = None, dict[str, dict[int, float]]()
    if file := next(iter(sorted(path.glob("masks/*.csv"))), None):
        rows = tables.read_columns(file, (_STAMP, "stream_id"))
        stamps = np.unique([int(stamp) for stamp, own in rows if own == stream])
    stamps, headset = _tracks(path / "headset_trajectory.csv", stamps)
    if (file := path / "box2d_objects.csv").exists():
        for stamp, own, uid, share in tables.read_columns(
            file, (_STAMP, "stream_id", "object_uid", "visibility_ratio[%]")
        ):
            if own == stream:
                shown.setdefault(uid, {})[int(stamp)] = float(share or 0)  # From 0 to 1, whatever the header says.
    library = sources.above(path, "object_library/instance.json", "assets/instance.json")
    names = {uid: entry["instance_name"] for uid, entry in load_json(library).items()} if library else {}
    things = [
        Thing(
            names.get(uid, uid),
            track,
            sources.spaced(names.get(uid, "")),
            centre=sources.shape_centre(next(library.parent.glob(f"{uid}.glb"), None) if library else None),
            visibility=np.array([shown.get(uid, {}).get(stamp, 0) for stamp in stamps.tolist()]) if shown else None,
        )
        for uid, track in (_tracks(path / _OBJECTS, stamps)[1] if len(stamps) else {}).items()
    ]
    (device,), times, video = headset.values(), stamps / 1e9, path / "recording.vrs"
    return Recording(
        path.name,
        things,
        times,
        frames=vrs_frames(video, stream, times, path / _OBJECTS) if video.exists() else None,
        camera=Track(device.source, device.poses @ _track(path, [mount]).poses),
        **_lens(lens),
    )


def _run_lengths(mask: dict[str, Any] | None) -> np.ndarray | None:
    """Pairs of a start, from 1, and a length, along the rows."""
    if not mask:
        return None
    flat = np.zeros(mask["height"] * mask["width"], bool)
    for start, length in np.reshape(mask["rle"], (-1, 2)).astype(int):
        flat[start - 1 : start - 1 + length] = True
    return flat.reshape(mask["height"], -1)


def _clip_thing(path: Path, key: str, entries: Sequence[dict[str, Any]], stream: str) -> Thing:
    """`entries` has one for each frame, empty where the object is absent."""
    name = next(entry for entry in entries if entry).get("object_name", "")
    return Thing(
        name or key,
        _track(path, [entry.get("T_world_from_object") for entry in entries]),
        sources.spaced(name),
        centre=sources.shape_centre(sources.above(path, f"object_models*/obj_{key.zfill(6)}.glb")),
        visibility=np.array([e.get("visibilities_modeled", {stream: 1}).get(stream, 0) for e in entries], float),
        mask=lambda index: _run_lengths(entries[index].get("masks_modal", {}).get(stream)),
    )


def _member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> io.BytesIO:
    """In memory, since Pillow asks any other file for a descriptor, which an archive's members lack."""
    return io.BytesIO(file.read() if (file := archive.extractfile(member)) else b"")


def _clip(path: Path) -> Recording:
    with tarfile.open(path) as archive:
        members: dict[str, dict[int, tarfile.TarInfo]] = {}
        for member in sorted(archive, key=lambda member: member.name):
            if match := re.fullmatch(r"(\d+)\.(.+)", Path(member.name).name):
                members.setdefault(match[2], {})[int(match[1])] = member
        stream = ARIA_RGB if f"image_{ARIA_RGB}.jpg" in members else _QUEST_LEFT
        pictures = members[f"image_{stream}.jpg"]
        sources.require_unbroken(path, {number: member.name for number, member in pictures.items()})

        def each_frame(kind: str) -> list[Any]:
            sources.require_same(f"{path}'s pictures", pictures, f"its {kind}", members[kind])
            return [json.load(_member(archive, member)) for member in members[kind].values()]

        cameras, infos = [entry[stream] for entry in each_frame("cameras.json")], each_frame("info.json")
        objects = each_frame("objects.json") if "objects.json" in members else []  # Test clips have none.

    def read(wanted: Sequence[int]) -> Iterator[np.ndarray]:
        with reading(path, "an archive of pictures"), tarfile.open(path) as archive:
            for member in map(list(pictures.values()).__getitem__, wanted):
                yield np.asarray(Image.open(_member(archive, member)).convert("RGB"))

    def entry(found: Any) -> dict[str, Any]:
        return dict(found[0] if isinstance(found, list) and found else found)

    keys, lens = sorted({key for frame in objects for key in frame}), cameras[0]["calibration"]
    return Recording(
        path.stem,
        [_clip_thing(path, key, [entry(frame.get(key, {})) for frame in objects], stream) for key in keys],
        np.array([info["ref_timestamp_ns"] for info in infos]) / 1e9 if "ref_timestamp_ns" in infos[0] else None,
        frames=Frames(path, len(pictures), (lens["image_width"], lens["image_height"]), read),
        camera=_track(path, [camera["T_world_from_camera"] for camera in cameras]),
        group=infos[0].get("sequence_id", ""),
        **_lens(lens["projection_params"]),
    )


def read(path: Path, root: Path) -> Recording:
    return _clip(path) if path.is_file() else _sequence(path)
