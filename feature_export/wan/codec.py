"""Between pixels in [-1, 1] and normalised latents. Both are laid out (B, channels, T, height, width)."""

from __future__ import annotations

import numpy as np
import torch
from diffusers import WanImageToVideoPipeline
from torch import Tensor

from dreamtraj_jax.data.errors import InputError
from feature_export.wan.still import StillAutoencoder, is_still

FRAMES = 49
_PER_LATENT = 4  # Video frames for each latent frame after the first.


def _with_known_frame(latents: Tensor) -> Tensor:
    """Puts channels in front that mark the first frame."""
    known = latents.new_zeros(len(latents), _PER_LATENT, *latents.shape[2:])
    known[:, :, 0] = 1
    return torch.cat([known, latents], 1)


def still_condition(first: Tensor, grey: Tensor, frames: int) -> Tensor:
    """A still VAE's condition for `frames` latent frames, from the latents of the first and of a grey one."""
    return _with_known_frame(torch.cat([first, grey.expand(len(first), -1, frames - 1, -1, -1)], 2))


class Codec:
    """Runs `vae`, wherever that has been moved."""

    stride = 1  # `encode` wants every this many of a video's frames.

    def __init__(self, pipeline: WanImageToVideoPipeline) -> None:
        self.vae, self._replaces_first_frame = pipeline.vae, pipeline.config.expand_timesteps

    def _statistics(self, like: Tensor) -> list[Tensor]:
        return [like.new_tensor(self.vae.config[f"latents_{name}"])[:, None, None, None] for name in ("mean", "std")]

    def _encode(self, video: Tensor) -> Tensor:
        return self.vae.encode(video).latent_dist.mode()

    def _decode(self, latents: Tensor) -> Tensor:
        return self.vae.decode(latents).sample

    def _with_grey_frames(self, first: Tensor) -> Tensor:
        # The grey frames must go through the VAE with the image: their latents depend on it, and are not zero.
        return _with_known_frame(self.encode(torch.nn.functional.pad(first, (0, 0, 0, 0, 0, FRAMES - 1))))

    def encode(self, video: Tensor) -> Tensor:
        mean, std = self._statistics(latents := self._encode(video.to(self.vae.device)))
        return (latents - mean) * (1 / std)

    def condition(self, pixels: Tensor) -> Tensor:
        """First frames (B, 3, H, W) as what conditions the transformer.

        For an I2V model that is the channels (B, 4 + C, 13, h, w) that join the noisy latent. TI2V instead takes the
        clean latent (B, C, 1, h, w) in place of its first noisy frame.
        """
        first = pixels[:, :, None].to(self.vae.device)
        return self.encode(first) if self._replaces_first_frame else self._with_grey_frames(first)

    def decode(self, latents: Tensor) -> np.ndarray:
        """Videos as uint8 (B, 49, H, W, 3)."""
        mean, std = self._statistics(latents)
        pixels = self._decode(latents * std + mean).permute(0, 2, 3, 4, 1)
        if not pixels.isfinite().all():
            raise InputError("the generated video is not finite")
        return (127.5 * (pixels.clamp(-1, 1) + 1)).round().byte().cpu().numpy()


class StillCodec(Codec):
    """The same results from a still VAE, at the cost of the distinct frames alone."""

    stride = _PER_LATENT

    def __init__(self, pipeline: WanImageToVideoPipeline) -> None:
        super().__init__(pipeline)
        self._still = StillAutoencoder(pipeline.vae, trained=True).requires_grad_(False)
        self.vae = self._still.vae

    def _encode(self, video: Tensor) -> Tensor:
        return torch.stack([self._still.encode(own.transpose(0, 1).contiguous()) for own in video]).transpose(1, 2)

    def _decode(self, latents: Tensor) -> Tensor:
        frames = torch.stack([self._still.decode(own.transpose(0, 1)) for own in latents]).transpose(1, 2)
        return frames.repeat_interleave(_PER_LATENT, 2)[:, :, _PER_LATENT - 1 :]

    def _with_grey_frames(self, first: Tensor) -> Tensor:
        latents = self.encode(torch.cat([first, torch.zeros_like(first)], 2))
        return still_condition(latents[:, :, :1], latents[:, :, 1:], FRAMES // _PER_LATENT + 1)


def codec_of(pipeline: WanImageToVideoPipeline) -> Codec:
    return (StillCodec if is_still(pipeline.vae) else Codec)(pipeline)
