"""Flow matching on video latents. Noise runs from 0, the data, to 1."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from diffusers import WanTransformer3DModel
from diffusers.models.transformers.transformer_wan import WanAttention, WanTransformerBlock
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from feature_export.wan.sampler import Steering, predict_flow, replaces_first_frame

_CHANGED = 40  # A pixel has moved once a colour channel differs by this much, out of 255.


class Videos(NamedTuple):
    latents: Tensor  # Normalised, (B, C, T, h, w).
    condition: Tensor  # As `encode_condition` gives it.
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


def optimizers(model: nn.Module, kind: str, rate: float) -> Sequence[torch.optim.Optimizer]:
    """AdamW; or for `muon`, Muon on the blocks' matrices and AdamW on the rest."""
    learning = [p for p in model.parameters() if p.requires_grad]
    if kind == "adamw":
        return [torch.optim.AdamW(learning, rate, fused=True)]
    blocks = [module for module in model.modules() if isinstance(module, WanTransformerBlock)]
    matrices = [p for block in blocks for p in block.parameters() if p.ndim == 2]
    rest = [p for p in learning if all(p is not matrix for matrix in matrices)]
    return (
        torch.optim.Muon(matrices, rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, rate / 2, (0.9, 0.98), weight_decay=0.0, fused=True),
    )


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


def quicken(blocks: Iterable[WanTransformerBlock], compiled: bool, recompute: bool = False) -> None:
    """Readies blocks for training. `recompute` drops their activations, and finds them again for the backward pass.

    Only each block's `forward` is wrapped, so hooks stay outside both the compiler and the recomputation.
    """
    for block in blocks:
        vars(block).pop("forward", None)
        if block.scale_shift_table.device.type == "cpu":
            block.attn1.set_processor(matmul_attention)
            block.attn2.set_processor(matmul_attention)
        if compiled:
            block.forward = torch.compile(block.forward, dynamic=False, options={"cpp.use_decompose_tanh": True})
        if recompute:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
