"""Instructions as Wan's text states. Only the words' rows are kept: the padding is zeros."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from diffusers import WanImageToVideoPipeline
from torch import Tensor, nn


def encode_prompt(pipeline: WanImageToVideoPipeline, prompt: str, length: int) -> Tensor:
    """(words, E), on the CPU."""
    states = pipeline.encode_prompt(
        prompt, do_classifier_free_guidance=False, max_sequence_length=length, device=pipeline.text_encoder.device
    )[0][0]
    return states[(states != 0).any(1)].cpu()


def padded(prompts: Iterable[Tensor], length: int) -> Tensor:
    """(B, length, E)"""
    return torch.stack([nn.functional.pad(rows, (0, 0, 0, length - len(rows))) for rows in prompts])
