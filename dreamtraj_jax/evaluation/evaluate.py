"""Scoring anyone's predictions against clips."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dreamtraj_jax.data import images
from dreamtraj_jax.data.caveats import GESTURES
from dreamtraj_jax.data.clips import Clip, load_clips
from dreamtraj_jax.data.errors import InputError, about, some
from dreamtraj_jax.data.files import STAMP, read_json
from dreamtraj_jax.data.folds import assign_folds, read_folds
from dreamtraj_jax.data.poses import TOKENS, load_track
from dreamtraj_jax.data.predictions import Forecasts, load_forecasts
from dreamtraj_jax.evaluation import baselines
from dreamtraj_jax.evaluation.protocols import DEFAULT, Protocol, at_phases, at_times, get_protocol
from dreamtraj_jax.evaluation.report import METRICS_FILE, Example, write_results
from dreamtraj_jax.evaluation.results import ERRORS, LABELS, score_all, scored_clips
from dreamtraj_jax.evaluation.summary import Scorer
from dreamtraj_jax.evaluation.table import TABLES

_FOLDS, _DEPTH_CELLS = 5, 8
_TRAINED_ON = (
    "are of groups whose names the model was trained on, so THESE ARE NOT HELD-OUT SCORES, though the baselines' are."
    " Use crossval, or other groups."
)


def _check_folder(out: Path) -> None:
    if (out / STAMP).exists() and read_json(out / STAMP).get("kind") == "crossval":
        raise InputError(f"{out} holds a cross-validation, whose metrics would be lost; choose another --out")
    if (out / METRICS_FILE).exists():
        with about(f"{out} holds a {METRICS_FILE} of another program's, which would be lost"):
            read_json(out / METRICS_FILE)
    elif (out / TABLES).exists() and not (out / ERRORS).exists():
        raise InputError(f"{out} already holds {TABLES}, whose files could be lost; choose another --out")


def _truth(clip: Clip, protocol: Protocol) -> np.ndarray:
    """From all of a clip's poses, not only its 13."""
    assert clip.poses is not None and clip.footage.track is not None
    if protocol.step_s is None and protocol.count == TOKENS:
        return clip.poses
    return at_phases(load_track(clip.footage.track, not clip.world_frame), protocol.phases(clip.duration_s))


def _at_protocol(found: Forecasts, clips: Sequence[Clip], protocol: Protocol) -> np.ndarray:
    """The best estimate and then any samples, at the protocol's moments: (N, 1 + K, T, 4, 4)."""
    if found.times_s is None and protocol.step_s is None and found.tracks.shape[2] == protocol.count:
        return found.tracks
    if protocol.context and found.times_s is None and found.tracks.shape[2] == protocol.steps and not found.versioned:
        raise InputError(f"{protocol.steps} poses could be this protocol's steps or the whole clip; give their times_s")
    timed = np.empty((*found.tracks.shape[:2], protocol.count, 4, 4))
    for row, (clip, tracks) in enumerate(zip(clips, found.tracks, strict=True)):
        assert clip.poses is not None
        with about(f"clip {clip.id!r}"):
            if found.times_s is None:
                phases = protocol.phases(clip.duration_s if found.duration_s is None else found.duration_s[row])
                timed[row] = [at_phases(track, phases) for track in tracks]
            elif clip.duration_s is None:
                raise InputError("times_s can be matched only to clips that have a duration_s")
            else:
                wanted = protocol.phases(clip.duration_s) * clip.duration_s
                timed[row] = [
                    at_times(track, found.times_s[row], wanted, clip.poses[0], protocol.context) for track in tracks
                ]
    return timed


def _depth_cells(clip: Clip) -> np.ndarray:
    assert clip.depth is not None
    with about(f"clip {clip.id!r}: depth"):
        depth = images.load_depth(clip.depth, None, clip.depth_scale).astype("f")
    filled = np.nan_to_num(depth, nan=np.nanmedian(depth) if np.isfinite(depth).any() else 1)
    return np.asarray(Image.fromarray(np.log(filled)).resize((_DEPTH_CELLS,) * 2, Image.Resampling.BOX)).ravel()


def _baselines(
    clips: Sequence[Clip], true: np.ndarray, fold: np.ndarray, protocol: Protocol
) -> tuple[dict[str, np.ndarray], list[str]]:
    found, known = {"static": baselines.static(true)}, protocol.context
    if known:
        found["constant_velocity_true_context"] = baselines.constant_velocity(true, known)
    if fold.min() == fold.max():
        return found, []
    fold, words = np.unique(fold, return_inverse=True)[1], baselines.word_features([c.instruction for c in clips])
    found["mean"] = baselines.fold_mean(true, fold)
    if words.any():
        found["nearest_instruction"] = baselines.nearest(true, fold, words)
    if protocol.privileges == "context":
        context = baselines.motion_features(true[:, :known])
        found["nearest_true_context"] = baselines.nearest(true, fold, context, known)
        numbers = np.hstack([context, true[:, 0, :3].reshape(len(true), -1)])
        found["ridge_true_context"] = baselines.ridge(true, fold, numbers, words, known)
    elif protocol.privileges == "depth":
        if lacking := sum(not (clip.depth and clip.depth.exists()) for clip in clips):
            return found, [f"{lacking} clips have no depth map, so there is no baseline with depth."]
        numbers = np.hstack([list(map(_depth_cells, clips)), true[:, 0, :3].reshape(len(true), -1)])
        found["ridge_true_depth_and_first_pose"] = baselines.ridge(true, fold, numbers, words)
    return found, []


def _example(clip: Clip) -> Example:
    if clip.image is None or clip.intrinsics is None or clip.world_frame:
        return Example(clip.id, clip.instruction)
    try:
        image = images.load_image(clip.image)
    except InputError as error:  # The scores need no image.
        return Example(clip.id, clip.instruction, note=f"No frame: {error}")
    return Example(clip.id, clip.instruction, images.thumbnail(image), clip.intrinsics, np.array(image.size))


def _timing_notes(found: Forecasts, clips: Sequence[Clip], protocol: Protocol) -> list[str]:
    if found.times_s is not None and found.times_s[:, 0].max() > 0:
        return ["Predictions that begin after time 0 are taken as absolute poses in the first frame's camera."]
    notes = ["Each prediction is taken relative to its own first pose."]
    if protocol.step_s and found.times_s is None and found.duration_s is None:
        notes.append("The predictions have no duration_s, so each is stretched over its clip's true duration.")
    if protocol.step_s and found.times_s is None and found.duration_s is not None:
        count = sum(not protocol.fits(seconds) for seconds in found.duration_s)
        notes += [f"{count} predictions end before the protocol does, and hold their last pose."] * bool(count)
    if not protocol.step_s and found.duration_s is not None:
        true = np.array([clip.duration_s for clip in clips], float)
        if count := (np.abs(found.duration_s / true - 1) > 0.01).sum():
            notes.append(f"{count} predictions differ from their clips in duration_s, which this protocol ignores.")
    return notes


def evaluate(
    clips_path: Path,
    predictions_path: Path,
    out: Path,
    protocol_name: str = DEFAULT,
    folds: Path | None = None,
    step_s: float | None = None,
    score_generated: bool = False,
) -> dict[str, Any]:
    """Writes metrics.json, report.html and the tables in `out`, and returns the metrics."""
    protocol = get_protocol(protocol_name, step_s)
    _check_folder(out)
    listed = load_clips(clips_path, required=["poses"], optional_files=["image", "mask", "depth"])
    ids, groups = (np.array([getattr(clip, name) for clip in listed]) for name in ("id", "group"))
    several = len(set(groups)) >= _FOLDS
    fold = read_folds(folds, ids, groups) if folds else assign_folds(groups, _FOLDS if several else 1, seed=0)
    scored, notes = scored_clips(np.array([clip.generated for clip in listed]), score_generated)
    if protocol.step_s and (untimed := [clip.id for clip in listed if clip.duration_s is None]):
        raise InputError(f"clip {some(untimed)}: duration_s missing; the {protocol_name} protocol counts seconds")
    fits = np.array([protocol.fits(clip.duration_s) for clip in listed])
    if short := int((scored & ~fits).sum()):
        notes.append(f"{short} clips end before the protocol's last pose, and are not scored.")
    clips = [clip for clip, kept in zip(listed, scored & fits, strict=True) if kept]
    if not clips:
        raise InputError(f"every clip ends too soon for the {protocol_name} protocol: {protocol.describe()}")

    in_camera, lengths = (
        np.array([not clip.world_frame for clip in clips]),
        {TOKENS} if protocol.step_s else {TOKENS, protocol.count},
    )
    found = load_forecasts(predictions_path, [clip.id for clip in clips], lengths, in_camera)
    with about(predictions_path):
        tracks = _at_protocol(found, clips, protocol)
    true, labels = (
        np.array([_truth(clip, protocol) for clip in clips]),
        {n: np.array([getattr(c, n) for c in clips]) for n in LABELS},
    )
    axes = np.array([np.zeros(3) if clip.symmetry_axis is None else clip.symmetry_axis for clip in clips])
    scorer = Scorer(true, labels["group"], axes, protocol.context, in_camera)
    others, more = _baselines(clips, true, fold := fold[scored & fits], protocol)
    results = score_all(scorer, labels, fold, tracks[:, 0], tracks[:, 1:] if tracks.shape[1] > 1 else None, others)
    if extra := len(set(found.ids) - set(ids.tolist())):
        more.append(f"{extra} predictions belong to none of these clips and are not scored.")
    results.metrics["protocol"] = {
        "name": protocol_name,
        **{k: v for k, v in vars(protocol).items() if k != "privileges"},
    }
    results.metrics.update(clips_too_short=short, clips_trained_on=found.trained_on)
    if found.trained_on:
        results.metrics["notes"].insert(0, f"{found.trained_on} clips {_TRAINED_ON}")
    described = [protocol.describe()] * (protocol_name != DEFAULT) + [GESTURES] * found.gestures
    results.metrics["notes"] += [*described, *_timing_notes(found, clips, protocol), *notes, *more, *found.notes]
    write_results(out, "Predictions", results, tracks[:, 0], true, lambda row: _example(clips[row]))
    return results.metrics
