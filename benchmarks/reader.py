"""The 7.08M Reader beside the same recipe in PyTorch, in that recipe's fastest mode on this machine.

The PyTorch side is ../shared/baseline/torch_reader.py, or the script named as the argument. A step is one fold's.
"""

from __future__ import annotations

import functools
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from common import seconds

from dreamtraj_configs import get_config
from dreamtraj_jax.reader.network import Network
from dreamtraj_jax.reader.normaliser import Features
from dreamtraj_jax.reader.training import Trainer, prepare_folds

CLIPS, FOLDS, STEPS = 5038, 5, 2
MODES: list[list[str]] = [[], ["--bf16"], ["--compile"], ["--bf16", "--compile"]]


def median_ms(work: Callable[[], object]) -> float:
    return 1e3 * statistics.median([seconds(lambda: jax.block_until_ready(work())) for _ in range(4)][1:])


def ours() -> dict[str, float]:
    config, rng = get_config("paper"), np.random.default_rng(0)
    *features, tokens = (rng.standard_normal((CLIPS, *shape), "f") for shape in ((13, 4), (13, 128), (768,), (13, 9)))
    trains = np.arange(CLIPS) % FOLDS != np.arange(FOLDS)[:, None]
    folds = prepare_folds(Features(*jax.device_put(features)), tokens, trains, 128, 0.0)
    network = Network(132, 768, **config.reader)
    trainer = Trainer(network, config, (True,))
    state = trainer.initial_state(FOLDS)

    def train() -> object:
        nonlocal state
        state, losses = trainer.run(state, folds, np.arange(STEPS, dtype=np.int32))
        return losses

    figures = {"train_step_ms": median_ms(train) / (STEPS * FOLDS)}
    parameters = {name: array[0, 0] for name, array in state.parameters.items()}
    for count in (1, 128):
        inputs = folds.context[0, :count], folds.text[0, :count], np.arange(count, dtype=np.uint32)
        figures[f"sample_{count}_ms"] = median_ms(
            functools.partial(network.sample, parameters, *inputs, **config.sample)
        )
    return figures


def main() -> None:
    script = Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/baseline/torch_reader.py")
    if not script.is_file():
        sys.exit(f"The PyTorch baseline is not at {script}.")
    theirs = []
    for mode in MODES:
        theirs.append(json.loads(subprocess.check_output([sys.executable, script, "time", *mode])))
        print("PyTorch", *mode, theirs[-1], flush=True)
    mine = ours()
    print("DreamTraj", {key: round(value, 2) for key, value in mine.items()})
    names = {"paper_step": "train_step_ms", "sample_1": "sample_1_ms", "sample_128": "sample_128_ms"}
    print(json.dumps({name: round(min(run[key] for run in theirs) / mine[key], 2) for name, key in names.items()}))


if __name__ == "__main__":
    main()
