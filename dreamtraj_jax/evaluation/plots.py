"""Pictures of trajectories and losses. Poses are (T, 4, 4) in the camera's frame."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from PIL import Image
from scipy.spatial.transform import Rotation

from dreamtraj_jax.geometry.camera import project

_AXIS_COLOURS = ("#d62728", "#2ca02c", "#1f77b4")
_PATH_COLOURS = {"true": "white", "predicted": "#ffd21f"}
_LINES = {"true": "-", "predicted": "--"}
_AXIS_LENGTH = 0.1  # As a fraction of the image.
_OVERLAY_SIDE = 512  # Smaller images are enlarged to this, so that the drawing is legible.


def _encoded(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _draw_on_image(
    axes: Axes, image: Image.Image, size: np.ndarray, intrinsics: np.ndarray, tracks: Mapping[str, np.ndarray]
) -> None:
    """Each path, with the object's axes at its end. `size` is the image's before any shrinking."""
    extent = (-0.5, size[0] - 0.5, size[1] - 0.5, -0.5)
    axes.imshow(image, extent=extent)
    outline = [withStroke(linewidth=3.5, foreground="black")]

    def pixels(points: np.ndarray) -> np.ndarray:
        return np.asarray(jax.jit(project)(np.where(points[:, 2:] > 0, points, np.nan), intrinsics)).T

    for name, poses in tracks.items():
        style: dict[str, Any] = {"linestyle": _LINES[name], "linewidth": 2, "path_effects": outline}
        axes.plot(*pixels(poses[:, :3, 3]), color=_PATH_COLOURS[name], marker="o", markersize=3, label=name, **style)
        length = _AXIS_LENGTH * size.max() * poses[0, 2, 3] / intrinsics[0]
        for axis, colour in zip(poses[-1, :3, :3].T, _AXIS_COLOURS, strict=True):
            axes.plot(*pixels(poses[-1, :3, 3] + np.outer([0, length], axis)), color=colour, **style)
    axes.axis(extent)
    axes.set_axis_off()


def overlay(image: Image.Image, intrinsics: np.ndarray, poses: np.ndarray) -> bytes:
    """A PNG of the image with a predicted trajectory on it."""
    size = np.array(image.size)
    dpi = max(size.max(), _OVERLAY_SIDE) / 6
    figure = Figure(tuple(np.ceil(6 * dpi * size / size.max() - 1e-6) / dpi + 1e-6), dpi)
    _draw_on_image(figure.add_axes((0, 0, 1, 1)), image, size, intrinsics, {"predicted": poses})
    return _encoded(figure)


def comparison(
    true: np.ndarray, predicted: np.ndarray, frame: tuple[Image.Image, np.ndarray, np.ndarray] | None
) -> bytes:
    """A PNG of two trajectories that start at one pose: over time, and on the `frame` (image, size, intrinsics)."""
    tracks = {"true": true, "predicted": predicted}
    figure = Figure((10, 3.8), 100, layout="constrained")
    panels: Any = figure.subfigures(1, 2, width_ratios=(4, 6)) if frame else [figure]
    moves, turns = panels[-1].subplots(2, 1, sharex=True)
    if frame:
        picture = panels[0].subplots()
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
    return _encoded(figure)


def loss_curves(losses: np.ndarray, names: tuple[str, ...]) -> bytes:
    """A PNG of losses (steps, variants, folds), averaged in at most 100 bins."""
    figure = Figure((10, 3), 100, layout="constrained")
    axes = figure.subplots()
    bins = np.array_split(np.arange(len(losses)), min(len(losses), 100))
    means = np.stack([losses[steps].mean(0) for steps in bins], 1)
    for name, curves, colour in zip(names, means, ("C0", "C1"), strict=False):
        axes.plot([steps[-1] + 1 for steps in bins], curves, color=colour, linewidth=1)[0].set_label(name)
    axes.set(xlabel="step", ylabel="training loss", yscale="log")
    axes.legend()
    return _encoded(figure)
