"""One Reader on all the clips."""

from __future__ import annotations

from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data.dataset import Records
from dreamtraj_jax.learning.processes import on_first
from dreamtraj_jax.reader.fitting import Fitting
from dreamtraj_jax.reader.run_folder import full_config, run_folder
from dreamtraj_jax.reader.saved import DESCRIPTION, WEIGHTS, Model


def train(records: Records, config: ConfigDict, out: Path) -> Model:
    """Trains a Reader and saves it in `out` as a model folder."""
    with run_folder(out, "model", records, config, [WEIGHTS, DESCRIPTION]):
        result = Fitting(records, np.ones((1, len(records)), bool), {"reader": True}, config).run(out)
        durations = records["duration_s"][np.isfinite(records["duration_s"])]
        model = Model(
            result.network,
            jax.tree.map(lambda x: x[0], result.trained.parameters),
            jax.tree.map(lambda x: x[0], result.normalisers),
            full_config(config, records),
            records.settings["weights_digest"],
            round(float(np.median(durations)), 6) if len(durations) else None,
        )
        on_first(lambda: model.save(out))
    return model
