"""From a backbone's activations to the channels that a Reader sees. Patches are laid out (T, h, w, channels)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from ml_collections import ConfigDict
from torch import Tensor

from dreamtraj_jax.data.poses import TOKENS
from feature_export.backbone import Query

_ANCHORS = 4
_POOLING_TEMPERATURE = 0.1


def object_patches(mask: np.ndarray | None, grid: tuple[int, int]) -> Tensor:
    """Flat indices of the patches that a mask covers at least half as well as its best one; all, with no mask."""
    if mask is None:
        return torch.arange(grid[0] * grid[1])
    cover = F.adaptive_avg_pool2d(torch.from_numpy(mask)[None].float(), grid).flatten()
    return (cover >= cover.max() / 2).nonzero()[:, 0]


def _cosines(queries: Tensor, keys: Tensor) -> Tensor:
    """Of queries (P, D) with every patch of keys (T, h, w, D): (T, P, h w)."""
    return F.normalize(queries, dim=-1) @ F.normalize(keys.flatten(1, 2), dim=-1).mT


def attention_track(queries: Tensor, keys: Tensor, patches: Tensor, temperature: float) -> Tensor:
    """Where each of the object's frame-0 patches goes, as fractions (x, y) of the image: (T, P, 2).

    `queries` (P, D) belong to `patches`. Each frame of `keys` (T, h, w, D) is matched to them by cosine, never to the
    frame before. A `temperature` of zero takes the best patch; a higher one takes a softmax-weighted position.
    """
    rows, columns = ((torch.arange(n, device=keys.device) + 0.5) / n for n in keys.shape[1:3])
    centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)
    cosine = _cosines(queries, keys[1:])
    later = (cosine / temperature).softmax(-1) @ centres if temperature else centres[cosine.argmax(-1)]
    # argmax would hide NaN activations behind a valid position.
    later = torch.where(cosine.isfinite().all(), later, torch.nan)
    return torch.cat([centres[patches][None], later])


def track_weights(queries: Tensor, keys: Tensor) -> Tensor:
    """How much of the object each patch of each frame holds, (T, h w). Each frame's sum to one."""
    return (_cosines(queries, keys) / _POOLING_TEMPERATURE).softmax(-1).mean(1)


def start_channels(mask: np.ndarray | None) -> Tensor:
    """The mask's place, size and slant, which patches are too coarse to give: (T, 6), the same in every frame.

    They are its centroid over the image's size, the logs of the roots of its area and its spread over the image's
    area, and the cosine and sine of twice its long axis's angle, each times its elongation.
    """
    mask = np.ones((1, 1), bool) if mask is None else mask
    weights = mask.sum(0) / mask.sum(), mask.sum(1) / mask.sum()
    centroid = np.array([own @ np.arange(len(own)) for own in weights])
    x, y = (np.arange(len(own)) - middle for own, middle in zip(weights, centroid, strict=True))
    xx, yy = weights[0] @ x**2 + 1 / 12, weights[1] @ y**2 + 1 / 12  # With a pixel's own extent.
    xy = y @ np.einsum("yx,x->y", mask, x) / mask.sum()
    sizes = np.log([mask.sum() / mask.size, (xx + yy) / mask.size]) / 2
    channels = [*(centroid + 0.5) / mask.shape[::-1], *sizes, (xx - yy) / (xx + yy), 2 * xy / (xx + yy)]
    return torch.tensor(channels, dtype=torch.float32).expand(TOKENS, -1)


def steady_channels(query: Query, settings: ConfigDict) -> list[Tensor]:
    """The `start` and the `points`, where they are set. Those are `this` and `there` from the mask's centroid."""
    start = start_channels(query.mask)
    points = [query.points().flatten() - start[:, :2].repeat(1, 2)] if settings.points else []
    return [start] * settings.start + points


def motion_channels(track: Tensor, grid: tuple[int, int]) -> Tensor:
    """A track (T, P, 2) as (T, 4): centroid x and y, log ratio of spread, and in-plane turn over 90°, from frame 0.

    The turn is the least-squares one, positive clockwise on screen.
    """
    centroid = track.mean(1)
    offsets = (track - centroid[:, None]) * track.new_tensor(grid[::-1])  # In patches, which are square.
    # A patch's own extent adds 1/6 to the squared spread, and keeps the ratio finite when all matches coincide.
    log_spread = (offsets.square().sum(-1).mean(1) + 1 / 6).log() / 2
    x, y = offsets.unbind(-1)
    sine, cosine = (x[0] * y - y[0] * x).sum(1), (x[0] * x + y[0] * y).sum(1)
    turn = torch.where(torch.hypot(sine, cosine) > 1e-4, torch.atan2(sine, cosine), 0.0)
    return torch.column_stack([centroid - centroid[0], log_spread - log_spread[0], turn / (math.pi / 2)])


def pool(hidden: Tensor, patches: Tensor, regions: Sequence[str], weights: Tensor | None = None) -> Tensor:
    """Hidden states (T, h, w, D) as channels for each region in turn, (T, H).

    `anchors` is the mean of each cell of the anchor grid, and `scene` the mean of those. `object` is the mean over the
    patches where the object began, and `track` that under its `track_weights`, or without those the same as `object`.
    """
    hidden = hidden.float()

    def mean(region: str) -> Tensor:
        if region in ("scene", "anchors"):
            cells = F.adaptive_avg_pool2d(hidden.permute(0, 3, 1, 2), _ANCHORS)
            return cells.mean((2, 3)) if region == "scene" else cells.flatten(1)
        if region == "object" or weights is None:
            return hidden.flatten(1, 2)[:, patches].mean(1)
        return (weights[:, None] @ hidden.flatten(1, 2))[:, 0]

    return torch.cat(list(map(mean, regions)), -1)
