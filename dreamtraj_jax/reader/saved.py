"""A model folder: one trained Reader with all that it needs to predict."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from dreamtraj_jax.data.errors import InputError, reading, some
from dreamtraj_jax.data.files import read_json, write_bytes, write_json
from dreamtraj_jax.reader.network import Network, Parameters
from dreamtraj_jax.reader.normaliser import Features, Normaliser, to_raw

WEIGHTS, DESCRIPTION = "reader.safetensors", "config.json"
POCKET_READER = Path(__file__).parent / "pocket"


def write_tensors(path: Path, tensors: Mapping[str, Any]) -> None:
    write_bytes(path, safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in tensors.items()}))


def read_tensors(path: Path) -> dict[str, Any]:
    with reading(path, "safetensors"):
        return safetensors.numpy.load(path.read_bytes())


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
            drawn = self.network.sample(parameters, *normaliser.inputs(features), names, **self.config["sample"])
            return to_raw(drawn, normaliser.token_scale)

        return jax.jit(tokens)

    def tokens(self, features: Features) -> jax.Array:
        """Pose tokens (N, T, 9) for raw readouts."""
        return self._tokens(self.parameters, self.normaliser, features)

    def save(self, folder: Path) -> None:
        tensors = {**self.parameters, **{f"normaliser.{k}": v for k, v in self.normaliser._asdict().items()}}
        write_tensors(folder / WEIGHTS, tensors)
        described = {name: getattr(self, name) for name in ("config", "weights_digest", "duration_s")}
        write_json(folder / DESCRIPTION, {"network": dataclasses.asdict(self.network), **described})


def load_model(folder: Path) -> Model:
    """Reads a model folder. A tensor that is missing, extra, misshapen or not finite is an error."""
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} is no finished model: it has no {DESCRIPTION}. `dreamtraj train` makes one")
    described = read_json(folder / DESCRIPTION)
    tensors = read_tensors(folder / WEIGHTS)
    with reading(folder / DESCRIPTION, "a model's description"):
        network = Network(**described.pop("network"))
        shapes = {name: leaf.shape for name, leaf in network.initialise(None).items()}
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
