"""Colour, depth and masks by ray casting, so that no GL is needed."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from dreamtraj_jax.tabletop.scene import COLOURS, HALF_SIZE
from dreamtraj_jax.tabletop.world import FIRST_BLOCK, World

_BACKDROP = [(0.12, 0.12, 0.14), (0.30, 0.28, 0.26)]  # Floor and table.
_STEEL = (0.62, 0.66, 0.70)
_LIGHT = np.array([0.45, -0.35, 0.82])
_MARK_FROM = 0.45 * HALF_SIZE["cube"][0]  # A cube is white from here to its +x end.
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


class View(NamedTuple):
    """Pixels with any leading axes: colour (..., 3) as uint8, z in metres, and the block seen or -1."""

    rgb: np.ndarray
    depth: np.ndarray
    block: np.ndarray


class Renderer:
    """Draws a world from its scene's camera, by default at that camera's size."""

    def __init__(self, world: World, size: int | None = None) -> None:
        self._world, self._camera = world, world.scene.camera.resized(size) if size else world.scene.camera
        offsets = (np.arange(self._camera.size) - self._camera.centre) / self._camera.focal
        x, y = np.meshgrid(offsets, offsets)
        self._z_per_distance = (1 + x**2 + y**2) ** -0.5
        local = np.stack([x, y, np.ones_like(x)], -1) * self._z_per_distance[..., None]
        self._rays = local @ self._camera.pose[:3, :3].T
        blocks = world.scene.blocks
        more = world.model.ngeom - FIRST_BLOCK - len(blocks)
        self._albedo = np.array(_BACKDROP + [COLOURS[block.colour] for block in blocks] + [_STEEL] * more)
        self._block = np.array([-1] * FIRST_BLOCK + list(range(len(blocks))) + [-1] * more, np.int8)
        self._marked = np.array([index >= 0 and blocks[index].shape == "cube" for index in self._block])

    def view(self, window: tuple[slice, slice] = np.s_[:, :], without: int | None = None) -> View:
        """The world as it stands, within a window of rows and columns."""
        shape = self._rays[window].shape[:2]
        rays = self._rays[window].reshape(-1, 3)
        geoms, distances, normals = self._world.cast(rays, without)
        albedo = self._albedo[geoms]
        on_cube = np.flatnonzero(self._marked[geoms])
        cubes, data = geoms[on_cube], self._world.data
        hits = self._camera.pose[:3, 3] + rays[on_cube] * distances[on_cube, None]
        along = ((hits - data.geom_xpos[cubes]) * data.geom_xmat[cubes, ::3]).sum(-1)
        albedo[on_cube[along > _MARK_FROM]] = 1.0
        shade = 0.5 + 0.5 * np.maximum(normals @ _LIGHT, 0.0)
        return View(
            (albedo * (255 * shade[:, None])).astype(np.uint8).reshape(*shape, 3),
            (distances.reshape(shape) * self._z_per_distance[window]).astype(np.float32),
            self._block[geoms].reshape(shape),
        )

    def film(self, index: int, poses: np.ndarray) -> View:
        """One frame for each of a block's poses (T, 4, 4). Only the pixels around the block are cast again."""
        frames = View(*(np.repeat(still[None], len(poses), 0) for still in self.view(without=index)))
        corners = _CORNERS * self._world.scene.blocks[index].half_size
        pixels = self._camera.project(corners @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3])
        low = np.clip(np.floor(pixels.min(1)), 0, self._camera.size - 1).astype(int)
        high = np.clip(np.ceil(pixels.max(1)) + 1, 1, self._camera.size).astype(int)
        for t, pose in enumerate(poses):
            self._world.move(index, pose)
            window = np.s_[low[t, 1] : high[t, 1], low[t, 0] : high[t, 0]]
            for whole, part in zip(frames, self.view(window), strict=True):
                whole[t][window] = part
        self._world.reset()
        return frames
