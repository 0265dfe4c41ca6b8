"""One predicted trajectory: from tokens to poses, and to the files that `predict` writes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array
from PIL import Image
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.files import replacing, write_json, write_text
from dreamtraj_jax.data.images import mask_centroid
from dreamtraj_jax.evaluation.plots import overlay
from dreamtraj_jax.geometry.tokens import anchor_pose, decode


@dataclasses.dataclass(frozen=True)
class Trajectory:
    poses: np.ndarray  # (13, 4, 4), object to camera. The object's axes begin as the camera's.
    metric: bool  # If not, lengths are in units of the object's first depth.
    intrinsics: np.ndarray
    duration_s: float | None

    @classmethod
    def from_tokens(
        cls,
        tokens: Array,
        mask: np.ndarray,
        depth: float | None,
        intrinsics: np.ndarray | None,
        duration_s: float | None,
    ) -> Trajectory:
        """Anchors tokens (13, 9) at the mask's centroid. Metres take both the depth and the intrinsics."""
        size = np.array(mask.shape[::-1])
        metric = depth is not None and intrinsics is not None
        if intrinsics is None:  # A centred camera that sees 53° along the longer side.
            intrinsics = np.array([size.max(), size.max(), *(size - 1) / 2])
        first = anchor_pose(np.array([*mask_centroid(mask), depth if metric else 1.0]), intrinsics)
        return cls(np.asarray(decode(tokens, first, intrinsics, size), np.float64), metric, intrinsics, duration_s)

    def _tum(self) -> str:
        times = np.linspace(0, self.duration_s or 1.0, len(self.poses))
        rows = np.column_stack([times, self.poses[:, :3, 3], Rotation.from_matrix(self.poses[:, :3, :3]).as_quat()])
        time_unit = "seconds" if self.duration_s else "fractions of an unknown duration"
        length_unit = "metres" if self.metric else "scale-free: the first depth is 1"
        header = f"# timestamp ({time_unit}) tx ty tz ({length_unit}) qx qy qz qw\n"
        return header + "".join(" ".join(f"{value:.8f}" for value in row) + "\n" for row in rows)

    def save(self, out: Path, image: Image.Image, details: Mapping[str, Any]) -> None:
        """Writes trajectory.json, which also holds `details`, with trajectory.tum and overlay.png."""
        with replacing(out / "overlay.png") as partial:
            partial.write_bytes(overlay(image, self.intrinsics, self.poses))
        write_text(out / "trajectory.tum", self._tum())
        fields = {name: np.asarray(value).tolist() for name, value in vars(self).items()}
        write_json(out / "trajectory.json", {**details, **fields})
