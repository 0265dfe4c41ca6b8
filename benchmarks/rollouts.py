"""Every controller on the same unseen scenes, with DiVA's ablations.

    python benchmarks/rollouts.py [FOLDER]

It trains six pocket policies. A DiVA row's planning time is that of making its plans, which the rows share.
"""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import work_folder

import dreamtraj
from dreamtraj import controllers
from dreamtraj_configs import diva, override
from dreamtraj_jax.data.files import digest, replacing
from dreamtraj_jax.evaluation.typesetting import markdown
from dreamtraj_jax.policy.demonstrations import Demonstrations
from dreamtraj_jax.policy.interface import Briefing
from dreamtraj_jax.policy.saved import DivaController, Learnt
from dreamtraj_jax.policy.train import train_policy
from dreamtraj_jax.tabletop.demonstrate import demonstrate
from dreamtraj_jax.tabletop.episodes import Stream
from dreamtraj_jax.tabletop.rollout import roll_out, table
from dreamtraj_jax.tabletop.trials import SPLITS, Attempt, trial

SCENES, SEED, TIMED = 200, 0, 30
POLICIES: dict[str, dict[str, Any]] = {
    "diva": {},
    "frames-4": {"model.goal_frames": 4},
    "frames-1": {"model.goal_frames": 1},
    "no-noise": {"train.temporal_noise": False},
    "gesture": {"model.goal": "gesture"},
    "words": {"model.goal": "words"},
}
ROWS = {  # The policy, and where its plans come from.
    "DiVA, words and gesture": ("diva", "gesture"),
    "DiVA, words": ("diva", "words"),
    "No plan, words and gesture": ("gesture", None),
    "No plan, words": ("words", None),
    "DiVA, words and gesture, 4 goal frames": ("frames-4", "gesture"),
    "DiVA, words and gesture, 1 goal frame": ("frames-1", "gesture"),
    "DiVA, words and gesture, no temporal noise": ("no-noise", "gesture"),
    "DiVA on the true video": ("diva", "true"),
}


def policy(work: Path, name: str) -> Learnt:
    config = override(diva.get_config(), POLICIES[name])
    demonstrate(work / "demonstrations", **config.demonstrations)
    return train_policy(Demonstrations(work / "demonstrations"), config, work / "policies" / name)


@functools.cache
def planner_digest() -> str:
    return digest(repr(dreamtraj.load_planner().settings))


@functools.cache
def plans(work: Path, source: str) -> Callable[[Briefing], np.ndarray]:
    """Each is made once, and kept."""
    if source == "true":
        episodes = (trial(Stream.CLIPS, split, SEED, index) for split in SPLITS for index in range(SCENES))
        by_camera = {digest(episode.scene.camera.pose): episode for episode in episodes}
        return lambda briefing: by_camera[digest(briefing.camera)].film().rgb
    generate = controllers.video_plans(dreamtraj.load_planner(), source == "gesture")

    def plan(briefing: Briefing) -> np.ndarray:
        if not (path := work / "plans" / f"{source}-{planner_digest()}-{digest(briefing.camera)}.npy").exists():
            with replacing(path) as partial:
                np.save(partial, generate(briefing))
        return np.load(path)

    return plan


def planning_seconds() -> dict[str, float]:
    """Medians, taking turns on the same scenes, after a first call of each."""
    planner, times = dreamtraj.load_planner(), dict[str, list[float]]()
    ways: dict[str, Callable[[Briefing], object]] = {
        "trajectory": controllers.TrajectoryController.load(None, {}).plan,
        **{source: controllers.video_plans(planner, source == "gesture") for source in ("gesture", "words")},
    }
    for index in range(1 + TIMED):
        briefing = Attempt(trial(Stream.CLIPS, "identical", SEED, index)).briefing()
        for name, plan in ways.items():
            start = time.perf_counter()
            plan(briefing)
            times.setdefault(name, []).append(time.perf_counter() - start)
    return {name: float(np.median(own[1:])) for name, own in times.items()}


def row(work: Path, label: str) -> dict[str, Any]:
    name, source = ROWS[label]
    controller = DivaController(learnt := policy(work, name), plans(work, source) if source else None)
    described = {
        "controller": label,
        "policy": learnt.identity,
        **({} if source in (None, "true") else {"planner": planner_digest()}),
    }
    return roll_out(controller, described, work / "rollouts" / f"{name}-{source}", SEED, SCENES, 0)


def main(work: Path) -> None:
    chosen = controllers.trajectory(None, {})
    results = {
        "Scripted expert": roll_out(None, {"controller": "expert"}, work / "rollouts" / "expert", SEED, SCENES, 0),
        "Trajectory": roll_out(chosen.controller, chosen.described, work / "rollouts" / "trajectory", SEED, SCENES, 0),
    }
    results |= {label: row(work, label) for label in ROWS}
    seconds = planning_seconds()
    for label, source in {"Trajectory": "trajectory", **{label: own[1] for label, own in ROWS.items()}}.items():
        results[label]["planning_s"] = seconds.get(source or "", 0.0)
    print(markdown(table(results), 1))
    placed = {f"place_{split}": results["Trajectory"][split]["place"] for split in SPLITS}
    print(json.dumps({"planning": seconds["gesture"] / seconds["trajectory"], **placed}))


if __name__ == "__main__":
    with work_folder() as folder:
        main(folder)
