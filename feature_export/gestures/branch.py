"""The gesture branch: a few of a Wan's own blocks, whose outputs join its hidden states through zeroed layers."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from diffusers import WanTransformer3DModel
from torch import Tensor, nn

from dreamtraj_jax.data.errors import InputError, reading, some
from dreamtraj_jax.data.files import read_json, write_bytes, write_json

DESCRIPTION, TENSORS = "branch.json", "branch.safetensors"
_BLURS = (0.04, 0.12, 0.4)  # Deviations, as shares of the root of the image's area.
_POINT_CHANNELS = 2 * len(_BLURS) * 3


def blurred_points(points: Tensor, rows: int, columns: int) -> Tensor:
    """`this` and `there` (B, 2, 2), as fractions (x, y) of the image, drawn on the latent grid: (B, 18, h, w).

    Each is blurred at three widths. With each blur come its two slopes, which place the point within a cell. The paper
    sends one blur through the VAE, which here would cost as much again as encoding the image.
    """
    y, x = ((torch.arange(n, device=points.device) + 0.5) / n for n in (rows, columns))
    offsets = torch.stack(torch.meshgrid(x, y, indexing="xy")) - points[..., None, None]
    aspect = points.new_tensor([columns, rows]) / (rows * columns) ** 0.5
    scaled = (offsets * aspect[:, None, None])[:, :, None] / points.new_tensor(_BLURS)[:, None, None, None]
    blur = torch.exp(-scaled.square().sum(3, keepdim=True) / 2)
    return torch.cat([blur, blur * scaled], 3).flatten(1, 3)


def _zeroed(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _spread(count: int, over: int) -> list[int]:
    return [index * over // count for index in range(count)]


class Branch(nn.Module):
    """Starts as copies of an expert's first `blocks`, and adds to the inputs of `joins` of its blocks, evenly spaced.

    It borrows the expert's embeddings of the patches, the time and the text.
    """

    def __init__(self, expert: WanTransformer3DModel, blocks: int, joins: int) -> None:
        super().__init__()
        shape, width = expert.config, expert.patch_embedding.out_channels
        if not blocks <= joins <= shape.num_layers:
            raise InputError(f"a branch needs blocks <= joins <= {shape.num_layers}, not {blocks} and {joins}")
        channels = 2 * shape.out_channels + _POINT_CHANNELS
        self.embedding: Any = _zeroed(nn.Conv3d(channels, width, shape.patch_size, shape.patch_size))
        self.blocks = copy.deepcopy(expert.blocks[:blocks])
        self.joins = nn.ModuleList(_zeroed(nn.Linear(width, width)) for _ in range(joins))
        for layer in (self.embedding, self.joins):
            layer.to(expert.patch_embedding.weight)

    def forward(self, inputs: Tensor, hidden: Tensor, *embeddings: Any) -> list[Tensor]:
        """What feeds each join. `hidden` and `embeddings` are what the expert gives its own first block."""
        hidden = hidden + self.embedding(inputs.to(self.embedding.weight.dtype)).flatten(2).transpose(1, 2)
        outputs = [hidden := block(hidden, *embeddings) for block in self.blocks]
        return [outputs[index] for index in _spread(len(self.joins), len(outputs))]

    @contextlib.contextmanager
    def steering(
        self, points: Tensor, expert: WanTransformer3DModel, latents: Tensor, condition: Tensor
    ) -> Iterator[None]:
        """Inside, the expert follows `points` (B, 2, 2). Outside, nothing of the branch touches it."""
        first = condition[:, -latents.shape[1] :, :1]
        gesture = blurred_points(points.to(latents), *latents.shape[3:])[:, :, None]
        inputs = torch.cat([latents, *(x.expand(-1, -1, latents.shape[2], -1, -1) for x in (first, gesture))], 1)
        outputs: list[Tensor] = []

        def join(index: int, _block: object, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
            if index == 0:
                outputs[:] = self(inputs, *arguments)
            return arguments[0] + self.joins[index](outputs[index]), *arguments[1:]

        with contextlib.ExitStack() as hooks:
            for index, block in enumerate(_spread(len(self.joins), len(expert.blocks))):
                hooks.enter_context(expert.blocks[block].register_forward_pre_hook(functools.partial(join, index)))
            yield


def save_branches(folder: Path, branches: Sequence[Branch], dtype: torch.dtype, backbone: str) -> None:
    """One for each expert, or one for all. `backbone` is the digest of the weights that they were trained beside."""
    tensors = {name: x.to("cpu", dtype).contiguous() for name, x in nn.ModuleList(branches).state_dict().items()}
    write_bytes(folder / TENSORS, safetensors.torch.save(tensors))
    shape = {"blocks": len(branches[0].blocks), "joins": len(branches[0].joins)}
    write_json(folder / DESCRIPTION, {**shape, "branches": len(branches), "backbone": backbone})


def load_branches(folder: Path, experts: Sequence[WanTransformer3DModel], backbone: str) -> list[Branch]:
    """The branch of each expert."""
    described = read_json(folder / DESCRIPTION)
    with reading(folder, "a gesture branch"):
        if described["backbone"] != backbone:
            raise InputError(f"the gesture branch in {folder} was trained beside other weights than export.weights")
        branches = [
            Branch(expert, described["blocks"], described["joins"]) for expert in experts[: described["branches"]]
        ]
        report = nn.ModuleList(branches).load_state_dict(safetensors.torch.load_file(folder / TENSORS), strict=False)
    for fault, names in report._asdict().items():
        if names:
            raise InputError(f"{folder / TENSORS} has {fault.removesuffix('_keys')} tensors: {some(names)}")
    return [branches[index % len(branches)].requires_grad_(False) for index in range(len(experts))]
