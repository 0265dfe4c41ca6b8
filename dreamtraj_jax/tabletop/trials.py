"""Pick-and-place scenes for the gripper: drawing them, the scripted expert, and running and judging one attempt."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import mujoco
import numpy as np

from dreamtraj_jax.data.poses import inverse
from dreamtraj_jax.policy.interface import Briefing, Policy
from dreamtraj_jax.policy.waypoints import Following, grasp_pose, pick_and_place, raised
from dreamtraj_jax.tabletop.episodes import IMAGE_SIZE, Episode, Series, Stream, generator, point_at
from dreamtraj_jax.tabletop.robot import Robot
from dreamtraj_jax.tabletop.scene import HALF_SIZE, sample_scene, with_twins
from dreamtraj_jax.tabletop.tasks import RELATIONS, attempt
from dreamtraj_jax.tabletop.world import World

SPLITS = {"regular": Series.REGULAR, "identical": Series.IDENTICAL}
TOLERANCE = HALF_SIZE["cube"][1]  # Half the width of the narrowest block.
MOST_STEPS = 75
_BLOCKS = 4
_CLEAR = 0.01  # Of the table, for a block to count as lifted.
_AT_REST = (0.005, 0.1)  # Metres and radians a second.
_SETTLING_S = 1.0
CARRIED_AT = 0.11  # The underside's height, above the tallest block.
_TRIES = 8


def true_grasps(episode: Episode) -> np.ndarray:
    """The gripper's pose at the start and at the goal, (2, 4, 4)."""
    block, poses = episode.scene.blocks[episode.task.mover], episode.task.poses
    grasp = grasp_pose(np.append(block.xy, 2 * block.half_size[2]), block.yaw if block.shape == "cube" else 0.0)
    return poses[[0, -1]] @ inverse(poses[0]) @ grasp


def _has_room(episode: Episode) -> bool:
    robot = Robot(episode.scene)
    for pose, grasp in zip(episode.task.poses[[0, -1]], true_grasps(episode), strict=True):
        robot.move(episode.task.mover, pose)
        robot.put_gripper(grasp)
        mujoco.mj_collision(robot.model, robot.data)
        if robot.gripper_touches():
            return False
    return True


def trial_name(split: str, index: int) -> str:
    return f"{split}-{index:05d}"


def trial(stream: Stream, split: str, seed: int, index: int) -> Episode:
    """Four blocks, and each relation in turn. The open gripper fits around the mover at its start and at its goal.

    In the identical split there are two pairs: the mover is of one, and the block that it is placed by of the other.
    """
    rng, name = generator(stream, SPLITS[split], seed, index), trial_name(split, index)
    relation = list(RELATIONS)[index % len(RELATIONS)]
    while True:
        scene = sample_scene(rng, IMAGE_SIZE, _BLOCKS)
        world = World(with_twins(scene) if split == "identical" else scene)
        for task in filter(None, (attempt(rng, world, "place", relation=relation) for _ in range(_TRIES))):
            if _has_room(episode := Episode(name, name, world.scene, task)):
                return dataclasses.replace(episode, gesture=point_at(rng, world, task))


def expert(episode: Episode) -> Policy:
    """Knows the true poses, so it is no controller. It gives demonstrations, and shows what the gripper can do."""
    grasp, release = true_grasps(episode)
    over = raised(grasp, CARRIED_AT)
    return Following(pick_and_place(grasp, [over, raised(release, over[2, 3] - release[2, 3])], release))


@dataclasses.dataclass(frozen=True)
class Verdict:
    picked: bool
    placed: bool
    released: bool
    at_rest: bool
    error: float  # From the mover's centre to the goal, in metres.
    disturbance: float  # The furthest that another block has moved.
    steps: int
    final_poses: np.ndarray  # Of every block, (N, 4, 4).


class Attempt:
    """One scene in motion."""

    def __init__(self, episode: Episode) -> None:
        self._episode, self.robot, self._picked, self.steps = episode, Robot(episode.scene), False, 0

    def briefing(self) -> Briefing:
        episode, camera = self._episode, self._episode.scene.camera
        assert episode.gesture is not None
        first = self.robot.observe(camera.size)
        return Briefing(episode.task.instruction, episode.gesture.copy(), first, camera.intrinsics, camera.pose.copy())

    def act(self, action: np.ndarray) -> None:
        self.robot.act(action)
        self.steps, mover = self.steps + 1, self._episode.task.mover
        pose = self.robot.block_poses[mover]
        underside = pose[2, 3] - self._episode.scene.blocks[mover].height_of_centre(pose[:3, :3])
        self._picked |= bool(underside > _CLEAR and self.robot.gripper_touches(mover))

    def run(self, policy: Policy, image_size: int, after_step: Callable[[], object] = lambda: None) -> Verdict:
        """Until the policy has finished or its time is up. The gripper then stays as it is while the blocks settle."""
        while self.steps < MOST_STEPS and len(actions := policy(self.robot.observe(image_size))):
            for action in actions[: MOST_STEPS - self.steps]:
                self.act(action)
                after_step()
        self.robot.wait(_SETTLING_S)
        return self.verdict()

    def verdict(self) -> Verdict:
        scene, task, poses = self._episode.scene, self._episode.task, self.robot.block_poses
        wanted = np.array([block.pose for block in scene.blocks])
        wanted[task.mover] = task.poses[-1]
        errors = np.linalg.norm((poses - wanted)[:, :3, 3], axis=1)
        error, disturbance = float(errors[task.mover]), float(np.delete(errors, task.mover).max())
        released = not self.robot.gripper_touches(task.mover)
        at_rest = bool(np.less(self.robot.speed(task.mover), _AT_REST).all())
        placed = released and at_rest and max(error, disturbance) <= TOLERANCE
        return Verdict(self._picked, placed, released, at_rest, error, disturbance, self.steps, poses)
