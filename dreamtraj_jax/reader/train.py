"""One Reader on all the clips. A twin trains beside it without some of them, which then calibrate the spread."""

from __future__ import annotations

import dataclasses
import operator
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data.dataset import Records
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import digest
from dreamtraj_jax.data.folds import assign_folds
from dreamtraj_jax.data.model_files import DESCRIPTION, FLAX
from dreamtraj_jax.evaluation import spread
from dreamtraj_jax.geometry.tokens import anchor_pose
from dreamtraj_jax.learning.compiler import on_host
from dreamtraj_jax.learning.processes import on_first
from dreamtraj_jax.reader.fitting import Fitting
from dreamtraj_jax.reader.normaliser import Features
from dreamtraj_jax.reader.readouts import Readouts
from dreamtraj_jax.reader.run_folder import full_config, run_folder
from dreamtraj_jax.reader.saved import Model

_MOST_HELD_OUT = 400  # The more the twin lacks, the worse it is than the Reader, and the wider the spread comes out.
_FEWEST_GROUPS = 5
_BATCH = 16


def error_ratios(model: Model, records: Records, wanted: np.ndarray) -> np.ndarray:
    """`spread.error_ratios` of the clips where `wanted` (N,) is true.

    Each is anchored as `predict` would anchor it, at its mask's centroid and depth, or lacking those at its true pose.
    """
    with on_host():
        first = np.asarray(anchor_pose(records["anchor"], records["intrinsics"]))
    first, ratios = np.where(np.isfinite(first).all((1, 2), keepdims=True), first, records["poses"][:, 0]), []
    for rows, features in Readouts(records):
        places, features = np.flatnonzero(wanted[rows] & (rows >= 0)), jax.device_get(features)
        for start in range(0, len(places), _BATCH):
            part = np.resize(places[start : start + _BATCH], _BATCH)  # One shape, so one compilation.
            draws = model.draws(Features(*(x[part] for x in features)), rows[part].astype(np.uint32))
            true, *camera = (records[name][rows[part]] for name in ("poses", "intrinsics", "size"))
            with on_host():
                ratios.append(
                    spread.error_ratios(spread.estimate(draws, first[rows[part]], *camera), true)[: len(places) - start]
                )
    return np.concatenate(ratios)


def _unseen(records: Records, config: ConfigDict) -> np.ndarray:
    """The clips that can show a Reader's error: recorded ones, that neither chose its taps nor taught its backbone."""
    return np.asarray(~records["generated"] & ~np.isin(records["group"], config.crossval.chosen_on))


def _held_out(records: Records, config: ConfigDict) -> np.ndarray:
    """Whole groups, or none if they would be too few to calibrate on."""
    groups = len(np.unique(records["group"]))
    if not config.predict.calibrate or groups < _FEWEST_GROUPS:
        return np.zeros(len(records), bool)
    parts = min(max(_FEWEST_GROUPS, len(records) // _MOST_HELD_OUT), groups)
    held_out = assign_folds(records["group"], parts, config.crossval.seed) == 0
    return held_out & ((held_out & _unseen(records, config)).sum() >= spread.FEWEST_CLIPS)


def train(records: Records, config: ConfigDict, out: Path) -> Model:
    """Trains a Reader and saves it in `out` as a model folder."""
    if "weights_digest" not in records.settings:
        raise InputError("a model must know its backbone, so train takes records that export wrote")
    with run_folder(out, "model", records, config, [FLAX, DESCRIPTION], predict=config.predict.to_dict()):
        held_out = _held_out(records, config)
        trains = np.array([np.ones_like(held_out), ~held_out][: 1 + held_out.any()])
        result = Fitting(records, trains, {"reader": True}, config).run(out, predict=False)
        durations = records["duration_s"][np.isfinite(records["duration_s"])]
        model, *twin = (
            Model(
                result.network,
                jax.tree.map(operator.itemgetter(member), result.trained.parameters),
                jax.tree.map(operator.itemgetter(member), result.normalisers),
                full_config(config, records),
                records.settings["weights_digest"],
                round(float(np.median(durations)), 6) if len(durations) else None,
                learnt_from=sorted(map(digest, set(records["group"].tolist()))),
            )
            for member in range(len(trains))
        )
        if twin:
            ratios = error_ratios(twin[0], records, held_out & _unseen(records, config))
            model = dataclasses.replace(model, spread_scale=spread.calibration(ratios))
        on_first(lambda: model.save(out))
    return model
