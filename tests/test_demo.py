"""The demo at its full size: the claim that reading the backbone predicts motion, and the control for it."""

import dataclasses

import numpy as np
import pytest
from helpers import read_json, succeed

from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.evaluation.crossval import cross_validate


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
    assert metrics["ade_cm"] <= 0.5 * static["ade_cm"]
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
    metrics = cross_validate(shuffled, get_config("pocket"), tmp_path)
    blind = metrics["baselines"]["instruction_only"]
    assert metrics["ade_cm"] > 0.7 * blind["ade_cm"]
    assert metrics["ade_cm"] > 0.5 * metrics["baselines"]["static"]["ade_cm"]
    for name in ("ade_cm", "rot_deg"):
        assert not clearly_below(metrics, blind, name)
        assert metrics[name] > 2 * read_json(demo[0] / "run/metrics.json")[name]
