import numpy as np
import pytest
from helpers import random_poses
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.transform import Rotation
from scipy_metrics import scipy_errors

from dreamtraj_jax.data.intervals import median_interval
from dreamtraj_jax.evaluation import baselines
from dreamtraj_jax.evaluation.margin import correlations, references
from dreamtraj_jax.evaluation.metrics import clip_errors
from dreamtraj_jax.evaluation.summary import Scorer


@pytest.mark.parametrize("count", [1, 5000])
def test_every_metric_matches_scipy(count):
    predicted, true = random_poses(0, count), random_poses(1, count)
    ours = clip_errors(predicted, true)
    for name, expected in scipy_errors(predicted, true).items():
        assert_allclose(ours[name], expected, atol=2e-4, err_msg=name)


def test_a_prediction_is_relative_to_its_own_first_pose():
    true = random_poses(0, 10)
    shifted = true.copy()
    shifted[..., :3, 3] += 0.3
    shifted[..., :3, :3] = true[..., :3, :3] @ Rotation.random(rng=0).as_matrix()
    errors = clip_errors(shifted, true)
    assert max(errors[name].max() for name in ("ade_cm", "fde_cm", "rot_deg", "final_rot_deg")) < 1e-3


def test_depth_correlation_is_undefined_and_counted_where_either_side_is_flat():
    predicted, true = random_poses(0, 5), random_poses(1, 5)
    predicted[0, :, 2, 3] = 0.7
    true[1, :, 2, 3] = 0.9 * np.exp(np.linspace(0, 1, 13))  # A straight line in log depth.
    predicted[2, 6, 2, 3] = -1.0
    summary = Scorer(true, np.arange(5)).summary(predicted)
    assert summary["depth_corr_undefined"] == 3
    assert summary["depth_corr"] == pytest.approx(scipy_errors(predicted[3:], true[3:])["depth_corr"].mean(), abs=1e-4)
    assert Scorer(true, np.arange(5)).summary(baselines.static(true))["depth_corr"] is None


def test_symmetry_changes_only_its_own_column():
    true = random_poses(0, 2)
    predicted = true.copy()
    twist, tilt = (Rotation.from_rotvec(np.outer(np.arange(13) > 0, v), degrees=True) for v in ([0, 0, 65], [13, 0, 0]))
    predicted[..., :3, :3] = true[..., :3, :3] @ (tilt * twist).as_matrix()
    errors = clip_errors(predicted, true, np.array([[0, 0, 1.0], [0, 0, 0]]))
    assert_allclose(errors["rot_deg"], scipy_errors(predicted, true)["rot_deg"], atol=1e-3)
    assert_allclose(errors["symmetric_rot_deg"], [12, errors["rot_deg"][1]], atol=1e-3)


def test_bootstrap_agrees_with_scipy_and_resamples_whole_groups():
    values = np.random.default_rng(0).normal(size=200)
    ours = median_interval(values, np.arange(200))
    assert_allclose(
        ours, stats.bootstrap([values], np.median, method="percentile", rng=0).confidence_interval, atol=0.04
    )
    # Copies of a clip within its group are no new evidence.
    assert median_interval(np.repeat(values, 9), np.repeat(np.arange(200), 9)) == ours
    assert median_interval(values, np.zeros(200)) is None


def test_mean_baseline_uses_the_other_folds_alone():
    true, fold = random_poses(0, 12), np.arange(12) % 3
    predicted, others = baselines.fold_mean(true, fold)[0], true[fold != 0]
    assert_allclose(predicted[:, :3, 3] - true[0, 0, :3, 3], (others - others[:, :1])[..., :3, 3].mean(0), atol=1e-6)
    mean_turn = Rotation.from_matrix(others[:, -1, :3, :3] @ others[:, 0, :3, :3].swapaxes(1, 2)).mean()
    assert_allclose(predicted[-1, :3, :3] @ true[0, 0, :3, :3].T, mean_turn.as_matrix(), atol=1e-5)


def test_margin_rewards_a_clips_own_motion_and_not_the_drift_that_all_share():
    rng = np.random.default_rng(0)
    drift = np.broadcast_to(np.linspace(0, 3, 13)[:, None], (300, 13, 2))
    motion = drift + rng.normal(size=(300, 13, 2)).cumsum(1)
    own, shared = np.subtract(
        *correlations(np.stack([motion, drift], 2), references(motion, np.arange(300) // 2)).mean(0)
    )
    assert own > 0.7
    assert abs(shared) < 1e-3
