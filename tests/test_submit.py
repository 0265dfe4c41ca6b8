"""Jobs on this machine, and the launches that are printed for Google Cloud."""

import csv
import json
import shlex

import pytest
import yaml
from helpers import crossval, poses, read_json, refusal, succeed
from numpy.testing import assert_array_equal

from dreamtraj_configs import get_sweep
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.evaluation.comparison import begin_sweep, compare

AWKWARD = """gs://bucket/a b'"; $(HOME) `id`"""
REMOTE = ["crossval", "--records=gs://bucket/records", f"--out={AWKWARD}"]


def test_shards_make_the_same_records(clips, records, tmp_path):
    succeed("submit", "--shards=2", "--parallel=2", "export", f"--clips={clips}", f"--out={tmp_path}")
    found, expected = load_records(tmp_path), load_records(records)
    assert_array_equal(found["id"], expected["id"])
    assert found["hidden"] == pytest.approx(expected["hidden"], abs=1e-4)


def test_a_sweep_ends_in_one_table_even_if_a_run_fails(records, run, tmp_path):
    (tmp_path / "sweep.json").write_text(
        json.dumps([{"train.seed": 0}, {"train": {"seed": 1}}, {"crossval.folds": 50}])
    )
    out = tmp_path / "out"
    message = refusal("submit", f"--sweep={tmp_path}/sweep.json", "--parallel=2", *crossval(records, out))
    assert "1 of 3 jobs did not finish:\n  job 2" in message
    assert_array_equal(poses(out / "run-000"), poses(run))
    same, other, failed = csv.DictReader((out / "comparison.csv").read_text().splitlines())
    metrics = read_json(out / "run-001/metrics.json")
    assert [float(other[f"ade_cm{end}"]) for end in ("", "_low", "_high")] == [
        metrics["ade_cm"],
        *metrics["intervals"]["ade_cm"],
    ]
    assert (same["train.seed"], other["train.seed"], failed["crossval.folds"], failed["ade_cm"]) == ("0", "1", "50", "")
    assert same["ade_cm"] != other["ade_cm"]
    again = "submit", f"--sweep={tmp_path}/sweep.json", *crossval(records, out, "--config.train.steps=9")
    assert "train.steps was 150 and is now 9" in refusal(*again)
    assert "was begun otherwise" in refusal("submit", "--sweep=seeds", *crossval(records, out))


def test_a_formula_stays_text_in_the_table(tmp_path):
    begin_sweep(tmp_path, [{"name": "=1+1"}], {})
    assert "unfinished" in compare(tmp_path)
    assert "'=1+1" in (tmp_path / "comparison.csv").read_text()


def test_a_grid_is_every_combination(tmp_path):
    (tmp_path / "grid.py").write_text(
        "from ml_collections import ConfigDict\n"
        "def get_sweep():\n    return ConfigDict({'reader': {'depth': [1, 2]}, 'train': {'seed': (5, 6)}})"
    )
    runs = get_sweep(str(tmp_path / "grid.py"))
    assert [(run["reader.depth"], run["train.seed"]) for run in runs] == [(1, 5), (1, 6), (2, 5), (2, 6)]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"train.sed": [1]}, "run 0: unknown config key 'train.sed'"),
        ({"train.seed": 1}, "must have a list of values"),
        ({"train.seed": []}, "from 1 to 1000 runs"),
        ({"train.rate": [1e-3, -1]}, "run 1: config train.rate=-1.0 must be above 0"),
        ({"train.steps": [5]}, "set by both"),
        ({"export.seed": [1]}, "the records fix it"),
        ({f"key{i}": list(range(10)) for i in range(30)}, "from 1 to 1000 runs"),
        ([1, 2], "a list of dictionaries"),
    ],
)
def test_a_mistaken_sweep_starts_nothing(records, tmp_path, sweep, message):
    (tmp_path / "sweep.json").write_text(json.dumps(sweep))
    assert message in refusal("submit", f"--sweep={tmp_path}/sweep.json", *crossval(records, tmp_path / "out"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "name the command"),
        ("crossval --out=x", "--records: it is required"),
        ("--gpus=1 train --records=r --out=x", "--gpus has no effect with --cluster=local"),
        ("--sweep=seeds train --records=r --out=x", "goes with crossval"),
        ("--shards=2 train --records=r --out=x", "goes with export"),
        ("export --clips=nowhere --out=x", "nowhere does not exist"),
        ("--cluster=tpu --zone=z train --records=r --out=x", "gs:// paths"),
        ("--cluster=gke train --records=gs://a/r --out=gs://a/x", "needs --image"),
    ],
)
def test_mistakes(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("submit", *line.split())
    assert not list(tmp_path.iterdir())


def test_the_tpu_launch_survives_both_shells():
    *gcloud, remote = shlex.split(succeed("submit", "--cluster=tpu", "--name=pod", "--zone=us-east5-a", *REMOTE))
    assert gcloud == ["gcloud", "compute", "tpus", "tpu-vm", "ssh", "pod", "--zone=us-east5-a", "--worker=all"]
    assert shlex.split(remote.removeprefix("--command="))[3:] == [*REMOTE, "--distributed"]


def test_the_gke_manifest_joins_its_pods_and_expands_none_of_the_users_text():
    service, job = yaml.safe_load_all(succeed("submit", "--cluster=gke", "--image=i", "--nodes=2", "--gpus=8", *REMOTE))
    pod = job["spec"]["template"]["spec"]
    *words, coordinator, process = pod["containers"][0]["args"]
    assert words == [word.replace("$", "$$") for word in REMOTE]
    assert (pod["subdomain"], job["spec"]["completions"]) == (service["metadata"]["name"], 2)
    assert (coordinator, process) == ("--coordinator=dreamtraj-0.dreamtraj:8476", "--process=$(JOB_COMPLETION_INDEX)/2")
    assert pod["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 8}
