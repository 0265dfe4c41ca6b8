"""Cross-validation folds by source recording, and the map of them that others can share."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data.errors import InputError, about, reading, some
from dreamtraj_jax.data.files import FORMAT_VERSION, check_version, write_json
from dreamtraj_jax.data.tables import csv_rows, read_text, sound_rows
from dreamtraj_jax.data.values import number

FOLDS = "folds.json"
_MAPS = {"clips": "id", "groups": "group"}


def assign_folds(groups: Sequence[str] | np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each clip's fold, (N,): the sorted groups are permuted once and dealt round-robin."""
    names, group_of_clip = np.unique(groups, return_inverse=True)
    if len(names) < count:
        raise InputError(f"{count} folds need at least {count} groups, but the clips with poses have {len(names)}")
    # RandomState's stream is frozen, so a seed gives the same folds under every NumPy.
    fold_of_group = np.empty(len(names), int)
    fold_of_group[np.random.RandomState(seed).permutation(len(names))] = np.arange(len(names)) % count
    return fold_of_group[group_of_clip]


def write_folds(path: Path, ids: np.ndarray, groups: np.ndarray, fold: np.ndarray, seed: int | None) -> None:
    maps = {
        key: dict(zip(names.tolist(), fold.tolist(), strict=True))
        for key, names in (("groups", groups), ("clips", ids))
    }
    write_json(path, {"folds": int(fold.max()) + 1, "seed": seed, **maps})


def fold_entries(path: Path) -> list[tuple[str, str, Any]]:
    """Each as `id` or `group`, the name, and its fold."""
    text = read_text(path := path / FOLDS if path.is_dir() else path)
    if path.suffix.lower() == ".json":
        with reading(path, "a map of folds, with clips or groups"):
            check_version((content := json.loads(text)).get("format_version", FORMAT_VERSION), path)
            return [(kind, name, fold) for key, kind in _MAPS.items() for name, fold in content.get(key, {}).items()]
    with about(path):
        rows = [row for _, row in sound_rows(csv_rows(text, "fold")) if "fold" in row]
    return [(kind, row[kind], row["fold"]) for row in rows for kind in _MAPS.values() if kind in row]


def read_folds(path: Path, ids: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each clip's fold, by its id or else its group. The file's numbers become 0, 1, … in order."""
    entries, given = fold_entries(path), dict[tuple[str, str], float]()
    with about(path):
        for kind, name, value in entries:
            with about(f"{kind} {name!r}: fold"):
                if given.setdefault((kind, name), number(value)) != number(value):
                    raise InputError("two are given")
        of_group: dict[str, float] = {}
        for name, group in zip(ids.tolist(), groups.tolist(), strict=True):
            own = given.get(("id", name), given.get(("group", group)))
            if own is not None and of_group.setdefault(group, own) != own:
                raise InputError(f"the group {group!r} is split between folds, which would flatter every score")
        if absent := [name for name, group in zip(ids.tolist(), groups.tolist(), strict=True) if group not in of_group]:
            raise InputError(f"no fold is given for clip {some(absent)}, by id or by group")
        numbers, fold = np.unique([of_group[group] for group in groups.tolist()], return_inverse=True)
        if len(numbers) < 2:
            raise InputError("these clips are all in one fold")
    return fold
