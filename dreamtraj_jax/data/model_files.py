"""The two files of a model folder, with the tensors laid out for Flax or for PyTorch."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from dreamtraj_jax.data.errors import InputError, reading, some
from dreamtraj_jax.data.files import read_json, write_bytes, write_json

DESCRIPTION = "config.json"
FLAX, TORCH = "reader.safetensors", "model.safetensors"
NORMALISER = ("motion_mean", "motion_scale", "hidden_mean", "projection", "text_mean", "text_scale", "token_scale")
KEYS = ("network", "config", "weights_digest", "duration_s", "spread_scale", "learnt_from")


def write_tensors(path: Path, tensors: Mapping[str, Any]) -> None:
    write_bytes(path, safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in tensors.items()}))


def read_tensors(path: Path) -> dict[str, Any]:
    with reading(path, "safetensors"):
        return safetensors.numpy.load(path.read_bytes())


def relaid(tensors: Mapping[str, Any], layout: str) -> dict[str, Any]:
    """Tensors of either layout in the given one. PyTorch calls a kernel a weight, and stores it transposed."""
    old, new = (".kernel", ".weight") if layout == TORCH else (".weight", ".kernel")
    return {name.replace(old, new): x.T if name.endswith(old) else x for name, x in tensors.items()}


def write_model(folder: Path, layout: str, description: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
    """Writes the description last. A folder that holds another model is refused."""
    laid = relaid(tensors, layout)
    if any((folder / name).exists() for name in (DESCRIPTION, FLAX, TORCH)):
        old = read_tensors(folder / layout) if (folder / layout).exists() else {}
        if old.keys() != laid.keys() or not all(np.allclose(old[name], x, atol=1e-6) for name, x in laid.items()):
            raise InputError(f"{folder} already holds another model, which would be lost; choose another folder")
    write_tensors(folder / layout, laid)
    write_json(folder / DESCRIPTION, description)


def read_model(folder: Path, layouts: Collection[str]) -> tuple[dict[str, Any], dict[str, Any], Path]:
    """The description, the tensors as they are stored, and the tensors' path."""
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} is no finished model: it has no {DESCRIPTION}. `dreamtraj train` makes one")
    # The package's Readers list no groups, since no command can simulate their scenes.
    description: dict[str, Any] = {"learnt_from": []} | read_json(folder / DESCRIPTION)
    if wrong := sorted(description.keys() ^ KEYS):
        raise InputError(f"{folder / DESCRIPTION} is no model's description: see the key {some(wrong)}")
    path = next((folder / name for name in layouts if (folder / name).exists()), None)
    if path is None:
        advice = "; `dreamtraj to-torch` makes one from this folder" if (folder / FLAX).exists() else ""
        raise InputError(f"{folder} has no {' or '.join(layouts)}{advice}")
    tensors = read_tensors(path)
    if missing := [name for part in NORMALISER if (name := f"normaliser.{part}") not in tensors]:
        raise InputError(f"{path} lacks {some(missing)}")
    return description, tensors, path


def check_tensors(path: Path, tensors: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> None:
    for fault, names in {
        "lacks": [name for name in shapes if name not in tensors],
        "has the unknown": [name for name in tensors if name not in shapes],
        "has the wrong shape for": [name for name, x in tensors.items() if x.shape != shapes.get(name, x.shape)],
        "has NaN or infinity in": [name for name, x in tensors.items() if not np.isfinite(x).all()],
    }.items():
        if names:
            raise InputError(f"{path} {fault} {some(names)}")
