"""From a clip's files to what a backbone may see of it."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from dreamtraj_jax.data import images
from dreamtraj_jax.data.clips import Clip
from dreamtraj_jax.data.errors import NotFound, about
from dreamtraj_jax.data.files import safe_name
from dreamtraj_jax.data.phrases import object_phrase
from dreamtraj_jax.data.taps import reads_gestures
from feature_export.backbone import Query
from feature_export.grounding import Grounder


def bare_query(clip: Clip, gestures: bool) -> Query:
    """With no mask. `this` and `there` give away the endpoint, so they are read only if `gestures` are wanted."""
    assert clip.image is not None
    with about("image"):
        image = images.load_image(clip.image)
    return Query(image, clip.instruction, None, clip.gesture_in(image.size) if gestures else None)


class Queries:
    """Finds the object of a clip that has no mask. Where words fail, the candidates are drawn in `pictures`."""

    def __init__(self, config: ConfigDict, pictures: Path) -> None:
        self._grounder, self._settings, self._pictures = Grounder(config.grounding), config.grounding, pictures
        self._gestures = reads_gestures(config.export)

    def load(self) -> None:
        """Loads now whatever a clip with no mask needs."""
        if self._gestures or self._settings.detector:
            self._grounder.load(detector=not self._gestures)

    def _find(self, clip: Clip, image: Image.Image, gesture: np.ndarray | None) -> np.ndarray | None:
        if gesture is not None:
            return self._grounder.from_point(image, tuple(gesture[0]))
        if not self._settings.detector:
            return None
        try:
            return self._grounder.from_words(image, clip.object or object_phrase(clip.instruction))
        except NotFound as error:
            raise error.with_picture(self._pictures / f"{safe_name(clip.id)}.png") from None

    def __call__(self, clip: Clip) -> Query:
        query = bare_query(clip, self._gestures)
        if clip.intrinsics is not None:
            images.check_intrinsics(clip.intrinsics, query.image.size)
        with about("mask"):
            mask = images.load_mask(clip.mask, query.image.size) if clip.mask else None
        mask = self._find(clip, query.image, query.gesture) if mask is None else mask
        return Query(query.image, query.instruction, mask, query.gesture)
