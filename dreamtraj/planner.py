"""Video plans: the backbone's whole video of what an instruction, and perhaps a gesture, asks for."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from dreamtraj.photo import Numbers, Photo, Pixels
from dreamtraj_jax.data.errors import InputError
from feature_export.backbone import Query
from feature_export.pretrained import video_settings
from feature_export.wan.backbone import load_wan, sampler_settings


def photo_query(
    image: Pixels, instruction: str, this: Numbers | None, there: Numbers | None, prefix: str = ""
) -> Query:
    if (this is None) != (there is None):
        raise InputError(f"a gesture needs both {prefix}this and {prefix}there")
    photo = Photo.read(image, instruction, prefix, this=this, there=there)
    return Query(photo.image, photo.instruction, None, None if this is None else np.array([photo.this, photo.there]))


class Planner:
    """What `load_planner` gives. The config's `cascade` section sets the sampler, and `export.seed` the noise."""

    def __init__(self, config: ConfigDict) -> None:
        self.config, self._backbone = config, load_wan(config, reading=False)

    @functools.cached_property
    def settings(self) -> dict[str, object]:
        """All that decides a plan."""
        return video_settings(self.config)

    def plan(
        self, image: Pixels, instruction: str, *, this: Numbers | None = None, there: Numbers | None = None
    ) -> np.ndarray:
        """49 frames, uint8 (49, H, W, 3), at the backbone's size. They span the whole of the image."""
        return self.generate([photo_query(image, instruction, this, there)])[0]

    def generate(self, queries: Sequence[Query]) -> list[np.ndarray]:
        if not self.config.export.gestures and any(query.gesture is not None for query in queries):
            raise InputError(f"{self.config.name} has no gesture branch; name one with --config.export.gestures")
        return self._backbone.generate(queries, sampler_settings(self.config, [self.config.export.seed] * len(queries)))
