"""`dreamtraj submit`: a command as an array of shards, a sweep or one job, here or on a cluster."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from dreamtraj_jax.data.errors import InputError

from . import cloud, commands, sweeps
from .arguments import Arguments, command, flag, text_flag
from .jobs import Job, run_locally

_COMMANDS = {"export": commands.export, "crossval": commands.crossval, "train": commands.train, "ablate": sweeps.ablate}
_PRINTED = {"tpu": cloud.tpu_launch, "gke": cloud.gke_manifest}
_count = functools.partial(flag, flags.DEFINE_integer, lower_bound=1, upper_bound=1_000_000)
_MOST_SHARDS = 1000
# The flags that only some clusters read.
_USED_BY = {
    "local": ("shards", "sweep", "parallel"),
    "slurm": (
        *("shards", "sweep", "parallel", "nodes", "gpus", "cpus", "memory_gb"),
        *("minutes", "partition", "account", "sbatch", "logs", "wait"),
    ),
    "tpu": ("name", "zone"),
    "gke": ("name", "nodes", "gpus", "tpus", "cpus", "memory_gb", "image", "node_selector"),
}


def _parse(argv: Sequence[str]) -> Arguments:
    """Checks a job's flags now, where a mistake would else show only after the wait in the queue."""
    return _COMMANDS[argv[0]].parse(argv[1:])


def _jobs(arguments: Arguments) -> list[Job]:
    argv, given = arguments.inner, _parse(arguments.inner)
    if arguments.sweep and argv[0] != "crossval":
        raise InputError("--sweep goes with crossval, whose scores it compares")
    if argv[0] != "export":
        if arguments.shards > 1:
            raise InputError("--shards goes with export; to train on several machines, give --nodes")
        if arguments.sweep:
            return sweeps.crossval_jobs(arguments.sweep, argv)
        commands.learning_config(given)
        return [Job(argv)]
    if given.shard or arguments.nodes > 1:
        raise InputError("submit shares out an export by --shards alone; leave out --shard and --nodes")
    given.named_config()
    if not given.path("clips").exists():
        raise InputError(f"{given.clips} does not exist")
    return [Job([*argv, f"--shard={index}/{arguments.shards}"]) for index in range(arguments.shards)]


def _launch_text(arguments: Arguments) -> str:
    from dreamtraj_jax.data.files import is_remote

    if (name := arguments.inner[0]) not in ("crossval", "train"):
        raise InputError(f"--cluster={arguments.cluster} is for crossval and train; run {name} locally or on Slurm")
    given = _parse(arguments.inner)
    if not (is_remote(given.records) and is_remote(given.out)):
        raise InputError("every host must reach --records and --out, so give both as gs:// paths")
    return _PRINTED[arguments.cluster](arguments.inner, arguments)


def _on_slurm(jobs: Sequence[Job], arguments: Arguments) -> list[str]:
    from dreamtraj_jax.data.files import is_remote

    from . import slurm

    out = _parse(arguments.inner).path("out")
    logs = Path(arguments.logs or ("slurm" if is_remote(out) else out / "slurm"))
    submitted = slurm.submit_array(jobs, arguments, logs)
    array = submitted[0].job_id.partition("_")[0]
    print(f"Submitted {len(jobs)} jobs as {array}, with logs in {logs}. They run until `scancel {array}`.", flush=True)
    return slurm.wait_for(submitted) if arguments.wait else []


def _run(jobs: Sequence[Job], arguments: Arguments) -> list[str]:
    return _on_slurm(jobs, arguments) if arguments.cluster == "slurm" else run_locally(jobs, arguments.parallel or 1)


@command(
    flag(
        flags.DEFINE_enum,
        "cluster",
        "local",
        "Where to run; for tpu and gke the launch is printed.",
        enum_values=list(_USED_BY),
    ),
    _count("shards", 1, "How many jobs share an export.", upper_bound=_MOST_SHARDS),
    text_flag("sweep", "seeds, rates, an ablation, or a .json or .py file of overrides: a crossval for each."),
    _count("parallel", None, "The most jobs at once; by default 1 locally, and all on Slurm."),
    _count("nodes", 1, "Machines for each training run."),
    _count("gpus", None, "GPUs on each machine."),
    _count("cpus", None, "Cores on each machine."),
    _count("memory_gb", None, "Memory on each machine."),
    _count("minutes", 240, "Slurm's time limit, near which a job saves its work and is requeued.", lower_bound=2),
    text_flag("partition", "Slurm's partition."),
    text_flag("account", "Slurm's account."),
    flag(flags.DEFINE_multi_string, "sbatch", None, "Any other sbatch option, as NAME=VALUE. May be repeated."),
    text_flag("logs", "The folder for Slurm's logs; by default slurm/ under --out."),
    flag(flags.DEFINE_bool, "wait", True, "Wait for Slurm's jobs to end; --nowait returns at once."),
    text_flag("name", "The TPU pod, or the name for the GKE job.", "dreamtraj"),
    text_flag("zone", "The TPU pod's zone."),
    text_flag("image", "The container image, for GKE."),
    _count("tpus", None, "TPU chips on each GKE node."),
    flag(flags.DEFINE_multi_string, "node_selector", None, "A GKE node label, as NAME=VALUE. May be repeated."),
    configurable=False,
    wraps=_COMMANDS,
)
def submit(arguments: Arguments) -> None:
    """Run export, crossval, train or ablate as jobs: dreamtraj submit [--flags] COMMAND [its flags]."""
    if not arguments.inner:
        raise InputError(f"name the command to submit, after submit's own flags: one of {', '.join(_COMMANDS)}")
    for name in arguments.given():
        if name not in ("cluster", *_USED_BY[arguments.cluster]):
            raise InputError(f"--{name} has no effect with --cluster={arguments.cluster}")
    if arguments.cluster in _PRINTED:
        print(_launch_text(arguments))
        return
    given, ablates = _parse(arguments.inner), arguments.inner[0] == "ablate"
    if ablates and (arguments.sweep or arguments.nodes > 1 or not arguments.wait):
        raise InputError("ablate has its own --sweep, and takes neither --nodes nor --nowait")
    *first, jobs = sweeps.ablation_jobs(given, arguments.shards) if ablates else [_jobs(arguments)]
    for exports in first:
        sweeps.require_finished(_run(exports, arguments), exports)
    failures = _run(jobs, arguments)
    if arguments.sweep or ablates:
        sweeps.show_comparison(given.path("out"))
    sweeps.require_finished(failures, jobs)
