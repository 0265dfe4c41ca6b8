"""What depends on a Wan's blocks in training: who optimises them, and how they run fast."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

import torch
from diffusers.models.transformers.transformer_wan import WanAttention, WanTransformerBlock
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def optimizers(model: nn.Module, kind: str, rate: float) -> Sequence[torch.optim.Optimizer]:
    """AdamW; or for `muon`, Muon on the blocks' matrices and AdamW on the rest."""
    learning = [p for p in model.parameters() if p.requires_grad]
    if kind == "adamw":
        return [torch.optim.AdamW(learning, rate, fused=True)]
    blocks = [module for module in model.modules() if isinstance(module, WanTransformerBlock)]
    matrices = [p for block in blocks for p in block.parameters() if p.ndim == 2 and p.requires_grad]
    rest = [p for p in learning if all(p is not matrix for matrix in matrices)]
    muon = torch.optim.Muon(matrices, rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    return [muon, torch.optim.AdamW(rest, rate / 2, (0.9, 0.98), weight_decay=0.0, fused=True)] if rest else [muon]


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
