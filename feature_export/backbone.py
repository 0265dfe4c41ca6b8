"""What every backbone takes and gives."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from ml_collections import ConfigDict
from PIL import Image

from dreamtraj_configs import stored_config
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.images import fractions


@dataclasses.dataclass(frozen=True)
class Query:
    """All that a backbone may see of a clip. It has no place for poses or later frames."""

    image: Image.Image
    instruction: str
    mask: np.ndarray | None  # Bool (H, W). Without one, the whole frame stands for the object.
    gesture: np.ndarray | None = None  # The pixels `this` and `there`, (2, 2).

    def points(self) -> torch.Tensor:
        """The gesture, as fractions of the image."""
        assert self.gesture is not None
        return torch.tensor(fractions(self.gesture, self.image.size)).float()


class Readout(NamedTuple):
    motion: np.ndarray  # (13, 4 for each track)
    hidden: np.ndarray  # (13, H)
    text: np.ndarray  # (E,)

    def require_finite(self) -> None:
        if not all(np.isfinite(part).all() for part in self):
            raise InputError("the backbone's activations are not finite")


class Backbone(Protocol):
    def read(self, queries: Sequence[Query]) -> list[Readout]:
        """One readout for each query, which depends on that query alone."""

    def forget(self, instruction: str) -> None:
        """Drops the encoding of an instruction that will not come again."""


def default_device() -> torch.device:
    """The CPU, or this process's share of the node's GPUs under torchrun or Slurm."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    local_rank = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
    return torch.device("cuda", local_rank % torch.cuda.device_count())


def load_backbone(config: ConfigDict) -> Backbone:
    """The backbone that a config's `export` section describes."""
    if config.export.kind == "dinov2":
        from feature_export.dinov2 import Dinov2Backbone

        return Dinov2Backbone(config.export, config.machine, default_device())
    if config.export.kind != "wan":
        from feature_export.own_backbone import OwnBackbone

        return OwnBackbone(config.export, default_device())
    from feature_export.wan.backbone import load_wan

    return load_wan(config)


def load_trained_backbone(config: Mapping[str, Any], digest: str) -> Backbone:
    """The backbone of a model's stored config, whose weights must be those that made its records."""
    from feature_export.pretrained import weights_digest

    settings = stored_config(config)
    if weights_digest(settings.export) != digest:
        raise InputError(f"the weights of {settings.export.weights} are not those that this Reader learnt from")
    return load_backbone(settings)
