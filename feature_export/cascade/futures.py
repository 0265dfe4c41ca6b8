"""The cascade's first half: from a first frame to videos, each with the object's masks and depth."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from dreamtraj_jax.data import images
from dreamtraj_jax.data.clips import Clip
from dreamtraj_jax.data.errors import InputError, about
from feature_export.backbone import Query
from feature_export.cascade.masks import Follow, follower
from feature_export.depth import DepthModel
from feature_export.queries import Queries
from feature_export.wan.backbone import WanBackbone, load_wan, sampler_settings

LONGEST_SIDE = 960  # Tracking works on the image's own pixels, up to this many.


@dataclasses.dataclass(frozen=True)
class Start:
    """All that the cascade may know of a clip. It has no place for poses or later frames."""

    query: Query  # With the whole image, and the object's mask.
    size: tuple[int, int]  # That tracking works at. The rest are at this size.
    mask: np.ndarray
    depth: np.ndarray
    intrinsics: np.ndarray
    measured: bool  # Whether the depth was given, not estimated.


@dataclasses.dataclass(frozen=True)
class Future:
    frames: np.ndarray  # Those that are tracked, (T, H, W, 3).
    masks: np.ndarray
    depths: Sequence[np.ndarray]  # Each frame's, or the first's alone.


def _resized(picture: np.ndarray, size: tuple[int, int], method: int = cv2.INTER_NEAREST_EXACT) -> np.ndarray:
    return cv2.resize(picture, size, interpolation=method)


class Futures:
    """Each model is loaded when it is first needed."""

    def __init__(self, config: ConfigDict, pictures: Path) -> None:
        self._config, self._settings, self._queries = config, config.cascade, Queries(config, pictures)

    @functools.cached_property
    def backbone(self) -> WanBackbone:
        return load_wan(self._config, reading=False)

    @functools.cached_property
    def _depth_model(self) -> DepthModel:
        return DepthModel(self._settings.depth_model, "cascade.depth_model")

    @functools.cached_property
    def _follow(self) -> Follow:
        return follower(self._settings.segmenter)

    def start(self, clip: Clip) -> Start:
        """Grounds the object, and finds the first frame's depth."""
        assert clip.intrinsics is not None
        image, mask = (query := self._queries(clip)).image, query.mask
        if mask is None:
            raise InputError("grounding.detector is empty, so the object needs a mask")
        if not (clip.depth or self._settings.depth_model):
            raise InputError("it has no depth, and cascade.depth_model is empty")
        with about("depth"):
            depth = images.load_depth(clip.depth, image.size, clip.depth_scale) if clip.depth else None
        size = images.fitted(image.size, min(max(image.size), LONGEST_SIDE))
        if not (small := _resized(mask.astype(np.uint8), size) > 0).any():
            raise InputError("the object is too small to track")
        return Start(
            query,
            size,
            small,
            _resized(self._depth_model(image) if depth is None else depth, size),
            images.resized_intrinsics(clip.intrinsics, image.size, size),
            depth is not None,
        )

    def generate(self, starts: Sequence[Start], seeds: Sequence[int]) -> list[np.ndarray]:
        """A video for each, at its `size`."""
        videos = self.backbone.generate([start.query for start in starts], sampler_settings(self._config, seeds))
        return [
            np.array([_resized(frame, start.size, cv2.INTER_CUBIC) for frame in video])
            for start, video in zip(starts, videos, strict=True)
        ]

    def _depths(self, start: Start, frames: np.ndarray, masks: np.ndarray) -> list[np.ndarray]:
        """An estimate's scale wanders from frame to frame. The background holds it still, and the object sets it."""
        if not self._settings.depth_model:
            return [start.depth]
        estimates, background = [self._depth_model(Image.fromarray(frame)) for frame in frames], ~masks.any(0)
        if background.any():
            estimates = [depth * np.median(estimates[0][background] / depth[background]) for depth in estimates]
        scale = images.depth_under(start.mask, start.depth) / np.median(estimates[0][start.mask])
        return [start.depth, *(scale * depth for depth in estimates[1:])]

    def observe(self, start: Start, video: np.ndarray) -> Future:
        frames = video[:: self._settings.frame_stride]
        masks = self._follow(frames, start.mask)
        return Future(frames, masks, self._depths(start, frames, masks))
