"""Object_6D_pose_annotation_v1*/Subject_N/ACTION/TAKE/object_pose.txt, and the same folders under Video_files with
color/color_N.jpeg."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from dreamtraj_jax.data import number_files
from dreamtraj_jax.data.caveats import HEAD_MOTION
from dreamtraj_jax.data.images import IMAGE_SUFFIXES
from dreamtraj_jax.data.importing import sources
from dreamtraj_jax.data.importing.recording import Action, Recording, Thing, Track
from dreamtraj_jax.data.poses import rigid

GIVEN = ()
# The corpus's published calibration: from the frame of its poses to the colour camera, in millimetres.
_TO_CAMERA = rigid(
    np.array(
        [
            (0.999988496304, -0.00468848412856, 0.000982563360594),
            (0.00469115935266, 0.999985218048, -0.00273845880292),
            (-0.000969709653873, 0.00274303671904, 0.99999576807),
        ]
    ),
    np.array([25.7, 1.22, 3.902]),
)
_INTRINSICS = np.array([1395.749023, 1395.749268, 935.732544, 540.681030])


def find(root: Path) -> list[Path]:
    starts = sorted(root.glob("Object_6D_pose_annotation*")) or [root]
    return list(sources.walk(starts[-1], "object_pose.txt".__eq__))  # Of two versions, the later.


def read(path: Path, root: Path) -> Recording:
    rows = number_files.read_matrix(path, 17, "a frame's number and a pose, column by column")
    numbers, take = rows[:, 0].astype(int).tolist(), path.parts[-4:-1]
    sources.require_unbroken(path, {number: f"frame {number}" for number in numbers})
    frames = None
    if folder := sources.above(path, f"Video_files/{'/'.join(take)}/color"):
        files = sources.unbroken(folder, IMAGE_SUFFIXES)
        sources.require_same(path, numbers, folder, files)
        frames = sources.image_frames(folder, list(files.values()))
    verb, _, name = take[1].partition("_")
    noun, stem = sources.spaced(name), name.removesuffix("_bottle")
    mesh = sources.above(path, f"Object_models/{stem}*_model/{stem}*_model.ply")
    track = Track(path, rows[:, 1:].reshape(-1, 4, 4).mT)
    return Recording(
        "-".join(take),
        [Thing(name, track, noun, [Action(f"{verb} the {noun}", verb)], sources.shape_centre(mesh))],
        frames=frames,
        camera=Track(path, np.tile(_TO_CAMERA, (len(rows), 1, 1))),
        camera_from_world=True,
        metres=0.001,
        intrinsics=_INTRINSICS,
        notes=[HEAD_MOTION],
    )
