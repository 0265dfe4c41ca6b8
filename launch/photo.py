"""The inputs of `predict`, read and checked before any model loads."""

from __future__ import annotations

import dataclasses
import re

import numpy as np
from PIL import Image

from dreamtraj_jax.data import images
from dreamtraj_jax.data.clips import number, numbers
from dreamtraj_jax.data.errors import InputError, about

from .arguments import Arguments


@dataclasses.dataclass(frozen=True)
class Photo:
    image: Image.Image
    instruction: str
    mask: np.ndarray
    depth: float | None = None  # Of the object, in metres.
    intrinsics: np.ndarray | None = None
    duration_s: float | None = None


def _depth(arguments: Arguments, mask: np.ndarray) -> float:
    with about("--depth_scale"):
        scale = None if arguments.depth_scale is None else number(arguments.depth_scale, positive=True)
    with about("--depth"):
        if re.fullmatch(r"[-+.,\de]+|nan|inf", arguments.depth):
            if scale is not None:
                raise InputError("a number is always metres; --depth_scale is for depth maps")
            return number(arguments.depth, positive=True)
        depth = images.depth_under(mask, arguments.path("depth"), scale)
        if np.isnan(depth):
            raise InputError(f"{arguments.depth} has only holes where the object is")
        return depth


def read_photo(arguments: Arguments) -> Photo:
    with about("--image"):
        image = images.load_image(arguments.path("image"))
    if (arguments.mask is None) == (arguments.box is None):
        raise InputError("show which object moves with one of --mask=FILE and --box=x0,y0,x1,y1")
    with about("--box" if arguments.mask is None else "--mask"):
        if arguments.mask is None:
            mask = images.box_mask(numbers(arguments.box, 4), image.size)
        else:
            mask = images.load_mask(arguments.path("mask"), image.size)
    with about("--intrinsics"):
        intrinsics = None if arguments.intrinsics is None else np.array(numbers(arguments.intrinsics, 4))
        if intrinsics is not None:
            images.check_intrinsics(intrinsics, image.size)
    with about("--duration_s"):
        duration = None if arguments.duration_s is None else number(arguments.duration_s, positive=True)
    depth = None if arguments.depth is None else _depth(arguments, mask)
    return Photo(image, arguments.instruction, mask, depth, intrinsics, duration)
