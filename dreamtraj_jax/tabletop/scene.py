"""What stands on the table and where the camera is."""

from __future__ import annotations

import dataclasses
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.poses import rigid

Shape = Literal["cube", "cylinder"]

COLOURS = {
    "red": (0.95, 0.10, 0.10),
    "green": (0.10, 0.80, 0.15),
    "blue": (0.12, 0.25, 1.00),
    "yellow": (1.00, 0.95, 0.10),
    "orange": (1.00, 0.52, 0.05),
    "purple": (0.55, 0.10, 0.85),
    "cyan": (0.10, 0.90, 0.95),
    "pink": (1.00, 0.45, 0.75),
}
# Half extents in metres. Cubes are lengthened along their own x, so that their turning shows.
HALF_SIZE: dict[Shape, tuple[float, float, float]] = {
    "cube": (0.055, 0.03, 0.03),
    "cylinder": (0.033, 0.033, 0.045),
}
REACH = np.array([0.17, 0.17])  # Centres stay this close to the middle of the table, and so in view.
MAX_YAW = np.radians(55)
_SPACING = 0.125  # Just over a cube's diagonal, so that blocks never overlap.


@dataclasses.dataclass(frozen=True)
class Block:
    """An object at rest on the table."""

    colour: str
    shape: Shape
    xy: np.ndarray
    yaw: float

    @property
    def half_size(self) -> np.ndarray:
        return np.array(HALF_SIZE[self.shape])

    @property
    def pose(self) -> np.ndarray:
        """Object to world, (4, 4)."""
        rotation = Rotation.from_rotvec([0.0, 0.0, self.yaw]).as_matrix()
        return rigid(rotation, np.append(self.xy, self.half_size[2]))

    def height_of_centre(self, rotations: np.ndarray) -> np.ndarray:
        """Above its lowest point, at object-to-world rotations (..., 3, 3)."""
        upward, half = np.abs(rotations[..., 2, :]), self.half_size
        if self.shape == "cube":
            return upward @ half
        return half[0] * np.hypot(upward[..., 0], upward[..., 1]) + half[2] * upward[..., 2]


@dataclasses.dataclass(frozen=True)
class Camera:
    """A square pinhole camera with OpenCV axes. Pixel centres lie at whole numbers."""

    pose: np.ndarray  # Camera to world, (4, 4).
    focal: float
    size: int

    @property
    def centre(self) -> float:
        return (self.size - 1) / 2

    @property
    def intrinsics(self) -> np.ndarray:
        return np.array([self.focal, self.focal, self.centre, self.centre])

    def resized(self, size: int) -> Camera:
        return Camera(self.pose, self.focal * size / self.size, size)

    def project(self, points: np.ndarray) -> np.ndarray:
        """World points (..., 3) to pixels (..., 2)."""
        local = (points - self.pose[:3, 3]) @ self.pose[:3, :3]
        return self.focal * local[..., :2] / local[..., 2:] + self.centre


@dataclasses.dataclass(frozen=True)
class Scene:
    blocks: tuple[Block, ...]
    camera: Camera


def _sample_camera(rng: np.random.Generator, size: int) -> Camera:
    elevation, azimuth, field_of_view = np.radians(rng.uniform([48, -12, 41], [62, 12, 44]))
    # Upright and looking along +y, then pitched down and swung around the table.
    rotation = Rotation.from_euler("xz", [-np.pi / 2 - elevation, azimuth]).as_matrix()
    target = np.append(rng.uniform(-0.015, 0.015, 2), 0.04)
    position = target - rng.uniform(0.62, 0.70) * rotation[:, 2]
    return Camera(rigid(rotation, position), size / 2 / np.tan(field_of_view / 2), size)


def sample_scene(rng: np.random.Generator, size: int, count: int | None = None) -> Scene:
    """Blocks of different colours, by default two to four, seen in an image `size` pixels square."""
    count = count or rng.choice([2, 3, 4], p=[0.35, 0.4, 0.25])
    places: list[np.ndarray] = []
    while len(places) < count:
        xy = rng.uniform(-0.88 * REACH, 0.88 * REACH)
        # Starting over cannot get stuck, as adding to an unlucky layout can.
        places = [*places, xy] if all(np.hypot(*(xy - other)) > _SPACING for other in places) else []
    colours = rng.choice(list(COLOURS), count, replace=False)
    blocks = tuple(
        Block(str(colour), "cube" if rng.random() < 0.78 else "cylinder", xy, rng.uniform(-MAX_YAW, MAX_YAW))
        for colour, xy in zip(colours, places, strict=True)
    )
    return Scene(blocks, _sample_camera(rng, size))


def with_twins(scene: Scene) -> Scene:
    """Blocks 0 and 1 become identical, and so do 2 and 3."""
    models = [scene.blocks[index - index % 2] for index in range(len(scene.blocks))]
    blocks = (Block(like.colour, like.shape, own.xy, own.yaw) for own, like in zip(scene.blocks, models, strict=True))
    return Scene(tuple(blocks), scene.camera)
