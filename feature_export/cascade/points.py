"""Point tracks by OpenCV's pyramidal Lucas-Kanade. Each track remembers the 3-D point that it began as."""

from __future__ import annotations

import cv2
import numpy as np
from scipy.spatial import KDTree

from dreamtraj_jax.data.poses import inverse, to_points, transform

_MOST = 200
_ROUND_TRIP_PX = 0.5
_WINDOW = 11


def values_at(picture: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """At the nearest pixel inside the picture."""
    x, y = np.clip(np.rint(pixels), 0, np.array(picture.shape[1::-1]) - 1).astype(int).T
    return picture[y, x]


def eroded(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8), iterations=pixels) > 0


def core(mask: np.ndarray) -> np.ndarray:
    """Less its rim, which may be of the background, if it has more than that."""
    return inner if (inner := eroded(mask, 1)).any() else mask


def palette(colours: np.ndarray, step: int) -> KDTree:
    """The different colours among (..., 3), rounded to multiples of `step`."""
    return KDTree(step * np.unique(np.rint(colours / step).reshape(-1, 3), axis=0))


class PointTracks:
    def __init__(self, intrinsics: np.ndarray) -> None:
        self._intrinsics = intrinsics
        self.pixels, self.points = np.empty((0, 2), np.float32), np.empty((0, 3))

    def keep(self, chosen: np.ndarray) -> None:
        self.pixels, self.points = self.pixels[chosen], self.points[chosen]

    def seed(self, frame: np.ndarray, region: np.ndarray, depth: np.ndarray, pose: np.ndarray) -> None:
        """Starts tracks at corners in a region that has none. `pose` takes their points into this frame's camera."""
        free = (region & np.isfinite(depth)).astype(np.uint8)
        spacing = max(2, round((free.sum() / _MOST) ** 0.5 / 2))
        for x, y in np.rint(self.pixels).astype(int).tolist():
            cv2.circle(free, (x, y), spacing, 0, -1)
        grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        if (room := _MOST - len(self.pixels)) > 0:
            corners = cv2.goodFeaturesToTrack(grey, room, 0.05, spacing, mask=free)
            pixels = np.empty((0, 2), np.float32) if corners is None else corners[:, 0]
            points = transform(inverse(pose), to_points(pixels, values_at(depth, pixels), self._intrinsics))
            self.pixels, self.points = np.vstack([self.pixels, pixels]), np.vstack([self.points, points])

    def follow(self, before: np.ndarray, after: np.ndarray, shift: np.ndarray) -> None:
        """Moves the tracks on a frame, from a guess of their `shift`. Those that cannot be followed back are lost."""

        def flow(source: np.ndarray, target: np.ndarray, pixels: np.ndarray, guess: np.ndarray) -> np.ndarray:
            options = {"winSize": (_WINDOW, _WINDOW), "maxLevel": 2, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}
            moved, found, _ = cv2.calcOpticalFlowPyrLK(source, target, pixels, np.float32(pixels + guess), **options)  # type: ignore[call-overload]
            return np.where(found, moved, np.float32(-1))

        if len(self.pixels):
            start, self.pixels = self.pixels, flow(before, after, self.pixels, shift)
            self.keep(np.linalg.norm(flow(after, before, self.pixels, -shift) - start, axis=1) < _ROUND_TRIP_PX)
