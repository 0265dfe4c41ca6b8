"""Whether a gesture steers the trajectory and the video, on the rollouts' scenes with identical blocks.

    python benchmarks/gestures.py [FOLDER]

The trajectory is `predict`'s, from the image, its depth, the words and the two points. The object at `this` is outlined
from the depth, as the controller does it; and by SAM2, as `predict` does. About 20 minutes on one core.
"""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from common import work_folder

import dreamtraj
from dreamtraj.photo import Hints
from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.intervals import rates, shown
from dreamtraj_jax.data.phrases import deictic
from dreamtraj_jax.data.poses import to_pixels
from dreamtraj_jax.policy.grasping import find_object
from dreamtraj_jax.tabletop.episodes import Episode, Stream
from dreamtraj_jax.tabletop.simulate import save_episodes
from dreamtraj_jax.tabletop.trials import TOLERANCE, Attempt, trial
from feature_export.plans.batch import plan_clips

SCENES, FEW = 200, 60


def trajectories(episodes: list[Episode]) -> dict[str, float]:
    """A success starts on the indicated block, and carries its true centre to within half a width of the goal."""
    predictor, outcomes = dreamtraj.load_model(), dict[str, list[bool]]()
    for episode in episodes:
        briefing, true = Attempt(episode).briefing(), episode.poses[[0, -1], :3, 3]
        (this, there), mask, words = briefing.gesture, find_object(briefing).mask, briefing.instruction
        hints: Hints = {"this": this, "there": there, "depth": briefing.first.depth, "intrinsics": briefing.intrinsics}
        ways = {
            "trajectory": (words, mask),
            "trajectory_deictic": (deictic(words), mask),
            "trajectory_sam2": (words, None),
        }
        for name, (text, given) in ways.items():
            hints["mask"] = given
            ends = predictor.predict(briefing.first.image, text, **hints).poses[[0, -1], :3, 3]
            x, y = np.rint(to_pixels(ends[0], briefing.intrinsics)).astype(int)
            on_it = episode.film(48).block[0, y, x] == episode.task.mover
            outcomes.setdefault(name, []).append(
                bool(on_it and np.linalg.norm(np.diff(ends - true, axis=0)) <= TOLERANCE)
            )
    found = rates(outcomes)
    print(*(f"{name}: {shown(found, name)}" for name in outcomes), sep="\n")
    return {name: found[name] for name in outcomes}


def videos(episodes: list[Episode], work: Path) -> dict[str, float]:
    clips, successes = load_clips(save_episodes(work / "clips", episodes, len(episodes), {"of": "trials"})), {}
    for name, config in (("plan", "gestures:pocket"), ("plan_words", "pocket")):
        planner = dreamtraj.load_planner(config)
        metrics = plan_clips(clips, work / name, planner.generate, planner.config, planner.settings).metrics
        print(f"{name}: PSNR {metrics['psnr']:.2f}, SSIM {metrics['ssim']:.3f}, success {shown(metrics, 'success')}")
        successes[name] = metrics["success"]
    return successes


if __name__ == "__main__":
    with work_folder() as folder:
        scenes = [trial(Stream.CLIPS, "identical", 0, index) for index in range(SCENES)]
        print(json.dumps(trajectories(scenes) | videos(scenes[:FEW], folder)))
