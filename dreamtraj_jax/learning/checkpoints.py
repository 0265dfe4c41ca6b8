"""Orbax checkpoints of host arrays, which therefore restore onto any number of devices."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from dreamtraj_jax.data.errors import reading, writing
from dreamtraj_jax.data.files import absolute


class Checkpoints:
    """Keeps the newest one. Every process must make each call."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        self._manager = ocp.CheckpointManager(absolute(folder), options=options)
        self.step = self._manager.latest_step() or 0

    def close(self) -> None:
        self._manager.close()

    def save(self, step: int, tree: Any) -> None:
        with writing(self.folder):
            self._manager.save(step, args=ocp.args.StandardSave(tree))
        self.step = step

    def restore(self, shapes: Any) -> Any:
        like = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), shapes)
        with reading(self.folder / str(self.step), "a checkpoint (delete it to start again)"):
            return self._manager.restore(self.step, args=ocp.args.StandardRestore(like))
