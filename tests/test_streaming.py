"""Records larger than the memory that a run may use."""

import itertools
import tracemalloc

import numpy as np
import pytest
from helpers import crossval, poses, read_json, succeed
from numpy.testing import assert_array_equal
from synthetic import synthetic_records

from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.evaluation.crossval import fit_folds
from dreamtraj_jax.learning.loop import steps_at_a_time
from dreamtraj_jax.learning.table import in_epochs
from dreamtraj_jax.reader import fitting, readouts


def test_a_streamed_run_equals_one_in_memory_bit_for_bit(records, run, tmp_path):
    assert not load_records(records, 1e-5).in_memory
    succeed(*crossval(records, tmp_path, "--config.machine.memory_gb=1e-5"))
    assert_array_equal(poses(tmp_path), poses(run))
    assert read_json(tmp_path / "dreamtraj.json") == read_json(
        run / "dreamtraj.json"
    )  # So either may resume the other.


def test_memory_stays_far_below_the_size_of_the_records(tmp_path, monkeypatch):
    folder = synthetic_records(tmp_path / "records", 2000, hidden=1024)
    monkeypatch.setattr(readouts, "_CHUNK_BYTES", 2**21)
    monkeypatch.setattr(fitting, "_STREAMED_BYTES", 2**20)
    small = {"reader.width": 8, "reader.depth": 1, "train.steps": 4, "train.batch": 8, "sample.steps": 1}
    config = get_config("pocket", small | {"machine.memory_gb": 0.01, "crossval.folds": 2, "features.components": 16})
    fold = np.arange(2000) % 2
    fit_folds(load_records(synthetic_records(tmp_path / "few", 8, hidden=16)), fold[:8], config, tmp_path / "imports")
    tracemalloc.start()
    try:
        result = fit_folds(load_records(folder, config.machine.memory_gb), fold, config, tmp_path / "run")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.isfinite(result.held_out_draws).all()
    assert peak < 0.4 * 2000 * 13 * 1024 * 4


@pytest.mark.parametrize("seed", range(5))
def test_every_epoch_holds_each_row_once_however_it_is_cut(seed):
    rng = np.random.default_rng(seed)
    rows = rng.permutation(100)[: rng.integers(8, 40)]
    whole = in_epochs(rows, 0, 6 * len(rows), seed)
    cuts = [0, *sorted(rng.choice(np.arange(1, len(whole)), 4, replace=False)), len(whole)]
    assert_array_equal(np.concatenate([in_epochs(rows, *span, seed) for span in itertools.pairwise(cuts)]), whole)
    assert_array_equal(np.sort(whole.reshape(6, -1)), np.tile(np.sort(rows), (6, 1)))
    assert len(np.unique(whole.reshape(6, -1), axis=0)) == 6


def test_turns_fit_what_is_done_and_what_is_left():
    assert [steps_at_a_time(*case) for case in [(100, 5800, 0), (100, 5800, 30), (50, 101, 0), (0.2, 8, 0)]] == [
        100,
        10,
        1,
        1,
    ]
