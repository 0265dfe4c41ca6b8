"""What a fixed camera's frames, uint8 (T, H, W, 3), say has moved."""

from __future__ import annotations

import numpy as np

from dreamtraj_jax.data.robots.grasps import Grasp

_CHANGED = 30.0  # A distance in RGB, above the noise of compressed video.
_SAMPLES = 5


def changed(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.linalg.norm(before.astype(np.float32) - after, axis=-1) > _CHANGED


def vacated(frames: np.ndarray, grasp: Grasp) -> np.ndarray:
    """The pixels (H, W) that never look as they first did once the object is gone. A passing arm leaves none."""
    later = np.linspace((grasp.close + 3 * grasp.open) // 4, len(frames) - 1, _SAMPLES).astype(int)
    return np.asarray(changed(frames[0], frames[later]).all(0))
