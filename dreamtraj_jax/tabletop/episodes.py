"""Seeded scenes with their tasks."""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections.abc import Iterator

import numpy as np

from dreamtraj_jax.tabletop.render import Renderer, View
from dreamtraj_jax.tabletop.scene import Scene, sample_scene
from dreamtraj_jax.tabletop.tasks import Task, sample_task
from dreamtraj_jax.tabletop.world import World

IMAGE_SIZE = 128


class Stream(enum.IntEnum):
    """Separate random streams, so that no seed gives a Reader the scenes that trained or tuned the backbone."""

    CLIPS = 0
    BACKBONE = 1
    TUNING = 2


@dataclasses.dataclass(frozen=True)
class Episode:
    id: str
    group: str  # Names the scene, which up to three episodes share.
    scene: Scene
    task: Task

    @property
    def poses(self) -> np.ndarray:
        """The moving block in the camera's frame, (FRAMES, 4, 4)."""
        return np.linalg.inv(self.scene.camera.pose) @ self.task.poses

    def film(self, every: int = 1) -> View:
        """Every `every`-th frame."""
        return Renderer(World(self.scene)).film(self.task.mover, self.task.poses[::every])


def episodes(stream: Stream, seed: int) -> Iterator[Episode]:
    """An endless series of scenes, each with one to three different tasks."""
    for index in itertools.count():
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))
        scene, group = sample_scene(rng, IMAGE_SIZE), f"{stream.name.lower()}{seed}-{index:05d}"
        world = World(scene)
        tasks = [sample_task(rng, world) for _ in range(rng.choice([1, 2, 3], p=[0.6, 0.25, 0.15]))]
        for letter, task in zip("abc", {task.instruction: task for task in tasks}.values(), strict=False):
            yield Episode(group + letter, group, scene, task)
