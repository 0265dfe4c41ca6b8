"""Grouped cross-validation: every clip is predicted by a Reader that never saw its group."""

from __future__ import annotations

import collections
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data.caveats import GESTURES, maskless, pocket_caveat
from dreamtraj_jax.data.dataset import Records
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import digest
from dreamtraj_jax.data.folds import FOLDS, assign_folds, read_folds, write_folds
from dreamtraj_jax.data.predictions import PREDICTIONS, save_predictions
from dreamtraj_jax.data.taps import reads_gestures
from dreamtraj_jax.evaluation import baselines
from dreamtraj_jax.evaluation.report import METRICS_FILE, REPORT_FILE, Example, write_results
from dreamtraj_jax.evaluation.results import ERRORS, LABELS, Results, score_all, scored_clips
from dreamtraj_jax.evaluation.summary import Scorer
from dreamtraj_jax.evaluation.table import TABLES
from dreamtraj_jax.geometry.tokens import anchor_pose, decode
from dreamtraj_jax.learning.compiler import on_host
from dreamtraj_jax.learning.processes import on_first, together
from dreamtraj_jax.reader.fitting import Fit, Fitting
from dreamtraj_jax.reader.run_folder import full_config, run_folder

_BLIND = "instruction_only"
_SEEN = "a probe chose the taps on them, or the backbone learnt from them"
_OUTPUTS = (METRICS_FILE, REPORT_FILE, PREDICTIONS, FOLDS, ERRORS, TABLES)


def _notes(records: Records, fold: np.ndarray) -> list[str]:
    """What a reader of the numbers must know."""
    notes = [
        "Predicted pixel shifts and depth ratios become metres from each object's true first position and the true"
        " intrinsics. The Reader sees neither."
    ]
    notes += [*records.notes, *[GESTURES] * (pointed := reads_gestures(records.settings["export"]))]
    notes += pocket_caveat(records.settings["export"]["weights"], records["source"])
    folds_of_frame = collections.Counter(frame for frame, _ in set(zip(records["frame"], fold, strict=True)))
    repeated = sum(folds_of_frame[frame] > 1 for frame in records["frame"])
    for count, what in (
        (repeated, "have a first frame that is also in another fold, which flatters the scores; give them one group"),
        (records.failed, "failed to export and are not scored"),
        (records.unlabelled, "have no poses and are not scored"),
        (
            (~records["has_mask"]).sum(),
            f"have no mask, so {maskless(records.settings['grounding'].get('detector', ''), pointed)}",
        ),
    ):
        notes += [f"{count} clips {what}."] if count else []
    return notes


def _score(records: Records, fold: np.ndarray, draws: np.ndarray) -> tuple[Results, dict[str, Any]]:
    """The results, and the arrays of predictions.npz, from out-of-fold tokens (variants, N, K, T, 9)."""
    true, camera = records["poses"], (records["intrinsics"], records["size"])
    tokens = draws.mean(2)
    predicted, *blind = (np.asarray(decode(x, true[:, 0], *camera)) for x in tokens)
    if not (np.abs([predicted, *blind]) < 1e6).all():
        raise InputError("training diverged; try a lower train.rate, with another --out")
    several = draws.shape[2] > 1
    samples = np.asarray(decode(draws[0], true[:, :1], *(x[:, None] for x in camera))) if several else None
    scorer = Scorer(true, records["group"], records["symmetry_axis"])
    others = {
        "static": baselines.static(true),
        "mean": baselines.fold_mean(true, np.unique(fold, return_inverse=True)[1]),
    }
    others.update(zip([_BLIND], blind, strict=False))
    results = score_all(scorer, {name: records[name] for name in LABELS}, fold, predicted, samples, others)
    if (anchored := np.isfinite(records["anchor"]).all(1)).any():
        first = np.where(anchored[:, None, None], anchor_pose(records["anchor"], records["intrinsics"]), true[:, 0])
        results.metrics["mask_anchor"] = scorer.summary(np.asarray(decode(tokens[0], first, *camera)), anchored)
    return results, {"poses": predicted, "samples": samples}


def fit_folds(records: Records, fold: np.ndarray, config: ConfigDict, out: Path) -> Fit:
    """Trains a Reader without each fold, and predicts that fold's clips."""
    variants = {"reader": True} | ({_BLIND: False} if config.crossval.instruction_only else {})
    return Fitting(records, fold != np.arange(fold.max() + 1)[:, None], variants, config).run(out)


def _folds(records: Records, config: ConfigDict, given: Path | None) -> np.ndarray:
    """Dealt by the recorded clips alone, so that adding generated ones moves no clip to another fold."""
    if given:
        return together(lambda: read_folds(given, records["id"], records["group"]))
    fold, settings = np.empty(len(records), int), config.crossval
    recorded = np.isin(records["group"], records["group"][~records["generated"] | records["generated"].all()])
    fold[recorded] = assign_folds(records["group"][recorded], settings.folds, settings.seed)
    fold[~recorded] = np.unique(records["group"][~recorded], return_inverse=True)[1] % settings.folds
    return fold


def cross_validate(records: Records, config: ConfigDict, out: Path, folds: Path | None = None) -> dict[str, Any]:
    """Writes the `_OUTPUTS` in `out`, and returns the metrics. `folds` is a map to use in place of dealing them."""
    records = records.only(~records["generated"] | config.train.generated)
    fold, (scored, notes) = (
        _folds(records, config, folds),
        scored_clips(records["generated"], config.crossval.score_generated),
    )
    if (chose := scored & np.isin(records["group"], config.crossval.chosen_on)).any():
        scored = scored & ~chose
        notes.append(f"{chose.sum()} clips are trained on but not scored, since {_SEEN}.")
    if len(np.unique(fold[scored])) < 2:
        raise InputError(f"fewer than two folds have clips to score; the rest are generated, or {_SEEN}")
    with run_folder(out, "crossval", records, config, _OUTPUTS, folds=digest(fold.astype(np.int64))):
        seed = None if folds else config.crossval.seed
        on_first(lambda: write_folds(out / FOLDS, records["id"], records["group"], fold, seed))
        fit, counted = fit_folds(records, fold, config, out), records.only(scored)
        with on_host():
            results, predictions = _score(counted, fold[scored], fit.held_out_draws[:, scored])
        results.metrics["notes"] += [*_notes(records, fold), *notes]
        results.metrics.update(clips_not_exported=records.failed, resumed_at_step=fit.trained.resumed_at_step)

        def example(row: int) -> Example:
            record = counted.record(row)
            thumbnail = bytes(record.get("thumbnail", b""))
            return Example(record["id"], record["instruction"], thumbnail, record["intrinsics"], record["size"])

        def write() -> None:
            pointed = reads_gestures(records.settings["export"])
            save_predictions(out / PREDICTIONS, counted["id"], **predictions, gestures=pointed or None)
            losses = fit.trained.losses.reshape(-1, fold.max() + 1, config.train.steps).transpose(2, 0, 1)
            settings = full_config(config, records)
            write_results(out, "Reader", results, predictions["poses"], counted["poses"], example, losses, settings)

        with on_host():
            on_first(write)
    return results.metrics
