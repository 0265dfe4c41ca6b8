"""Loading a Wan pipeline strictly, each part at its own precision."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from ml_collections import ConfigDict
from transformers import AutoTokenizer, UMT5EncoderModel

from dreamtraj_jax.data.errors import InputError, reading, some
from feature_export.backbone import weights_folder


def _load(kind: Any, folder: Path, dtype: torch.dtype) -> Any:
    """Left to themselves, both libraries fill a missing tensor with random numbers and only warn."""
    model, report = kind.from_pretrained(folder, torch_dtype=dtype, use_safetensors=True, output_loading_info=True)
    for fault in ("missing", "unexpected", "mismatched"):
        if names := sorted(map(str, report[f"{fault}_keys"])):
            raise InputError(f"{folder} has {fault} tensors: {some(names)}")
    return model.requires_grad_(False)


def load_pipeline(settings: ConfigDict) -> WanImageToVideoPipeline:
    """The pipeline of `settings.weights`, on the CPU."""
    folder, dtype = weights_folder(settings.weights), getattr(torch, settings.dtype)
    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()
    with reading(folder, "a diffusers Wan pipeline"):
        index = json.loads((folder / "model_index.json").read_bytes())
        experts = [name for name in ("transformer", "transformer_2") if index.get(name, [None])[0]]
        return WanImageToVideoPipeline(
            tokenizer=AutoTokenizer.from_pretrained(folder / "tokenizer"),
            text_encoder=_load(UMT5EncoderModel, folder / "text_encoder", dtype),
            vae=_load(AutoencoderKLWan, folder / "vae", torch.float32),  # As the official code runs it.
            scheduler=UniPCMultistepScheduler.from_pretrained(folder / "scheduler", flow_shift=settings.shift),
            boundary_ratio=index.get("boundary_ratio"),
            expand_timesteps=index.get("expand_timesteps", False),
            **{name: _load(WanTransformer3DModel, folder / name, dtype) for name in experts},
        )
