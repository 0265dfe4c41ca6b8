"""A backbone and its Reader in one process: the one place where PyTorch and JAX meet."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from dreamtraj_configs import stored_config
from dreamtraj_jax.data.caveats import pocket_caveat
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.reader.normaliser import Features
from dreamtraj_jax.reader.saved import POCKET_READER, load_model
from dreamtraj_jax.trajectory import Trajectory
from feature_export.backbone import Query, load_backbone
from feature_export.pretrained import weights_digest

from .photo import Photo


class Predictor:
    """The readout settings come from the model, so they cannot drift from those it was trained on."""

    def __init__(self, folder: Path | None, overrides: Mapping[str, str]) -> None:
        model = load_model(folder or POCKET_READER)
        self._config = stored_config(model.config, overrides)
        self._model = dataclasses.replace(model, config=self._config.to_dict())
        if weights_digest(self._config.export) != model.weights_digest:
            raise InputError(f"the weights of {self._config.export.weights} are not those that this Reader learnt from")
        self._backbone = load_backbone(self._config)

    def predict(self, photo: Photo) -> Trajectory:
        (readout,) = self._backbone.read([Query(photo.image, photo.instruction, photo.mask)])
        readout.require_finite()
        tokens = self._model.tokens(Features(**{name: part[None] for name, part in readout._asdict().items()}))[0]
        duration = photo.duration_s or self._model.duration_s
        return Trajectory.from_tokens(tokens, photo.mask, photo.depth, photo.intrinsics, duration)

    def notes(self, trajectory: Trajectory) -> list[str]:
        """What limits the use of a trajectory."""
        notes = pocket_caveat(self._config.export.weights, ["unknown"])
        if not trajectory.metric:
            notes.append("Scale-free: the object's first depth is 1. Metres need both --depth and --intrinsics.")
        if trajectory.duration_s is None:
            notes.append("The training clips had no duration, so time runs from 0 to 1. --duration_s sets it.")
        return notes
