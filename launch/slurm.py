"""Jobs as a Slurm array, through submitit. One that is preempted or runs out of time is requeued, and resumes."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import submitit

from dreamtraj_jax.data.errors import InputError

from .arguments import Arguments
from .jobs import TERMINATED, Job

_GRACE_S = 60  # How long before its time limit a job is told to save its work.
_MOST_TIMEOUTS = 50


class _Task:
    """What each of a job's tasks runs."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __call__(self) -> int:
        # Slurm warns every process of the step. The command inherits this deafness, and hears from `checkpoint`.
        warning = signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        self._process = self._job.start()
        signal.signal(signal.SIGUSR2, warning)
        while (status := self._process.poll()) is None:  # wait() would hold a lock that `checkpoint` needs.
            time.sleep(0.2)
        if status in (TERMINATED, -signal.SIGTERM):
            os._exit(TERMINATED)  # Preempted or cancelled. Slurm knows which, so no result may be left.
        self._job.finish()
        return status

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """submitit calls this on the first task before it requeues the job. The command tells the other tasks."""
        self._process.terminate()
        deadline = time.monotonic() + _GRACE_S / 2
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
        return submitit.helpers.DelayedSubmission(_Task(self._job))


def _parameters(arguments: Arguments, name: str) -> dict[str, Any]:
    given = {
        "partition": arguments.partition,
        "account": arguments.account,
        "gpus_per_node": arguments.gpus,
        "cpus_per_task": arguments.cpus,
        "mem": arguments.memory_gb and f"{arguments.memory_gb}G",
        "array_parallelism": arguments.parallel,
    }
    extra = dict(option.lstrip("-").partition("=")[::2] for option in arguments.sbatch or ())
    for key, value in (given | extra).items():
        if not f"{key}{value}".isprintable():
            raise InputError(f"the Slurm option {key!r} holds a line break or a control character")
    return {
        **{key: value for key, value in given.items() if value},
        "job_name": f"dreamtraj-{name}",
        "time": arguments.minutes,
        "nodes": arguments.nodes,
        "ntasks_per_node": 1,
        "signal_delay_s": _GRACE_S,
        "stderr_to_stdout": True,
        "additional_parameters": {
            "requeue": True,
            **{key.replace("-", "_"): value or True for key, value in extra.items()},
        },
    }


def submit_array(jobs: Sequence[Job], arguments: Arguments, logs: Path) -> list[submitit.Job[int]]:
    if shutil.which("sbatch") is None:
        raise InputError("--cluster=slurm needs Slurm's sbatch, which is not on the PATH")
    if set(str(logs.absolute())) & set("%\\\n"):
        raise InputError(f"Slurm cannot keep logs in {logs}, whose name has a % or a backslash; give --logs")
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(**_parameters(arguments, jobs[0].argv[0]))
    try:
        return executor.submit_array([_Task(job) for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the job: {str(error).strip()}") from None


def _queued(array: str) -> bool:
    """Asks squeue, since submitit's own check needs accounting and without it waits for a cancelled job for ever."""
    answer = subprocess.run(["squeue", "--noheader", f"--jobs={array}"], capture_output=True, text=True)
    return "Invalid job id" not in answer.stderr if answer.returncode else bool(answer.stdout.strip())


def wait_for(submitted: Sequence[submitit.Job[int]]) -> list[str]:
    """Says what went wrong with each job that failed."""
    start = time.monotonic()
    while _queued(submitted[0].job_id.partition("_")[0]):
        time.sleep(min(1 + (time.monotonic() - start) / 30, 60))
    failures = []
    for job in submitted:
        tasks = [job.task(index) for index in range(job.num_tasks)] if job.num_tasks > 1 else [job]
        if not all(task.paths.result_pickle.exists() and task.exception() is None for task in tasks):
            failures.append(f"job {job.job_id} was cancelled or killed; see {job.paths.stdout}")
        elif any(job.results()):
            cause = re.findall(r"^error: (.*)", job.stdout() or "", re.MULTILINE) or [
                f"status {max(job.results(), key=abs)}"
            ]
            failures.append(f"job {job.job_id} failed: {cause[-1]}; see {job.paths.stdout}")
    return failures
