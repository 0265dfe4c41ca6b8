"""Handing a future to another tracker, in the folder layout of FoundationPose's demo, and taking its poses back."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from dreamtraj_jax.data import images, number_files
from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.files import write_text
from dreamtraj_jax.data.importing.sources import numbered, unbroken
from dreamtraj_jax.data.poses import checked
from feature_export.cascade.futures import Future, Start

POSES, _CAMERA = "ob_in_cam", "cam_K.txt"


def hand_over(folder: Path, start: Start, future: Future) -> None:
    for index, (frame, mask) in enumerate(zip(future.frames, future.masks, strict=True)):
        images.save_image(folder / f"rgb/{index:06d}.png", frame)
        images.save_image(folder / f"masks/{index:06d}.png", mask)
    for index, depth in enumerate(future.depths):
        images.save_depth(folder / f"depth/{index:06d}.png", depth)
    write_text(folder / _CAMERA, "{0} 0 {2}\n0 {1} {3}\n0 0 1\n".format(*start.intrinsics))  # Last, to vouch for them.


def take_back(folder: Path, start: Start) -> tuple[Future, np.ndarray]:
    """The future as it was handed over, and the poses (T, 4, 4) that now lie beside it."""
    frames, masks = (
        np.array([images.load_image(file) for file in numbered(folder / name, [".png"]).values()])
        for name in ("rgb", "masks")
    )
    files = unbroken(folder / POSES, [".txt"]).values()
    if len(files) != len(frames):
        raise InputError(f"{folder / POSES} has {len(files)} poses, but {folder / 'rgb'} has {len(frames)} frames")
    poses = np.reshape([number_files.read_numbers(file, 16, "a pose, row by row") for file in files], (-1, 4, 4))
    with about(folder / POSES):
        return Future(frames, masks.max(-1) > 0, [start.depth]), checked(poses)
