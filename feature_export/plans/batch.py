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
from feature_export.grounding import Grounder
from feature_export.plans.likeness import Perceptual, pixel_scores
from feature_export.plans.outcome import outcome
from feature_export.pretrained import groups_learnt
from feature_export.queries import bare_query
from feature_export.wan.backbone import AT_A_TIME
from feature_export.wan.codec import FRAMES

METRICS, SCORES, PLANS = "metrics.json", "scores.csv", "plans"
_COLUMNS = ("psnr", "ssim", "reached", "others_stay", "success")


@dataclasses.dataclass(frozen=True)
class Planned:
    metrics: dict[str, Any]
    failures: dict[str, str]


class _Scorer:
    """Each model is loaded when it is first needed."""

    def __init__(self, config: ConfigDict, perceptual: bool) -> None:
        self._config, self._grounder = config, Grounder(config.grounding)
        self.perceptual = Perceptual() if perceptual else None

    @functools.cached_property
    def _follow(self) -> Follow:
        return follower(self._config.cascade.segmenter)

    def _mask(self, clip: Clip) -> np.ndarray | None:
        """Only the score sees it, so `this` may find it whatever the plan was given."""
        if clip.mask:
            with about("mask"):
                return images.load_mask(clip.mask, None)
        if clip.this and clip.image and self._config.grounding.segmenter:
            return self._grounder.from_point(images.load_image(clip.image), clip.this)
        return None

    def __call__(self, clip: Clip, path: Path) -> dict[str, Any]:
        plan, stride = np.array(list(read_video(path, range(FRAMES)))), self._config.cascade.frame_stride
        with about("video"):
            true = resized(Film(clip).evenly(FRAMES), plan.shape[2:0:-1])
        scores: dict[str, Any] = pixel_scores(plan, true)
        if (mask := self._mask(clip)) is not None:
            size = images.fitted(mask.shape[::-1], min(max(mask.shape), LONGEST_SIDE))
            if (mask := resized([255 * mask.astype(np.uint8)], size)[0] > 127).any():
                scores |= (
                    outcome(resized(plan[::stride], size), resized(true[::stride], size), mask, self._follow) or {}
                )
        if self.perceptual:
            self.perceptual.add(plan, true)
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
    score, failures, scores = _Scorer(config, perceptual), dict[str, str](), {}
    learnt = groups_learnt(config.export)
    scored = {clip.id for clip in clips if clip.footage.video and not clip.generated and clip.group not in learnt}
    claim(out, "plans", settings, [METRICS, SCORES, PLANS])
    paths = {clip.id: out / PLANS / f"{safe_name(clip.id)}-{clip_digest(clip)[:8]}.mp4" for clip in clips}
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
            for clip in (clip for clip in some if clip.id in scored and clip.id not in failures):
                with noting(failures, clip.id):
                    scores[clip.id] = score(clip, paths[clip.id])
            progress.update(len(some))
        rows = [
            (name, f"{PLANS}/{path.name}", *map(scores.get(name, {}).get, _COLUMNS))
            for name, path in paths.items()
            if name not in failures
        ]
        write_csv(out / SCORES, [("id", "plan", *_COLUMNS), *rows])
        notes = [GESTURES] * gestures + pocket_caveat(config.export.weights, (clip.source for clip in clips))
        for what, count in {
            "are not scored, since the backbone learnt from their groups": sum(c.group in learnt for c in clips),
            "have no mask or `this`, or their true video loses the object, so `reached`, `others_stay` and `success`"
            " leave them out": sum("success" not in own for own in scores.values()),
        }.items():
            notes += [f"{count} clips {what}."] * bool(count)
        metrics = _summary(scores, {clip.id: clip.group for clip in clips}) | (
            score.perceptual.scores() if score.perceptual else {}
        )
        write_json(out / METRICS, metrics := metrics | {"clips_failed": len(failures), "notes": notes})
    return Planned(metrics, failures)
