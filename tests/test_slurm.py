"""`submit` against a real Slurm, which these tests start."""

import os
import re
import shutil
import subprocess

import pytest
from helpers import COMMAND, crossval, poses, read_json, succeed, wait_until
from numpy.testing import assert_array_equal
from slurm_cluster import running_slurm, slurm

from dreamtraj_jax.data.dataset import load_records

pytestmark = pytest.mark.skipif(
    not shutil.which("slurmctld") or os.geteuid() != 0, reason="needs root, and Debian's slurm-wlm and munge"
)
SUBMIT = ("submit", "--cluster=slurm")
LONG = ("--config.train.steps=900", "--config.machine.checkpoint_every_s=1")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with running_slurm():
        yield


def submit(status, *argv):
    """In a process of its own, since importing submitit resets the logging that pytest has set up."""
    result = subprocess.run([*COMMAND, *SUBMIT, *argv], capture_output=True, text=True, timeout=240)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def checkpoint(out):
    return max((int(path.name) for path in out.glob("checkpoints/*[0-9]")), default=0)


def test_an_export_array_into_an_awkwardly_named_folder(clips, records, tmp_path):
    out = tmp_path / "a b; $(touch x)"
    assert "Submitted 2 jobs" in submit(0, "--shards=2", "export", f"--clips={clips}", f"--out={out}")
    assert load_records(out)["hidden"] == pytest.approx(load_records(records)["hidden"], abs=1e-4)


@pytest.mark.slow
def test_a_sweep_writes_its_table_with_nobody_waiting(records, run, tmp_path):
    (tmp_path / "sweep.json").write_text('{"train.seed": [0, 1]}')
    submit(0, "--nowait", f"--sweep={tmp_path}/sweep.json", *crossval(records, tmp_path / "out"))
    wait_until(lambda: not slurm("squeue", "--noheader"))
    _, *rows = (tmp_path / "out/comparison.csv").read_text().splitlines()
    assert [row.split(",")[-1] for row in rows] == ["24", "24"]
    assert_array_equal(poses(tmp_path / "out/run-000"), poses(run))


@pytest.mark.slow
def test_preemption_and_the_time_limits_warning_both_requeue_and_resume(records, tmp_path):
    out, unbroken = tmp_path / "out", tmp_path / "unbroken"
    succeed(*crossval(records, unbroken, *LONG))
    with subprocess.Popen(
        [*COMMAND, *SUBMIT, *crossval(records, out, *LONG)], stdout=subprocess.PIPE, text=True
    ) as waiting:
        job = re.search(r"as (\d+)", waiting.stdout.readline())[1]
        wait_until(lambda: checkpoint(out))
        slurm("sbatch", "--partition=high", "--exclusive", "--output=/dev/null", "--wrap=true")
        wait_until(lambda: "PENDING" in slurm("scontrol", "show", "job", job))
        preempted_at = checkpoint(out)
        wait_until(lambda: checkpoint(out) > preempted_at)
        slurm("scancel", "--signal=USR2", job)
        assert waiting.wait(240) == 0
    assert "Restarts=2" in slurm("scontrol", "show", "job", job)
    assert read_json(out / "metrics.json")["resumed_at_step"] > preempted_at
    assert_array_equal(poses(out), poses(unbroken))


@pytest.mark.slow
def test_two_tasks_become_one_run(records, tmp_path):
    submit(0, "--sbatch=ntasks-per-node=2", *crossval(records, tmp_path))
    assert read_json(tmp_path / "run.json")["machines"][0]["processes"] == 2
    assert read_json(tmp_path / "metrics.json")["clips"] == 24


def test_failures_are_reported(records, tmp_path):
    assert "nvalid partition" in submit(1, "--partition=none", *crossval(records, tmp_path))
    assert "line break" in submit(1, "--account=a\ntouch x", *crossval(records, tmp_path))
    assert "failed: 50 folds need" in submit(1, *crossval(records, tmp_path, "--config.crossval.folds=50"))


def test_a_cancelled_job_is_not_requeued(records, tmp_path):
    with subprocess.Popen([*COMMAND, *SUBMIT, *crossval(records, tmp_path, *LONG)], stderr=subprocess.PIPE) as waiting:
        wait_until(lambda: checkpoint(tmp_path))
        slurm("scancel", "--me")
        assert b"was cancelled or killed" in waiting.communicate(timeout=120)[1]
    assert (waiting.returncode, slurm("squeue", "--noheader")) == (1, "")
