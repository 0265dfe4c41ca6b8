"""Loading a Wan pipeline, each part at its own precision."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from ml_collections import ConfigDict
from transformers import AutoTokenizer, UMT5EncoderModel

from dreamtraj_jax.data.errors import InputError, about, reading, some
from dreamtraj_jax.data.files import load_json
from dreamtraj_jax.data.hub import weights_file
from feature_export.pretrained import load_strictly, model_folder
from feature_export.wan.sampler import new_scheduler

_LORAS = {"transformer": "lora_high_noise", "transformer_2": "lora_low_noise"}


def _merge_lora(expert: WanTransformer3DModel, file: Path) -> None:
    """Adds a LoRA into one expert's weights, so that it costs nothing at run time."""
    with reading(file, "a Wan LoRA"):
        tensors, metadata = WanImageToVideoPipeline.lora_state_dict(
            safetensors.torch.load_file(file), return_lora_metadata=True
        )
        # diffusers only warns of tensors that fit no layer, and would carry on without them.
        layers = {f"transformer.{name}" for name, _ in expert.named_modules()}
        if stray := [name for name in tensors if name.partition(".lora_")[0] not in layers]:
            raise InputError(f"{file} has tensors that fit no layer: {some(stray)}")
        expert.load_lora_adapter(tensors, metadata=metadata)
        expert.fuse_lora(safe_fusing=True)
        expert.unload_lora()


def load_pipeline(settings: ConfigDict) -> WanImageToVideoPipeline:
    """The pipeline of `settings.weights`, on the CPU."""
    folder, dtype = model_folder(settings.weights), getattr(torch, settings.dtype)
    with reading(folder, "a diffusers Wan pipeline"):
        index = load_json(folder / "model_index.json")
        experts = {}
        for name, lora in _LORAS.items():
            if index.get(name, [None])[0]:
                experts[name] = load_strictly(WanTransformer3DModel, folder / name, dtype)
            if settings.get(lora):
                with about(f"export.{lora}"):
                    if name not in experts:
                        raise InputError("this model has one transformer, whose LoRA is export.lora_high_noise")
                    _merge_lora(experts[name], weights_file(settings[lora]))
        return WanImageToVideoPipeline(
            tokenizer=AutoTokenizer.from_pretrained(folder / "tokenizer"),
            text_encoder=load_strictly(UMT5EncoderModel, folder / "text_encoder", dtype),
            vae=load_strictly(AutoencoderKLWan, folder / "vae", torch.float32),  # As the official code runs it.
            scheduler=UniPCMultistepScheduler.from_pretrained(folder / "scheduler", flow_shift=settings.shift),
            boundary_ratio=index.get("boundary_ratio"),
            expand_timesteps=index.get("expand_timesteps", False),
            **experts,
        )


def experts_of(pipeline: WanImageToVideoPipeline) -> list[WanTransformer3DModel]:
    """From high noise to low."""
    return [expert for expert in (pipeline.transformer, pipeline.transformer_2) if expert is not None]


def _described(settings: ConfigDict, file: str) -> dict[str, Any]:
    return dict(load_json(model_folder(settings.weights) / file))


def attention_heads(settings: ConfigDict) -> list[tuple[int, int]]:
    """Every block and head, without loading any weights."""
    shape = _described(settings, "transformer/config.json")
    return list(itertools.product(range(shape["num_layers"]), range(shape["num_attention_heads"])))


def first_low_noise_step(settings: ConfigDict) -> int | None:
    """None if the model has one expert."""
    if (boundary := _described(settings, "model_index.json").get("boundary_ratio")) is None:
        return None
    scheduler = new_scheduler(_described(settings, "scheduler/scheduler_config.json"), settings)
    return int((scheduler.timesteps >= boundary * scheduler.config.num_train_timesteps).sum())
