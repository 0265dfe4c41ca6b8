"""The inputs of one prediction, read and checked before any model loads."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from PIL import Image

from dreamtraj_jax.data import images
from dreamtraj_jax.data.clips import Clip, require_gestures
from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.exif import exif_intrinsics
from dreamtraj_jax.data.files import as_path
from dreamtraj_jax.data.values import depth_unit, number, numbers, pixel

Pixels = str | os.PathLike[str] | Image.Image | np.ndarray
Numbers = Sequence[float] | np.ndarray | str
ASSUMED = "assumed"
_LONGEST_INSTRUCTION = 10_000


class Hints(TypedDict, total=False):
    """What may be known beside the image and the instruction. Give at most one of the first four.

    With `there`, `this` is half of a gesture, and may join one of the others.
    """

    mask: Pixels | None  # The object's pixels, (H, W).
    box: Numbers | None  # x0, y0, x1, y1 around it.
    this: Numbers | None  # x, y on it.
    object: str | None  # Its name, where the instruction's first noun phrase will not do.
    there: Numbers | None  # x, y where its middle is to end.
    depth: Pixels | float | None  # Its distance along the optical axis in metres, or a map with 0 or NaN for holes.
    depth_scale: float | str | None  # The map's unit: "mm", "cm", "m", or metres.
    intrinsics: Numbers | None  # fx, fy, cx, cy, or the 3x3 matrix.
    duration_s: float | str | None


def _source(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return as_path(value)
    if not isinstance(value, Image.Image) and not hasattr(value, "__array__"):
        raise InputError(f"a {type(value).__name__} is no file, Pillow image or array")
    return value if isinstance(value, Image.Image) else np.asarray(value)


def _intrinsics(value: Any, size: tuple[int, int]) -> np.ndarray:
    if np.array(value, object).shape == (3, 3):
        (fx, skew, cx), (below, fy, cy), last = np.asarray(value).tolist()
        if skew or below or last != [0, 0, 1]:
            raise InputError("the matrix must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
        value = fx, fy, cx, cy
    images.check_intrinsics(found := np.array(numbers(value, 4)), size)
    return found


def _box(value: Any, size: tuple[int, int]) -> tuple[float, ...]:
    images.box_mask(box := numbers(value, 4), size)
    return box


def _depth(value: Any, scale: float | None, size: tuple[int, int]) -> float | np.ndarray:
    if isinstance(value, str | int | float | np.number) and re.fullmatch(r"[-+.,\de]+|nan|inf", str(value)):
        if scale is not None:
            raise InputError("a number is always metres; depth_scale is for depth maps")
        return images.plausible_depth(number(value, positive=True))
    return images.load_depth(_source(value), size, scale)


@dataclasses.dataclass(frozen=True)
class Photo:
    """An image, an instruction and `Hints`, each in the one form that the predictor uses."""

    image: Image.Image
    instruction: str
    mask: np.ndarray | None = None
    box: tuple[float, ...] | None = None
    this: tuple[float, ...] | None = None
    there: tuple[float, ...] | None = None
    object: str | None = None
    depth: float | np.ndarray | None = None  # In metres.
    intrinsics: np.ndarray | None = None
    duration_s: float | None = None
    exif_intrinsics: np.ndarray | None = None

    @property
    def camera(self) -> tuple[str, np.ndarray]:
        """The best intrinsics to be had, after where they came from."""
        known = {"given": self.intrinsics, "EXIF": self.exif_intrinsics}
        assumed = ASSUMED, images.assumed_intrinsics(self.image.size)
        return next(((source, x) for source, x in known.items() if x is not None), assumed)

    @classmethod
    def read(cls, image: Pixels, instruction: str, prefix: str = "", **hints: Unpack[Hints]) -> Self:
        """`prefix` goes before the name of a faulty input, to make it a flag."""
        if unknown := sorted(hints.keys() - Hints.__annotations__.keys()):
            raise TypeError(f"unknown argument {unknown[0]!r}")
        given: dict[str, Any] = {name: value for name, value in hints.items() if value is not None}
        rivals = ("mask", "box", "object") if "there" in given else ("mask", "box", "this", "object")
        if len(ways := [prefix + name for name in rivals if name in given]) > 1:
            raise InputError(f"{ways[0]} and {ways[1]} both say which object moves; give one")
        if not isinstance(instruction, str) or not 0 < len(instruction.strip()) <= _LONGEST_INSTRUCTION:
            raise InputError(f"{prefix}instruction: it must be text of 1 to {_LONGEST_INSTRUCTION:,} characters")
        with about(f"{prefix}image"):
            picture = images.load_image(_source(image))
        with about(f"{prefix}depth_scale"):
            scale = depth_unit(given.pop("depth_scale")) if "depth_scale" in given else None
            if scale and "depth" not in given:
                raise InputError(f"it goes with a map in {prefix}depth")
        parsers: dict[str, Any] = {
            "mask": lambda value, size: images.load_mask(_source(value), size),
            "box": _box,
            "this": pixel,
            "there": pixel,
            "object": lambda value, _: " ".join(str(value).split()),
            "depth": lambda value, size: _depth(value, scale, size),
            "intrinsics": _intrinsics,
            "duration_s": lambda value, _: number(value, positive=True),
        }
        for name, value in given.items():
            with about(prefix + name):
                given[name] = parsers[name](value, picture.size)
        return cls(picture, " ".join(instruction.split()), exif_intrinsics=exif_intrinsics(picture), **given)

    @classmethod
    def from_clip(cls, clip: Clip, gesture: bool = False) -> Self:
        """Never its poses, and its gesture only if asked."""
        assert clip.image is not None
        require_gestures([clip] * gesture)
        return cls.read(
            clip.image,
            clip.instruction,
            mask=clip.mask,
            this=clip.this if gesture else None,
            there=clip.there if gesture else None,
            object=None if clip.mask or gesture else clip.object or None,
            depth=clip.depth,
            depth_scale=clip.depth_scale if clip.depth else None,
            intrinsics=clip.intrinsics,
            duration_s=clip.duration_s,
        )
