"""This&That's two stages: the backbone learns the videos from their words, and then, frozen, guides a branch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import peft
import torch
from diffusers import WanImageToVideoPipeline, WanTransformer3DModel
from ml_collections import ConfigDict
from torch import Tensor, nn

from dreamtraj_jax.data.errors import InputError, writing
from dreamtraj_jax.data.files import claim, exclusive, write_json
from feature_export.backbone import default_device
from feature_export.framing import wan_framing
from feature_export.gestures.branch import Branch, save_branches
from feature_export.gestures.examples import Examples, Store
from feature_export.pretrained import LEARNT, groups_learnt, video_model_digest
from feature_export.training.blocks import optimizers, quicken
from feature_export.training.fit import fit
from feature_export.training.objective import flow_loss, noise_between
from feature_export.wan.codec import codec_of
from feature_export.wan.loading import experts_of, load_pipeline

WEIGHTS, BRANCH, _WORK = "weights", "branch", "work"
_ADAPTED = r"blocks\.\d+\.(attn\d\.to_(q|k|v|out\.0)|ffn\.net\.(0\.proj|2))"
_HIGH_NOISE_STEPS = 3  # For each step of the low-noise expert, where they share a branch.


class _Stages:
    def __init__(self, pipeline: WanImageToVideoPipeline, store: Store, config: ConfigDict, work: Path) -> None:
        self._store, self._config, self._work, self._device = store, config, work, default_device()
        boundary = pipeline.config.boundary_ratio
        ranges = [(0.0, 1.0)] if boundary is None else [(boundary, 1.0), (0.0, boundary)]
        self._noise = dict(zip(experts_of(pipeline), ranges, strict=True))

    def _loss(self, expert: WanTransformer3DModel, branch: Branch | None, step: int) -> Tensor:
        settings, examples = self._config.examples, self._store.examples
        frame_count = settings.frame_counts[step % len(settings.frame_counts)]
        among, count = examples.pointed if branch else range(examples.count), settings.frames // frame_count
        videos, points = self._store.draw([among[i] for i in torch.randint(len(among), (count,))], settings)
        steering = functools.partial(branch.steering, points) if branch and points is not None else None
        low, high = self._noise[expert]
        sigma = noise_between(count, low, high, self._config.export.shift)
        return flow_loss(expert, videos, sigma, frame_count, steering)

    def _fit(self, model: nn.Module, loss_at: Callable[[int], Tensor], stage: str, number: int) -> None:
        """Trains, in float32, the parameters that ask for gradients. A checkpoint holds no others."""
        settings, machine = self._config[stage], self._config.machine
        learning = nn.ParameterList(p for p in model.parameters() if p.requires_grad).float()
        learners = optimizers(model, settings.optimizer, settings.rate)
        fit(learning, loss_at, learners, settings.steps, self._work / f"{stage}-{number}.pt", 0.5, machine.bfloat16)
        model.zero_grad()
        model.requires_grad_(False)

    def _ready(self, *models: Any) -> None:
        for model in models:
            quicken(model.to(self._device).blocks, self._config.machine.compile, self._config.machine.recompute)

    def language(self) -> None:
        for number, expert in enumerate(self._noise):
            if rank := self._config.language.rank:
                torch.manual_seed(0)
                expert.add_adapter(peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=_ADAPTED))
            else:
                expert.requires_grad_()
            self._ready(expert)
            self._fit(expert, functools.partial(self._loss, expert, None), "language", number)
            if rank:
                expert.fuse_lora(safe_fusing=True)
                expert.unload_lora()
            expert.cpu()

    def _branch_for(self, experts: Sequence[WanTransformer3DModel], number: int) -> Branch:
        branch = Branch(experts[0], self._config.branch.blocks, self._config.branch.joins).requires_grad_()
        self._ready(branch, *experts)
        turns = [experts[0]] * _HIGH_NOISE_STEPS + [experts[-1]]
        self._fit(branch, lambda i: self._loss(turns[int(torch.randint(len(turns), ()))], branch, i), "branch", number)
        nn.ModuleList([branch, *experts]).cpu()
        return branch

    def branches(self) -> list[Branch]:
        groups = [list(self._noise)] if self._config.branch.shared else [[expert] for expert in self._noise]
        return [self._branch_for(experts, number) for number, experts in enumerate(groups)]


def _encoded(examples: Examples, pipeline: WanImageToVideoPipeline, export: ConfigDict, folder: Path) -> Store:
    store, codec = Store(folder, examples, export.text_length), codec_of(pipeline)
    encoders = nn.ModuleList([codec.vae, pipeline.text_encoder]).to(default_device())
    store.fill(pipeline, wan_framing(pipeline, export), codec)
    encoders.cpu()
    return store


def train_gestures(examples: Examples, config: ConfigDict, out: Path) -> dict[str, str]:
    """Trains in `out`, carrying on where it stopped. Returns the `export` settings that use the result."""
    if not examples.pointed:
        raise InputError("no clip has `this` and `there`; `dreamtraj label-gestures` finds them in robot episodes")
    export, work = config.export, out / _WORK
    pipeline = load_pipeline(export)
    with torch.device("meta"):  # So that a shape that cannot be is refused before the hours of the first stage.
        Branch(
            WanTransformer3DModel.from_config(pipeline.transformer.config), config.branch.blocks, config.branch.joins
        )
    settings = {**config.to_dict(), "machine": None, "videos": examples.identity, "digest": video_model_digest(export)}
    claim(out, "gesture training", settings, [_WORK, WEIGHTS, BRANCH])
    with exclusive(out):
        store, changes = _encoded(examples, pipeline, export, work / "videos"), {}
        learnt = {"groups": sorted({*examples.groups, *groups_learnt(export)})}
        if config.language.enabled:
            _Stages(pipeline, store, config, work).language()
            write_json(out / WEIGHTS / LEARNT, learnt)
            with writing(out / WEIGHTS):
                pipeline.save_pretrained(out / WEIGHTS)
            changes = {"weights": str((out / WEIGHTS).resolve())}
            # The branch learns beside the weights as they will be loaded.
            pipeline = load_pipeline(export := ConfigDict({**export, **changes}))
        branches = _Stages(pipeline, store, config, work).branches()
        if examples.groups:
            write_json(out / BRANCH / LEARNT, learnt)
        save_branches(out / BRANCH, branches, getattr(torch, config.branch.dtype), video_model_digest(export))
    return changes | {"gestures": str((out / BRANCH).resolve())}
