"""How like the true videos the plans look, by torchmetrics. Videos are uint8 (T, H, W, 3), and frame 0 is left out."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics.functional.image import peak_signal_noise_ratio, structural_similarity_index_measure

from dreamtraj_jax.data.errors import InputError, ModelUnavailable, about, reading
from feature_export.backbone import default_device

_MOST_PSNR = 100.0  # For equal videos.
_FVD_FRAMES = 16


def _frames(video: np.ndarray) -> Tensor:
    return torch.tensor(video[1:], device=default_device()).permute(0, 3, 1, 2) / 255


def pixel_scores(plan: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """The means over frames. SSIM has the Gaussian window of Wang et al., less the border that it overhangs."""
    pair = _frames(plan), _frames(true)
    psnr = peak_signal_noise_ratio(*pair, data_range=1.0, reduction="none", dim=(1, 2, 3)).clamp(max=_MOST_PSNR)
    _, ssim = structural_similarity_index_measure(*pair, data_range=1.0, return_full_image=True)
    return {"psnr": float(psnr.mean()), "ssim": float(ssim[..., 5:-5, 5:-5].mean())}


class _I3d(nn.Module):
    """The features of FVD: I3D's logits for videos (B, T, H, W, 3). cd-fvd's own distance fails on a current SciPy."""

    num_features = 400

    def __init__(self) -> None:
        from cdfvd.third_party.i3d import utils

        super().__init__()
        self._prepare, self.network = utils.preprocess_i3d, utils.load_i3d_model(default_device())

    def forward(self, videos: Tensor) -> Tensor:
        return self.network.eval()(self._prepare(videos.numpy()).to(default_device()))


class Perceptual:
    """LPIPS (AlexNet), FID (Inception) and FVD (I3D). Each library fetches its own weights."""

    def __init__(self) -> None:
        with about("--perceptual", ModelUnavailable), reading("a model of LPIPS, FID or FVD", "weights"):
            from torchmetrics.image.fid import FrechetInceptionDistance
            from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

            self._metrics = {
                "lpips": LearnedPerceptualImagePatchSimilarity("alex", normalize=True).to(default_device()),
                "fid": FrechetInceptionDistance(normalize=True).to(default_device()),
                "fvd": FrechetInceptionDistance(_I3d()).to(default_device()),
            }

    @torch.no_grad()
    def add(self, plan: np.ndarray, true: np.ndarray) -> None:
        self._metrics["lpips"].update(_frames(plan), _frames(true))
        chosen = np.linspace(1, len(plan) - 1, _FVD_FRAMES).round().astype(int)
        for video, real in ((plan, False), (true, True)):
            self._metrics["fid"].update(_frames(video), real)
            self._metrics["fvd"].update(torch.tensor(video[None, chosen]), real)

    def scores(self) -> dict[str, float]:
        if self._metrics["lpips"].update_count < 2:
            raise InputError("--perceptual needs at least two clips with a video")
        return {name: float(metric.compute()) for name, metric in self._metrics.items()}
