"""The same run on several devices and processes.

They sum in different orders, and training amplifies that rounding, as it would another seed. So these runs use a
gentle rate, at which a hundred steps still agree closely.
"""

import os
import signal
import subprocess

import pytest
from helpers import COMMAND, crossval, free_port, kill_when, poses, read_json, refusal, succeed, wait_until
from numpy.testing import assert_allclose
from test_resume import ALWAYS, curve

from dreamtraj_jax.learning.layout import mesh_shape
from dreamtraj_launch.cluster import _under_slurm

# Ten members and 71 clips: neither divides by 3 or 4, nor the clips by 2.
GENTLE = ("--config.train.rate=1e-3", "--config.train.batch=71")


@pytest.fixture(scope="module")
def reference(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    succeed(*crossval(records, folder, *GENTLE))
    return folder


def start(argv, devices):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([*COMMAND, *argv], env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def finish(processes):
    """Each one's status and output."""
    try:
        outputs = [process.communicate(timeout=240)[0].decode() for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], outputs


def start_two(argv, devices, *second):
    coordinator = f"--coordinator=127.0.0.1:{free_port()}"
    return [start([*argv, coordinator, f"--process={i}/2", *more], devices) for i, more in enumerate([(), second])]


def assert_same_run(run, reference, devices, processes):
    machine = read_json(run / "run.json")["machines"][-1]
    assert (machine["devices"], machine["processes"]) == (devices, processes)
    for tag in ("reader/loss", "instruction_only/loss"):
        assert_allclose(curve(run, tag), curve(reference, tag), rtol=1e-4)
    found, expected = (read_json(folder / "metrics.json") for folder in (run, reference))
    for name in ("ade_cm", "fde_cm", "rot_deg"):
        assert found[name] == pytest.approx(expected[name], rel=1e-3)
    assert_allclose(poses(run), poses(reference), atol=2e-3)


def test_the_mesh_uses_every_device_and_splits_both_ways():
    assert [mesh_shape(10, 71, devices) for devices in (1, 3, 8)] == [(1, 1), (3, 1), (4, 2)]
    assert (mesh_shape(1, 128, 7), mesh_shape(10, 128, 5), mesh_shape(5, 128, 40)) == ((1, 7), (5, 1), (5, 8))


def test_eight_devices_which_divide_neither_members_nor_batch(records, reference, tmp_path):
    statuses, outputs = finish([start(crossval(records, tmp_path, *GENTLE), 8)])
    assert statuses == [0], outputs
    assert_same_run(tmp_path, reference, 8, 1)


def test_two_processes_carry_on_from_one_device(records, reference, tmp_path):
    argv = crossval(records, tmp_path, *GENTLE, ALWAYS)
    kill_when(lambda: any(tmp_path.glob("checkpoints/*[0-9]")), *argv)
    resumed_at = max(int(path.name) for path in tmp_path.glob("checkpoints/*[0-9]"))
    statuses, outputs = finish(start_two(argv, 4))
    assert statuses == [0, 0], outputs
    assert ["ADE (cm)" in output for output in outputs] == [True, False]
    assert read_json(tmp_path / "metrics.json")["resumed_at_step"] == resumed_at
    assert_same_run(tmp_path, reference, 8, 2)


@pytest.mark.slow
def test_sigterm_to_one_process_stops_both_and_three_devices_carry_on(records, reference, tmp_path):
    argv = crossval(records, tmp_path, *GENTLE, ALWAYS)
    processes = start_two(argv, 1)
    wait_until(lambda: any(tmp_path.glob("tensorboard/e*")) or processes[1].poll() is not None)
    processes[1].send_signal(signal.SIGTERM)
    statuses, outputs = finish(processes)
    assert statuses == [143, 143], outputs
    assert finish([start(argv, 3)])[0] == [0]
    assert read_json(tmp_path / "metrics.json")["resumed_at_step"] > 0
    assert_same_run(tmp_path, reference, 3, 1)


def test_processes_that_disagree_all_stop(records, tmp_path):
    statuses, outputs = finish(start_two(crossval(records, tmp_path), 1, "--config.train.seed=1"))
    assert statuses == [1, 1]
    assert "another process of this run has stopped" in outputs[0]
    assert "train.seed was 0 and is now 1" in outputs[1]
    assert "Traceback" not in "".join(outputs)


def test_mistaken_cluster_flags(records, tmp_path):
    assert "go together" in refusal(*crossval(records, tmp_path, "--process=0/2"))
    assert "not HOST:PORT" in refusal(*crossval(records, tmp_path, "--process=0/2", "--coordinator=localhost"))
    assert "0 <= I < N" in refusal(*crossval(records, tmp_path, "--process=2/2", "--coordinator=localhost:1"))


def test_a_slurm_task_with_a_node_to_itself_takes_all_its_gpus():
    step = {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "SLURM_STEP_NUM_NODES": "2"}
    assert _under_slurm(step | {"SLURM_STEP_NUM_TASKS": "2"}) == {"local_device_ids": [0, 1, 2, 3]}
    assert _under_slurm(step | {"SLURM_STEP_NUM_TASKS": "8"}) == {}
