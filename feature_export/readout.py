"""From a backbone's activations to the channels that a Reader sees. Patches are laid out (T, h, w, channels)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_ANCHORS = 4


def object_patches(mask: np.ndarray | None, grid: tuple[int, int]) -> Tensor:
    """Flat indices of the patches that a mask covers at least half as well as its best one; all, with no mask."""
    if mask is None:
        return torch.arange(grid[0] * grid[1])
    cover = F.adaptive_avg_pool2d(torch.from_numpy(mask)[None].float(), grid).flatten()
    return (cover >= cover.max() / 2).nonzero()[:, 0]


def attention_track(queries: Tensor, keys: Tensor, patches: Tensor, temperature: float) -> Tensor:
    """Where each of the object's frame-0 patches goes, as fractions (x, y) of the image: (T, P, 2).

    `queries` (P, D) belong to `patches`. Each frame of `keys` (T, h, w, D) is matched to them by cosine, never to the
    frame before. A `temperature` of zero takes the best patch; a higher one takes a softmax-weighted position.
    """
    rows, columns = ((torch.arange(n, device=keys.device) + 0.5) / n for n in keys.shape[1:3])
    centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)
    cosine = F.normalize(queries, dim=-1) @ F.normalize(keys[1:].flatten(1, 2), dim=-1).mT
    later = (cosine / temperature).softmax(-1) @ centres if temperature else centres[cosine.argmax(-1)]
    # argmax would hide NaN activations behind a valid position.
    later = torch.where(cosine.isfinite().all(), later, torch.nan)
    return torch.cat([centres[patches][None], later])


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


def pool(hidden: Tensor, patches: Tensor, regions: Sequence[str]) -> Tensor:
    """Hidden states (T, h, w, D) as one vector a frame for each region, (T, regions x D).

    `scene` is the mean over the cells of the anchor grid. `object` is the mean over the patches where the object began.
    """
    hidden = hidden.float()
    means = {
        "scene": lambda: F.adaptive_avg_pool2d(hidden.permute(0, 3, 1, 2), _ANCHORS).mean((2, 3)),
        "object": lambda: hidden.flatten(1, 2)[:, patches].mean(1),
    }
    return torch.cat([means[region]() for region in regions], -1)
