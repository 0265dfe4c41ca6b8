"""Flow matching on video latents. Noise runs from 0, the data, to 1."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn

from feature_export.wan.sampler import Steering, predict_flow, replaces_first_frame

_CHANGED = 40  # A pixel has moved once a colour channel differs by this much, out of 255.


class Videos(NamedTuple):
    latents: Tensor  # Normalised, (B, C, T, h, w).
    condition: Tensor  # As `Codec.condition` gives it.
    text: Tensor  # (B, L, E)
    weights: Tensor  # Of each cell in the loss, (B, T, h, w).


def moving_cells(pixels: Tensor, cells: Sequence[int]) -> Tensor:
    """Where frames in [-1, 1], (T, 3, H, W), differ from the first: bool (T, *cells)."""
    changed = ((pixels - pixels[:1]).abs().amax(1) > _CHANGED / 127.5).float()
    return nn.functional.adaptive_avg_pool2d(changed, (cells[0], cells[1])) > 0.05


def noise_between(count: int, low: float, high: float, shift: float) -> Tensor:
    """Noise levels that crowd towards `high`, where the motion is decided, as a sampler's with this `shift` do."""
    uniform = torch.rand(count)
    return low + (high - low) * shift * uniform / (1 + (shift - 1) * uniform)


def flow_loss(
    expert: WanTransformer3DModel, videos: Videos, sigma: Tensor, frame_count: int, steering: Steering | None = None
) -> Tensor:
    """The loss on each video's first frame and a few random later ones, each with its true rotary phases."""
    count, _, length = videos.latents.shape[:3]
    later = 1 + torch.rand(count, length - 1).argsort(1)[:, : frame_count - 1]
    chosen = torch.arange(count)[:, None], torch.cat([torch.zeros(count, 1, dtype=torch.long), later], 1)

    def some_frames(x: Tensor) -> Tensor:
        return (x if replaces_first_frame(x) else x.transpose(1, 2)[chosen].transpose(1, 2)).to(expert.device).float()

    clean, condition, sigma = some_frames(videos.latents), some_frames(videos.condition), sigma.to(expert.device)
    weights = some_frames(videos.weights[:, None])[:, 0]
    if replaces_first_frame(condition):
        weights[:, 0] = 0
    flow = torch.randn(clean.shape).to(clean) - clean
    noisy = clean + sigma[:, None, None, None, None] * flow
    phases = tuple(
        phase[0].unflatten(0, (length, -1))[chosen[1]].flatten(1, 2) for phase in expert.rope(videos.latents)
    )
    with contextlib.ExitStack() as stack:
        stack.enter_context(expert.rope.register_forward_hook(lambda *_: phases))
        if steering:
            stack.enter_context(steering(expert, noisy, condition))
        predicted = predict_flow(expert, noisy, condition, 1000 * sigma, videos.text.to(expert.device, expert.dtype))
    return ((predicted.float() - flow).square().mean(1) * weights).mean()
