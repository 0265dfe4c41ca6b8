"""One trained Reader with all that it needs to predict."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dreamtraj_jax.data import model_files
from dreamtraj_jax.data.errors import reading
from dreamtraj_jax.learning.compiler import quick_jit
from dreamtraj_jax.learning.parameters import Parameters
from dreamtraj_jax.reader.network import Network
from dreamtraj_jax.reader.normaliser import Features, Normaliser, to_raw

POCKET_READER = Path(__file__).parent / "pocket"
GESTURE_READER = POCKET_READER.with_name("pocket_gestures")


def _draws(network: Network, steps: int, samples: int, model: Any, features: Features, names: Any, seed: Any) -> Any:
    parameters, normaliser = model
    context, text = normaliser.inputs(features)
    drawn = network.draw(parameters, context, text, names, seed=seed, steps=steps, samples=samples)
    return to_raw(drawn, normaliser.token_scale)


_compiled_draws = quick_jit(_draws, static_argnums=(0, 1, 2))


@dataclasses.dataclass(frozen=True)
class Model:
    network: Network
    parameters: Parameters
    normaliser: Normaliser
    config: dict[str, Any]  # Its `export` section is that of the records, and says how to read an image.
    weights_digest: str  # Of the backbone that made the records.
    duration_s: float | None  # The training clips' median, if any had one.
    spread_scale: list[list[float]] | None = None  # (T, 2); see `dreamtraj_jax.evaluation.spread`.
    learnt_from: Sequence[str] = ()  # The `digest` of each training group's name.

    def draws(self, features: Features, names: np.ndarray | None = None) -> np.ndarray:
        """Samples of pose tokens (N, K, T, 9) for raw readouts. Clips share their noise unless `names` (N,) differ."""
        settings, model = self.config["predict"], (self.parameters, self.normaliser)
        names = np.zeros(len(features.text), np.uint32) if names is None else names
        seed = np.uint32(settings["seed"])
        return np.asarray(
            _compiled_draws(self.network, settings["steps"], settings["samples"], model, features, names, seed)
        )

    def save(self, folder: Path, layout: str = model_files.FLAX) -> None:
        tensors = {**self.parameters, **{f"normaliser.{k}": v for k, v in self.normaliser._asdict().items()}}
        described = {name: getattr(self, name) for name in model_files.KEYS}
        description = described | {"network": dataclasses.asdict(self.network)}
        model_files.write_model(folder, layout, description, jax.device_get(tensors))


def load_model(folder: Path) -> Model:
    """Reads a model folder of either layout. A tensor that is missing, extra, misshapen or not finite is an error."""
    description, stored, path = model_files.read_model(folder, (model_files.FLAX, model_files.TORCH))
    tensors = model_files.relaid(stored, model_files.FLAX)
    with reading(folder / model_files.DESCRIPTION, "a model's description"):
        network = Network(**description.pop("network"))
        shapes = {name: leaf.shape for name, leaf in network.initialise(None).items()}
    scaling = {name: tensors[name].shape for name in map("normaliser.{}".format, Normaliser._fields)}
    model_files.check_tensors(path, tensors, shapes | scaling)
    arrays = jax.device_put({name: x.astype(np.float32) for name, x in tensors.items()})  # The package stores halves.
    return Model(network, {name: arrays[name] for name in shapes}, Normaliser(*map(arrays.get, scaling)), **description)
