"""One command line as a job, and running jobs on this machine."""

from __future__ import annotations

import dataclasses
import os
import queue
import signal
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from dreamtraj_jax.data.errors import Terminated

TERMINATED = 128 + signal.SIGTERM


@dataclasses.dataclass(frozen=True)
class Job:
    """Its words go to the program as a list, and never through a shell."""

    argv: Sequence[str]
    sweep: str | None = None  # The folder whose table it brings up to date.

    def start(self, **environment: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen([sys.executable, "-m", "dreamtraj_launch", *self.argv], env=os.environ | environment)

    def finish(self) -> None:
        if self.sweep:
            from dreamtraj_jax.data.files import as_path
            from dreamtraj_jax.evaluation.comparison import compare

            compare(as_path(self.sweep))


def run_locally(jobs: Sequence[Job], parallel: int) -> list[str]:
    """Runs `parallel` at a time, and says what went wrong with each that failed. Stopping this stops them all."""
    slots, running, stopping = queue.SimpleQueue[int](), list[subprocess.Popen[bytes]](), list[int]()
    for slot in range(parallel):
        slots.put(slot)

    def run(job: Job) -> int:
        if stopping:
            return TERMINATED
        slot = slots.get()
        running.append(process := job.start(LOCAL_RANK=str(slot)))  # Which chooses an export's GPU.
        status = process.wait()
        slots.put(slot)
        job.finish()
        return status

    def stop(number: int, _: object) -> None:
        stopping.append(number)
        for process in running:
            process.terminate()

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with ThreadPoolExecutor(parallel) as pool:
            statuses = list(pool.map(run, jobs))
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if stopping:
        raise Terminated("stopped; the same command carries on")
    return [f"job {index} ended with status {status}" for index, status in enumerate(statuses) if status]
