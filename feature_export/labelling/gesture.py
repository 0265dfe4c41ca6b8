"""From a placed grasp and a track to `this` and `there`, if the pictures bear them out."""

from __future__ import annotations

import dataclasses
from typing import Protocol

import numpy as np

from dreamtraj_jax.data.images import mask_centroid, nearest_inside
from dreamtraj_jax.data.robots.episode import Dropped, Episode
from dreamtraj_jax.data.robots.grasps import Grasp
from dreamtraj_jax.data.tables import Row
from feature_export.cascade.points import core
from feature_export.labelling.change import changed, vacated
from feature_export.labelling.placing import LARGEST, ByCalibration, ByDetector, Placement

_DIAGONAL = 800  # Of 640x480, the size at which This&That gives its least distance.
_FEWEST_PIXELS = 12
_GONE = 0.8  # Of the outline. With less, it holds a neighbour too, or the object ends across its own start.
_NEW = 0.5
_GROWTH = (0.35, 3.0)  # Of the object's area. Beyond these it is hidden, or merged with something else.
_STILL = 0.8  # The share of the object that stays where it was a frame before.
_CUT = 0.5  # The length along the image's edge, in object widths, at which its middle is no longer known.

Masks = dict[int, np.ndarray]  # By frame.


class Tracker(Protocol):
    name: str

    def outline(self, frames: np.ndarray, grasp: Grasp, placed: Placement) -> np.ndarray:
        """The object in the first frame, (H, W)."""

    def follow(self, frames: np.ndarray, grasp: Grasp, mask: np.ndarray) -> Masks:
        """At the least in the frames of the grasp and the release, and in the last two."""


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Dropped(f"lost: {otherwise}")


def _distance(mask: np.ndarray, pixel: np.ndarray) -> float:
    return float(np.linalg.norm(nearest_inside(mask, pixel) - pixel))


def _check_start(frames: np.ndarray, grasp: Grasp, placed: Placement, mask: np.ndarray) -> None:
    found = mask.sum() >= _FEWEST_PIXELS and mask.mean() < LARGEST
    _require(found and _distance(mask, placed.grasp) < mask.sum() ** 0.5 / 2, "no object is found at the grasp")
    _require(vacated(frames, grasp)[mask].mean() > _GONE, "what lies at the grasp does not leave its place")


def _check_carry(grasp: Grasp, placed: Placement, masks: Masks, width: float) -> None:
    """The fingers may hide the object at either moment, which proves nothing."""
    for frame, pixel, moment in ((grasp.close, placed.grasp, "grasp"), (grasp.open, placed.release, "release")):
        if pixel is not None and masks[frame].any():
            _require(_distance(masks[frame], pixel) < width, f"the tracked object is elsewhere at the {moment}")


def _check_end(frames: np.ndarray, masks: Masks, area: int) -> None:
    before, end = masks[len(frames) - 2], masks[len(frames) - 1]
    _require(end.sum() >= _GROWTH[0] * area, "the object ends hidden")
    _require(end.sum() <= _GROWTH[1] * area, "the track spreads over something else")
    _require(changed(frames[0], frames[-1])[end].mean() > _NEW, "the track ends on something that was always there")
    _require(end.sum() - end[1:-1, 1:-1].sum() < _CUT * end.sum() ** 0.5, "the object ends partly outside the image")
    _require(before.any() and end[before].mean() >= _STILL, "the object is not seen to come to rest")


def _pair(pixel: np.ndarray) -> list[float]:
    return [round(float(value), 1) for value in pixel]


@dataclasses.dataclass(frozen=True)
class GestureLabeller:
    place: ByCalibration | ByDetector
    tracker: Tracker
    min_px: float  # At 640x480.

    def _check_travel(self, frames: np.ndarray, start: np.ndarray, end: np.ndarray, what: str) -> None:
        least = self.min_px * np.hypot(*frames.shape[1:3]) / _DIAGONAL
        if (distance := np.linalg.norm(end - start)) < least:
            raise Dropped(f"too near: {what} {distance:.1f} px from the grasp, under {least:.1f}")

    def __call__(self, episode: Episode, grasp: Grasp, frames: np.ndarray) -> Row:
        placed = self.place(episode, grasp, frames)
        if placed.release is not None:
            self._check_travel(frames, placed.grasp, placed.release, "the release is")
        mask = self.tracker.outline(frames, grasp, placed)
        _check_start(frames, grasp, placed, mask)
        masks = self.tracker.follow(frames, grasp, mask)
        _check_carry(grasp, placed, masks, mask.sum() ** 0.5)
        _check_end(frames, masks, mask.sum())
        # The centroid of a ring or a banana is not on it, and a pixel of its rim may not be either.
        this = nearest_inside(core(mask), mask_centroid(mask))
        there = mask_centroid(masks[len(frames) - 1])
        self._check_travel(frames, this, there, "the object ends")
        release = placed.release
        if release is None and masks[grasp.open].any():
            release = mask_centroid(masks[grasp.open])
        return {
            "this": _pair(this),
            "there": _pair(there),
            "placed_by": self.place.name,
            "tracked_by": self.tracker.name,
            "grasp_pixel": _pair(placed.grasp),
            **({} if release is None else {"release_pixel": _pair(release)}),
            **({"object": placed.phrase} if placed.phrase else {}),
        }
