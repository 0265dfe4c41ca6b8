"""Sweeps: lists of overrides, each of which is one run.

dreamtraj submit --sweep=seeds crossval --records=RECORDS --out=SWEEP
"""

from __future__ import annotations

import itertools
from typing import Any

from dreamtraj_jax.data.errors import InputError

from .limits import leaves
from .resolve import from_file

MOST_RUNS = 1000  # Slurm's usual limit on an array.

_SWEEPS: dict[str, Any] = {
    "seeds": {"train.seed": [0, 1, 2]},
    "rates": {"train.rate": [3e-4, 1e-3, 3e-3, 1e-2], "train.weight_decay": [0.01, 0.3]},
}


def get_sweep(name: str) -> list[dict[str, Any]]:
    """A sweep above, a .json file, or a Python file with `get_sweep()`.

    A dictionary of lists means every combination; a list of dictionaries means each as it stands.
    """
    sweep = _SWEEPS.get(name) or from_file(name, "sweep")
    if sweep is None:
        raise InputError(f"unknown sweep {name!r}: give a .py or .json file, or one of {', '.join(_SWEEPS)}")
    if isinstance(sweep, dict):
        grid = dict(leaves(sweep))
        if single := [key for key, values in grid.items() if not isinstance(values, list | tuple | range)]:
            raise InputError(f"{name}: {single[0]} must have a list of values")
        combinations = itertools.islice(itertools.product(*grid.values()), MOST_RUNS + 1)
        sweep = [dict(zip(grid, values, strict=True)) for values in combinations]
    if not isinstance(sweep, list | tuple) or not all(hasattr(run, "items") for run in sweep):
        raise InputError(f"{name} must be a dictionary of lists, or a list of dictionaries")
    if not 0 < len(sweep) <= MOST_RUNS:
        raise InputError(f"{name} must have from 1 to {MOST_RUNS} runs")
    return [dict(leaves(run.to_dict() if hasattr(run, "to_dict") else run)) for run in sweep]
