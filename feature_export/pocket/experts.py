"""Pocket's text encoder and transformers, trained on the video objective alone."""

from __future__ import annotations

import dataclasses

import torch
from torch import Tensor
from transformers import UMT5EncoderModel

from feature_export.pocket.architecture import BOUNDARY, SHIFT
from feature_export.training.objective import Videos, noise_between
from feature_export.wan.codec import still_condition

_MOVING_WEIGHT = 9.0
_TEXT_DROPOUT = 0.05  # Trains the empty prompt that guidance needs.
_DECIDING = 0.96  # Above this noise level the latents give little away, so the motion must come from the instruction.
_FRAMES_PER_BATCH = 48


@dataclasses.dataclass(frozen=True)
class EncodedVideos:
    latents: Tensor  # Normalised, (N, T, C, h, w).
    blank: Tensor  # The latent of a mid-grey frame, (C, h, w).
    moving: Tensor  # Where a frame differs from its video's first, bool (N, T, h, w).
    words: Tensor  # Token ids padded with zeros, (N + 1, L); the last row is the empty prompt.


def any_noise(count: int) -> Tensor:
    deciding = torch.empty(count).uniform_(_DECIDING, 1)
    return torch.where(torch.rand(count) < 0.6, deciding, noise_between(count, 0, 1, SHIFT))


def high_noise(count: int) -> Tensor:
    return 1 - (1 - BOUNDARY) * torch.rand(count).square()


def low_noise(count: int) -> Tensor:
    """Half of the levels lie just under the boundary, where features are read."""
    read = BOUNDARY * (1 - 0.05 * torch.rand(count))
    return torch.where(torch.rand(count) < 0.5, read, noise_between(count, 0, BOUNDARY, SHIFT))


def draw(videos: EncodedVideos, text_encoder: UMT5EncoderModel, frame_count: int) -> Videos:
    """Random videos, as many as keep a step's cost even."""
    rows = torch.randint(len(videos.latents), (max(_FRAMES_PER_BATCH // frame_count, 1),))
    latents = videos.latents[rows].float().transpose(1, 2)
    words = videos.words[torch.where(torch.rand(len(rows)) < _TEXT_DROPOUT, -1, rows)].to(text_encoder.device)
    text = text_encoder(words, words > 0).last_hidden_state * (words > 0)[..., None]
    weights = torch.where(videos.moving[rows], _MOVING_WEIGHT, 1.0)
    condition = still_condition(latents[:, :, :1], videos.blank[None, :, None], latents.shape[2])
    return Videos(latents, condition, text, weights)
