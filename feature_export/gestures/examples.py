"""Videos with their instructions and gestures, encoded once and kept on disk, one file each."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from diffusers import WanImageToVideoPipeline
from ml_collections import ConfigDict
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from dreamtraj_jax.data import images
from dreamtraj_jax.data.clips import Clip, clip_digest, load_clips
from dreamtraj_jax.data.errors import about, failed_clips, noting, reading
from dreamtraj_jax.data.files import digest, file_size, write_bytes
from dreamtraj_jax.data.footage import Film
from dreamtraj_jax.data.phrases import deictic
from feature_export.framing import Framing
from feature_export.training.objective import Videos, moving_cells
from feature_export.wan.codec import FRAMES, Codec
from feature_export.wan.prompts import encode_prompt, padded


class Example(NamedTuple):
    frames: Sequence[np.ndarray] | np.ndarray  # Of uint8 (H, W, 3).
    instruction: str
    gesture: np.ndarray | None  # The pixels `this` and `there`, (2, 2).


@dataclasses.dataclass(frozen=True)
class Examples:
    read: Callable[[int, int], Example]  # Given its number, and every how many of its 49 frames are wanted.
    count: int
    pointed: Sequence[int]  # Those with a gesture. The first stage uses the others too.
    identity: str  # Changes with them.
    groups: Sequence[str] = ()


def of_clips(path: Path) -> Examples:
    """Every clip's gesture and video are checked now, since mending one later would mean encoding them all again."""
    clips = load_clips(path, ["instruction", "video"], optional_files=["image", "mask", "depth"])
    gestures, failures = dict[int, np.ndarray](), dict[str, str]()
    for index, clip in enumerate(tqdm(clips, "check", unit="clip", mininterval=2, delay=2)):
        with noting(failures, clip.id):
            film = Film(clip)
            if clip.this and clip.there:
                size = images.preview(clip.image, 1)[1] if clip.image else film.size
                gestures[index] = images.fractions(clip.gesture_in(size), size) * film.size - 0.5
    if failures:
        raise failed_clips(failures, len(clips), f"Mend or remove them in {path}.")

    def read(index: int, stride: int) -> Example:
        with about(f"{path}: clip {(clip := clips[index]).id!r}"):
            return Example(list(Film(clip).evenly((FRAMES - 1) // stride + 1)), clip.instruction, gestures.get(index))

    def identity(clip: Clip) -> str:
        video, start, end = clip.footage.video, clip.footage.video_start, clip.footage.video_end
        return repr((clip_digest(clip), video and file_size(video), start, end))

    groups = sorted({clip.group for clip in clips})
    return Examples(read, len(clips), list(gestures), digest(*map(identity, clips)), groups)


class Store:
    def __init__(self, folder: Path, examples: Examples, text_length: int) -> None:
        self._folder, self.examples, self._text_length = folder, examples, text_length

    def _file(self, name: object) -> Path:
        return self._folder / f"{name}.safetensors"

    def _write(self, name: object, tensors: dict[str, Tensor]) -> None:
        content = safetensors.torch.save({key: x.cpu().contiguous().clone() for key, x in tensors.items()})
        write_bytes(self._file(name), content)

    def _read(self, name: object) -> dict[str, Tensor]:
        with reading(self._file(name), "an encoded video (delete it to encode it again)"):
            return safetensors.torch.load_file(self._file(name))

    @torch.no_grad()
    def fill(self, pipeline: WanImageToVideoPipeline, framing: Framing, codec: Codec) -> None:
        """Encodes those that an earlier run did not."""
        text = functools.lru_cache(64)(functools.partial(encode_prompt, pipeline, length=self._text_length))
        self._write("empty", {"text": text("")})
        missing = [index for index in range(self.examples.count) if not self._file(index).exists()]
        for index in tqdm(missing, "encode", unit="video", mininterval=10):
            frames, instruction, gesture = self.examples.read(index, codec.stride)
            pixels = 2 * framing.pixels(list(map(Image.fromarray, frames))) - 1
            latents = codec.encode(pixels.transpose(0, 1)[None])[0].half()
            condition = codec.condition(pixels[:1])[0].half()
            keyframes = pixels[:: (len(pixels) - 1) // (latents.shape[1] - 1)]
            tensors = {"latents": latents, "condition": condition, "moving": moving_cells(keyframes, latents.shape[2:])}
            tensors |= {"text": text(instruction), "deictic": text(deictic(instruction))}
            if gesture is not None:
                tensors["points"] = torch.tensor(images.fractions(gesture, frames[0].shape[1::-1])).float()
            self._write(index, tensors)

    def draw(self, rows: Iterable[int], settings: ConfigDict) -> tuple[Videos, Tensor | None]:
        """Some examples, a random share of them with the empty or the deictic prompt; and their points, if all have."""
        examples = list(map(self._read, rows))

        def text(example: dict[str, Tensor]) -> Tensor:
            if torch.rand(()) < settings.text_dropout:
                return self._read("empty")["text"]
            return example["deictic" if torch.rand(()) < settings.deictic else "text"]

        def stacked(name: str) -> Tensor:
            return torch.stack([example[name].float() for example in examples])

        weights = 1 + (settings.moving_weight - 1) * stacked("moving")
        videos = Videos(
            stacked("latents"), stacked("condition"), padded(map(text, examples), self._text_length), weights
        )
        return videos, stacked("points") if all("points" in example for example in examples) else None
