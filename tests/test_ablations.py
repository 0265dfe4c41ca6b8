import csv
import dataclasses
import json

import numpy as np
import pytest
from helpers import BRIEF as BRIEF_FLAGS
from helpers import QUICK, crossval, poses, read_json, refusal, succeed
from numpy.testing import assert_array_equal

from dreamtraj_configs import get_config, get_sweep, stored_config
from dreamtraj_jax.data import taps
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.evaluation.comparison import paired_change
from dreamtraj_jax.evaluation.crossval import cross_validate
from dreamtraj_jax.evaluation.results import COMPARED, with_resamples

OVERRIDES = dict(flag.removeprefix("--config.").split("=") for flag in QUICK)
BRIEF = OVERRIDES | {"train.steps": 20, "train.optimizer": "adamw", "crossval.folds": 2}


@pytest.mark.parametrize("name", ["paper", "best:ti2v_5b", "pocket"])
def test_the_ablations_need_few_exports(name):
    base = get_config(name)
    runs = get_sweep("ablations", base)
    exports = [stored_config(base.to_dict(), run).export.to_dict() for run in runs]
    planned = taps.plan_exports(exports)
    assert len(runs) >= 19
    assert all(any(taps.serves(made, wanted) for made in planned) for wanted in exports)
    # One for each cache stride and for DINOv2, and one for each other head that the states are pooled along.
    assert len(planned) == len({export["cache_stride"] for export in exports[:-1]}) + 1 + 3 * (
        "track" in base.export.pooling
    )


@pytest.mark.parametrize("memory_gb", [0, 1])
def test_a_wide_export_holds_the_narrow_one_exactly(wide, records, memory_gb):
    expected = load_records(records)
    found = load_records(wide, memory_gb).with_taps(expected.settings["export"])
    for row, readouts in found.readouts():
        for name, values in zip(("motion", "hidden", "text"), readouts, strict=True):
            assert_array_equal(values, expected[name][row])


@pytest.fixture(scope="module")
def wide(clips, tmp_path_factory):
    own, folder = get_config("pocket").export.to_dict(), tmp_path_factory.mktemp("wide")
    others = {
        "read_step": 9,
        "track_heads": [own["track_heads"][0], (0, 1)],
        "hidden_blocks": (1,),
        "pooling": ("anchors", "track"),
    }
    export = taps.widened([own | others, own | {"read_step": 2}, own])
    succeed(
        "export", f"--clips={clips}", f"--out={folder}", *(f"--config.export.{key}={export[key]}" for key in taps.TAPS)
    )
    return folder


def test_crossval_chooses_among_the_taps_and_the_folds(wide, run, tmp_path):
    flags = [f"--config.export.{key}={get_config('pocket').export[key]}" for key in taps.TAPS]
    succeed(*crossval(wide, tmp_path / "same", *flags, f"--folds={run}/folds.json", "--config.crossval.seed=7"))
    assert_array_equal(poses(tmp_path / "same"), poses(run))
    assert "folds was" in refusal(*crossval(wide, tmp_path / "same", *flags, "--config.crossval.seed=7"))
    succeed(*crossval(wide, tmp_path / "named", "--config=pocket"))
    assert_array_equal(poses(tmp_path / "named"), poses(run))
    best = crossval(wide, tmp_path / "best", "--config=best:pocket", "--config.reader.members=1", *BRIEF_FLAGS.split())
    assert "only its way of learning" in succeed(*best)
    assert "the records fix it" in refusal(*crossval(wide, tmp_path / "other", "--config.export.hidden_blocks=[0]"))


@pytest.mark.parametrize("unseen", ["motion", "hidden", "text"])
def test_an_input_that_is_left_out_has_no_effect(records, tmp_path, unseen):
    inputs = [name for name in ("motion", "hidden", "text") if name != unseen]
    data, config = load_records(records), get_config("pocket", BRIEF | {"features.inputs": inputs})
    for name in (unseen, inputs[0]):
        cross_validate(
            dataclasses.replace(data, columns=data.columns | {name: data[name][::-1]}), config, tmp_path / name
        )
    cross_validate(data, config, tmp_path / "same")
    assert_array_equal(poses(tmp_path / unseen), poses(tmp_path / "same"))
    assert np.abs(poses(tmp_path / inputs[0]) - poses(tmp_path / "same")).max() > 1e-4


def test_generated_clips_are_trained_on_if_asked_and_never_scored(records, tmp_path):
    data = load_records(records)
    generated = np.char.endswith(data["id"], "b")
    marked = dataclasses.replace(data, columns=data.columns | {"generated": generated})
    on = cross_validate(marked, get_config("pocket", BRIEF), tmp_path / "on")
    off = cross_validate(marked, get_config("pocket", BRIEF | {"train.generated": False}), tmp_path / "off")
    cross_validate(data.only(~generated), get_config("pocket", BRIEF), tmp_path / "never")
    assert on["clips"] == off["clips"] == (~generated).sum() < len(data)
    assert on["baselines"]["mean"] == off["baselines"]["mean"]
    assert on["ade_cm"] != off["ade_cm"]
    assert_array_equal(poses(tmp_path / "off"), poses(tmp_path / "never"))


def run_of(groups, errors):
    return with_resamples({"id": groups, "fold": groups % 5, "group": groups} | dict.fromkeys(COMPARED, errors))


def test_paired_intervals_cover_the_true_change_and_are_narrow():
    rng, groups, covered = np.random.default_rng(0), np.arange(300) // 2, 0
    for _ in range(60):
        hardness = rng.normal(10, 3, 150)[groups]
        reference, variant = ([run_of(groups, hardness + change + rng.normal(0, 0.3, 300))] for change in (0, 0.5))
        _, low, high = paired_change(variant, reference, "ade_cm")
        covered += low <= 0.5 <= high
        assert high - low < 0.8  # Unpaired, it would be 1.7.
    assert covered >= 54
    assert paired_change([variant[0] | {"fold": groups % 4}], reference, "ade_cm") is None


def test_paired_intervals_allow_for_lucky_seeds():
    rng, groups = np.random.default_rng(0), np.arange(40)
    sides = ([[run_of(groups, groups + rng.normal()) for _ in range(3)] for _ in range(2)] for _ in range(300))
    assert np.mean([low < 0 < high for _, low, high in (paired_change(*pair, "ade_cm") for pair in sides)]) > 0.93


def test_ablate(clips, run, tmp_path):
    sweep = [
        {"name": "whole"},
        {"name": "=first step", "export.read_step": 0},
        {"name": "off", "train.generated": False},
    ]
    (tmp_path / "sweep.json").write_text(json.dumps(sweep))
    said = succeed(
        "ablate", f"--clips={clips}", f"--out={tmp_path}/out", f"--sweep={tmp_path}/sweep.json", "--seeds=2", *QUICK
    )
    assert "4 runs need 1 exports" in said
    assert "No clip is generated" in said
    scores = [read_json(tmp_path / f"out/run-00{index}/metrics.json")["ade_cm"] for index in range(4)]
    assert scores[0] == pytest.approx(read_json(run / "metrics.json")["ade_cm"], rel=1e-3)
    whole, early = csv.DictReader((tmp_path / "out/tables/paired.csv").read_text().splitlines())
    assert (whole["seeds"], early["variant"]) == ("2", "'=first step")
    assert float(early["ade_cm_change"]) == pytest.approx(np.mean(scores[1::2]) - np.mean(scores[::2]), abs=1e-6)
    assert float(early["ade_cm_low"]) < float(early["ade_cm_high"])
