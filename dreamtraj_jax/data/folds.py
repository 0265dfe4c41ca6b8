"""Cross-validation folds by source recording."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dreamtraj_jax.data.errors import InputError


def assign_folds(groups: Sequence[str], count: int, seed: int) -> np.ndarray:
    """Each clip's fold, (N,): the sorted groups are permuted once and dealt round-robin."""
    names, group_of_clip = np.unique(groups, return_inverse=True)
    if len(names) < count:
        raise InputError(f"{count} folds need at least {count} groups, but the clips with poses have {len(names)}")
    # RandomState's stream is frozen, so a seed gives the same folds under every NumPy.
    fold_of_group = np.empty(len(names), int)
    fold_of_group[np.random.RandomState(seed).permutation(len(names))] = np.arange(len(names)) % count
    return fold_of_group[group_of_clip]
