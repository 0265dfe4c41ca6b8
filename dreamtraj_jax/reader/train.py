"""One Reader on all the clips."""

from __future__ import annotations

from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data.records import Records
from dreamtraj_jax.reader.fitting import fit, run_folder
from dreamtraj_jax.reader.saved import DESCRIPTION, WEIGHTS, Model


def train(records: Records, config: ConfigDict, out: Path) -> Model:
    """Trains a Reader and saves it in `out` as a model folder."""
    with run_folder(out, "model", records, config, [WEIGHTS, DESCRIPTION]):
        result = fit(records, np.ones((1, len(records)), bool), (True,), config, out)
        durations = records["duration_s"][np.isfinite(records["duration_s"])]
        model = Model(
            result.network,
            jax.tree.map(lambda x: x[0, 0], jax.device_get(result.trained.parameters)),
            jax.tree.map(lambda x: x[0], jax.device_get(result.folds.normaliser)),
            config.to_dict() | {"export": records.settings["export"]},
            records.settings["weights_digest"],
            round(float(np.median(durations)), 6) if len(durations) else None,
        )
        model.save(out)
    return model
