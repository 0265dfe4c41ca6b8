"""Scoring anyone's predictions against clips."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data import images
from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.files import STAMP, read_json
from dreamtraj_jax.data.folds import assign_folds
from dreamtraj_jax.data.predictions import load_predictions
from dreamtraj_jax.evaluation import baselines
from dreamtraj_jax.evaluation.report import METRICS_FILE, Example, write_results
from dreamtraj_jax.evaluation.summary import Scorer

_FOLDS = 5


def evaluate(clips_path: Path, predictions_path: Path, out: Path) -> dict[str, Any]:
    """Writes metrics.json and report.html in `out`, and returns the metrics."""
    if (out / STAMP).exists() and read_json(out / STAMP).get("kind") == "crossval":
        raise InputError(f"{out} holds a cross-validation, whose metrics would be lost; choose another --out")
    if (out / METRICS_FILE).exists():
        with about(f"{out} holds a {METRICS_FILE} of another program's, which would be lost"):
            read_json(out / METRICS_FILE)
    clips = load_clips(clips_path, required=["poses"], optional_files=["image", "mask", "depth"])
    predicted, extra = load_predictions(predictions_path, [clip.id for clip in clips])
    true, groups = np.array([clip.poses for clip in clips]), [clip.group for clip in clips]
    axes = np.array([np.zeros(3) if clip.symmetry_axis is None else clip.symmetry_axis for clip in clips])

    scorer = Scorer(true, groups, axes)
    metrics = scorer.summary(predicted)
    metrics["baselines"] = {"static": scorer.summary(baselines.static(true))}
    if metrics["groups"] >= _FOLDS:
        metrics["baselines"]["mean"] = scorer.summary(baselines.fold_mean(true, assign_folds(groups, _FOLDS, seed=0)))
    metrics["notes"] = ["Each prediction is taken relative to its own first pose."]
    if extra:
        metrics["notes"].append(f"{extra} predictions belong to none of these clips and are not scored.")

    def example(row: int) -> Example:
        clip = clips[row]
        if clip.image is None or clip.intrinsics is None:
            return Example(clip.id, clip.instruction)
        try:
            image = images.load_image(clip.image)
        except InputError as error:  # The scores need no image.
            return Example(clip.id, clip.instruction, note=f"No frame: {error}")
        return Example(clip.id, clip.instruction, images.thumbnail(image), clip.intrinsics, np.array(image.size))

    write_results(out, "Predictions", metrics, predicted, true, example)
    return metrics
