"""Demonstrations on disk: .npy shards of records, which are mapped and never read whole."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.files import read_stamp
from dreamtraj_jax.policy.interface import ACTION_SIZE

KIND, SHARD = "demonstrations", 50
STEPS, PLAN_FRAMES = 36, 49


def record(size: int) -> np.dtype:
    """The first `length` steps are real. The rest repeat the last observation, with the action of staying open."""
    return np.dtype(
        [
            ("instruction", "U128"),
            ("points", "f", (2, 2)),  # `this` and `there`, as fractions of the image.
            ("plan", "u1", (PLAN_FRAMES, size, size, 3)),
            ("length", "i4"),
            ("images", "u1", (STEPS, size, size, 3)),
            ("poses", "f", (STEPS, 4, 4)),
            ("grips", "f", (STEPS,)),
            ("actions", "f", (STEPS, ACTION_SIZE)),
        ]
    )


def shards(folder: Path, count: int) -> dict[Path, range]:
    """Each file, and the numbers of the demonstrations in it."""
    return {folder / f"{start:07d}.npy": range(start, min(start + SHARD, count)) for start in range(0, count, SHARD)}


class Demonstrations:
    def __init__(self, folder: Path) -> None:
        self.settings, self._shards = read_stamp(folder, KIND)["settings"], []
        for path, numbers in shards(folder, len(self)).items():
            with reading(path, "demonstrations (delete it to simulate it again)"):
                self._shards.append(shard := np.lib.format.open_memmap(path, "r"))
            if (shard.dtype, len(shard)) != (record(self.settings["size"]), len(numbers)):
                raise InputError(f"{path} does not hold the demonstrations that its folder describes; delete it")

    def __len__(self) -> int:
        return int(self.settings["count"])

    def __getitem__(self, index: int) -> np.void:
        return self._shards[index // SHARD][index % SHARD]
