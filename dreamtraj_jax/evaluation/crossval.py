"""Grouped cross-validation: every clip is predicted by a Reader that never saw its group."""

from __future__ import annotations

import collections
import operator
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data.caveats import pocket_caveat
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import write_json
from dreamtraj_jax.data.folds import assign_folds
from dreamtraj_jax.data.predictions import save_predictions
from dreamtraj_jax.data.records import Records
from dreamtraj_jax.evaluation import baselines
from dreamtraj_jax.evaluation.report import METRICS_FILE, REPORT_FILE, Example, write_results
from dreamtraj_jax.evaluation.summary import Scorer
from dreamtraj_jax.geometry.tokens import anchor_pose, decode
from dreamtraj_jax.reader.fitting import Fit, fit, run_folder
from dreamtraj_jax.reader.loop import Trained

_PREDICTIONS, _FOLDS = "predictions.npz", "folds.json"
_SAMPLING_BATCH = 256


def _held_out_tokens(
    result: Fit, ids: np.ndarray, fold: np.ndarray, variant: int, sees_image: bool, config: ConfigDict
) -> np.ndarray:
    folds, parameters = jax.device_get((result.folds, result.trained.parameters))
    names = np.array([zlib.crc32(name.encode()) for name in ids], np.uint32)
    tokens = np.empty_like(folds.tokens[0])
    size = min(np.bincount(fold).max(), _SAMPLING_BATCH)
    for index in range(len(folds.size)):
        own, held_out = jax.tree.map(operator.itemgetter(index), folds), np.flatnonzero(fold == index)
        weights = jax.device_put({name: x[variant, index] for name, x in parameters.items()})
        for start in range(0, len(held_out), size):
            rows = np.resize(held_out[start : start + size], size)  # One shape, so one compilation.
            context = own.context[rows] * sees_image
            drawn = result.network.sample(weights, context, own.text[rows], names[rows], **config.sample)
            tokens[rows] = own.normaliser.to_raw(drawn)
    return tokens


def out_of_fold_tokens(
    records: Records, fold: np.ndarray, sees_image: tuple[bool, ...], config: ConfigDict, out: Path
) -> tuple[list[np.ndarray], Trained]:
    """For each variant, every clip's tokens (N, T, 9) from the Reader that was trained without the clip's fold."""
    result = fit(records, fold != np.arange(fold.max() + 1)[:, None], sees_image, config, out)
    tokens = [_held_out_tokens(result, records["id"], fold, *variant, config) for variant in enumerate(sees_image)]
    return tokens, result.trained


def _notes(records: Records, fold: np.ndarray) -> list[str]:
    """What a reader of the numbers must know."""
    notes = [
        "Predicted pixel shifts and depth ratios become metres from each object's true first position and the true"
        " intrinsics. The Reader sees neither."
    ]
    notes += pocket_caveat(records.settings["export"]["weights"], records["source"])
    folds_of_frame = collections.Counter(frame for frame, _ in set(zip(records["thumbnail"], fold, strict=True)))
    repeated = sum(folds_of_frame[frame] > 1 for frame in records["thumbnail"])
    for count, what in (
        (repeated, "have a first frame that is also in another fold, which flatters the scores; give them one group"),
        (records.failed, "failed to export and are not scored"),
        (records.unlabelled, "have no poses and are not scored"),
        ((~records["has_mask"]).sum(), "have no mask, so the whole frame stood for the object"),
        (records["generated"].sum(), "are generated, and are trained on and scored like the rest"),
    ):
        notes += [f"{count} clips {what}."] if count else []
    return notes


def cross_validate(records: Records, config: ConfigDict, out: Path) -> dict[str, Any]:
    """Writes metrics.json, predictions.npz, folds.json and report.html in `out`, and returns the metrics."""
    ids, groups, true = records["id"], records["group"], records["poses"]
    camera = records["intrinsics"], records["size"]
    fold = assign_folds(groups, config.crossval.folds, config.crossval.seed)
    with run_folder(out, "crossval", records, config, [METRICS_FILE, REPORT_FILE, _PREDICTIONS, _FOLDS]):
        by_name = {"groups": groups.tolist(), "clips": ids.tolist()}
        fold_maps = {key: dict(zip(names, fold.tolist(), strict=True)) for key, names in by_name.items()}
        write_json(out / _FOLDS, {"folds": config.crossval.folds, "seed": config.crossval.seed, **fold_maps})

        (tokens, blind_tokens), trained = out_of_fold_tokens(records, fold, (True, False), config, out)
        predicted, blind = (np.asarray(decode(x, true[:, 0], *camera)) for x in (tokens, blind_tokens))
        if not (np.abs([predicted, blind]) < 1e6).all():
            raise InputError("training diverged; try a lower train.rate, with another --out")

        scorer = Scorer(true, groups, records["symmetry_axis"])
        metrics = scorer.summary(predicted) | {"resumed_at_step": trained.resumed_at_step}
        metrics["baselines"] = {
            "static": scorer.summary(baselines.static(true)),
            "mean": scorer.summary(baselines.fold_mean(true, fold)),
            "instruction_only": scorer.summary(blind),
        }
        if (anchored := np.isfinite(records["anchor"]).all(1)).any():
            first = anchor_pose(records["anchor"], records["intrinsics"])
            metrics["mask_anchor"] = scorer.summary(np.asarray(decode(tokens, first, *camera)), anchored)
        metrics |= {"clips_not_exported": records.failed, "notes": _notes(records, fold)}

        def example(row: int) -> Example:
            shown = (records[name][row] for name in ("id", "instruction", "thumbnail", "intrinsics", "size"))
            return Example(*shown)

        save_predictions(out / _PREDICTIONS, ids, predicted)
        settings = config.to_dict() | {"export": records.settings["export"]}
        write_results(out, "Reader", metrics, predicted, true, example, trained.losses, settings)
    return metrics
