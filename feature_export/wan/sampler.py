"""Wan's denoising loop, with a flow cache, stopping wherever it is asked to."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from diffusers import UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from ml_collections import ConfigDict
from torch import Tensor

from dreamtraj_jax.data.poses import TOKENS

# Given an expert, the noisy latents and the condition, steers the expert's passes while its context lasts.
Steering = Callable[[WanTransformer3DModel, Tensor, Tensor], contextlib.AbstractContextManager[object]]


def new_scheduler(config: Mapping[str, Any], settings: ConfigDict) -> UniPCMultistepScheduler:
    scheduler = UniPCMultistepScheduler.from_config(config, flow_shift=settings.shift)
    # Wan's own code spaces its noise levels a little differently from diffusers.
    sigmas = np.linspace(0.999, 0, settings.steps + 1)[:-1] if settings.official_sigmas else None
    scheduler.set_timesteps(settings.steps, sigmas=sigmas)
    return scheduler


def expert_at(pipeline: WanImageToVideoPipeline, timestep: Tensor) -> WanTransformer3DModel:
    boundary = pipeline.config.boundary_ratio
    high_noise = boundary is None or timestep >= boundary * pipeline.scheduler.config.num_train_timesteps
    return pipeline.transformer if high_noise else pipeline.transformer_2


def replaces_first_frame(condition: Tensor) -> bool:
    return condition.shape[2] == 1


def predict_flow(
    expert: WanTransformer3DModel, latents: Tensor, condition: Tensor, timestep: Tensor, text: Tensor
) -> Tensor:
    """One pass over noisy latents (B, C, T, h, w) at timesteps (B,)."""
    if replaces_first_frame(condition):  # Each patch has its own timestep, and the first frame's is zero.
        model_input = torch.cat([condition, latents[:, :, 1:]], 2)
        patches = model_input[0, 0, 0].numel() // math.prod(expert.config.patch_size)
        timestep = timestep[:, None] * (torch.arange(latents.shape[2] * patches, device=timestep.device) >= patches)
    else:
        model_input = torch.cat([latents, condition], 1)
    return expert(model_input.to(expert.dtype), timestep, text).sample


class Denoising:
    """A batch of clips part of the way from noise to video. Every clip starts from the same noise."""

    def __init__(
        self,
        pipeline: WanImageToVideoPipeline,
        settings: ConfigDict,
        condition: Tensor,
        text: Tensor,
        negative: Tensor,
        steering: Steering | None = None,
    ) -> None:
        self._settings, self._scheduler = settings, new_scheduler(pipeline.scheduler.config, settings)
        self._condition, self._text, self._negative = condition, text, negative.expand_as(text)
        self._steering = steering
        shape = (pipeline.vae.config.z_dim, TOKENS, *condition.shape[3:])
        # Drawn on the CPU, since a seed means other noise on a GPU.
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(settings.seed))
        self.latents = noise.to(condition.device).expand(len(condition), *shape)
        self.step, self._passes = 0, dict[bool, Tensor]()  # Those of this step, which a readout may have made.

    def video_latents(self) -> Tensor:
        """With the known first frame in its place, where the model takes one."""
        known = self._condition
        return torch.cat([known, self.latents[:, :, 1:]], 2) if replaces_first_frame(known) else self.latents

    def flow(self, expert: WanTransformer3DModel, conditional: bool = True) -> Tensor:
        """One pass of an expert at the current step."""
        timestep = self._scheduler.timesteps[self.step].to(self.latents.device).expand(len(self.latents))
        text = self._text if conditional else self._negative  # Guidance drops the words, and keeps the gesture.
        with self._steering(expert, self.latents, self._condition) if self._steering else contextlib.nullcontext():
            self._passes[conditional] = predict_flow(expert, self.latents, self._condition, timestep, text)
        return self._passes[conditional]

    def advance(self, expert: WanTransformer3DModel) -> None:
        """Takes one solver step. The guided flow is computed every `cache_stride` steps and reused between."""
        if self.step % self._settings.cache_stride == 0:
            self._cached = self._passes[True] if self._passes else self.flow(expert)
            if self._settings.guidance > 1:
                unconditional = self.flow(expert, conditional=False)
                self._cached = unconditional + self._settings.guidance * (self._cached - unconditional)
        timestep = self._scheduler.timesteps[self.step]
        self.latents = self._scheduler.step(self._cached, timestep, self.latents).prev_sample
        self.step, self._passes = self.step + 1, {}
