"""Milliseconds for a step and for sampling, with the 7.08M Reader. A step is one fold's, through the real loop."""

from __future__ import annotations

import functools
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import baseline
import jax
import numpy as np
from common import seconds
from synthetic import PAPER_CLIPS, PAPER_TEXT, synthetic_records

from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.learning.steps import Trainer
from dreamtraj_jax.reader.fitting import Fitting
from dreamtraj_jax.reader.network import Network

FOLDS = 5


def step_ms(clips: int) -> float:
    """The median time from one turn of the loop to the next, data and bookkeeping included."""
    config = get_config("paper", {"train.steps": 16 if jax.default_backend() == "cpu" else 500})
    starts, take_steps = list[tuple[float, int]](), Trainer.run

    def noting(trainer: Trainer, *arguments: Any) -> Any:
        starts.append((time.perf_counter(), arguments[-1]))
        return take_steps(trainer, *arguments)

    with tempfile.TemporaryDirectory() as work, mock.patch.object(Trainer, "run", noting):
        records = load_records(synthetic_records(Path(work, "records"), clips, 128), config.machine.memory_gb)
        Fitting(records, np.ones((FOLDS, clips), bool), {"reader": True}, config).run(Path(work), predict=False)
    times, steps = np.diff(starts[1:], axis=0).T
    return float(1e3 * np.median(times / steps) / FOLDS)


def sampling_ms(recipe: str, clips: int) -> float:
    config, rng = get_config(recipe), np.random.default_rng(0)
    network = Network(132, PAPER_TEXT, **config.reader)
    parameters = {name: 0.02 * rng.standard_normal(x.shape, "f") for name, x in network.initialise(None).items()}
    inputs = rng.standard_normal((clips, 13, 132), "f"), rng.standard_normal((clips, PAPER_TEXT), "f")
    arguments = jax.device_put((parameters, *inputs, np.arange(clips, dtype=np.uint32)))
    sample = functools.partial(jax.jit(lambda *given: network.draw(*given, **config.sample).mean(1)), *arguments)
    return 1e3 * statistics.median([seconds(lambda: sample().block_until_ready()) for _ in range(7)][2:])


def ratios(theirs: dict[tuple[str, ...], dict[str, Any]]) -> dict[str, float]:
    """Each against the baseline's best mode for that job. The step is the slower of the two sizes of dataset."""
    steps = {clips: step_ms(clips) for clips in (PAPER_CLIPS, 10 * PAPER_CLIPS)}
    print("DreamTraj, a step by number of clips:", {clips: round(ms, 3) for clips, ms in steps.items()})
    found = {"paper_step": min(mode["train_step_ms"] for mode in theirs.values()) / max(steps.values())}
    for clips in (1, 128):
        ours = {recipe: sampling_ms(recipe, clips) for recipe in ("paper", "fast")}
        print(f"DreamTraj, sampling {clips}:", {recipe: round(ms, 2) for recipe, ms in ours.items()}, flush=True)
        found[f"sample_{clips}"] = min(mode[f"sample_{clips}_ms"] for mode in theirs.values()) / ours["fast"]
    return found


if __name__ == "__main__":
    print(json.dumps({name: round(ratio, 2) for name, ratio in ratios(baseline.timings()).items()}))
