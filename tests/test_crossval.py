import dataclasses
import re

import numpy as np
import pytest
from helpers import QUICK, contents, crossval, poses, random_poses, read_json, read_rows, refusal, succeed
from numpy.testing import assert_allclose, assert_array_equal
from scipy_metrics import scipy_errors

from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import exclusive
from dreamtraj_jax.evaluation.crossval import cross_validate

CONFIG = get_config("pocket", dict(flag.removeprefix("--config.").split("=") for flag in QUICK))


@pytest.mark.filterwarnings("ignore:An input array is constant")
def test_the_outputs_agree_with_scipy_and_with_evaluate(run, clips, tmp_path):
    rows, metrics, folds = read_rows(clips), read_json(run / "metrics.json"), read_json(run / "folds.json")
    assert np.load(run / "predictions.npz")["ids"].tolist() == [row["id"] for row in rows]
    assert all(folds["clips"][row["id"]] == folds["groups"][row["group"]] for row in rows)
    assert set(folds["groups"].values()) == set(range(5))
    assert (metrics["clips"], metrics["resumed_at_step"]) == (24, 0)
    assert list(metrics["baselines"]) == ["static", "mean", "instruction_only"]

    succeed("evaluate", f"--clips={clips}", f"--predictions={run}/predictions.npz", f"--out={tmp_path}")
    again, true = read_json(tmp_path / "metrics.json"), np.array([np.load(row["poses"])[::4] for row in rows])
    expected, changes_depth = scipy_errors(poses(run).astype(float), true), np.ptp(true[..., 2, 3], axis=1) > 1e-9
    assert metrics["depth_corr_undefined"] == (~changes_depth).sum()
    for name, values in (expected | {"depth_corr": expected["depth_corr"][changes_depth]}).items():
        assert_allclose([metrics[name], again[name]], np.median(values), atol=1e-3)
    assert again["baselines"]["mean"]["ade_cm"] == pytest.approx(metrics["baselines"]["mean"]["ade_cm"], abs=1e-3)


def test_the_report_stands_alone(run):
    page, metrics = (run / "report.html").read_text(), read_json(run / "metrics.json")
    sources = re.findall(r'(?:src|href)="([^"]{10})', page)
    assert sources == ["data:image"] * 7  # The losses, and two each of the best, median and worst clips.
    for part in (metrics, metrics["mask_anchor"], *metrics["baselines"].values()):
        assert "{:.2f}<small>{:.2f} to {:.2f}".format(part["ade_cm"], *part["intervals"]["ade_cm"]) in page


def test_a_folds_predictions_do_not_depend_on_its_own_labels(records, run, tmp_path):
    data = load_records(records)
    held_out = np.array(list(read_json(run / "folds.json")["clips"].values())) == 2
    changed = data["poses"].copy()
    changed[held_out, 1:] = random_poses(0, held_out.sum())[:, 1:]
    cross_validate(dataclasses.replace(data, columns=data.columns | {"poses": changed}), CONFIG, tmp_path)
    assert_array_equal(poses(tmp_path)[held_out], poses(run)[held_out])
    assert np.abs(poses(tmp_path) - poses(run))[~held_out].max() > 1e-3


def test_instruction_only_never_sees_the_image(records, run, tmp_path):
    data = load_records(records)
    reversed_features = {name: data[name][::-1] for name in ("motion", "hidden")}
    metrics = cross_validate(dataclasses.replace(data, columns=data.columns | reversed_features), CONFIG, tmp_path)
    assert metrics["baselines"] == read_json(run / "metrics.json")["baselines"]
    assert metrics["ade_cm"] != read_json(run / "metrics.json")["ade_cm"]


def test_running_again_changes_nothing_and_other_settings_are_refused(records, run, tmp_path):
    before = contents(run)
    succeed(*crossval(records, run))
    assert "train.seed was 0 and is now 1" in refusal(*crossval(records, run, "--config.train.seed=1"))
    assert "the records fix it" in refusal(*crossval(records, tmp_path, "--config.export.seed=1"))
    with exclusive(run):
        assert "another command is writing" in refusal(*crossval(records, run))
    data = load_records(records)
    with pytest.raises(InputError, match=r"records\.digest was"):
        cross_validate(dataclasses.replace(data, columns=data.columns | {"text": data["text"] + 1}), CONFIG, run)
    assert contents(run) == before


def test_fewer_groups_than_folds(records, tmp_path):
    assert "50 folds need at least 50 groups" in refusal(
        *crossval(records, tmp_path / "run", "--config.crossval.folds=50")
    )
    assert not (tmp_path / "run").exists()
