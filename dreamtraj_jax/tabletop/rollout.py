"""A controller on unseen scenes, in closed loop. Each scene is saved as it ends, so a rerun carries on."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from dreamtraj_jax.data.clips import GESTURE
from dreamtraj_jax.data.errors import InputError, noting
from dreamtraj_jax.data.files import claim, exclusive, read_json, write_json
from dreamtraj_jax.data.intervals import rates, shown
from dreamtraj_jax.data.videos import write_video
from dreamtraj_jax.policy.interface import FINISHED, STEP_S, Controller, Observation, Policy
from dreamtraj_jax.tabletop.episodes import Episode, Stream
from dreamtraj_jax.tabletop.tasks import RELATIONS
from dreamtraj_jax.tabletop.trials import SPLITS, TOLERANCE, Attempt, expert, trial, trial_name

METRICS, TIMING, SCENES, VIDEOS = "metrics.json", "timing.json", "scenes", "videos"
_VIDEO_SIZE = 256
_SUCCESS = {"pick": "picked", "place": "placed"}


def _attempt(controller: Controller | None, episode: Episode, video: Path | None) -> dict[str, Any]:
    """A controller that refuses a scene, or whose actions are not finite, stops there and fails it."""
    attempt, frames, refusal = Attempt(episode), [], dict[str, str]()
    briefing, start = attempt.briefing(), time.perf_counter()
    policy: Policy = lambda _: FINISHED  # noqa: E731
    with noting(refusal, "refused"):
        policy = controller.plan(briefing) if controller else expert(episode)
    seconds = time.perf_counter() - start

    def guarded(now: Observation) -> np.ndarray:
        with noting(refusal, "refused"):
            if not np.isfinite(actions := policy(now)).all():
                raise InputError("the controller's actions are not finite")
            return actions
        return FINISHED

    def film() -> None:
        if video:
            frames.append(attempt.robot.observe(_VIDEO_SIZE).image)

    film()
    verdict = attempt.run(guarded, controller.image_size if controller else 1, film)
    if refusal:
        verdict = dataclasses.replace(verdict, picked=False, placed=False)
    film()
    if video:
        write_video(video, frames, 1 / STEP_S)
    return {
        "instruction": briefing.instruction,
        **dict(zip(GESTURE, briefing.gesture.tolist(), strict=True)),
        "blocks": [f"{block.colour} {block.shape}" for block in episode.scene.blocks],
        "mover": episode.task.mover,
        "first_poses": [block.pose.tolist() for block in episode.scene.blocks],
        "goal": episode.task.poses[-1].tolist(),
        **dataclasses.asdict(verdict) | {"final_poses": verdict.final_poses.tolist()},
        **refusal,
        "planning_s": seconds,
    }


def _summary(scenes: list[dict[str, Any]]) -> dict[str, Any]:
    def of(some: list[dict[str, Any]]) -> dict[str, Any]:
        return rates({name: [scene[field] for scene in some] for name, field in _SUCCESS.items()}) | {
            "scenes": len(some)
        }

    by_relation = {name: of(scenes[i :: len(RELATIONS)]) for i, name in enumerate(RELATIONS) if i < len(scenes)}
    return of(scenes) | {"refused": sum("refused" in scene for scene in scenes), "by_relation": by_relation}


def roll_out(
    controller: Controller | None,
    described: Mapping[str, Any],
    out: Path,
    seed: int,
    count: int,
    videos: int,
) -> dict[str, Any]:
    """`count` scenes of each split, the first few filmed. No controller means the scripted expert.

    Gives the metrics, the causes of any `refusals`, and the median planning time. That has a file of its own, as no
    rerun repeats it.
    """
    claim(out, "rollout", {**described, "seed": seed}, [METRICS, TIMING, SCENES, VIDEOS])
    scenes: dict[str, list[dict[str, Any]]] = {split: [] for split in SPLITS}
    with exclusive(out):
        for split, index in tqdm(
            [(s, i) for s in SPLITS for i in range(count)], "rollout", unit="scene", mininterval=2
        ):
            name = trial_name(split, index)
            path, video = out / SCENES / f"{name}.json", out / VIDEOS / f"{name}.mp4" if index < videos else None
            if not path.exists() or (video and not video.exists()):
                write_json(path, _attempt(controller, trial(Stream.CLIPS, split, seed, index), video))
            scenes[split].append(read_json(path))
        metrics: dict[str, Any] = {split: _summary(own) for split, own in scenes.items()}
        metrics |= {"controller": described["controller"], "seed": seed, "tolerance_m": TOLERANCE}
        timing = {"planning_s": float(np.median([scene["planning_s"] for own in scenes.values() for scene in own]))}
        write_json(out / TIMING, timing)
        write_json(out / METRICS, metrics)
    return metrics | timing | {"refusals": [s["refused"] for own in scenes.values() for s in own if "refused" in s]}


def table(results: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A row for each named result of `roll_out`. Success is in percent, with its 95% interval."""
    columns = [(split, name) for split in SPLITS for name in _SUCCESS]
    return [
        ["Controller", *(f"{name.capitalize()}, {split}" for split, name in columns), "Planning, ms"],
        *(
            [label, *(shown(own[split], name) for split, name in columns), f"{1000 * own['planning_s']:.0f}"]
            for label, own in results.items()
        ),
    ]
