"""A model folder: one trained Reader with all that it needs to predict."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from dreamtraj_jax.data.errors import InputError, reading, some
from dreamtraj_jax.data.files import read_json, replacing, write_json
from dreamtraj_jax.reader.network import Network, Parameters
from dreamtraj_jax.reader.normaliser import Features, Normaliser

WEIGHTS, DESCRIPTION = "reader.safetensors", "config.json"
POCKET_READER = Path(__file__).parent / "pocket"


@dataclasses.dataclass(frozen=True)
class Model:
    network: Network
    parameters: Parameters
    normaliser: Normaliser
    config: dict[str, Any]  # Its `export` section is that of the records, and says how to read an image.
    weights_digest: str  # Of the backbone that made the records.
    duration_s: float | None  # The training clips' median, if any had one.

    @functools.cached_property
    def _tokens(self) -> Any:
        def tokens(parameters: Parameters, normaliser: Normaliser, features: Features) -> jax.Array:
            names = np.zeros(len(features.text), np.uint32)
            return normaliser.to_raw(
                self.network.sample(parameters, *normaliser.inputs(features), names, **self.config["sample"])
            )

        return jax.jit(tokens)

    def tokens(self, features: Features) -> jax.Array:
        """Pose tokens (N, T, 9) for raw readouts."""
        return self._tokens(self.parameters, self.normaliser, features)

    def save(self, folder: Path) -> None:
        tensors = {**self.parameters, **{f"normaliser.{k}": v for k, v in self.normaliser._asdict().items()}}
        with replacing(folder / WEIGHTS) as partial:
            partial.write_bytes(safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in tensors.items()}))
        described = {name: getattr(self, name) for name in ("config", "weights_digest", "duration_s")}
        write_json(folder / DESCRIPTION, {"network": dataclasses.asdict(self.network), **described})


def load_model(folder: Path) -> Model:
    """Reads a model folder. A tensor that is missing, extra, misshapen or not finite is an error."""
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} is no finished model: it has no {DESCRIPTION}. `dreamtraj train` makes one")
    described = read_json(folder / DESCRIPTION)
    with reading(folder / WEIGHTS, "safetensors"):
        tensors = safetensors.numpy.load((folder / WEIGHTS).read_bytes())
    with reading(folder / DESCRIPTION, "a model's description"):
        network = Network(**described.pop("network"))
        shapes = {name: leaf.shape for name, leaf in jax.eval_shape(network.initialise, jax.random.key(0)).items()}
        scaling = [f"normaliser.{name}" for name in Normaliser._fields]
        for fault, names in {
            "lacks": [name for name in (*shapes, *scaling) if name not in tensors],
            "has the unknown": [name for name in tensors if name not in shapes and name not in scaling],
            "has the wrong shape for": [name for name, x in tensors.items() if x.shape != shapes.get(name, x.shape)],
            "has NaN or infinity in": [name for name, x in tensors.items() if not np.isfinite(x).all()],
        }.items():
            if names:
                raise InputError(f"{folder / WEIGHTS} {fault} {some(names)}")
        arrays = jax.device_put(tensors)
        return Model(
            network, {name: arrays[name] for name in shapes}, Normaliser(*map(arrays.get, scaling)), **described
        )
