"""From records to trained Readers: what `crossval` and `train` have in common."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data.files import claim, exclusive
from dreamtraj_jax.data.records import Records
from dreamtraj_jax.geometry.tokens import encode
from dreamtraj_jax.reader.loop import Trained, run_training
from dreamtraj_jax.reader.network import Network
from dreamtraj_jax.reader.normaliser import Features
from dreamtraj_jax.reader.training import Folds, Trainer, prepare_folds

_CHECKPOINTS = "checkpoints"
_LEARNING = ("features", "reader", "loss", "train", "sample", "crossval")
_PACKAGES = ("dreamtraj-jax", "jax", "flax", "optax", "numpy")


@dataclasses.dataclass(frozen=True)
class Fit:
    network: Network
    folds: Folds
    trained: Trained


@contextlib.contextmanager
def run_folder(out: Path, kind: str, records: Records, config: ConfigDict, outputs: Sequence[str]) -> Iterator[None]:
    """Holds a folder for one run. A folder that was begun with another config or other records is refused."""
    settings = {
        "records": {**records.settings, "clips": len(records), "digest": records.digest()},
        **{section: config[section].to_dict() for section in _LEARNING},
    }
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    claim(out, kind, settings, [_CHECKPOINTS, *outputs], versions=versions)
    with exclusive(out):
        yield


def fit(records: Records, trains: np.ndarray, sees_image: tuple[bool, ...], config: ConfigDict, out: Path) -> Fit:
    """Trains a Reader for each variant in `sees_image` on each fold, a row of `trains` (F, N)."""
    axes = records["symmetry_axis"] if config.loss.symmetry else None
    tokens = encode(records["poses"], records["intrinsics"], records["size"], axes)
    features = Features(*(records[name] for name in Features._fields))
    folds = prepare_folds(features, tokens, trains, config.features.components, config.features.whiten)
    network = Network(folds.context.shape[-1], folds.text.shape[-1], **config.reader)
    return Fit(network, folds, run_training(Trainer(network, config, sees_image), folds, config, out / _CHECKPOINTS))
