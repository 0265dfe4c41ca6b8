"""The training loop, with Orbax checkpoints that make a resumed run match an unbroken one."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from ml_collections import ConfigDict
from tqdm import tqdm

from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.reader.network import Parameters
from dreamtraj_jax.reader.training import Folds, State, Trainer

_STEPS_AT_A_TIME = 50


@dataclasses.dataclass(frozen=True)
class Trained:
    parameters: Parameters  # With leading axes (V, F).
    losses: np.ndarray  # (steps, V, F)
    resumed_at_step: int  # Where training last carried on from a checkpoint; 0 for an unbroken run.


def _abstract(leaf: Any, trainer: Trainer) -> Any:
    """What Orbax needs to restore a leaf onto the present devices."""
    is_host = isinstance(leaf, np.ndarray)
    return leaf if is_host else jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=trainer.replicated)


def run_training(trainer: Trainer, folds: Folds, config: ConfigDict, checkpoints: Path) -> Trained:
    """Trains to the last step, from the newest checkpoint if there is one."""
    steps, count = config.train.steps, len(folds.size)
    folds = jax.device_put(folds, trainer.replicated)
    losses, resumed_at = np.zeros((steps, len(trainer.sees_image), count), np.float32), np.zeros(1, np.int32)
    options = ocp.CheckpointManagerOptions(
        max_to_keep=1, cleanup_tmp_directories=True, enable_async_checkpointing=False
    )
    with ocp.CheckpointManager(checkpoints.resolve(), options=options) as manager:
        step = manager.latest_step() or 0
        if step:
            like = {"state": trainer.initial_state.eval_shape(count), "losses": losses, "resumed_at": resumed_at}
            like = jax.tree.map(lambda leaf: _abstract(leaf, trainer), like)
            with reading(checkpoints / str(step), "a checkpoint (delete it to start again)"):
                saved = manager.restore(step, args=ocp.args.StandardRestore(like))
            state, losses = State(*saved["state"]), np.array(saved["losses"])
            resumed_at[0] = step if step < steps else saved["resumed_at"][0]
        else:
            state = trainer.initial_state(count)

        saved_at = -np.inf
        with tqdm(desc="train", total=steps, initial=step, unit="step", mininterval=2) as progress:
            while step < steps:
                numbers = np.arange(step, min(step + _STEPS_AT_A_TIME, steps), dtype=np.int32)
                state, losses[numbers] = trainer.run(state, folds, numbers)
                if not np.isfinite(losses[numbers]).all():
                    raise InputError(
                        f"the loss is not finite by step {numbers[-1]}; try a lower train.rate, with another --out"
                    )
                step += len(numbers)
                if step == steps or time.monotonic() - saved_at >= config.machine.checkpoint_every_s:
                    content = {"state": state, "losses": losses, "resumed_at": resumed_at}
                    manager.save(step, args=ocp.args.StandardSave(content))
                    saved_at = time.monotonic()
                progress.set_postfix(loss=f"{losses[numbers, 0].mean():.4f}", refresh=False)
                progress.update(len(numbers))
    return Trained(state.parameters, losses, int(resumed_at[0]))
