"""One predicted trajectory, and the files that `predict` writes."""

from __future__ import annotations

import dataclasses
import math
import os
from typing import Any

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.files import as_path, write_bytes, write_json, write_text
from dreamtraj_jax.data.poses import interpolate
from dreamtraj_jax.data.values import number

TRAJECTORY, CANDIDATES = "trajectory.json", "candidates.png"
_MOST_POSES = 100_000


@dataclasses.dataclass(frozen=True)
class Spread:
    """At each token, the distances from the best estimate within which the truth is to lie."""

    position: np.ndarray  # (13,), in the trajectory's unit. Of the displacement: the first pose's error is not in it.
    rotation_deg: np.ndarray  # (13,)
    coverage: float  # How often each is to hold.
    calibrated: bool  # On held-out clips with true depth. If not, it holds the truth less often.


@dataclasses.dataclass(frozen=True)
class Trajectory:
    """Poses are 4x4, object to camera, with x right, y down and z forward. The object's axes begin as the camera's."""

    poses: np.ndarray  # The best estimate, (13, 4, 4).
    metric: bool  # If not, lengths are in units of the object's first depth.
    duration_s: float | None
    samples: np.ndarray = dataclasses.field(repr=False)  # (K, 13, 4, 4)
    spread: Spread | None  # None from a single sample.
    intrinsics: np.ndarray  # fx, fy, cx, cy.
    sources: dict[str, str]  # Where the object, depth, intrinsics and duration came from.
    notes: list[str]  # What limits its use.
    instruction: str
    image: Image.Image = dataclasses.field(repr=False)
    mask: np.ndarray = dataclasses.field(repr=False)  # Bool (H, W).
    depth: np.ndarray | None = dataclasses.field(
        repr=False
    )  # The map in metres (H, W), if there was one; NaN in holes.

    def resample(self, rate_hz: float) -> tuple[np.ndarray, np.ndarray]:
        """Times (S,) from zero at this rate, and their poses (S, 4, 4). The last is the final pose."""
        with about("rate"):
            rate = number(rate_hz, positive=True)
            if self.duration_s is None:
                raise InputError("the model's clips had no duration, so give duration_s")
            if (ticks := self.duration_s * rate) > _MOST_POSES:
                raise InputError(f"{rate:g} Hz for {self.duration_s:g} s is past the limit of {_MOST_POSES:,} poses")
        times = np.arange(max(math.ceil(ticks - 1e-9), 1) + 1) / rate
        return times, interpolate(self.poses, np.minimum(times / self.duration_s, 1) * (len(self.poses) - 1))

    def summary(self) -> list[str]:
        """A few lines for a person to read."""
        unit, end = "m" if self.metric else "times its first depth", self.poses[-1]
        moved, turned = np.linalg.norm(end[:3, 3] - self.poses[0, :3, 3]), Rotation.from_matrix(end[:3, :3]).magnitude()
        lines = [f"The object moves {moved:.3f} {unit} and turns {np.degrees(turned):.0f}°."]
        if spread := self.spread:
            kind = f"{spread.coverage:.0%}" if spread.calibrated else "uncalibrated"
            radii = f"{spread.position[-1]:.3f} {unit} and {spread.rotation_deg[-1]:.0f}°"
            lines.append(f"At its end, the {kind} spread of {len(self.samples)} samples is {radii}.")
        return [*lines, *(f"{name}: {source}" for name, source in self.sources.items()), *self.notes]

    def overlay(self) -> bytes:
        """A PNG of the image with the object's outline, the samples, the path and the pose axes."""
        from dreamtraj_jax.evaluation.plots import overlay

        return overlay(self.image, self.intrinsics, self.poses, self.samples, self.mask)

    def _tum(self, times: np.ndarray, poses: np.ndarray) -> str:
        quaternions = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
        # q and -q are one rotation, but a program that interpolates would see a jump.
        flips = np.where((quaternions[1:] * quaternions[:-1]).sum(1) < 0, -1, 1)
        quaternions[1:] *= flips.cumprod()[:, None]
        time_unit = "seconds" if self.duration_s else "fractions of an unknown duration"
        length_unit = "metres" if self.metric else "scale-free: the first depth is 1"
        header = f"# timestamp ({time_unit}) tx ty tz ({length_unit}) qx qy qz qw\n"
        rows = np.column_stack([times, poses[:, :3, 3], quaternions])
        return header + "".join(" ".join(f"{value:.9f}" for value in row) + "\n" for row in rows)

    def save(self, folder: str | os.PathLike[str], rate_hz: float | None = None) -> None:
        """Writes trajectory.json, trajectory.tum and overlay.png. A rate resamples the TUM, and adds to the JSON."""

        def plain(fields: dict[str, Any]) -> dict[str, Any]:
            return {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in fields.items()}

        content = plain({name: x for name, x in vars(self).items() if name not in ("image", "mask", "depth")})
        content["spread"] = self.spread and plain(vars(self.spread))
        times, poses = np.linspace(0, self.duration_s or 1.0, len(self.poses)), self.poses
        if rate_hz is not None:
            times, poses = self.resample(rate_hz)
            content["resampled"] = plain({"rate_hz": number(rate_hz), "times": times, "poses": poses})
        out = as_path(folder)
        write_bytes(out / "overlay.png", self.overlay())
        write_text(out / "trajectory.tum", self._tum(times, poses))
        write_json(out / TRAJECTORY, content)
        (out / CANDIDATES).unlink(missing_ok=True)
