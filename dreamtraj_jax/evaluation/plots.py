"""Pictures of trajectories and losses. Poses are (T, 4, 4) in the camera's frame."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from PIL import Image
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.poses import to_pixels

_AXIS_COLOURS = ("#d62728", "#2ca02c", "#1f77b4")
_PATH_COLOURS = {"true": "white", "predicted": "#ffd21f"}
_LINES = {"true": "-", "predicted": "--"}
_AXIS_LENGTH = 0.1  # As a fraction of the image.
_OVERLAY_SIDES = (512, 2048)  # Smaller images are enlarged, so that the drawing is legible, and larger ones shrunk.


def encoded(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _pixels(points: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Points (..., 3) as (2, ...), with gaps where they are behind the camera."""
    return np.moveaxis(to_pixels(points, intrinsics), -1, 0)


def _draw_on_image(
    axes: Axes,
    image: Image.Image,
    size: np.ndarray,
    intrinsics: np.ndarray,
    tracks: Mapping[str, np.ndarray],
    marked: Sequence[int] = (-1,),
) -> None:
    """Each path, with the object's axes at the `marked` tokens. `size` is the image's before any shrinking."""
    extent = (-0.5, size[0] - 0.5, size[1] - 0.5, -0.5)
    axes.imshow(image, extent=extent)
    outline = [withStroke(linewidth=3.5, foreground="black")]
    for name, poses in tracks.items():
        style: dict[str, Any] = {
            "linestyle": _LINES[name] if len(tracks) > 1 else "-",
            "linewidth": 2,
            "path_effects": outline,
        }
        path = _pixels(poses[:, :3, 3], intrinsics)
        axes.plot(*path, color=_PATH_COLOURS[name], marker="o", markersize=3, label=name, **style)
        length = _AXIS_LENGTH * size.max() * poses[0, 2, 3] / intrinsics[0]
        for pose in poses[list(marked)]:
            for axis, colour in zip(pose[:3, :3].T, _AXIS_COLOURS, strict=True):
                axes.plot(*_pixels(pose[:3, 3] + np.outer([0, length], axis), intrinsics), color=colour, **style)
    axes.axis(extent)
    axes.set_axis_off()


def overlay(
    image: Image.Image, intrinsics: np.ndarray, poses: np.ndarray, samples: np.ndarray, mask: np.ndarray
) -> bytes:
    """A PNG of the image with the object's outline, faint `samples` (K, T, 4, 4), and the trajectory."""
    size = np.array(image.size)
    dpi = np.clip(size.max(), *_OVERLAY_SIDES) / 6
    figure = Figure(tuple(np.ceil(6 * dpi * size / size.max() - 1e-6) / dpi + 1e-6), dpi)
    axes, shrink = figure.add_axes((0, 0, 1, 1)), math.ceil(size.max() / _OVERLAY_SIDES[1])
    outline = np.pad(mask[::shrink, ::shrink], 1)
    axes.contour(
        *(shrink * (np.arange(n) - 1) for n in outline.shape[::-1]), outline, [0.5], colors="white", linewidths=1
    )
    axes.plot(*_pixels(samples[..., :3, 3].swapaxes(0, 1), intrinsics), color="#ff8c00", linewidth=0.6, alpha=0.5)
    _draw_on_image(axes, image.reduce(shrink), size, intrinsics, {"predicted": poses}, (0, -1))
    return encoded(figure)


def comparison(
    true: np.ndarray, predicted: np.ndarray, frame: tuple[Image.Image, np.ndarray, np.ndarray] | None
) -> bytes:
    """A PNG of two trajectories that start at one pose: over time, and on the `frame` (image, size, intrinsics)."""
    tracks = {"true": true, "predicted": predicted}
    figure = Figure((10, 3.8), 100)  # Laid out by hand, since a layout engine would take most of a report's time.
    margins = {"left": 0.47 if frame else 0.07, "right": 0.99, "bottom": 0.12, "top": 0.98, "hspace": 0.08}
    moves, turns = figure.subplots(2, 1, sharex=True, gridspec_kw=margins)
    if frame:
        picture = figure.add_axes((0.005, 0.01, 0.385, 0.98))
        _draw_on_image(picture, *frame, tracks)
        picture.legend(loc="lower left", fontsize="small", facecolor="0.75", ncols=2)
    for name, poses in tracks.items():
        turned = Rotation.from_matrix(poses[:, :3, :3] @ poses[0, :3, :3].T).as_rotvec(degrees=True)
        for axes, series in ((moves, 100 * (poses[:, :3, 3] - poses[0, :3, 3])), (turns, turned)):
            for values, colour, axis in zip(series.T, _AXIS_COLOURS, "xyz", strict=True):
                axes.plot(values, _LINES[name], color=colour, label=axis if name == "true" else None)
    moves.set(ylabel="displacement (cm)")
    turns.set(xlabel="token", ylabel="rotation vector (deg)")
    moves.legend(fontsize="small", ncols=3)
    return encoded(figure)


def loss_curves(losses: np.ndarray, names: tuple[str, ...]) -> bytes:
    """A PNG of losses (steps, variants, folds), averaged in at most 100 bins."""
    axes = (figure := Figure((10, 3), 100)).add_axes((0.1, 0.15, 0.89, 0.83))
    bins = np.array_split(np.arange(len(losses)), min(len(losses), 100))
    means = np.stack([losses[steps].mean(0) for steps in bins], 1)
    for name, curves, colour in zip(names, means, ("C0", "C1"), strict=False):
        axes.plot([steps[-1] + 1 for steps in bins], curves, color=colour, linewidth=1)[0].set_label(name)
    axes.set(xlabel="step", ylabel="training loss", yscale="log")
    axes.legend()
    return encoded(figure)
