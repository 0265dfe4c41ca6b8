"""Pocket's text encoder and transformers, trained on the video objective alone."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import torch
from diffusers import WanTransformer3DModel
from diffusers.models.transformers.transformer_wan import WanAttention
from torch import Tensor, nn
from transformers import UMT5EncoderModel

from feature_export.pocket.architecture import BOUNDARY, SHIFT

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


def _shifted(uniform: Tensor) -> Tensor:
    return SHIFT * uniform / (1 + (SHIFT - 1) * uniform)


def any_noise(count: int) -> Tensor:
    return torch.where(torch.rand(count) < 0.6, torch.empty(count).uniform_(_DECIDING, 1), _shifted(torch.rand(count)))


def high_noise(count: int) -> Tensor:
    return 1 - (1 - BOUNDARY) * torch.rand(count).square()


def low_noise(count: int) -> Tensor:
    """Half of the levels lie just under the boundary, where features are read."""
    return BOUNDARY * torch.where(torch.rand(count) < 0.5, 1 - 0.05 * torch.rand(count), _shifted(torch.rand(count)))


def matmul_attention(
    attn: WanAttention,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: None = None,
    rotary_emb: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Wan's attention as plain matrix products. On a CPU, the fused kernel's backward pass triples a step's time."""
    source = hidden_states if encoder_hidden_states is None else encoder_hidden_states
    parts = attn.norm_q(attn.to_q(hidden_states).float()), attn.norm_k(attn.to_k(source).float()), attn.to_v(source)
    q, k, v = (part.unflatten(2, (attn.heads, -1)) for part in parts)
    if rotary_emb is not None:
        cos, sin = rotary_emb
        quarter_turn = torch.kron(torch.eye(q.shape[-1] // 2), torch.tensor([[0.0, 1.0], [-1.0, 0.0]])).to(q.device)
        q, k = (x * cos + (x @ quarter_turn) * sin for x in (q, k))
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    weights = ((q * q.shape[-1] ** -0.5) @ k.transpose(2, 3)).softmax(-1)
    return attn.to_out[0]((weights @ v).transpose(1, 2).flatten(2))


class VideoObjective(nn.Module):
    """Flow matching on a video's first frame and a few later ones, each with its true rotary phases."""

    def __init__(self, expert: WanTransformer3DModel, text_encoder: UMT5EncoderModel, videos: EncodedVideos) -> None:
        super().__init__()
        self.expert, self.text_encoder, self._videos = expert, text_encoder, videos
        length, _, rows, columns = videos.latents.shape[1:]
        phases = expert.rope(torch.empty(1, 1, length, rows, columns))
        self._phases = [phase[0].unflatten(0, (length, -1)) for phase in phases]

    def optimizers(self, rate: float) -> Sequence[torch.optim.Optimizer]:
        """Muon for the blocks' matrices and AdamW for the rest."""
        matrices = [p for p in self.expert.blocks.parameters() if p.ndim == 2]
        rest = [p for p in self.parameters() if p.requires_grad and all(p is not m for m in matrices)]
        return (
            torch.optim.Muon(matrices, rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(rest, rate / 2, (0.9, 0.98), weight_decay=0.0, fused=True),
        )

    def forward(self, frame_count: int, noise_levels: Callable[[int], Tensor]) -> Tensor:
        videos, device = self._videos, self.expert.device
        count, length = max(_FRAMES_PER_BATCH // frame_count, 1), videos.latents.shape[1]
        rows = torch.randint(len(videos.latents), (count,))
        later = 1 + torch.rand(count, length - 1).argsort(1)[:, : frame_count - 1]
        frames = torch.cat([torch.zeros(count, 1, dtype=torch.long), later], 1)
        clean = videos.latents[rows[:, None], frames].float()
        first = (frames == 0)[:, :, None, None, None]
        condition = torch.cat([first.expand(-1, -1, 4, *clean.shape[3:]), torch.where(first, clean, videos.blank)], 2)
        sigma, flow = noise_levels(count), torch.randn_like(clean) - clean
        model_input = torch.cat([clean + sigma[:, None, None, None, None] * flow, condition], 2).transpose(1, 2)

        words = videos.words[torch.where(torch.rand(count) < _TEXT_DROPOUT, -1, rows)].to(device)
        text = self.text_encoder(words, words > 0).last_hidden_state * (words > 0)[..., None]
        phases = tuple(phase[frames].flatten(1, 2).to(device) for phase in self._phases)
        with self.expert.rope.register_forward_hook(lambda *_: phases):
            predicted = self.expert(model_input.to(device), 1000 * sigma.to(device), text).sample.transpose(1, 2)
        weight = torch.where(videos.moving[rows[:, None], frames], _MOVING_WEIGHT, 1.0)
        return ((predicted.float() - flow.to(device)).square().mean(2) * weight.to(device)).mean()
