"""`dreamtraj cascade`: generating a video and tracking it, as a predictor to set beside the readout."""

from __future__ import annotations

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data import images
from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.errors import InputError, some
from dreamtraj_jax.data.files import exclusive
from dreamtraj_jax.data.poses import TOKENS, resample, rigid, to_points
from dreamtraj_jax.data.predictions import PREDICTIONS, save_predictions
from dreamtraj_jax.data.tables import write_csv
from dreamtraj_jax.data.takes import INTRINSICS
from dreamtraj_jax.data.taps import reads_gestures
from feature_export.cascade.extraction import extract
from feature_export.cascade.futures import Futures, Start
from feature_export.cascade.jobs import Job, begin, work_through
from feature_export.pretrained import groups_learnt

LOST = "lost.csv"


@dataclasses.dataclass(frozen=True)
class Outcome:
    clips: int
    lost: dict[str, str]
    failures: dict[str, str]


def _forecast(futures: Futures, _: Job, start: Start, video: np.ndarray) -> dict[str, Any]:
    """Nothing is screened. Where tracking fails the forecast is no motion, so that hard clips still count."""
    future = futures.observe(start, video)
    try:
        return {"poses": resample(extract(start, future).poses()).tolist()}
    except InputError as error:
        depth = np.nan_to_num(images.depth_under(start.mask, start.depth), nan=1)
        place = to_points(images.mask_centroid(start.mask), depth, start.intrinsics)
        return {"poses": [rigid(np.eye(3), place).tolist()] * TOKENS, "reason": str(error)}


def predict(clips_path: Path, out: Path, config: ConfigDict, seeds: int) -> Outcome:
    """The first seed gives `poses`, and all of them `samples`."""
    clips = load_clips(clips_path, ["instruction", "image", *INTRINSICS])
    clips = [dataclasses.replace(clip, poses=None) for clip in clips if not clip.generated]
    learnt = groups_learnt(config.export)
    if seen := [clip.id for clip in clips if clip.group in learnt]:
        raise InputError(f"clip {some(seen)}: the backbone learnt from its group, so a score would be flattered")
    jobs = {clip.id: [Job(clip, config.export.seed + index, out) for index in range(seeds)] for clip in clips}
    futures = begin(out, "cascade", config, [PREDICTIONS, LOST])
    with exclusive(out):
        (out / PREDICTIONS).unlink(missing_ok=True)
        due = [job for own in jobs.values() for job in own]
        failures = work_through(due, futures, functools.partial(_forecast, futures))
        outcomes = {job.id: job.outcome() or {} for job in due}
        done = {name: [outcomes[job.id]["poses"] for job in own] for name, own in jobs.items() if name not in failures}
        lost = {name: outcome["reason"] for name, outcome in outcomes.items() if "reason" in outcome}
        write_csv(out / LOST, [("id", "reason"), *lost.items()])
        if done:
            samples = np.array(list(done.values()))
            more = {"samples": samples if seeds > 1 else None, "gestures": reads_gestures(config.export) or None}
            save_predictions(out / PREDICTIONS, list(done), samples[:, 0], **more)
    return Outcome(len(done), lost, failures)
