"""Finding the object in an image: a detector turns words into a box, and SAM2 turns a box or a point into a mask."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from ml_collections import ConfigDict
from PIL import Image, ImageDraw, ImageFont

from dreamtraj_jax.data.errors import InputError, ModelUnavailable, NotFound, about, reading
from dreamtraj_jax.data.images import box_mask, fitted
from feature_export.backbone import default_device
from feature_export.pretrained import load_strictly, model_folder
from feature_export.segmentation import Segmenter

# The scores at which a match counts: outright, and if it is small and stands alone. OWL-ViT scores such things low.
_THRESHOLDS = {"grounding-dino": (0.25, 0.25), "owlvit": (0.1, 0.02), "owlv2": (0.1, 0.1)}
_ALONE = 4  # Times the runner-up's score.
_SMALL = 0.15  # Of the image. The background, too, stands alone with a low score, whatever is asked for.
_COLOURS = ("red", "orange", "yellow", "green", "cyan", "blue", "purple", "pink", "white", "black", "brown", "grey")
_COLOUR_MARGIN = 0.3  # In logits.
_CANDIDATES = 4
_PICTURE_SIDE = 768


class Candidate(NamedTuple):
    score: float
    box: tuple[float, ...]  # x0, y0, x1, y1


def _area(box: Sequence[float]) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def _overlap(a: Sequence[float], b: Sequence[float]) -> float:
    """The share of the smaller box that lies in the other."""
    return _area([*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:])]) / max(min(_area(a), _area(b)), 1e-9)


def distinct(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The best few, leaving out boxes on an object that a better one already covers."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, reverse=True):
        if all(_overlap(candidate.box, other.box) < 0.5 for other in kept):
            kept.append(candidate)
        if len(kept) == _CANDIDATES:
            break
    return kept


def _picture(image: Image.Image, candidates: Sequence[Candidate]) -> Image.Image:
    zoom = _PICTURE_SIDE / max(image.size)
    picture = image.resize(fitted(image.size, _PICTURE_SIDE))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(18)
    for rank, (score, box) in reversed(list(enumerate(candidates, 1))):
        x0, y0, x1, y1 = (zoom * side for side in box)
        draw.rectangle((x0, y0, x1, y1), outline="yellow", width=3)
        draw.text((x0 + 4, y0 + 2), f"{rank}: {score:.3f}", "yellow", font, stroke_width=2, stroke_fill="black")
    return picture


def choose(
    image: Image.Image, phrase: str, candidates: Sequence[Candidate], thresholds: tuple[float, float], tie: float
) -> Candidate:
    """The one clear match among distinct candidates, best first."""
    best, second, *_ = *(candidate.score for candidate in candidates), 0.0, 0.0
    small = bool(candidates) and _area(candidates[0].box) < _SMALL * image.width * image.height
    if best >= thresholds[1] and second >= tie * best:
        cause = f"two things in the image match {phrase!r} about equally"
    elif best < thresholds[small and best > _ALONE * second]:
        cause = f"nothing in the image clearly matches {phrase!r}"
    else:
        return candidates[0]
    listed = "; ".join(f"{score:.3f} at {','.join(f'{side:.0f}' for side in box)}" for score, box in candidates)
    raise NotFound(f"{cause} (the best: {listed})", _picture(image, candidates))


def _in_other_colours(phrase: str) -> list[str]:
    words = phrase.split()
    named = next((word for word in words if word in _COLOURS), None)
    return [
        " ".join(other if word == named else word for word in words) for other in _COLOURS if named not in (None, other)
    ]


class Grounder:
    """Each model is loaded when it is first needed."""

    def __init__(self, settings: ConfigDict) -> None:
        self._settings, self._device = settings, default_device()

    @functools.cached_property
    def _detector(self) -> tuple[Any, Any]:
        with about("grounding.detector", ModelUnavailable):
            folder = model_folder(self._settings.detector)
            model = load_strictly(transformers.AutoModelForZeroShotObjectDetection, folder, torch.float32, True)
            if model.config.model_type not in _THRESHOLDS:
                raise InputError(f"{folder} is a {model.config.model_type}, not one of {', '.join(_THRESHOLDS)}")
            with reading(folder, "a detector's processor"):
                return transformers.AutoProcessor.from_pretrained(folder), model.to(self._device)

    @functools.cached_property
    def _segmenter(self) -> Segmenter:
        with about("grounding.segmenter", ModelUnavailable):
            return Segmenter(self._settings.segmenter, self._device)

    def load(self, detector: bool = True) -> None:
        """Loads now whatever `from_words` needs, or without the `detector`, `from_point`."""
        _ = detector and self._detector, self._settings.segmenter and self._segmenter

    def candidates(self, image: Image.Image, phrase: str) -> list[Candidate]:
        processor, model = self._detector
        is_owl, phrase = model.config.model_type != "grounding-dino", phrase.lower()
        text = [[f"a photo of a {words}" for words in (phrase, *_in_other_colours(phrase))]] if is_owl else f"{phrase}."
        inputs = processor(images=image, text=text, truncation=True, return_tensors="pt").to(self._device)
        with torch.no_grad():
            outputs = model(**inputs)
        if is_owl:  # It heeds nouns more than colours, so a box that better fits another colour is struck out.
            named = outputs.logits[..., :1]
            outputs.logits = named.where(named >= outputs.logits.amax(-1, True) - _COLOUR_MARGIN, -torch.inf)
        sizes = [image.size[::-1]]
        (found,) = processor.post_process_grounded_object_detection(outputs, threshold=0.0, target_sizes=sizes)
        boxes = np.clip(found["boxes"].cpu().numpy(), 0, image.size * 2).tolist()
        return distinct(
            [Candidate(score, tuple(box)) for score, box in zip(found["scores"].tolist(), boxes, strict=True)]
        )

    def from_box(self, image: Image.Image, box: tuple[float, ...]) -> np.ndarray:
        """The mask (H, W) of the object in a box; with no segmenter, the box itself."""
        rectangle = box_mask(box, image.size)
        return self._segmenter.from_box(image, box) if self._settings.segmenter else rectangle

    def from_point(self, image: Image.Image, point: tuple[float, ...]) -> np.ndarray:
        if not self._settings.segmenter:
            raise InputError("a point needs grounding.segmenter, which is empty")
        return self._segmenter.from_point(image, point)

    def find(self, image: Image.Image, phrase: str) -> tuple[float, ...]:
        """The box of the one thing that matches. Raises `NotFound` if nothing does, or two things do."""
        if not self._settings.detector:
            raise InputError("grounding.detector is empty, so the object needs a mask, a box or a point")
        candidates = self.candidates(image, phrase)
        given = self._settings.threshold
        thresholds = (given, given) if given else _THRESHOLDS[self._detector[1].config.model_type]
        return choose(image, phrase, candidates, thresholds, self._settings.tie).box

    def from_words(self, image: Image.Image, phrase: str) -> np.ndarray:
        return self.from_box(image, self.find(image, phrase))
