"""Placing a grasp in the image: by projecting the fingertips, or by detecting what they take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.images import box_mask
from dreamtraj_jax.data.phrases import object_phrase
from dreamtraj_jax.data.robots.calibration import Calibrations
from dreamtraj_jax.data.robots.episode import Dropped, Episode
from dreamtraj_jax.data.robots.grasps import Grasp
from feature_export.labelling.change import changed, vacated

LARGEST = 0.15  # Of the image. Anything larger is the table or the arm.
_LEAST_SCORE = 0.005  # OWL-ViT scores small things low, so the burden of proof is on their having moved.
_VACATED = 0.5  # Of a box, which holds background too.
_CLEAR_LEAD = 2.0

Detect = Callable[[Image.Image, str], Sequence[tuple[float, tuple[float, ...]]]]  # Scores and boxes, best first.


class Placement(NamedTuple):
    grasp: np.ndarray  # A pixel.
    release: np.ndarray | None = None  # Known only by calibration.
    box: tuple[float, ...] | None = None  # Around the object in the first frame; known only to a detector.
    phrase: str | None = None


class ByCalibration:
    name = "calibration"

    def __init__(self, calibrations: Calibrations) -> None:
        self._calibrations = calibrations

    def __call__(self, episode: Episode, grasp: Grasp, frames: np.ndarray) -> Placement:
        size = frames.shape[2], frames.shape[1]
        pixels = self._calibrations.of(episode.name).fingertips(episode.poses[list(grasp)], size)
        for moment, pixel in zip(("grasp", "release"), pixels, strict=True):
            if not ((pixel >= 0) & (pixel <= np.subtract(size, 1))).all():
                raise Dropped(f"lost: the calibration puts the {moment} outside the image")
        return Placement(pixels[0], pixels[1])


class ByDetector:
    """This&That detects the gripper, with a model trained for it. Open-vocabulary detectors box the whole arm or some
    clutter instead, so this looks for the object, among the things that stay until the grasp and are gone after it."""

    name = "detector"

    def __init__(self, detect: Detect, phrase: str | None) -> None:
        self._detect, self._phrase = detect, phrase

    def __call__(self, episode: Episode, grasp: Grasp, frames: np.ndarray) -> Placement:
        try:
            phrase = self._phrase or object_phrase(episode.instruction)
        except InputError:
            raise Dropped("no instruction names an object for the detector; give --phrase or --calibration") from None
        image, gone, found = Image.fromarray(frames[0]), vacated(frames, grasp), []
        # The arm leaves its first place too, but does so before the grasp.
        early = changed(frames[0], frames[np.linspace(grasp.close // 2, grasp.close, 4).astype(int)])
        for score, box in self._detect(image, phrase):
            if score >= _LEAST_SCORE and min(box[2] - box[0], box[3] - box[1]) >= 2:
                inside = box_mask(box, image.size)
                taken = gone[inside].mean() >= _VACATED and early[:, inside].mean(1).min() < _VACATED / 2
                found += [(score, box)] * bool(taken and inside.mean() < LARGEST)
        if not found:
            raise Dropped(f"lost: nothing that moves matches {phrase!r}")
        if len(found) > 1 and found[0][0] < _CLEAR_LEAD * found[1][0]:
            raise Dropped(f"lost: two things that move match {phrase!r}")
        box = found[0][1]
        return Placement(np.reshape(box, (2, 2)).mean(0) - 0.5, box=box, phrase=phrase)
