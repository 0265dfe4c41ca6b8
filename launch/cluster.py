"""The devices of one training run: a CPU's cores, or the processes of JAX's distributed runtime."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

from absl import flags

from dreamtraj_jax.data.errors import InputError

from .arguments import Arguments, flag
from .shards import part_of, rank_in_job

CLUSTER_FLAGS = (
    flag(flags.DEFINE_bool, "distributed", False, "Join the other hosts of a TPU pod. Slurm's tasks join unasked."),
    flag(flags.DEFINE_string, "coordinator", None, "HOST:PORT of process 0, for processes that you start yourself."),
    flag(flags.DEFINE_string, "process", None, "I/N, from 0: which process this is. Goes with --coordinator."),
)


def share_cores(members: int) -> None:
    """Gives each core its own folds, as a JAX device. Small products gain little from several threads each."""
    if "JAX_NUM_CPU_DEVICES" not in os.environ and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        from joblib import cpu_count

        os.environ["JAX_NUM_CPU_DEVICES"] = str(math.ceil(members / math.ceil(members / cpu_count())))


def _under_slurm(environment: Mapping[str, str]) -> dict[str, Any]:
    """Left alone, JAX gives each task one GPU, and a task that has a node to itself leaves the others idle."""
    visible = [name for name in environment.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
    alone = environment.get("SLURM_STEP_NUM_NODES") == environment.get("SLURM_STEP_NUM_TASKS")
    return {"local_device_ids": list(range(len(visible)))} if visible and (alone or len(visible) == 1) else {}


def cluster_options(arguments: Arguments, environment: Mapping[str, str]) -> dict[str, Any] | None:
    """What `jax.distributed.initialize` must be told, or None for a run of one process."""
    if (arguments.coordinator is None) != (arguments.process is None):
        raise InputError("--coordinator=HOST:PORT and --process=I/N go together")
    if arguments.coordinator is not None:
        host, _, port = arguments.coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"--coordinator={arguments.coordinator} is not HOST:PORT")
        index, count = part_of(arguments.process, "process")
        options = {"coordinator_address": arguments.coordinator, "num_processes": count, "process_id": index}
        # JAX would listen on every interface, even for a run that stays on this machine.
        private = {"coordinator_bind_address": arguments.coordinator} if host in ("localhost", "127.0.0.1") else {}
        return options | private | {"cluster_detection_method": "deactivate"}
    if "SLURM_STEP_NODELIST" in environment and rank_in_job(environment)[1] > 1:
        return _under_slurm(environment)
    return {} if arguments.distributed else None


def join_cluster(arguments: Arguments, environment: Mapping[str, str]) -> bool:
    """Waits for the run's other processes, and says whether there are any."""
    if (options := cluster_options(arguments, environment)) is None:
        return False
    import jax

    # That service would swallow SIGTERM for the whole run. The training loop handles it, and elsewhere it should kill.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**options)
    except (ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot join the other processes: {cause} See --coordinator and --process") from None
    print(f"Process {jax.process_index()} of {jax.process_count()} has {jax.local_device_count()} devices.", flush=True)
    return True
