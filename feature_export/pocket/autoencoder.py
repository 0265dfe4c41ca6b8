"""Training pocket's VAE, on single images."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from ml_collections import ConfigDict
from torch import Tensor

from feature_export.training.fit import fit
from feature_export.wan.still import StillAutoencoder

_BATCH = 16
_LATENT_NOISE = 0.15
_LATENT_PENALTY = 1e-3
_OBJECT_WEIGHT = 4.0


def to_pixels(images: np.ndarray) -> Tensor:
    """uint8 images (B, H, W, 3) as floats in [-1, 1], (B, 3, H, W)."""
    return torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1


def _loss(still: StillAutoencoder, pixels: Tensor) -> Tensor:
    """Noise and a penalty on the latents keep them a smooth function of the image."""
    latents = still.encode(pixels)
    error = (still.decode(latents + _LATENT_NOISE * torch.randn_like(latents)) - pixels).square()
    bright = (pixels.amax(1, keepdim=True) > -0.2).float()
    # Wan has only relative positions, so the first two channels learn to carry absolute x and y.
    rows, columns = (torch.linspace(-1.5, 1.5, n, device=pixels.device) for n in latents.shape[2:])
    ramps = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
    return (
        (error * (1 + _OBJECT_WEIGHT * bright)).mean()
        + 0.1 * (latents[:, :2] - ramps).square().mean()
        + _LATENT_PENALTY * latents[:, 2:].square().mean()
    )


def train_autoencoder(still: StillAutoencoder, videos: np.ndarray, config: ConfigDict, checkpoint: Path) -> None:
    """Trains on random frames of uint8 videos (N, T, H, W, 3), and on the mid grey that pads Wan's condition."""
    frames, loss = videos.reshape(-1, *videos.shape[2:]), torch.compile(_loss) if config.compile else _loss

    def loss_at(step: int) -> Tensor:
        pixels = to_pixels(frames[torch.randint(len(frames), (_BATCH,)).numpy()])
        pixels[0] = 0.0
        return loss(still, pixels.to(still.vae.device))

    optimizer = torch.optim.AdamW(still.parameters(), 3e-3, (0.9, 0.98), weight_decay=0.0, fused=True)
    fit(still, loss_at, [optimizer], config.vae_steps, checkpoint, decay=0.7, bfloat16=config.bfloat16)
