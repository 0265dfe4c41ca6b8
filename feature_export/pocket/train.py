"""Trains pocket from nothing, in stages that each resume from a work folder."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan, WanImageToVideoPipeline, WanTransformer3DModel
from ml_collections import ConfigDict
from torch import Tensor, nn
from tqdm import tqdm

from dreamtraj_jax.data.errors import reading, writing
from dreamtraj_jax.data.files import claim, exclusive, replacing
from dreamtraj_jax.data.poses import TOKENS
from dreamtraj_jax.data.videos import resized
from feature_export.backbone import default_device
from feature_export.pocket import architecture, experts
from feature_export.pocket.autoencoder import to_pixels, train_autoencoder
from feature_export.training.blocks import optimizers, quicken
from feature_export.training.fit import fit
from feature_export.training.objective import flow_loss, moving_cells
from feature_export.wan.still import StillAutoencoder

Video = tuple[np.ndarray, str]  # Every fourth frame as uint8 (13, H, W, 3), and the instruction.


def _stored_videos(videos: Iterable[Video], count: int, work: Path) -> tuple[np.ndarray, list[str]]:
    frames_file, text_file = work / "videos.npy", work / "instructions.json"
    if not text_file.exists():
        size, instructions = architecture.SIZE, []
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, TOKENS, size, size, 3)}
        with replacing(frames_file) as path, path.open("wb") as file:  # A mapped file would crash on a full disk.
            np.lib.format.write_array_header_1_0(file, header)
            for _, (frames, instruction) in zip(tqdm(range(count), "videos"), videos, strict=False):
                file.write(resized(frames, (size, size)).tobytes())
                instructions.append(instruction)
        with replacing(text_file) as path:
            path.write_text(json.dumps(instructions))
    return np.load(frames_file, mmap_mode="r"), json.loads(text_file.read_text())


@torch.no_grad()
def _encode(still: StillAutoencoder, videos: np.ndarray, file: Path) -> dict[str, Tensor]:
    """Raw latents of every frame and of a grey one, and the cells in which pixels have moved."""
    if not file.exists():
        latents, moving = [], []
        for video in tqdm(videos, "latents", mininterval=10):
            pixels = to_pixels(video).contiguous().to(still.vae.device)
            latents.append(still.encode(pixels).half().cpu())
            moving.append(moving_cells(pixels, latents[-1].shape[-2:]).cpu())
        blank = still.encode(torch.zeros_like(pixels[:1]))[0].cpu()
        with writing(file), replacing(file) as path:
            torch.save({"latents": torch.stack(latents), "moving": torch.stack(moving), "blank": blank}, path)
    with reading(file, "latents (delete it to encode them again)"):
        return torch.load(file, weights_only=True)


def _normalise(vae: AutoencoderKLWan, encoded: dict[str, Tensor], words: Tensor) -> experts.EncodedVideos:
    """Sets the VAE's latent statistics. Appearance channels share one scale, so that faint detail stays faint."""
    sample = encoded["latents"][:1000].float()
    mean, variance = sample.mean((0, 1, 3, 4)), sample.var((0, 1, 3, 4))
    variance[2:] = variance[2:].mean()
    vae.register_to_config(latents_mean=mean.tolist(), latents_std=variance.sqrt().tolist())
    mean, scale = mean[:, None, None], variance.rsqrt()[:, None, None]
    latents = encoded["latents"].sub_(mean).mul_(scale)
    return experts.EncodedVideos(latents, (encoded["blank"] - mean) * scale, encoded["moving"], words)


def _shared_frame_count(step: int, steps: int) -> int:
    """Pairs of frames are by far the cheapest way to learn what moves where; longer clips join later."""
    cycle = (2,) if step < steps / 6 else (2, 2, 4, 2, 4, 2, 4, 13)
    return cycle[step % len(cycle)]


def _train(videos: Iterable[Video], config: ConfigDict, work: Path) -> WanImageToVideoPipeline:
    """Trains the VAE, then one transformer over all noise levels, then a copy of it for each expert's range."""
    device = default_device()
    frames, instructions = _stored_videos(videos, config.videos, work)

    torch.manual_seed(0)
    vae = architecture.new_vae()
    still = StillAutoencoder(vae).to(device)
    train_autoencoder(still, frames, config, work / "autoencoder.pt")

    tokenizer = architecture.word_tokenizer(instructions)
    words = tokenizer([*instructions, ""], padding="max_length", max_length=architecture.TEXT_LENGTH).input_ids
    encoded = _normalise(still.as_video_vae(vae), _encode(still, frames, work / "latents.pt"), torch.tensor(words))
    torch.manual_seed(0)
    pipeline = architecture.new_pipeline(tokenizer, vae).to(device)

    def train(
        name: str,
        expert: WanTransformer3DModel,
        noise: Callable[[int], Tensor],
        frame_count: Callable[[int], int],
        steps: int,
        rate: float,
        decay: float,
    ) -> None:
        quicken(expert.blocks, config.compile)
        model = nn.ModuleDict({"expert": expert, "text_encoder": pipeline.text_encoder})

        def loss_at(step: int) -> Tensor:
            videos = experts.draw(encoded, pipeline.text_encoder, frame_count(step))
            return flow_loss(expert, videos, noise(len(videos.latents)), frame_count(step))

        fit(model, loss_at, optimizers(model, "muon", rate), steps, work / f"{name}.pt", decay, config.bfloat16)

    frame_count = functools.partial(_shared_frame_count, steps=config.shared_steps)
    train("shared", pipeline.transformer, experts.any_noise, frame_count, config.shared_steps, config.rate, 0.5)
    pipeline.transformer_2.load_state_dict(pipeline.transformer.state_dict())
    pipeline.text_encoder.requires_grad_(False)
    for name, expert, noise in (
        ("high_noise", pipeline.transformer, experts.high_noise),
        ("low_noise", pipeline.transformer_2, experts.low_noise),
    ):
        train(name, expert, noise, lambda i: (4, 13)[i % 2], config.expert_steps, config.rate / 10, 1.0)
    return pipeline


def train_pocket(videos: Iterable[Video], config: ConfigDict, out: Path) -> Path:
    """Trains in `out`, and returns the folder of the finished pipeline, whose weights are stored as float16."""
    work, weights = out / "work", out / "weights"
    claim(out, "pocket training", config.to_dict(), [work.name, weights.name])
    with exclusive(out):
        work.mkdir(exist_ok=True)
        pipeline = _train(videos, config, work)
        for module in (pipeline.vae, pipeline.text_encoder, pipeline.transformer, pipeline.transformer_2):
            module.half()
        with writing(weights):
            pipeline.save_pretrained(weights)
    return weights
