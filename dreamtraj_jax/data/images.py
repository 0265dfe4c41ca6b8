"""Images, masks and depth maps as people have them. Pixels are (x, y), with centres at whole numbers."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageOps

from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.files import on_disk, replacing
from dreamtraj_jax.data.poses import load_array

MAX_PIXELS = 120_000_000
_THUMBNAIL = 256
_MOST_LABELS = 8
_NEAREST_M, _FARTHEST_M = 0.01, 100
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".avif")

Source = Path | Image.Image | np.ndarray


def _name(source: Source) -> str:
    return (
        "the array"
        if isinstance(source, np.ndarray)
        else "the image"
        if isinstance(source, Image.Image)
        else str(source)
    )


def _open(path: Path | Image.Image, least_side: int | None = None) -> Image.Image:
    """The image upright, as a viewer shows it. A JPEG may come smaller, down to `least_side`, which is quicker."""
    if isinstance(path, Image.Image):
        return ImageOps.exif_transpose(path)
    with reading(path, "an image"), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        with on_disk(path) as local, Image.open(local) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"{path} is {image.width}x{image.height}; the limit is {MAX_PIXELS:,} pixels")
            image.info["size"] = image.size[:: -1 if image.getexif().get(ExifTags.Base.Orientation, 1) > 4 else 1]
            if least_side:
                image.draft(None, (least_side, least_side))
            return ImageOps.exif_transpose(image)


def images_in(folder: Path) -> list[Path]:
    found = sorted(path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != ".")
    if not found:
        raise InputError(f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)})")
    return found


def load_image(source: Source) -> Image.Image:
    """An upright 8-bit RGB image. Transparent parts become white."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim < 2 or source.shape[2:] not in ((), (3,), (4,)) or not source.size:
            raise InputError(f"the array holds {source.dtype} of shape {source.shape}, not RGB as uint8 (H, W, 3)")
        source = Image.fromarray(source)
    return _as_rgb(_open(source), source)


def preview(path: Path, least_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """`load_image`, perhaps smaller, and its full size."""
    image = _open(path, least_side)
    return _as_rgb(image, path), image.info["size"]


def _as_rgb(image: Image.Image, source: Source) -> Image.Image:
    exif = image.info.get("exif")
    if image.mode == "F":
        raise InputError(f"{_name(source)} holds floats of unknown range; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255.
        image = Image.fromarray(np.rint(np.clip(np.asarray(image), 0, 65535) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info |= {"exif": exif} if exif else {}
    return image


def _load_map(source: Source, size: tuple[int, int] | None, cut_out: bool = False) -> np.ndarray:
    """Numbers (H, W, channels) for an image whose (width, height) is `size`. A `cut_out` may be its alpha."""
    path = _name(source)
    if isinstance(source, np.ndarray):
        values = source
    elif not isinstance(source, Image.Image) and source.suffix.lower() == ".npy":
        values = load_array(source, MAX_PIXELS, f"{MAX_PIXELS:,} pixels")
    else:
        image = _open(source)
        # A palette's numbers are in no order, so its colours count, unless it is all black and so holds only labels.
        if image.mode == "P" and (image.has_transparency_data or image.convert("RGB").getbbox()):
            image = image.convert("RGBA")
        if cut_out and "A" in image.getbands() and np.asarray(image.getchannel("A")).min() < 128:
            image = image.getchannel("A")
        values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
    if values.ndim not in (2, 3) or values.dtype.kind not in "bfiu" or values.shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"{path} holds {values.dtype} of shape {values.shape}, not a number for each pixel")
    if size and values.shape[:2] != size[::-1]:
        found = f"{values.shape[1]}x{values.shape[0]}"
        raise InputError(f"{path} is {found}, but the image is {size[0]}x{size[1]} (after any EXIF rotation)")
    # Pillow stores true as 255, which NumPy does not always compare equal to itself.
    return np.atleast_3d(values.view(np.uint8).clip(0, 1) if values.dtype == bool else values)


def _is_labelled(values: np.ndarray) -> bool:
    """Whether whole numbers (H, W, channels) take a few distinct levels, as labels do; soft edges take many."""
    marked = values[values.any(-1)]
    if (marked == marked[0]).all() or (marked % 1).any():
        return False
    return bool(marked.max() < 128) or len(np.unique(marked, axis=0)) <= _MOST_LABELS


def load_mask(source: Source, size: tuple[int, int] | None) -> np.ndarray:
    """The object's pixels, bool (H, W): those above half the brightest value, or the opaque ones of a cut-out."""
    channels, path = _load_map(source, size, cut_out=True), _name(source)
    values = channels.max(-1)
    if np.isnan(top := values.max()):
        raise InputError(f"{path} holds NaN")
    if top <= 0:
        raise InputError(f"{path} is an empty mask")
    if _is_labelled(channels):
        raise InputError(f"{path} holds several labels; give a mask of the one object")
    return values > top / 2


def box_mask(box: tuple[float, ...], size: tuple[int, int]) -> np.ndarray:
    """The pixels with x0 <= x < x1 and y0 <= y < y1, bool (H, W)."""
    x0, y0, x1, y1 = box
    y, x = np.ogrid[: size[1], : size[0]]
    mask = (x >= x0) & (x < x1) & (y >= y0) & (y < y1)
    if not mask.any() or max(box) <= 1:
        raise InputError(f"{box} covers nothing of the {size[0]}x{size[1]} image; give x0,y0,x1,y1 in pixels")
    return mask


def check_intrinsics(intrinsics: np.ndarray, size: tuple[int, int]) -> None:
    """Catches values that are not this image's pixels: fractions, millimetres, or those from before a resize."""
    if intrinsics[:2].min() < max(size) / 20:  # That would be a view over 168° wide.
        found = f"fx={intrinsics[0]:g}, fy={intrinsics[1]:g}"
        raise InputError(f"{found} cannot be focal lengths in pixels for a {size[0]}x{size[1]} image")
    if not (intrinsics[2:].max() > 1 and ((intrinsics[2:] >= 0) & (intrinsics[2:] <= size)).all()):
        found = f"cx={intrinsics[2]:g}, cy={intrinsics[3]:g}"
        raise InputError(f"{found} is no pixel of the {size[0]}x{size[1]} image; if it was resized, scale all four")


def resized_intrinsics(intrinsics: np.ndarray, old: ArrayLike, new: ArrayLike) -> np.ndarray:
    """For an image resized from one width and height to another."""
    zoom = np.divide(new, old)
    return np.concatenate([intrinsics[:2] * zoom, (intrinsics[2:] + 0.5) * zoom - 0.5])


def assumed_intrinsics(size: tuple[int, int]) -> np.ndarray:
    """A centred camera that sees 53° along the longer side."""
    return np.array([max(size), max(size), (size[0] - 1) / 2, (size[1] - 1) / 2])


def mask_centroid(mask: np.ndarray) -> np.ndarray:
    """The mean pixel (x, y) of a mask."""
    return np.array([np.average(np.arange(len(n)), weights=n) for n in (mask.sum(0), mask.sum(1))])


def plausible_depth(metres: float) -> float:
    if metres > _FARTHEST_M:
        raise InputError(f"{metres:g} m is past the limit of {_FARTHEST_M} m; is it in millimetres?")
    if metres < _NEAREST_M:
        raise InputError(f"a depth of {metres:g} m is under the limit of {_NEAREST_M} m; check its unit")
    return metres


def load_depth(source: Source, size: tuple[int, int] | None, scale: float | None) -> np.ndarray:
    """Metres (H, W), with NaN for holes: zeros, and the 65,535 that some sensors write.

    `scale` is the metres in one stored unit. Floats default to metres; sensors' integers have no common unit.
    """
    values, path = _load_map(source, size), _name(source)
    if values.shape[2] > 1:
        raise InputError(f"{path} is a colour picture, not a map of depths")
    if scale is None and values.dtype.kind != "f":
        raise InputError(f"{path} holds whole numbers of unknown unit; set depth_scale (mm for millimetres)")
    known = np.isfinite(values) & (values > 0) & (values != 2**16 - 1)
    metres = np.where(known, values.astype(float) * (scale or 1.0), np.nan)[..., 0]
    if known.any() and np.nanmin(metres) > _FARTHEST_M:
        raise InputError(f"{path} has nothing nearer than {_FARTHEST_M} m; set depth_scale (mm for millimetres)")
    return metres


def depth_under(mask: np.ndarray, depth: np.ndarray) -> float:
    """The median depth of a mask's pixels, ignoring holes; NaN if it has only holes."""
    values = depth[mask & np.isfinite(depth)]
    return plausible_depth(float(np.median(values))) if len(values) else np.nan


def save_image(path: Path, pixels: np.ndarray) -> None:
    """An RGB frame, or a mask of bools, as a PNG."""
    with replacing(path) as partial:
        Image.fromarray(pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels).save(
            partial, compress_level=1
        )


def save_depth(path: Path, metres: np.ndarray) -> None:
    """As a 16-bit PNG of millimetres, with 0 for holes and for what is too far to fit."""
    save_image(path, np.where(metres < 65.5, np.rint(1000 * metres), 0).astype(np.uint16))


def thumbnail(image: Image.Image) -> bytes:
    """A small JPEG, for reports."""
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail((_THUMBNAIL, _THUMBNAIL))
    small.save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()


def fractions(pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Pixels (..., 2), whose centres lie at whole numbers, as fractions of an image's width and height."""
    return (pixels + 0.5) / np.array(size)


def nearest_inside(mask: np.ndarray, pixel: np.ndarray | None = None) -> np.ndarray:
    """The mask's pixel that is nearest to one that is given, or to its centroid."""
    inside = np.argwhere(mask)[:, ::-1]
    return inside[np.hypot(*(inside - (mask_centroid(mask) if pixel is None else pixel)).T).argmin()]


def fitted(size: Sequence[int], longest: int) -> tuple[int, int]:
    """The same shape, with this longer side."""
    return max(round(size[0] * longest / max(size)), 1), max(round(size[1] * longest / max(size)), 1)
