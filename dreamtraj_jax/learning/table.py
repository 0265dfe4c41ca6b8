"""Training rows: on the devices if they fit, and otherwise in a temporary file that streams through Grain."""

from __future__ import annotations

import functools
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import grain
import jax
import numpy as np

from dreamtraj_jax.learning.layout import BY_CLIP, SHARED, Layout
from dreamtraj_jax.learning.steps import Batches


def room(memory_gb: float) -> float:
    """The bytes of data that may stay on a device: a quarter of an accelerator's memory, or `memory_gb` of a CPU's."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] / 4 if statistics else memory_gb * 1e9


def read_ahead(items: Sequence[Any], read: Callable[[Any], Any]) -> Iterator[Any]:
    """`read` of each item, in order, with Grain's threads working a few ahead."""
    return iter(grain.MapDataset.source(items).map(read).to_iter_dataset(grain.ReadOptions(4, 4)))


@functools.lru_cache(256)
def _shuffle(count: int, *seed: int) -> np.ndarray:
    return np.random.RandomState(seed).permutation(count).astype(np.int32)


def in_epochs(rows: np.ndarray, start: int, stop: int, *seed: int) -> np.ndarray:
    """Part of an endless sequence of shuffles of `rows`. Any part can be had, so a checkpoint needs only its step."""
    count = len(rows)
    epochs = range(start // count, math.ceil(stop / count))
    parts = [_shuffle(count, *seed, epoch)[max(start - epoch * count, 0) : stop - epoch * count] for epoch in epochs]
    return rows[np.concatenate(parts)]


class Table:
    """`count` rows, each with the arrays of a structured `dtype`. Write them all, and then feed them."""

    def __init__(self, count: int, dtype: np.dtype, layout: Layout, memory_gb: float) -> None:
        self._count, self._dtype, self._layout = count, dtype, layout
        self.resident = count * dtype.itemsize <= room(memory_gb)
        self._file = None if self.resident else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._fields = {name: dtype[name] for name in dtype.names or ()}
        self._columns = {name: np.empty(count * self.resident, field) for name, field in self._fields.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def write(self, rows: np.ndarray, columns: Mapping[str, Any]) -> None:
        target: Any = np.empty(len(rows), self._dtype) if self._file else self._columns
        for name, values in columns.items():
            target[name][slice(None) if self._file else rows] = values
        if self._file:
            size = self._dtype.itemsize
            for row, content in zip(rows.tolist(), target, strict=True):
                if os.pwrite(self._file.fileno(), content.tobytes(), row * size) < size:
                    raise OSError(f"no room in {tempfile.gettempdir()} for {self._count * size:,} bytes; set TMPDIR")

    @functools.cached_property
    def _on_devices(self) -> Any:
        columns, self._columns = self._columns, {}
        return self._layout.put(columns, SHARED)

    def shapes(self, *shape: int) -> Batches:
        """The shapes that `feed` gives for rows of this shape."""
        count = self._count if self.resident else math.prod(shape)
        table = {name: jax.ShapeDtypeStruct((count, *field.shape), field.base) for name, field in self._fields.items()}
        return Batches(table, jax.ShapeDtypeStruct((self._layout.members, *shape[1:]), np.int32))

    def _fetch(self, rows: np.ndarray) -> Batches:
        assert self._file
        fetched, size = np.empty(rows.size, self._dtype), self._dtype.itemsize
        for row, target in zip(rows.ravel().tolist(), fetched.view(np.uint8).reshape(-1, size), strict=True):
            os.preadv(self._file.fileno(), [target.data], row * size)
        return Batches({name: fetched[name] for name in self._fields}, np.arange(rows.size).reshape(rows.shape))

    def feed(self, turns: Sequence[int], rows_at: Callable[[int], np.ndarray]) -> Iterator[Batches]:
        """For each turn, its rows (F, B, ...) on the devices. Member m takes those of m mod F."""
        if self.resident:
            source = (Batches(None, rows_at(turn)) for turn in turns)
        else:
            source = read_ahead(turns, lambda turn: self._fetch(rows_at(turn)))  # type: ignore[assignment]
        for table, rows in source:
            yield Batches(
                self._on_devices if table is None else self._layout.put(table, SHARED),
                self._layout.put(rows[np.arange(self._layout.members) % len(rows)].astype(np.int32), BY_CLIP),
            )
