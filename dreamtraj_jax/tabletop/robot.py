"""The tabletop with a floating two-finger gripper, moved by servos of limited force. Only friction holds a block."""

from __future__ import annotations

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.poses import rigid
from dreamtraj_jax.policy.interface import STEP_S, Observation, limited, pose_after
from dreamtraj_jax.tabletop.render import Renderer
from dreamtraj_jax.tabletop.scene import Scene
from dreamtraj_jax.tabletop.world import FIRST_BLOCK, World

HOME = rigid(np.eye(3), np.array([0.0, 0.12, 0.35]))  # Out of the camera's view.
_STROKE = 0.05  # Of each finger.
_TIMESTEP, _RAMP, _RAMPED = 0.004, 10, 7  # A step's targets move in the first seven of its ten parts.
_WORKSPACE = np.array([[-0.35, -0.35, 0.0], [0.35, 0.35, 0.5]])
_AXES = ("1 0 0", "0 1 0", "0 0 1")


def _finger(side: int) -> str:
    return (
        f'<body gravcomp="1" pos="0 {side * (_STROKE + 0.004)} 0.025">'
        f'<joint name="finger{side}" type="slide" axis="0 {-side} 0" range="0 {_STROKE}" armature="0.1"/>'
        '<geom class="gripper" size="0.014 0.004 0.04" mass="0.03"/></body>'
    )


# An implicit integrator would damp the gripper but not its load, which then slips by an eighth of every move.
_GRIPPER = (
    f'<option timestep="{_TIMESTEP}" cone="elliptic" impratio="10"/>'
    '<default><default class="gripper">'
    '<geom type="box" contype="0" conaffinity="1" friction="1.5"/></default></default>'
    '<worldbody><body gravcomp="1">'
    + "".join(f'<joint name="slide{i}" type="slide" axis="{axis}"/>' for i, axis in enumerate(_AXES))
    + "".join(f'<joint name="hinge{i}" axis="{axis}" armature="0.003"/>' for i, axis in enumerate(_AXES[::-1]))
    + '<geom class="gripper" size="0.014 0.058 0.008" pos="0 0 0.073" mass="0.3"/>'
    + f"{_finger(1)}{_finger(-1)}</body></worldbody>"
    '<equality><joint joint1="finger1" joint2="finger-1"/></equality><actuator>'
    + "".join(f'<position joint="slide{i}" kp="4000" kv="70" forcerange="-15 15"/>' for i in range(3))
    + "".join(f'<position joint="hinge{i}" kp="30" kv="0.5" forcerange="-2 2"/>' for i in range(3))
    + "".join(f'<position joint="finger{side}" kp="800" kv="18" forcerange="-12 12"/>' for side in (1, -1))
    + "</actuator>"
)


def _joints(pose: np.ndarray, grip: float) -> np.ndarray:
    angles = Rotation.from_matrix(pose[:3, :3]).as_euler("ZYX", suppress_warnings=True)
    return np.array([*pose[:3, 3].clip(*_WORKSPACE), *angles, grip * _STROKE, grip * _STROKE])


class Robot(World):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene, _GRIPPER)
        self._count, self._renderers = len(scene.blocks), dict[int, Renderer]()
        self.put_gripper(HOME)

    def put_gripper(self, pose: np.ndarray) -> None:
        """At once, and open."""
        self.data.qpos[7 * self._count :] = self.data.ctrl[:] = _joints(pose, 0)
        mujoco.mj_kinematics(self.model, self.data)

    def _poses(self, bodies: slice) -> np.ndarray:
        return rigid(self.data.xmat[bodies].reshape(-1, 3, 3), self.data.xpos[bodies])

    @property
    def block_poses(self) -> np.ndarray:
        """Object to world, (N, 4, 4)."""
        return self._poses(np.s_[1 : 1 + self._count])

    @property
    def gripper_pose(self) -> np.ndarray:
        return self._poses(np.s_[1 + self._count :])[0]

    def speed(self, index: int) -> tuple[float, float]:
        """Of a block, in metres and radians a second."""
        moving, turning = np.linalg.norm(self.data.qvel[6 * index : 6 * index + 6].reshape(2, 3), axis=1)
        return moving, turning

    def gripper_touches(self, index: int | None = None) -> bool:
        """A block; or with none named, anything."""
        pairs = self.data.contact.geom
        wanted = True if index is None else pairs.min(1, initial=self.model.ngeom) == FIRST_BLOCK + index
        return bool(((pairs.max(1, initial=0) >= FIRST_BLOCK + self._count) & wanted).any())

    def observe(self, size: int) -> Observation:
        if size not in self._renderers:
            self._renderers[size] = Renderer(self, size)
        view = self._renderers[size].view()
        return Observation(view.rgb, view.depth, self.gripper_pose, float(self.data.qpos[-2:].mean() / _STROKE))

    def act(self, action: np.ndarray) -> None:
        """One step of `STEP_S`."""
        action, now = limited(action), self.data.qpos[7 * self._count :].copy()
        target = _joints(pose_after(self.gripper_pose, action), action[6])
        target[3:6] = np.unwrap([now[3:6], target[3:6]], axis=0)[1]
        now[6:] = self.data.ctrl[6:]  # The fingers keep squeezing.
        for part in range(1, _RAMP + 1):
            self.data.ctrl[:] = now + (target - now) * min(part / _RAMPED, 1)
            self.wait(STEP_S / _RAMP)

    def wait(self, seconds: float) -> None:
        mujoco.mj_step(self.model, self.data, round(seconds / _TIMESTEP))
        mujoco.mj_kinematics(self.model, self.data)
