"""A scene as a MuJoCo model: poses, contacts and ray casts."""

from __future__ import annotations

import mujoco
import numpy as np

from dreamtraj_jax.tabletop.scene import Block, Scene

FIRST_BLOCK = 2  # After the floor and the table. Block i is geom FIRST_BLOCK + i and body 1 + i.
_TOUCH = 1e-4  # Overlap in metres that still counts as resting contact.


def _body(block: Block) -> str:
    x, y, z = block.half_size
    geom = f'type="box" size="{x} {y} {z}"' if block.shape == "cube" else f'type="cylinder" size="{x} {z}"'
    return f'<body><freejoint/><geom {geom} density="400"/></body>'


class World:
    """The floor, the table and one free body for each block, and then whatever `more` MJCF adds."""

    def __init__(self, scene: Scene, more: str = "") -> None:
        self.scene = scene
        self.model = mujoco.MjModel.from_xml_string(
            '<mujoco><size memory="512K"/><worldbody>'
            '<geom type="plane" size="0 0 1" pos="0 0 -0.7"/>'
            '<geom type="box" size="0.27 0.27 0.02" pos="0 0 -0.02"/>'
            f"{''.join(map(_body, scene.blocks))}</worldbody>{more}</mujoco>"
        )
        self.data = mujoco.MjData(self.model)
        self._rest = [block.pose for block in scene.blocks]
        self.reset()

    def reset(self) -> None:
        """Puts every block where the scene has it."""
        for index, pose in enumerate(self._rest):
            self.move(index, pose)

    def move(self, index: int, pose: np.ndarray) -> None:
        """Sets a block's object-to-world pose (4, 4)."""
        joint = self.data.qpos[7 * index : 7 * index + 7]
        joint[:3] = pose[:3, 3]
        mujoco.mju_mat2Quat(joint[3:], pose[:3, :3].ravel())
        mujoco.mj_kinematics(self.model, self.data)

    def is_clear(self, index: int, poses: np.ndarray) -> bool:
        """Whether a block can pass through `poses` (T, 4, 4) without entering anything."""
        try:
            for pose in poses:
                self.move(index, pose)
                mujoco.mj_collision(self.model, self.data)
                if self.data.ncon and self.data.contact.dist.min() < -_TOUCH:
                    return False
            return True
        finally:
            self.reset()

    def cast(self, directions: np.ndarray, without: int | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Casts unit world-frame rays (N, 3) from the camera, through block `without` if one is named.

        Returns the geom that each ray hits (N,), the distance to it (N,) and the surface normal (N, 3).
        """
        count = len(directions)
        geoms, distances, normals = np.empty(count, np.int32), np.empty(count), np.empty(3 * count)
        mujoco.mj_multiRay(
            self.model,
            self.data,
            self.scene.camera.pose[:3, 3].copy(),
            directions.ravel(),
            None,
            True,
            -1 if without is None else 1 + without,
            geoms,
            distances,
            normals,
            count,
            mujoco.mjMAXVAL,
        )
        return geoms, distances, normals.reshape(count, 3)
