"""A photo's pinhole intrinsics, from what its camera wrote in it."""

from __future__ import annotations

import math

import numpy as np
from PIL import ExifTags, Image

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_UNIT_MM = {2: 25.4, 3: 10.0, 4: 1.0}  # By FocalPlaneResolutionUnit.


def exif_intrinsics(image: Image.Image) -> np.ndarray | None:
    """fx, fy, cx, cy, with the principal point at the centre. None if the tags are absent or cannot be trusted."""
    tags = image.getexif().get_ifd(ExifTags.IFD.Exif)

    def tag(name: str) -> float:
        value = tags.get(ExifTags.Base[name], 0)
        return float(value) if hasattr(value, "__float__") and 0 < float(value) < math.inf else 0.0

    (short, long), (taken_short, taken_long) = (
        sorted(image.size),
        sorted(map(tag, ("ExifImageWidth", "ExifImageHeight"))),
    )
    if taken_short and abs(short - long * taken_short / taken_long) > 1.5:
        return None  # It has been cropped since, by an unknown amount.
    focal = tag("FocalLengthIn35mmFilm") * math.hypot(short, long) / _FULL_FRAME_DIAGONAL_MM
    if not focal and taken_long:
        pixels_per_mm = tag("FocalPlaneXResolution") / _UNIT_MM.get(int(tag("FocalPlaneResolutionUnit")) or 2, math.inf)
        focal = tag("FocalLength") * pixels_per_mm * long / taken_long
    return np.array([focal, focal, (image.width - 1) / 2, (image.height - 1) / 2]) if focal > long / 20 else None
