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

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.poses import TOKENS

FRAMES = 49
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


def _statistics(pipeline: WanImageToVideoPipeline, latents: Tensor) -> list[Tensor]:
    return [latents.new_tensor(pipeline.vae.config[f"latents_{name}"])[:, None, None, None] for name in ("mean", "std")]


def decode(pipeline: WanImageToVideoPipeline, latents: Tensor) -> np.ndarray:
    """Videos as uint8 (B, 49, H, W, 3)."""
    mean, std = _statistics(pipeline, latents)
    pixels = pipeline.vae.decode(latents * std + mean).sample.permute(0, 2, 3, 4, 1)
    if not pixels.isfinite().all():
        raise InputError("the generated video is not finite")
    return (127.5 * (pixels.clamp(-1, 1) + 1)).round().byte().cpu().numpy()


def encode(pipeline: WanImageToVideoPipeline, video: Tensor) -> Tensor:
    """Pixels in [-1, 1], (B, 3, T, H, W), as normalised latents."""
    return normalised(pipeline, pipeline.vae.encode(video.to(pipeline.vae.device)).latent_dist.mode())


def normalised(pipeline: WanImageToVideoPipeline, latents: Tensor) -> Tensor:
    mean, std = _statistics(pipeline, latents)
    return (latents - mean) * (1 / std)


def with_known_frame(latents: Tensor, channels: int) -> Tensor:
    """Puts channels in front that mark the first frame."""
    known = latents.new_zeros(len(latents), channels, *latents.shape[2:])
    known[:, :, 0] = 1
    return torch.cat([known, latents], 1)


def encode_condition(pipeline: WanImageToVideoPipeline, pixels: Tensor) -> Tensor:
    """First frames in [-1, 1], (B, 3, H, W), as what conditions the transformer.

    For an I2V model that is the channels (B, 4 + C, 13, h, w) that join the noisy latent. TI2V instead takes the clean
    latent (B, C, 1, h, w) in place of its first noisy frame.
    """
    if pipeline.config.expand_timesteps:
        return encode(pipeline, pixels[:, :, None])
    # The grey frames must go through the VAE with the image: their latents depend on it, and are not zero.
    video = torch.nn.functional.pad(pixels[:, :, None].to(pipeline.vae.device), (0, 0, 0, 0, 0, FRAMES - 1))
    return with_known_frame(encode(pipeline, video), pipeline.vae.config.scale_factor_temporal)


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
