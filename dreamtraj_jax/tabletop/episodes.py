"""Seeded scenes with their tasks."""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections.abc import Iterator

import numpy as np

from dreamtraj_jax.data.images import nearest_inside
from dreamtraj_jax.tabletop.render import Renderer, View
from dreamtraj_jax.tabletop.scene import Scene, sample_scene, with_twins
from dreamtraj_jax.tabletop.tasks import Task, sample_task
from dreamtraj_jax.tabletop.world import World

IMAGE_SIZE = 128
_CLICK_ERROR = np.array([[2.5], [1.5]])  # The deviation of `this` and of `there`, in pixels of 4 mm.


class Stream(enum.IntEnum):
    """Separate random streams, so that no seed gives a Reader the scenes that trained or tuned the backbone."""

    CLIPS = 0
    BACKBONE = 1
    TUNING = 2


class Series(enum.IntEnum):
    """Within a stream, each of these has its own scenes."""

    POINTED = 1
    REGULAR = 2
    IDENTICAL = 3


@dataclasses.dataclass(frozen=True)
class Episode:
    id: str
    group: str  # Names the scene, which up to three episodes share.
    scene: Scene
    task: Task
    gesture: np.ndarray | None = None  # The pixels `this` and `there`, (2, 2).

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


def generator(stream: Stream, series: Series, seed: int, index: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index, series)))


def point_at(rng: np.random.Generator, world: World, task: Task) -> np.ndarray:
    """Two clicks (2, 2), a little off: on the mover, and on where its middle ends."""
    camera = world.scene.camera
    this, there = camera.project(task.poses[[0, -1], :3, 3]) + _CLICK_ERROR * rng.standard_normal((2, 2))
    this = nearest_inside(Renderer(world).view().block == task.mover, this)
    return np.array([this, there.clip(1, camera.size - 1).round(1)])


def pointed_episode(stream: Stream, seed: int, index: int) -> Episode:
    """A scene with one task and its gesture. Half of those with three or four blocks have identical ones."""
    rng = generator(stream, Series.POINTED, seed, index)
    scene = sample_scene(rng, IMAGE_SIZE, rng.choice([2, 3, 4], p=[0.1, 0.25, 0.65]))
    world = World(with_twins(scene) if len(scene.blocks) > 2 and rng.random() < 0.5 else scene)
    task, name = sample_task(rng, world, pointed=True), f"pointed-{stream.name.lower()}{seed}-{index:05d}"
    return Episode(name, name, world.scene, task, point_at(rng, world, task))
