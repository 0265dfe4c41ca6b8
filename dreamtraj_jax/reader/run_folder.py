"""The folder of one run of `crossval` or `train`, and its record of how it was made."""

from __future__ import annotations

import contextlib
import importlib.metadata
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from dreamtraj_jax.data.dataset import Records
from dreamtraj_jax.data.files import read_json, write_json
from dreamtraj_jax.data.weights import LOCATIONS
from dreamtraj_jax.learning.loop import holding
from dreamtraj_jax.learning.processes import on_first
from dreamtraj_jax.reader.objective import training_dtype

RUN_FILE = "run.json"
_LEARNING = ("features", "reader", "loss", "train", "sample", "crossval")
_PACKAGES = ("dreamtraj-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy", "scipy")


def full_config(config: ConfigDict, records: Records) -> dict[str, Any]:
    """Whatever a config says of the export, the records fix it."""
    return dict(config.to_dict(), **{section: records.settings[section] for section in ("export", "grounding")})


@contextlib.contextmanager
def run_folder(
    out: Path, kind: str, records: Records, config: ConfigDict, outputs: Sequence[str], **more: object
) -> Iterator[None]:
    """Holds a folder for one run. A folder that was begun with another config or other records is refused.

    `more` are settings that matter only to this kind of run.
    """
    readout = {key: value for key, value in records.settings["export"].items() if key not in LOCATIONS}
    settings = {
        "records": {**records.settings, "export": readout, "clips": len(records), "digest": records.digest()},
        **{section: config[section].to_dict() for section in _LEARNING},
        **more,
    }
    machine = {
        "versions": {"python": platform.python_version(), **{p: importlib.metadata.version(p) for p in _PACKAGES}},
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "processes": jax.process_count(),
        "dtype": training_dtype(config),
    }

    def note_machine() -> None:
        machines = read_json(out / RUN_FILE)["machines"] if (out / RUN_FILE).exists() else []
        if machine not in machines:
            write_json(out / RUN_FILE, {"config": full_config(config, records), "machines": [*machines, machine]})

    with holding(out, kind, settings, [RUN_FILE, *outputs]):
        on_first(note_machine)
        yield
