"""Grouped cross-validation: every clip is predicted by a Reader that never saw its group."""

from __future__ import annotations

import collections
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data.caveats import maskless, pocket_caveat
from dreamtraj_jax.data.dataset import Records
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import write_json
from dreamtraj_jax.data.folds import assign_folds
from dreamtraj_jax.data.predictions import PREDICTIONS, save_predictions
from dreamtraj_jax.evaluation import baselines
from dreamtraj_jax.evaluation.report import METRICS_FILE, REPORT_FILE, Example, write_results
from dreamtraj_jax.evaluation.summary import Scorer
from dreamtraj_jax.geometry.tokens import anchor_pose, decode
from dreamtraj_jax.learning.compiler import on_host
from dreamtraj_jax.learning.processes import on_first
from dreamtraj_jax.reader.fitting import Fit, Fitting
from dreamtraj_jax.reader.run_folder import full_config, run_folder

_FOLDS = "folds.json"
_BLIND = "instruction_only"
_MAPS = {"groups": "group", "clips": "id"}


def _notes(records: Records, fold: np.ndarray) -> list[str]:
    """What a reader of the numbers must know."""
    notes = [
        "Predicted pixel shifts and depth ratios become metres from each object's true first position and the true"
        " intrinsics. The Reader sees neither."
    ]
    notes += pocket_caveat(records.settings["export"]["weights"], records["source"])
    folds_of_frame = collections.Counter(frame for frame, _ in set(zip(records["frame"], fold, strict=True)))
    repeated = sum(folds_of_frame[frame] > 1 for frame in records["frame"])
    for count, what in (
        (repeated, "have a first frame that is also in another fold, which flatters the scores; give them one group"),
        (records.failed, "failed to export and are not scored"),
        (records.unlabelled, "have no poses and are not scored"),
        (
            (~records["has_mask"]).sum(),
            f"have no mask, so {maskless(records.settings['grounding'].get('detector', ''))}",
        ),
        (records["generated"].sum(), "are generated, and are trained on and scored like the rest"),
    ):
        notes += [f"{count} clips {what}."] if count else []
    return notes


def _score(records: Records, fold: np.ndarray, tokens: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """The metrics and the predicted poses, from out-of-fold tokens (variants, N, T, 9)."""
    true, camera = records["poses"], (records["intrinsics"], records["size"])
    predicted, *blind = (np.asarray(decode(x, true[:, 0], *camera)) for x in tokens)
    if not (np.abs([predicted, *blind]) < 1e6).all():
        raise InputError("training diverged; try a lower train.rate, with another --out")
    scorer = Scorer(true, records["group"], records["symmetry_axis"])
    others = {"static": baselines.static(true), "mean": baselines.fold_mean(true, fold)}
    others.update(zip([_BLIND], blind, strict=False))
    metrics = scorer.summary(predicted) | {"baselines": {name: scorer.summary(x) for name, x in others.items()}}
    if (anchored := np.isfinite(records["anchor"]).all(1)).any():
        first = anchor_pose(records["anchor"], records["intrinsics"])
        metrics["mask_anchor"] = scorer.summary(np.asarray(decode(tokens[0], first, *camera)), anchored)
    return metrics | {"clips_not_exported": records.failed, "notes": _notes(records, fold)}, predicted


def fit_folds(records: Records, fold: np.ndarray, config: ConfigDict, out: Path) -> Fit:
    """Trains a Reader without each fold, and predicts that fold's clips."""
    variants = {"reader": True} | ({_BLIND: False} if config.crossval.instruction_only else {})
    return Fitting(records, fold != np.arange(fold.max() + 1)[:, None], variants, config).run(out)


def cross_validate(records: Records, config: ConfigDict, out: Path) -> dict[str, Any]:
    """Writes metrics.json, predictions.npz, folds.json and report.html in `out`, and returns the metrics."""
    folds, seed = config.crossval.folds, config.crossval.seed
    fold = assign_folds(records["group"], folds, seed)
    with run_folder(out, "crossval", records, config, [METRICS_FILE, REPORT_FILE, PREDICTIONS, _FOLDS]):
        maps = {key: dict(zip(records[name].tolist(), fold.tolist(), strict=True)) for key, name in _MAPS.items()}
        on_first(lambda: write_json(out / _FOLDS, {"folds": folds, "seed": seed, **maps}))
        result = fit_folds(records, fold, config, out)
        with on_host():
            metrics, predicted = _score(records, fold, result.held_out_tokens)
        metrics["resumed_at_step"] = result.trained.resumed_at_step

        def example(row: int) -> Example:
            record = records.record(row)
            thumbnail = bytes(record.get("thumbnail", b""))
            return Example(record["id"], record["instruction"], thumbnail, record["intrinsics"], record["size"])

        def write() -> None:
            save_predictions(out / PREDICTIONS, records["id"], predicted)
            losses = result.trained.losses.reshape(-1, folds, config.train.steps).transpose(2, 0, 1)
            settings = full_config(config, records)
            write_results(out, "Reader", metrics, predicted, records["poses"], example, losses, settings)

        with on_host():
            on_first(write)
    return metrics
