"""The demo at its full size: the claim that reading the backbone predicts motion, and the control for it."""

import dataclasses

import numpy as np
import pytest
from helpers import read_json, succeed

from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.evaluation.crossval import cross_validate
from dreamtraj_jax.reader.saved import POCKET_READER, load_model
from dreamtraj_jax.reader.train import error_ratios


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, succeed("demo", f"--out={folder}")


def clearly_below(scores, other, name):
    """Whether the 95% intervals are apart. A guessed turn's median error is too noisy to compare bare."""
    return scores["intervals"][name][1] < other["intervals"][name][0]


def test_the_reader_leads_every_baseline(demo):
    folder, said = demo
    metrics = read_json(folder / "run/metrics.json")
    static, blind = metrics["baselines"]["static"], metrics["baselines"]["instruction_only"]
    assert metrics["ade_cm"] <= 0.25 * static["ade_cm"]
    assert metrics["ade_cm"] <= 0.7 * blind["ade_cm"]
    assert metrics["rot_deg"] < min(static["rot_deg"], blind["rot_deg"])
    assert clearly_below(metrics, blind, "ade_cm")
    assert clearly_below(metrics, blind, "rot_deg")
    assert blind["rot_deg"] < 0.9 * metrics["baselines"]["mean"]["rot_deg"]  # The baseline does use its instruction.
    assert f"{metrics['ade_cm']:.2f}" in said
    assert str(folder / "run/report.html") in said


def test_shuffled_features_lose_the_lead(demo, tmp_path):
    records = load_records(demo[0] / "records")
    order = np.random.default_rng(0).permutation(len(records))
    shuffled = dataclasses.replace(
        records, columns=records.columns | {k: records[k][order] for k in ("motion", "hidden")}
    )
    metrics = cross_validate(shuffled, get_config("pocket", {"crossval.instruction_only": False}), tmp_path)
    blind = read_json(demo[0] / "run/metrics.json")["baselines"]["instruction_only"]  # It never sees what is shuffled.
    assert metrics["ade_cm"] > 0.7 * blind["ade_cm"]
    assert metrics["ade_cm"] > 0.5 * metrics["baselines"]["static"]["ade_cm"]
    for name in ("ade_cm", "rot_deg"):
        assert not clearly_below(metrics, blind, name)
        assert metrics[name] > 2 * read_json(demo[0] / "run/metrics.json")[name]


def test_a_trained_models_spread_holds_the_truth_on_other_scenes(demo, records, tmp_path):
    succeed("train", f"--records={demo[0]}/records", f"--out={tmp_path}")
    own, shipped = load_model(tmp_path), load_model(POCKET_READER)
    # 24 clips pin a rate of 90% only loosely; the shipped Reader has also never seen the demo's 500.
    for model, folder, tolerance in ((own, records, 0.15), (shipped, demo[0] / "records", 0.05)):
        unseen = load_records(folder)
        ratios = error_ratios(model, unseen, np.ones(len(unseen), bool))
        assert (ratios <= model.spread_scale)[:, 1:].mean((0, 1)) == pytest.approx([0.9, 0.9], abs=tolerance)
