"""From queries to readouts through a frozen Wan. No video is decoded."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from diffusers import WanImageToVideoPipeline
from ml_collections import ConfigDict
from PIL import Image
from torch import Tensor, nn

from dreamtraj_jax.data.errors import InputError
from feature_export.backbone import Query, Readout
from feature_export.instruction import SentenceEncoder
from feature_export.readout import object_patches
from feature_export.wan.sampler import Denoising, encode_condition, expert_at, new_scheduler
from feature_export.wan.taps import check_taps, read_pass


class WanBackbone:
    def __init__(self, pipeline: WanImageToVideoPipeline, settings: ConfigDict, machine: ConfigDict) -> None:
        self._pipeline, self._settings, self._machine = pipeline, settings, machine
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        timesteps = new_scheduler(pipeline, settings).timesteps[: settings.read_step + 1]
        self.experts = [expert_at(pipeline, timestep) for timestep in timesteps]  # One for each step.
        check_taps(self.experts[-1], settings)
        self._patch = pipeline.vae_scale_factor_spatial * self.experts[-1].config.patch_size[1]  # In pixels.
        if settings.height % self._patch or settings.width % self._patch:
            raise InputError(f"export.height and export.width must be multiples of {self._patch}")
        self._sentence = SentenceEncoder(settings.text_model) if settings.text_model else None
        self._prompts: dict[str, Tensor] = {}

    def grid(self, image: Image.Image) -> tuple[int, int]:
        """The rows and columns of patches that an image is resized to. Nothing is cropped."""
        height, width = self._settings.height, self._settings.width
        if self._settings.keep_aspect:
            area, aspect = height * width, image.height / image.width
            height, width = math.sqrt(area * aspect), math.sqrt(area / aspect)
        longest = self.experts[-1].config.rope_max_seq_len
        rows, columns = (min(max(int(side / self._patch + 1e-6), 1), longest) for side in (height, width))
        return rows, columns

    @contextlib.contextmanager
    def _on_device(self, module: nn.Module) -> Iterator[None]:
        module.to(self._device)
        yield
        if self._machine.offload:
            module.to("cpu")

    def _encode_prompts(self, prompts: Sequence[str]) -> None:
        """Encodes those not seen before. Only the words' rows are kept: the padding is zeros."""
        if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._prompts]:
            with self._on_device(self._pipeline.text_encoder):
                for prompt in new:
                    states = self._pipeline.encode_prompt(
                        prompt,
                        do_classifier_free_guidance=False,
                        max_sequence_length=self._settings.text_length,
                        device=self._device,
                    )[0][0]
                    self._prompts[prompt] = states[(states != 0).any(1)].cpu()

    def _text(self, prompts: Sequence[str]) -> Tensor:
        rows = [self._prompts[prompt] for prompt in prompts]
        padded = [nn.functional.pad(row, (0, 0, 0, self._settings.text_length - len(row))) for row in rows]
        return torch.stack(padded).to(self._device)

    def _begin(self, queries: Sequence[Query]) -> Denoising:
        rows, columns = self.grid(queries[0].image)
        # Wan's own code keeps the aspect and is bicubic; diffusers stretches, with Lanczos.
        method = Image.Resampling.BICUBIC if self._settings.keep_aspect else Image.Resampling.LANCZOS
        images = np.stack(
            [query.image.resize((columns * self._patch, rows * self._patch), method) for query in queries]
        )
        condition = encode_condition(self._pipeline, 2 * (torch.from_numpy(images).permute(0, 3, 1, 2) / 255) - 1)
        text = self._text([query.instruction for query in queries])
        return Denoising(self._pipeline, self._settings, condition, text, self._text([self._settings.negative_prompt]))

    def _finish(self, queries: Sequence[Query], state: Denoising) -> list[Readout]:
        grid, expert = self.grid(queries[0].image), self.experts[-1]
        objects = [object_patches(query.mask, grid).to(self._device) for query in queries]
        motion, hidden = read_pass(expert, functools.partial(state.flow, expert), self._settings, grid, objects)
        texts = (
            self._sentence(query.instruction) if self._sentence else self._prompts[query.instruction].float().mean(0)
            for query in queries
        )
        return [Readout(*(x.cpu().numpy() for x in parts)) for parts in zip(motion, hidden, texts, strict=True)]

    def _batches(self, queries: Sequence[Query]) -> list[list[int]]:
        by_grid: dict[tuple[int, int], list[int]] = {}
        for index, query in enumerate(queries):
            by_grid.setdefault(self.grid(query.image), []).append(index)
        size = self._machine.export_batch
        return [alike[start : start + size] for alike in by_grid.values() for start in range(0, len(alike), size)]

    @torch.no_grad()
    def read(self, queries: Sequence[Query]) -> list[Readout]:
        """Each model in turn works through all the queries, so that a GPU need hold only one at a time."""
        batches = self._batches(queries)
        grouped = [[queries[index] for index in batch] for batch in batches]
        self._encode_prompts([self._settings.negative_prompt, *(query.instruction for query in queries)])
        with self._on_device(self._pipeline.vae):
            states = [self._begin(group) for group in grouped]
        readouts: dict[int, Readout] = {}
        for expert, run in itertools.groupby(self.experts):
            steps = len(list(run))
            with self._on_device(expert):
                for batch, group, state in zip(batches, grouped, states, strict=True):
                    for _ in range(min(steps, self._settings.read_step - state.step)):
                        state.advance(expert)
                    if expert is self.experts[-1]:
                        readouts.update(zip(batch, self._finish(group, state), strict=True))
        return [readouts[index] for index in range(len(queries))]
