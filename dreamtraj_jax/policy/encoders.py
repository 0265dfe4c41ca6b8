"""From images (B, H, W, C) to grids of features, and from those to a few tokens."""

from __future__ import annotations

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from dreamtraj_jax.learning.parameters import Parameters

_RESNET_WIDTHS = (64, 128, 256, 512)
_PATCH_WIDTHS = {4: 32, 2: 64}  # By the side of the patches that each layer merges.


class _Convolution(nnx.Module):
    """With its batch norm frozen, as in ACT, which makes that a scale and a shift."""

    def __init__(self, inputs: int, outputs: int, side: int, stride: int, rngs: nnx.Rngs) -> None:
        self.convolution = nnx.Conv(inputs, outputs, (side, side), stride, padding=side // 2, use_bias=False, rngs=rngs)
        self.scale, self.shift = nnx.Param(jnp.ones(outputs)), nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Array) -> Array:
        return self.convolution(x) * self.scale[...] + self.shift[...]


class _Residual(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        stride = outputs // inputs
        self.layer = nnx.List(
            [_Convolution(inputs, outputs, 3, stride, rngs), _Convolution(outputs, outputs, 3, 1, rngs)]
        )
        self.shortcut = _Convolution(inputs, outputs, 1, stride, rngs) if stride > 1 else None

    def __call__(self, x: Array) -> Array:
        return nnx.relu(self.layer[1](nnx.relu(self.layer[0](x))) + (self.shortcut(x) if self.shortcut else x))


class ResNet18(nnx.Module):
    width = _RESNET_WIDTHS[-1]

    def __init__(self, channels: int, rngs: nnx.Rngs) -> None:
        self.stem = _Convolution(channels, _RESNET_WIDTHS[0], 7, 2, rngs)
        widths = np.repeat(_RESNET_WIDTHS, 2).tolist()
        self.layers = nnx.List([_Residual(*pair, rngs) for pair in zip([widths[0], *widths], widths, strict=False)])

    def __call__(self, x: Array) -> Array:
        x = nnx.max_pool(nnx.relu(self.stem(x)), (3, 3), (2, 2), [(1, 1)] * 2)
        for layer in self.layers:
            x = layer(x)
        return x


def resnet_parameters(tensors: Mapping[str, np.ndarray], channels: int) -> Parameters:
    """`ResNet18`'s, from weights named as in torchvision and timm. Channels past the three colours start at zero."""

    def convolution(ours: str, kernel: str, norm: str) -> Parameters:
        scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return {
            f"{ours}.convolution.kernel": tensors[f"{kernel}.weight"].transpose(2, 3, 1, 0),
            f"{ours}.scale": scale,
            f"{ours}.shift": tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"],
        }

    found, stem = convolution("stem", "conv1", "bn1"), "stem.convolution.kernel"
    found[stem] = np.pad(found[stem], [(0, 0), (0, 0), (0, channels - 3), (0, 0)])
    for index in range(2 * len(_RESNET_WIDTHS)):
        ours, theirs = f"layers.{index}", f"layer{index // 2 + 1}.{index % 2}"
        for part in (1, 2):
            found |= convolution(f"{ours}.layer.{part - 1}", f"{theirs}.conv{part}", f"{theirs}.bn{part}")
        if index and index % 2 == 0:
            found |= convolution(f"{ours}.shortcut", f"{theirs}.downsample.0", f"{theirs}.downsample.1")
    return found


class Patches(nnx.Module):
    """Two layers that each merge patches. They are matrix products, which a CPU trains far faster than convolutions."""

    stride, width = 8, _PATCH_WIDTHS[2]

    def __init__(self, channels: int, rngs: nnx.Rngs) -> None:
        shapes = zip(_PATCH_WIDTHS.items(), (channels, *_PATCH_WIDTHS.values()), strict=False)
        self.blocks = nnx.List([nnx.Linear(side**2 * inputs, width, rngs=rngs) for (side, width), inputs in shapes])

    def __call__(self, x: Array) -> Array:
        # One reordering serves both layers: each patch's pixels, and each group's patches, then lie together.
        count, height, width, _ = x.shape
        grid = count, height // self.stride, width // self.stride
        x = x.reshape(*grid[:2], 2, 4, grid[2], 2, -1).transpose(0, 1, 4, 2, 5, 3, 6)
        for layer in self.blocks:
            x = nnx.relu(layer(x.reshape(-1, layer.in_features)))
        return x.reshape(*grid, -1)


ENCODERS: dict[str, type[ResNet18 | Patches]] = {"resnet18": ResNet18, "patches": Patches}


class TokenLearner(nnx.Module):
    """Each token is a mean of the grid under its own learnt attention map (Ryoo et al., arXiv 2106.11297)."""

    def __init__(self, channels: int, tokens: int, width: int, rngs: nnx.Rngs) -> None:
        self.place = nnx.Linear(2, channels, rngs=rngs)
        self.hidden, self.maps = nnx.Linear(channels, channels, rngs=rngs), nnx.Linear(channels, tokens, rngs=rngs)
        self.out = nnx.Linear(channels + 2, width, rngs=rngs)
        self.identity = nnx.Param(0.2 * jax.random.normal(rngs.params(), (tokens, width)))

    def __call__(self, grid: Array) -> Array:
        """(B, h, w, C) to (B, tokens, width). A token also holds where its map lies."""
        count, rows, columns, _ = grid.shape
        places = np.stack(np.meshgrid(*(np.linspace(-3, 3, n, dtype="f") for n in (columns, rows))), -1).reshape(-1, 2)
        features = grid.reshape(count, -1, grid.shape[-1])
        hidden = nnx.relu(self.hidden(features) + 0.2 * self.place(jnp.asarray(places)))
        maps = jax.nn.softmax(self.maps(hidden).mT)
        return self.out(jnp.concatenate([maps @ (features + hidden), maps @ places], -1)) + self.identity[...]
