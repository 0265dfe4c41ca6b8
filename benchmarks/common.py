"""What the benchmarks share."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from dreamtraj_jax.data.clips import Clip, load_clips
from dreamtraj_jax.tabletop.episodes import Stream
from dreamtraj_jax.tabletop.simulate import simulate

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


@contextlib.contextmanager
def work_folder() -> Iterator[Path]:
    """A temporary folder, or the one named as the script's argument, in which an interrupted run carries on."""
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(sys.argv[1] if len(sys.argv) > 1 else scratch)


def simulated(work: Path, count: int, seed: int, stream: Stream = Stream.CLIPS) -> list[Clip]:
    return load_clips(simulate(work / f"{stream.name.lower()}-{seed}-{count}", count, seed, stream))


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start
