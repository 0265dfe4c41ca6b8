"""What every backbone takes and gives, and where its weights come from."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from dreamtraj_jax.data.caveats import POCKET
from dreamtraj_jax.data.errors import InputError, reading

POCKET_FOLDER = Path(__file__).parent / "pocket" / "weights"
_SAMPLED_BYTES = 2**22


@dataclasses.dataclass(frozen=True)
class Query:
    """All that a backbone may see of a clip. It has no place for poses or later frames."""

    image: Image.Image
    instruction: str
    mask: np.ndarray | None  # Bool (H, W). Without one, the whole frame stands for the object.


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


def weights_folder(weights: str) -> Path:
    """The folder of `pocket`, of a local model, or of a Hugging Face id, which is downloaded if need be."""
    if weights == POCKET:
        return POCKET_FOLDER
    if Path(weights).is_dir():
        return Path(weights)
    from huggingface_hub import snapshot_download

    with reading(f"export.weights={weights}", "a folder or a Hugging Face model"):
        return Path(snapshot_download(weights, allow_patterns=["*.json", "*.safetensors", "*.model", "*.txt"]))


def weights_digest(weights: str) -> str:
    """Tells one set of weights from another. Only the two ends of a large file are read."""
    folder, digest = weights_folder(weights), hashlib.sha256()
    for path in sorted(folder.rglob("*.safetensors")):
        size = path.stat().st_size
        with path.open("rb") as file:
            digest.update(f"{path.relative_to(folder).as_posix()} {size}".encode() + file.read(_SAMPLED_BYTES))
            file.seek(max(size - _SAMPLED_BYTES, 0))
            digest.update(file.read())
    return digest.hexdigest()[:16]


def load_backbone(config: ConfigDict) -> Backbone:
    """The backbone that a config's `export` section describes."""
    from feature_export.wan.backbone import WanBackbone
    from feature_export.wan.loading import load_pipeline

    return WanBackbone(load_pipeline(config.export), config.export, config.machine)
