"""The cascade's second half: from a future to the object's motion, and whether to believe it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dreamtraj_jax.data import motion
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.poses import inverse, rigid, transform
from feature_export.cascade.camera import camera_motion
from feature_export.cascade.futures import Future, Start
from feature_export.cascade.tracker import Shape, outline_of, track_object

_ESTIMATED_TRUST = 0.1
_LOST_AREA = 0.1  # Of the first mask's.
_MISFIT = 0.15  # Of the object's radius in the image.
_REDRAWN = 40.0  # The mean change of a first frame's pixels, out of 255, that makes it another picture.


class Extracted(NamedTuple):
    motions: np.ndarray  # (T, 4, 4): from the object's points in the first frame to where they are, in that camera.
    cameras: np.ndarray  # Each frame's camera in the first's.
    shape: Shape

    def poses(self) -> np.ndarray:
        """From its own estimate of the object's centre."""
        return self.motions @ rigid(np.eye(3), self.shape.centre)


def extract(start: Start, future: Future, outside: np.ndarray | None = None) -> Extracted:
    """`outside` are another tracker's poses (T, 4, 4) in each frame's camera. Any origin on the object will do."""
    areas = future.masks.sum((1, 2))
    if (lost := areas <= _LOST_AREA * areas[0]).any():
        raise InputError(f"the object is lost at tracked frame {lost.argmax()}")
    shape = Shape(start.mask, start.depth, start.intrinsics)
    if outside is None:
        seen = track_object(shape, future.frames, future.masks, future.depths, start.intrinsics, _ESTIMATED_TRUST)
    elif (offset := np.linalg.norm(outside[0, :3, 3] - shape.centre)) > 3 * shape.radius:
        raise InputError(f"the first pose is {offset:.3g} m from the object; is the mesh in metres?")
    else:
        seen = outside @ inverse(outside[0])
    cameras = inverse(camera_motion(future.frames, future.masks, start.depth, start.intrinsics))
    return Extracted(cameras @ seen, cameras, shape)


def screen(start: Start, future: Future, found: Extracted, seconds: float) -> None:
    """Raises if the future is unfit to learn from. It cannot tell whether the instruction was obeyed."""
    given = np.asarray(start.query.image.resize(start.size), "f")
    if np.abs(future.frames[0] - given).mean() > _REDRAWN:
        raise InputError("the video does not begin with the image")
    seen = inverse(found.cameras) @ found.motions
    misfits = np.array(
        [
            outline_of(mask) - found.shape.outline(pose, start.intrinsics)
            for mask, pose in zip(future.masks, seen, strict=True)
        ]
    )
    radii = start.intrinsics[0] * found.shape.radius / transform(seen, found.shape.centre[None])[:, 0, 2]
    # A hand may hide part of the object, so a mask may fall short of the shape on some sides, but not pass it.
    excess = np.nan_to_num(misfits - misfits[0])
    misfit = np.maximum(np.maximum(excess, 0).mean(1), np.median(np.abs(excess), 1)) / radii
    if not (misfit < _MISFIT).all():
        raise InputError(
            f"the object is not rigid, or its poses do not fit its mask, at tracked frame {misfit.argmax()}"
        )
    poses = found.poses()
    for frame, cause in motion.tracker_faults(poses, seconds / (len(poses) - 1)).items():
        raise InputError(f"{cause} at tracked frame {frame}")
    if still := motion.too_still(poses):
        raise InputError(still)
