"""What the benchmarks share."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ml_collections import ConfigDict

from dreamtraj_configs import get_config
from dreamtraj_jax.data.clips import Clip, load_clips

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Both sides share the GPU.


@contextlib.contextmanager
def work_folder() -> Iterator[Path]:
    """A temporary folder, or the one named as the script's argument, in which an interrupted run carries on."""
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(sys.argv[1] if len(sys.argv) > 1 else scratch)).mkdir(parents=True, exist_ok=True)
        yield folder


def simulated(work: Path, count: int, seed: int, stream: str = "clips") -> list[Clip]:
    # Only here, so that the GPU benchmarks need no simulator.
    from dreamtraj_jax.tabletop.episodes import Stream
    from dreamtraj_jax.tabletop.simulate import simulate

    return load_clips(simulate(work / f"{stream}-{seed}-{count}", count, seed, Stream[stream.upper()]))


def levers(backbone: str, smaller: tuple[int, int]) -> dict[str, ConfigDict]:
    """The two recipes, then `paper` with each way of cheapening it. "Four steps" is a distilled LoRA's schedule."""
    changes = {
        "stride 4": {"cache_stride": 4},
        "no guidance": {"guidance": 1},
        "four steps": {"steps": 4, "read_step": 2, "cache_stride": 1, "guidance": 1},
        "smaller image": {"height": smaller[0], "width": smaller[1]},
    }
    return {recipe: get_config(f"{recipe}:{backbone}") for recipe in ("paper", "fast")} | {
        label: get_config(f"paper:{backbone}", {f"export.{key}": value for key, value in settings.items()})
        for label, settings in changes.items()
    }


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def command_seconds(*argv: str) -> float:
    """The wall time of a `dreamtraj` command that finds nothing compiled."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        subprocess.run(
            [sys.executable, "-m", "dreamtraj_launch", *argv], env=environment, check=True, stdout=subprocess.DEVNULL
        )
        return time.perf_counter() - start
