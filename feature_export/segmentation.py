"""SAM2, from a box or a click to a mask. Its logits (h, w) span the whole image, whatever that one's shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from scipy import ndimage
from torch import Tensor
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.images import fractions
from feature_export.pretrained import load_strictly, model_folder

_CONFIRMED = 0.9  # Chosen on tuning scenes and on DROID. Lower, it lets in objects together with what they stand on.


def sam_pixels(image: Image.Image, side: int) -> Tensor:
    """What SAM2's processor makes of an image. That processor needs torchvision, which many PyTorch builds lack."""
    pixels = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), np.float32) / 255
    return torch.from_numpy((pixels - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD).float().permute(2, 0, 1)[None]


def piece_at(logits: Tensor, at: np.ndarray) -> Tensor:
    """Logits less any pieces apart from the one at the fractions (x, y). SAM2 often adds an object's twins."""
    pieces = ndimage.label(logits > 0, np.ones((3, 3)))[0]
    own = pieces[tuple((at[::-1] * pieces.shape).astype(int).clip(0, np.subtract(pieces.shape, 1)))]
    return logits.where(torch.from_numpy(pieces == own), -logits.abs()) if own else logits


def whole_object(offered: Tensor, scores: Tensor, boxed: Tensor, boxed_scores: Tensor) -> int:
    """Which of a click's masks (N, h, w) is the object, given what SAM2 makes of the box around each.

    Its favourite is often one face, and its largest two things together. A box is not ambiguous, so this is the largest
    that its own box gives back with confidence, or else the favourite.
    """
    agreement = (offered & boxed).sum((1, 2)) / (offered | boxed).sum((1, 2)).clamp(min=1)
    sizes = offered.sum((1, 2)) * (agreement * boxed_scores >= _CONFIRMED)
    return int((sizes if sizes.any() else scores).argmax())


def _box_around(mask: Tensor) -> np.ndarray:
    """As fractions."""
    return np.divide(Image.fromarray(mask.numpy()).getbbox() or (0, 0, 1, 1), mask.shape[::-1] * 2)


def _as_mask(logits: Tensor, image: Image.Image, prompt: str, pixels: Sequence[float]) -> np.ndarray:
    mask = (F.interpolate(logits[None, None], image.size[::-1], mode="bilinear")[0, 0] > 0).numpy()
    if not mask.any():
        raise InputError(f"SAM2 finds no object at the {prompt} {','.join(f'{x:.0f}' for x in pixels)}")
    return mask


class Segmenter:
    def __init__(self, name: str, device: torch.device) -> None:
        # The published weights include the video model's memory, which one image does not need.
        model = load_strictly(transformers.Sam2Model, model_folder(name), torch.float32, extras_allowed=True)
        self._model, self._device = model.to(device), device
        self._side = model.config.prompt_encoder_config.image_size

    @torch.no_grad()
    def _embed(self, image: Image.Image) -> Any:
        return self._model.get_image_embeddings(sam_pixels(image, self._side).to(self._device))

    @torch.no_grad()
    def _decode(self, embedded: Any, prompts: np.ndarray) -> tuple[Tensor, Tensor]:
        """Logits (N, h, w) and their scores: one for each box (N, 4), or three for a point (2,), all in fractions."""
        scaled, is_point = torch.tensor(prompts * self._side).float().to(self._device), prompts.ndim == 1
        prompt = {"input_points": scaled[None, None, None]} if is_point else {"input_boxes": scaled[None]}
        found = self._model(image_embeddings=embedded, **prompt, multimask_output=is_point)
        return found.pred_masks.flatten(0, 2).cpu(), found.iou_scores.flatten().cpu()

    def from_box(self, image: Image.Image, box: Sequence[float]) -> np.ndarray:
        logits, _ = self._decode(self._embed(image), np.divide([box], image.size * 2))
        return _as_mask(logits[0], image, "box", box)

    def from_point(self, image: Image.Image, point: Sequence[float]) -> np.ndarray:
        embedded, at = self._embed(image), fractions(np.array(point), image.size)

        def pieces(prompts: np.ndarray) -> tuple[Tensor, Tensor]:
            logits, scores = self._decode(embedded, prompts)
            return torch.stack([piece_at(own, at) for own in logits]), scores

        offered, scores = pieces(at)
        boxed, boxed_scores = pieces(np.array([_box_around(own > 0) for own in offered]))
        return _as_mask(offered[whole_object(offered > 0, scores, boxed > 0, boxed_scores)], image, "point", point)
