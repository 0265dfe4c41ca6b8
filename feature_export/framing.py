"""Fitting images of any shape to a backbone's patches.

Nothing is ever cropped, so a fraction of the resized image is the same fraction of the original. Masks, tracks and
tokens are all taken in such fractions, and intrinsics stay those of the original.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from PIL import Image
from torch import Tensor

from dreamtraj_jax.data.errors import InputError
from feature_export.backbone import Query


class Framing:
    def __init__(self, settings: ConfigDict, patch: int, longest: int) -> None:
        """`patch` is a patch's side in pixels, and `longest` the most patches that a side may have."""
        if settings.height % patch or settings.width % patch or max(settings.height, settings.width) > patch * longest:
            raise InputError(f"export.height and export.width must be multiples of {patch}, up to {patch * longest}")
        self._settings, self._patch, self._longest = settings, patch, longest

    def grid(self, image: Image.Image) -> tuple[int, int]:
        """The rows and columns of patches: the set size, or with `keep_aspect` the same area in the image's shape."""
        height, width = self._settings.height, self._settings.width
        if self._settings.keep_aspect:
            area, aspect = height * width, image.height / image.width
            height, width = math.sqrt(area * aspect), math.sqrt(area / aspect)
        rows, columns = (min(max(int(side / self._patch + 1e-6), 1), self._longest) for side in (height, width))
        return rows, columns

    def pixels(self, images: Sequence[Image.Image]) -> Tensor:
        """Images that share a grid, resized, in [0, 1]: (B, 3, H, W)."""
        rows, columns = self.grid(images[0])
        # Wan's own code keeps the aspect and is bicubic; diffusers stretches, with Lanczos.
        method = Image.Resampling.BICUBIC if self._settings.keep_aspect else Image.Resampling.LANCZOS
        resized = np.array([image.resize((columns * self._patch, rows * self._patch), method) for image in images])
        return torch.from_numpy(resized).permute(0, 3, 1, 2) / 255

    def shifted_views(self, query: Query) -> list[Query]:
        """Moved a quarter of a patch along each diagonal, so that in the mean it hardly matters where patches fall."""
        rows, columns = self.grid(query.image)
        across, down = round(query.image.width / columns / 4), round(query.image.height / rows / 4)

        def moved(pixels: np.ndarray, x: int, y: int) -> np.ndarray:
            return pixels.take(np.arange(len(pixels)) - y, 0, mode="clip").take(
                np.arange(pixels.shape[1]) - x, 1, mode="clip"
            )

        views = []
        for shift in itertools.product((across, -across), (down, -down)):
            mask = query.mask if query.mask is None or not (own := moved(query.mask, *shift)).any() else own
            image = Image.fromarray(moved(np.asarray(query.image), *shift))
            gesture = None if query.gesture is None else query.gesture + shift
            views.append(dataclasses.replace(query, image=image, mask=mask, gesture=gesture))
        return views

    def batches(self, queries: Sequence[Query], size: int) -> list[list[int]]:
        """The queries' indices, in batches of at most `size` that share a grid, and have gestures or not."""
        kinds: dict[object, list[int]] = {}
        for index, query in enumerate(queries):
            kinds.setdefault((self.grid(query.image), query.gesture is None), []).append(index)
        return [alike[start : start + size] for alike in kinds.values() for start in range(0, len(alike), size)]


def wan_framing(pipeline: Any, settings: ConfigDict) -> Framing:
    shape = pipeline.transformer.config
    return Framing(settings, pipeline.vae_scale_factor_spatial * shape.patch_size[1], shape.rope_max_seq_len)
