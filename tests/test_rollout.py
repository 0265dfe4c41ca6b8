"""The gripper, the judging, and the controller that executes a trajectory."""

import dataclasses

import numpy as np
import pytest
from helpers import read_json, refusal, succeed
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.intervals import rates
from dreamtraj_jax.data.videos import describe_video
from dreamtraj_jax.policy.grasping import find_object
from dreamtraj_jax.policy.interface import FINISHED
from dreamtraj_jax.tabletop.episodes import Stream
from dreamtraj_jax.tabletop.robot import HOME, Robot
from dreamtraj_jax.tabletop.rollout import roll_out
from dreamtraj_jax.tabletop.tasks import RELATIONS
from dreamtraj_jax.tabletop.trials import SPLITS, Attempt, expert, trial

TRIALS = [trial(Stream.CLIPS, split, 1, index) for split in SPLITS for index in range(10)]


def test_the_splits():
    for index, episode in enumerate(TRIALS):
        names, mover = [f"{block.colour} {block.shape}" for block in episode.scene.blocks], episode.task.mover
        assert len(names) == 4 and list(RELATIONS)[index % 5] in episode.task.instruction
        assert {names.count(name) for name in names} == {1 if index < 10 else 2}
        assert episode.task.instruction.count(episode.scene.blocks[mover].colour) == 1
        # The gripper starts out of view, so the first image is one that the backbone knows.
        assert_array_equal(Attempt(episode).briefing().first.image, episode.film(48).rgb[0])


def test_actions_are_limited_changes_in_the_grippers_own_frame():
    robot = Robot(TRIALS[0].scene)
    for action in [[0, 0, 0, 0, 0, np.pi / 12, 0]] * 6 + [[0.03, 0, 0, 0, 0, 0, 0], [0, 0, -9, 0, 0, 0, 1]]:
        robot.act(np.array(action))
    assert_allclose(robot.gripper_pose[:3, 3] - HOME[:3, 3], (0, 0.03, -0.05), atol=1e-3)
    assert_allclose(Rotation.from_matrix(robot.gripper_pose[:3, :3]).as_rotvec(), (0, 0, np.pi / 2), atol=0.01)
    assert robot.observe(1).grip > 0.9


def test_the_expert_places_every_block_and_only_friction_holds_it():
    assert all(verdict.picked and verdict.placed for verdict in (Attempt(e).run(expert(e), 1) for e in TRIALS))
    slippery = Attempt(TRIALS[0])
    slippery.robot.model.geom_friction[2:, 0] = 0.01
    verdict = slippery.run(expert(TRIALS[0]), 1)
    assert not verdict.picked and not verdict.placed


def test_each_condition_of_placing_counts():
    episode = TRIALS[0]
    mover, goal = episode.task.mover, episode.task.poses[-1]

    def judged(off=0.0, other_off=0.0, speed=0.0):
        attempt, other = Attempt(episode), episode.scene.blocks[mover ^ 1].pose
        attempt.robot.move(mover, goal + off * np.eye(4, k=3))
        attempt.robot.move(mover ^ 1, other + other_off * np.eye(4, k=3))
        attempt.robot.data.qvel[6 * mover] = speed
        return attempt.verdict()

    assert judged(0.029, 0.029).placed and not judged().picked
    assert not any(verdict.placed for verdict in (judged(off=0.031), judged(other_off=0.031), judged(speed=0.02)))
    policy = expert(episode)
    held = Attempt(episode).run(lambda now: x if (x := policy(now))[0, 6] or now.grip < 0.2 else FINISHED, 1)
    assert held.picked and held.error < 0.005 and not held.released and not held.placed
    twins = TRIALS[10]
    wrong = dataclasses.replace(twins.task, mover=twins.task.mover ^ 1)
    verdict = Attempt(dataclasses.replace(twins, task=wrong)).run(expert(twins), 1)
    assert not verdict.picked and not verdict.placed


def test_depth_alone_finds_the_object_and_its_grasp():
    for episode in TRIALS:
        briefing, block = Attempt(episode).briefing(), episode.scene.blocks[episode.task.mover]
        found, mask = find_object(briefing), episode.film(48).block[0] == episode.task.mover
        assert (found.mask & mask).sum() > 0.9 * (found.mask | mask).sum()
        assert_allclose(found.centre, block.pose[:3, 3], atol=0.005)
        assert block.shape == "cylinder" or found.grasp[:3, 0] @ block.pose[:3, 0] > np.cos(np.radians(5))
    with pytest.raises(InputError, match="nothing stands on the table at 0,0"):
        find_object(briefing._replace(gesture=np.zeros((2, 2))))


def test_intervals_are_wilsons():
    middle, half = (0.95 + 1.96**2 / 400) / 1.0192, 1.96 * (0.95 * 0.05 / 200 + 1.96**2 / 160_000) ** 0.5 / 1.0192
    found = rates({"place": [True] * 190 + [False] * 10})
    assert found["place"] == 0.95
    assert found["intervals"]["place"] == pytest.approx([middle - half, middle + half], abs=1e-4)


@pytest.mark.parametrize("cause", ["no", "the controller's actions are not finite"])
def test_a_refused_scene_is_a_failure_and_is_not_left_out(tmp_path, cause):
    class Refusing:
        image_size = 1

        def plan(self, briefing):
            if cause == "no":
                raise InputError(cause)
            return lambda now: np.full((1, 7), np.nan)

    results = roll_out(Refusing(), {"controller": "none"}, tmp_path, 0, 2, 0)
    found = results["identical"]
    assert results["refusals"] == [cause] * 4
    assert [found[name] for name in ("scenes", "refused", "pick", "place")] == [2, 2, 0, 0]


def test_the_default_controller_places_blocks_and_the_saved_poses_bear_it_out(model, tmp_path):
    argv = "rollout", f"--out={tmp_path}", "--seed=5", "--videos=1"
    succeed(*argv, "--scenes=2")
    first = (tmp_path / "scenes/regular-00001.json").read_bytes()
    assert "trajectory" in succeed(*argv, "--scenes=15")
    assert (tmp_path / "scenes/regular-00001.json").read_bytes() == first
    metrics = read_json(tmp_path / "metrics.json")
    for split in SPLITS:
        near = []
        for scene in map(read_json, (tmp_path / "scenes").glob(f"{split}-*")):
            wanted = np.array(scene["first_poses"])
            wanted[scene["mover"]] = scene["goal"]
            near.append(np.linalg.norm((scene["final_poses"] - wanted)[:, :3, 3], axis=1).max() <= 0.03)
        assert len(near) == 15 and np.mean(near) >= metrics[split]["place"] > 0.85 and metrics[split]["pick"] > 0.9
        assert describe_video(tmp_path / f"videos/{split}-00000.mp4")[0][-1] > 2
    assert "seed was 5 and is now 6" in refusal(*argv, "--seed=6")
    assert "cannot follow a gesture" in refusal(*argv, f"--model={model}")
