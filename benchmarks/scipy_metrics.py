"""The metrics in vectorized SciPy and float64: the oracle for tests, and the other side of benchmarks/metrics.py."""

from __future__ import annotations

import numpy as np
from scipy import signal, stats
from scipy.spatial.transform import Rotation


def scipy_errors(predicted: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    def parts(poses: np.ndarray) -> tuple[np.ndarray, Rotation, np.ndarray]:
        turns = poses[..., :3, :3] @ poses[:, :1, :3, :3].swapaxes(-1, -2)
        depth = signal.detrend(np.log(poses[..., 2, 3] / poses[:, :1, 2, 3]))
        return poses[..., :3, 3] - poses[:, :1, :3, 3], Rotation.from_matrix(turns.reshape(-1, 3, 3)), depth

    (d_hat, q_hat, z_hat), (d, q, z) = parts(predicted), parts(true)
    distance = 100 * np.linalg.norm(d_hat - d, axis=-1)
    angle = np.degrees((q_hat * q.inv()).magnitude()).reshape(distance.shape)
    return {
        "ade_cm": distance.mean(1),
        "fde_cm": distance[:, -1],
        "rot_deg": angle.mean(1),
        "final_rot_deg": angle[:, -1],
        "depth_corr": np.abs(stats.pearsonr(z_hat, z, axis=1).statistic),
    }
