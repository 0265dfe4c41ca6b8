"""Pocket's VAE, trained on single images.

Its convolutions look only at the present, so latent frame j encodes exactly video frame 4j, and decoding holds each
of those frames four times. That makes training and encoding the backbone's videos about ten times cheaper.
"""

from __future__ import annotations

import copy
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.autoencoder_kl_wan import WanCausalConv3d, patchify, unpatchify
from torch import Tensor, nn

from feature_export.training.fit import fit

_BATCH = 16
_LATENT_NOISE = 0.15
_LATENT_PENALTY = 1e-3
_OBJECT_WEIGHT = 4.0


def to_pixels(images: np.ndarray) -> Tensor:
    """uint8 images (B, H, W, 3) as floats in [-1, 1], (B, 3, H, W)."""
    return torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1


def _over_time(vae: AutoencoderKLWan) -> list[tuple[str, WanCausalConv3d]]:
    return [(n, m) for n, m in vae.named_modules() if isinstance(m, WanCausalConv3d) and m.kernel_size[0] > 1]


class StillAutoencoder(nn.Module):
    """A Wan VAE without its taps on earlier frames. One that is `trained` keeps its taps on the present one."""

    def __init__(self, vae: AutoencoderKLWan, trained: bool = False) -> None:
        super().__init__()
        self.vae = copy.deepcopy(vae)
        for name, conv in _over_time(vae):
            _, rows, columns = conv.kernel_size
            flat = WanCausalConv3d(
                conv.in_channels, conv.out_channels, (1, rows, columns), padding=(0, rows // 2, columns // 2)
            )
            if trained:
                flat.load_state_dict({"weight": conv.weight[:, :, -1:], "bias": conv.bias})
            self.vae.set_submodule(name, flat)

    def _encode(self, pixels: Tensor) -> Tensor:
        moments = self.vae.quant_conv(self.vae.encoder(patchify(pixels, self.vae.config.patch_size)))
        return moments[:, : self.vae.config.z_dim].float()

    def encode(self, pixels: Tensor) -> Tensor:
        """Pixels in [-1, 1], (B, 3, H, W), to raw latents (B, C, h, w)."""
        return self._encode(pixels[:, :, None])[:, :, 0]

    def decode(self, latents: Tensor) -> Tensor:
        patches = self.vae.decoder(self.vae.post_quant_conv(latents[:, :, None]))
        return unpatchify(patches, self.vae.config.patch_size)[:, :, 0].float()

    def forward(self, pixels: Tensor) -> Tensor:
        """The training loss. Noise and a penalty on the latents keep them a smooth function of the image."""
        latents = self.encode(pixels)
        error = (self.decode(latents + _LATENT_NOISE * torch.randn_like(latents)) - pixels).square()
        bright = (pixels.amax(1, keepdim=True) > -0.2).float()
        # Wan has only relative positions, so the first two channels learn to carry absolute x and y.
        rows, columns = (torch.linspace(-1.5, 1.5, n, device=pixels.device) for n in latents.shape[2:])
        ramps = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
        return (
            (error * (1 + _OBJECT_WEIGHT * bright)).mean()
            + 0.1 * (latents[:, :2] - ramps).square().mean()
            + _LATENT_PENALTY * latents[:, 2:].square().mean()
        )

    @torch.no_grad()
    def as_video_vae(self, vae: AutoencoderKLWan) -> AutoencoderKLWan:
        """Copies these weights into `vae`, the model that this one was made from."""
        state = self.vae.state_dict()
        for name, conv in _over_time(vae):
            weight = torch.zeros_like(conv.weight)
            if name.endswith("time_conv"):  # Still images skip these: pass the latest frame on unchanged.
                passing = torch.eye(conv.in_channels).repeat(conv.out_channels // conv.in_channels, 1)
                weight[:, :, -1, 0, 0], state[f"{name}.bias"] = passing, torch.zeros_like(conv.bias)
            else:
                weight[:, :, -1:] = state[f"{name}.weight"]
            state[f"{name}.weight"] = weight
        vae.load_state_dict(state)
        return vae


def train_autoencoder(
    still: StillAutoencoder, videos: np.ndarray, steps: int, checkpoint: Path, bfloat16: bool
) -> None:
    """Trains on random frames of uint8 videos (N, T, H, W, 3), and on the mid grey that pads Wan's condition."""
    frames = videos.reshape(-1, *videos.shape[2:])

    def loss_at(step: int) -> Tensor:
        pixels = to_pixels(frames[torch.randint(len(frames), (_BATCH,)).numpy()])
        pixels[0] = 0.0
        return still(pixels.to(still.vae.device))

    optimizer = torch.optim.AdamW(still.parameters(), 3e-3, (0.9, 0.98), weight_decay=0.0, fused=True)
    fit(still, loss_at, [optimizer], steps, checkpoint, decay=0.7, bfloat16=bfloat16)
