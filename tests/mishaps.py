"""Commands in processes that meet a mishap. They are forked from a server that has done the imports."""

import contextlib
import io
import multiprocessing
import os
import resource
import signal
import sys

from dreamtraj_launch.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    "dreamtraj.predictor dreamtraj_jax.evaluation.crossval dreamtraj_jax.tabletop.rollout feature_export.export"
    " feature_export.plans.batch".split()
)


def _run(argv, report, kill_at, largest_file):
    out = next(word for word in argv if word.startswith("--out=")).removeprefix("--out=")
    changes, said = 0, io.StringIO()

    def count(event, arguments):
        nonlocal changes
        changing = event in ("os.rename", "os.remove", "os.mkdir") or (event == "open" and arguments[2] & 3)
        if changing and str(arguments[0]).startswith(out) and (changes := changes + 1) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        status = main(argv)
    report.send((status, said.getvalue(), changes))


def start(argv, kill_at=None, largest_file=None):
    """SIGKILL comes just before the command's `kill_at`-th change under --out. A longer file finds the disk full.

    Gives a function that waits for its status, what it said and its number of changes; or None if it was killed.
    """
    receiver, sender = _CONTEXT.Pipe(False)
    process = _CONTEXT.Process(target=_run, args=(argv, sender, kill_at, largest_file))
    process.start()
    sender.close()

    def wait():
        with contextlib.suppress(EOFError):
            assert receiver.poll(240), "the command hangs"
            return receiver.recv()
        process.join()
        assert process.exitcode == -signal.SIGKILL, "the command crashed"

    return wait
