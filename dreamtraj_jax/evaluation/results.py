"""What `crossval` and `evaluate` both make of predictions: the metrics, each clip's errors, and the tables."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data.caveats import source_caveats
from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.files import FORMAT_VERSION, check_version, on_disk, replacing
from dreamtraj_jax.data.intervals import resampled_medians
from dreamtraj_jax.data.phrases import UNKNOWN, object_and_verb
from dreamtraj_jax.data.tables import write_csv
from dreamtraj_jax.evaluation.summary import Scorer, breakdown, summarise
from dreamtraj_jax.evaluation.table import TABLES, write_tables

ERRORS = "errors.npz"
COMPARED = ("ade_cm", "fde_cm", "rot_deg")  # Between the runs of a sweep.
LABELS = ("id", "group", "instruction", "object", "verb", "source")


def scored_clips(generated: np.ndarray, score_generated: bool) -> tuple[np.ndarray, list[str]]:
    """Which clips count, and a note. A generated clip's poses are the video model's own guess, and no truth."""
    if generated.all() and not score_generated:
        raise InputError("every clip is generated, and those are scored only with score_generated")
    what = "scored like the rest, against poses that are a model's guess" if score_generated else "not scored"
    return ~generated | score_generated, [f"{generated.sum()} clips are generated, and are {what}."] * bool(
        generated.any()
    )


def with_resamples(clips: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Adds the bootstrap's medians. They are stored, since each job of a sweep compares all the runs before it."""
    return {**clips, **{f"resampled_{name}": resampled_medians(clips[name], clips["group"]) for name in COMPARED}}


@dataclasses.dataclass(frozen=True)
class Results:
    metrics: dict[str, Any]
    clips: dict[str, np.ndarray]  # Each clip's id, group, fold and errors.

    def write(self, out: Path, name: str) -> None:
        write_tables(out, name, self.metrics)
        write_csv(
            out / TABLES / "clips.csv", [self.clips, *zip(*(x.tolist() for x in self.clips.values()), strict=True)]
        )
        with replacing(out / ERRORS) as partial:
            np.savez(partial, format_version=FORMAT_VERSION, **with_resamples(self.clips))


def load_errors(run: Path) -> dict[str, np.ndarray]:
    with reading(run / ERRORS, "a run's errors"), on_disk(run / ERRORS) as local, np.load(local) as archive:
        check_version(archive["format_version"], run / ERRORS)
        return dict(archive)


def score_all(
    scorer: Scorer,
    labels: Mapping[str, np.ndarray],
    fold: np.ndarray,
    predicted: np.ndarray,
    samples: np.ndarray | None,
    baselines: Mapping[str, np.ndarray],
) -> Results:
    """`labels` has the `LABELS` of each clip."""
    errors = scorer.errors(predicted, samples)
    objects, verbs = zip(
        *map(object_and_verb, *(labels[key] for key in ("instruction", "object", "verb"))), strict=True
    )
    kinds = {"source": [source or UNKNOWN for source in labels["source"]], "object": objects, "verb": verbs}
    metrics = summarise(errors, scorer.groups) | ({} if samples is None else {"samples": samples.shape[1]})
    metrics["baselines"] = {name: scorer.summary(poses) for name, poses in baselines.items()}
    metrics["breakdowns"] = {by: breakdown(errors, own) for by, own in kinds.items()}
    metrics["notes"] = source_caveats(kinds["source"])
    if samples is not None:
        metrics["notes"].append("Best of K picks each clip's sample by the truth, so it is no predictor's own score.")
    return Results(metrics, {"id": labels["id"], "group": labels["group"], "fold": fold, **errors})
