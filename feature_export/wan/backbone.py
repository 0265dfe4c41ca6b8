"""From queries to readouts through a frozen Wan, with no video decoded; or, for the cascade, to whole videos."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from diffusers import WanImageToVideoPipeline, WanTransformer3DModel
from ml_collections import ConfigDict
from torch import Tensor, nn

from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.taps import steps_read
from feature_export.backbone import Query, Readout, default_device
from feature_export.framing import wan_framing
from feature_export.gestures.branch import load_branches
from feature_export.instruction import SentenceEncoder
from feature_export.pretrained import branch_folder, video_model_digest
from feature_export.readout import object_patches, steady_channels
from feature_export.wan.codec import codec_of
from feature_export.wan.loading import experts_of, load_pipeline
from feature_export.wan.prompts import encode_prompt, padded
from feature_export.wan.sampler import Denoising, Steering, expert_at, new_scheduler
from feature_export.wan.taps import check_taps, read_pass

AT_A_TIME = 8  # Videos for which a large model moves to the GPU once.


class WanBackbone:
    def __init__(
        self, pipeline: WanImageToVideoPipeline, settings: ConfigDict, machine: ConfigDict, device: torch.device
    ) -> None:
        self._pipeline, self._settings, self._machine, self._device = pipeline, settings, machine, device
        self._experts = self._expert_of_each_step(settings)[: settings.read_step + 1]
        check_taps(self._experts[-1], settings)
        self._framing, self._codec, self._branches = wan_framing(pipeline, settings), codec_of(pipeline), {}
        if settings.gestures:
            with about("export.gestures"):
                experts, folder = experts_of(pipeline), branch_folder(settings.gestures)
                branches = load_branches(folder, experts, video_model_digest(settings))
            self._branches = dict(zip(experts, branches, strict=True))
        self._sentence = SentenceEncoder(settings.text_model) if settings.text_model else None
        self._prompts: dict[str, Tensor] = {}

    def _expert_of_each_step(self, settings: ConfigDict) -> list[WanTransformer3DModel]:
        return [
            expert_at(self._pipeline, timestep)
            for timestep in new_scheduler(self._pipeline.scheduler.config, settings).timesteps
        ]

    def forget(self, instruction: str) -> None:
        self._prompts.pop(instruction, None)
        if self._sentence:
            self._sentence.known.pop(instruction, None)

    @contextlib.contextmanager
    def _on_device(self, module: nn.Module) -> Iterator[None]:
        """The weights never change, so offloading only drops the device's copy."""
        modules = nn.ModuleList([module, self._branches.get(module)])  # type: ignore[list-item]
        parked = [(tensor, tensor.data) for tensor in (*modules.parameters(), *modules.buffers())]
        for tensor, data in parked:
            tensor.data = data.to(self._device)
        yield
        if self._machine.offload:
            for tensor, data in parked:
                tensor.data = data

    def _encode_prompts(self, prompts: Sequence[str]) -> None:
        """Encodes those not seen before."""
        if new := [prompt for prompt in dict.fromkeys(prompts) if prompt not in self._prompts]:
            with self._on_device(self._pipeline.text_encoder):
                self._prompts |= {text: encode_prompt(self._pipeline, text, self._settings.text_length) for text in new}

    def _text(self, prompts: Sequence[str]) -> Tensor:
        return padded(map(self._prompts.__getitem__, prompts), self._settings.text_length).to(self._device)

    def _steering(self, queries: Sequence[Query]) -> Steering | None:
        """With no gesture the branch does not run, so the passes are exactly the backbone's."""
        if not self._branches or queries[0].gesture is None:
            return None
        points = torch.stack([query.points() for query in queries])
        return lambda expert, *inputs: self._branches[expert].steering(points, expert, *inputs)

    def _condition(self, queries: Sequence[Query]) -> Tensor:
        return self._codec.condition(2 * self._framing.pixels([query.image for query in queries]) - 1)

    def _begin(self, queries: Sequence[Query], condition: Tensor, settings: ConfigDict) -> Denoising:
        text, negative = self._text([query.instruction for query in queries]), self._text([settings.negative_prompt])
        return Denoising(self._pipeline, settings, condition, text, negative, self._steering(queries))

    def _read_now(self, queries: Sequence[Query], state: Denoising) -> tuple[Tensor, Tensor]:
        grid, expert = self._framing.grid(queries[0].image), self._experts[state.step]
        objects = [object_patches(query.mask, grid).to(self._device) for query in queries]
        motion, hidden = read_pass(expert, functools.partial(state.flow, expert), self._settings, grid, objects)
        return motion.cpu(), hidden.cpu()

    def read(self, queries: Sequence[Query]) -> list[Readout]:
        views = [self._framing.shifted_views(query) if self._settings.shifted_views else [query] for query in queries]
        taps, readouts = iter(self._tap([view for own in views for view in own])), []
        for query, own in zip(queries, views, strict=True):
            motion, hidden = (
                torch.stack(parts).mean(0) for parts in zip(*itertools.islice(taps, len(own)), strict=True)
            )
            motion = torch.cat([*steady_channels(query, self._settings), motion], -1)
            words = query.instruction
            text = self._sentence(words) if self._sentence else self._prompts[words].float().mean(0)
            readouts.append(Readout(motion.numpy(), hidden.numpy(), text.cpu().numpy()))
        return readouts

    @torch.no_grad()
    def _tap(self, queries: Sequence[Query]) -> list[tuple[Tensor, Tensor]]:
        """Each model in turn works through all the queries, so that a GPU need hold only one at a time."""
        batches = self._framing.batches(queries, self._machine.export_batch)
        grouped = [[queries[index] for index in batch] for batch in batches]
        self._encode_prompts([self._settings.negative_prompt, *(query.instruction for query in queries)])
        with self._on_device(self._codec.vae):
            states = [self._begin(group, self._condition(group), self._settings) for group in grouped]
        reads: list[list[tuple[Tensor, Tensor]]] = [[] for _ in batches]
        for expert, run in itertools.groupby(range(len(self._experts)), self._experts.__getitem__):
            with self._on_device(expert):
                for (group, state, own), step in itertools.product(zip(grouped, states, reads, strict=True), run):
                    if step in steps_read(self._settings):
                        own.append(self._read_now(group, state))
                    if step < self._settings.read_step:
                        state.advance(expert)
        taps: dict[int, tuple[Tensor, Tensor]] = {}
        for batch, own in zip(batches, reads, strict=True):
            motion, hidden = (torch.cat(parts, -1) for parts in zip(*own, strict=True))
            taps.update(zip(batch, zip(motion, hidden, strict=True), strict=True))
        return [taps[index] for index in range(len(queries))]

    @torch.no_grad()
    def generate(self, queries: Sequence[Query], changes: Sequence[Mapping[str, Any]]) -> list[np.ndarray]:
        """A video, uint8 (49, H, W, 3), for each query. Its `changes` to the settings may differ only in the seed."""
        each = [ConfigDict({**self._settings, **own}) for own in changes]
        self._encode_prompts([self._settings.negative_prompt, *(query.instruction for query in queries)])
        with self._on_device(self._codec.vae):
            conditions = {key: self._condition([query]) for key, query in {id(q): q for q in queries}.items()}
        states = [self._begin([q], conditions[id(q)], settings) for q, settings in zip(queries, each, strict=True)]
        for expert, run in itertools.groupby(self._expert_of_each_step(each[0])):
            with self._on_device(expert):
                for state, _ in itertools.product(states, run):
                    state.advance(expert)
        for query in queries:
            self.forget(query.instruction)
        with self._on_device(self._codec.vae):
            return [self._codec.decode(state.video_latents())[0] for state in states]


def sampler_settings(config: ConfigDict, seeds: Sequence[int]) -> list[dict[str, Any]]:
    """The `changes` that make whole videos as a config's `cascade` section says."""
    return [{key: config.cascade[key] for key in ("steps", "guidance", "cache_stride")} | {"seed": s} for s in seeds]


def load_wan(config: ConfigDict, reading: bool = True) -> WanBackbone:
    """One that is not for `reading` makes videos alone, and needs no sentence encoder."""
    if config.export.kind != "wan":
        raise InputError(f"this needs a video model, and {config.name} has none")
    settings = config.export if reading else ConfigDict({**config.export, "text_model": ""})
    return WanBackbone(load_pipeline(settings), settings, config.machine, default_device())
