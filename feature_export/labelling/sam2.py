"""Outlining the grasped object in the first frame, and following it past its release, with SAM2."""

from __future__ import annotations

import functools

import numpy as np
from PIL import Image

from dreamtraj_jax.data.errors import InputError, ModelUnavailable
from dreamtraj_jax.data.robots.episode import Dropped
from dreamtraj_jax.data.robots.grasps import Grasp
from feature_export.cascade.masks import Sam2Follower
from feature_export.grounding import Grounder
from feature_export.labelling.placing import Placement


class BySam2:
    name = "sam2"

    def __init__(self, grounder: Grounder, model: str) -> None:
        self._grounder, self._model = grounder, model

    @functools.cached_property
    def _follower(self) -> Sam2Follower:
        return Sam2Follower(self._model, "grounding.segmenter")

    def outline(self, frames: np.ndarray, grasp: Grasp, placed: Placement) -> np.ndarray:
        image = Image.fromarray(frames[0])
        try:
            if placed.box:
                return self._grounder.from_box(image, placed.box)
            return self._grounder.from_point(image, tuple(placed.grasp))
        except ModelUnavailable:
            raise
        except InputError:
            raise Dropped("lost: no object is found at the grasp") from None

    def follow(self, frames: np.ndarray, grasp: Grasp, mask: np.ndarray) -> dict[int, np.ndarray]:
        # A frame takes seconds on a CPU, and SAM2 finds an object by its look, so a few frames do.
        last = len(frames) - 1
        seen = sorted({0, grasp.close, sum(grasp) // 2, grasp.open, (grasp.open + last) // 2, last - 1, last})
        return dict(zip(seen, self._follower(frames[seen], mask), strict=True))
