"""A plan for each clip, saved as it comes, and the scores of those whose clips have a true video."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from dreamtraj_jax.data import images
from dreamtraj_jax.data.caveats import GESTURES, pocket_caveat
from dreamtraj_jax.data.clips import Clip, clip_digest, require_gestures
from dreamtraj_jax.data.errors import about, noting, together_or_alone
from dreamtraj_jax.data.files import claim, exclusive, safe_name, write_json
from dreamtraj_jax.data.footage import Film
from dreamtraj_jax.data.intervals import interval, rates, resampled_means
from dreamtraj_jax.data.tables import write_csv
from dreamtraj_jax.data.videos import read_video, resized, write_video
from feature_export.backbone import Query
from feature_export.cascade.futures import LONGEST_SIDE
from feature_export.cascade.masks import Follow, follower
from feature_export.plans.likeness import Perceptual, pixel_scores
from feature_export.plans.outcome import outcome
from feature_export.queries import bare_query
from feature_export.wan.backbone import AT_A_TIME
from feature_export.wan.sampler import FRAMES

METRICS, SCORES, PLANS = "metrics.json", "scores.csv", "plans"
_COLUMNS = ("psnr", "ssim", "reached", "others_stay", "success")


@dataclasses.dataclass(frozen=True)
class Planned:
    metrics: dict[str, Any]
    failures: dict[str, str]


def _score(clip: Clip, path: Path, stride: int, follow: Callable[[], Follow], perceptual: Perceptual | None) -> Any:
    plan = np.array(list(read_video(path, range(FRAMES))))
    with about("video"):
        film = Film(clip)
        true = resized(film.evenly(FRAMES), plan.shape[2:0:-1])
    scores: dict[str, Any] = pixel_scores(plan, true)
    if clip.mask:
        with about("mask"):
            mask = images.load_mask(clip.mask, None)
        size = images.fitted(mask.shape[::-1], min(max(mask.shape), LONGEST_SIDE))
        if (mask := resized([255 * mask.astype(np.uint8)], size)[0] > 127).any():
            scores |= outcome(resized(plan[::stride], size), resized(true[::stride], size), mask, follow()) or {}
    if perceptual:
        perceptual.add(plan, true)
    return scores


def _summary(scores: Mapping[str, Mapping[str, Any]], groups: Mapping[str, str]) -> dict[str, Any]:
    """Means over clips, with intervals over groups where some clips share one, and else Wilson's for the rates."""
    metrics: dict[str, Any] = {"intervals": {}}
    for name in _COLUMNS:
        if own := {clip: found[name] for clip, found in scores.items() if name in found}:
            values, owners = np.array(list(own.values())), np.array([groups[clip] for clip in own])
            if values.dtype == bool and len(set(owners)) == len(owners):
                bounds = rates({name: values.tolist()})["intervals"][name]
            else:
                bounds = interval(resampled_means(values.astype(float), owners)) if len(set(owners)) > 1 else None
            metrics[name], metrics["intervals"][name] = float(values.mean()), bounds
    return metrics | {"clips": len(scores), "clips_with_outcome": sum("success" in own for own in scores.values())}


def plan_clips(
    clips: Sequence[Clip],
    out: Path,
    generate: Callable[[Sequence[Query]], list[np.ndarray]],
    config: ConfigDict,
    settings: Mapping[str, Any],
    perceptual: bool = False,
) -> Planned:
    """The plans are lossless, and their names hold a digest of the clip, so an edited clip gets a new one."""
    if gestures := bool(config.export.gestures):
        require_gestures(clips)
    models, failures, scores = Perceptual() if perceptual else None, dict[str, str](), {}
    claim(out, "plans", settings, [METRICS, SCORES, PLANS])
    paths = {clip.id: out / PLANS / f"{safe_name(clip.id)}-{clip_digest(clip)[:8]}.mp4" for clip in clips}
    follow = functools.cache(lambda: follower(config.cascade.segmenter))
    with exclusive(out), tqdm(desc="plan", total=len(clips), unit="clip", mininterval=2) as progress:
        (out / METRICS).unlink(missing_ok=True)
        for start in range(0, len(clips), AT_A_TIME):
            some, queries = clips[start : start + AT_A_TIME], {}
            for clip in (clip for clip in some if not paths[clip.id].exists()):
                with noting(failures, clip.id):
                    queries[clip.id] = bare_query(clip, gestures)
            for name, video in zip(queries, together_or_alone(generate, list(queries.values())), strict=True):
                with noting(failures, name):
                    write_video(paths[name], video(), config.cascade.fps, lossless=True)
            for clip in (
                clip for clip in some if clip.footage.video and not clip.generated and clip.id not in failures
            ):
                with noting(failures, clip.id):
                    scores[clip.id] = _score(clip, paths[clip.id], config.cascade.frame_stride, follow, models)
            progress.update(len(some))
        rows = [
            (name, f"{PLANS}/{path.name}", *map(scores.get(name, {}).get, _COLUMNS))
            for name, path in paths.items()
            if name not in failures
        ]
        write_csv(out / SCORES, [("id", "plan", *_COLUMNS), *rows])
        notes = [GESTURES] * gestures + pocket_caveat(config.export.weights, (clip.source for clip in clips))
        metrics = _summary(scores, {clip.id: clip.group for clip in clips}) | (models.scores() if models else {})
        write_json(out / METRICS, metrics := metrics | {"clips_failed": len(failures), "notes": notes})
    return Planned(metrics, failures)
