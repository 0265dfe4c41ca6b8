"""Whether the spread holds the truth as often as it says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.data.poses import AT_REST
from dreamtraj_jax.evaluation import spread
from dreamtraj_jax.geometry.tokens import anchor_pose, decode
from dreamtraj_jax.reader import train


def draws_and_truth(seed, clips, overconfidence):
    """Each clip has its own Gaussian over shifts and small turns. The truth's is wider than the samples'."""
    rng = np.random.default_rng(seed)
    moving = (np.arange(13) > 0)[:, None] * np.array([1, 1, 0, 0, 1, 0, 0, 0, 0])
    deviation = rng.uniform(0.005, 0.02, (clips, 1, 1, 1))
    tokens = (
        AT_REST
        + moving
        * deviation
        * rng.standard_normal((clips, 129, 13, 9))
        * np.r_[overconfidence, [1] * 128][:, None, None]
    )
    camera = np.tile([100.0, 100, 50, 50], (clips, 1)), np.full((clips, 2), 100.0)
    first = np.asarray(anchor_pose(np.tile([50.0, 50, 2], (clips, 1)), camera[0]))
    return spread.estimate(tokens[:, 1:], first, *camera), np.asarray(decode(tokens[:, 0], first, *camera)), deviation


def test_the_radii_have_their_closed_forms():
    found, _, deviation = draws_and_truth(0, 200, 1)
    expected = [2 * stats.chi(2).ppf(0.9), np.degrees(stats.chi(1).ppf(0.9))]
    assert_allclose((found.radii[:, 1:] / deviation[:, 0]).mean((0, 1)), expected, rtol=0.03)
    assert found.radii[:, 0].max() < 1e-6


@pytest.mark.parametrize("overconfidence", [0.5, 3])
def test_calibration_restores_the_stated_coverage(overconfidence):
    held_out, new = (spread.error_ratios(*draws_and_truth(seed, 200, overconfidence)[:2]) for seed in (1, 2))
    assert abs((new <= 1)[:, 1:].mean() - 0.9) > 0.08
    assert (new <= spread.calibration(held_out))[:, 1:].mean() == pytest.approx(0.9, abs=0.02)


def test_clips_that_taught_the_backbone_do_not_calibrate(records, monkeypatch):
    data = load_records(records)
    monkeypatch.setattr(spread, "FEWEST_CLIPS", 1)
    held_out = train._held_out(data, get_config("pocket"))
    assert held_out.any()
    assert not train._held_out(
        data, get_config("pocket", {"crossval.chosen_on": data["group"][held_out].tolist()})
    ).any()
