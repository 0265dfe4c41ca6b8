"""Whether a gesture steers the trajectory and the video, on the rollouts' scenes with identical blocks.

    python benchmarks/gestures.py [FOLDER]

The trajectory is `predict`'s, from the image, its depth, the words and the two points. SAM2 outlines the object.
"""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from common import work_folder

import dreamtraj
from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.phrases import deictic
from dreamtraj_jax.data.poses import to_pixels
from dreamtraj_jax.evaluation.rates import rates, shown
from dreamtraj_jax.tabletop.episodes import Episode, Stream
from dreamtraj_jax.tabletop.simulate import save_episodes
from dreamtraj_jax.tabletop.trials import TOLERANCE, trial
from feature_export.plans.batch import plan_clips

SCENES, PLANS = 200, 100


def trajectories(episodes: list[Episode]) -> dict[str, float]:
    """A success starts on the indicated block, and carries its true centre to within half a width of the goal."""
    predictor, outcomes = dreamtraj.load_model(), dict[str, list[bool]]()
    for episode in episodes:
        assert episode.gesture is not None
        view, (this, there), camera = episode.film(48), episode.gesture, episode.scene.camera.intrinsics
        true, mask = episode.poses[[0, -1], :3, 3], None
        for words, text in (("full words", episode.task.instruction), ("deictic", deictic(episode.task.instruction))):
            found = predictor.predict(
                view.rgb[0], text, this=this, there=there, depth=view.depth[0], intrinsics=camera, mask=mask
            )
            ends, mask = found.poses[[0, -1], :3, 3], found.mask
            x, y = np.rint(to_pixels(ends[0], camera)).astype(int)
            miss = np.linalg.norm(np.diff(ends - true, axis=0))
            outcomes.setdefault(words, []).append(bool(view.block[0, y, x] == episode.task.mover and miss <= TOLERANCE))
    found_rates = rates(outcomes)
    print(*(f"trajectory, {words}: {shown(found_rates, words)}" for words in outcomes), sep="\n")
    return {"trajectory": found_rates["full words"], "trajectory_deictic": found_rates["deictic"]}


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
        print(json.dumps(trajectories(scenes) | videos(scenes[:PLANS], folder)))
