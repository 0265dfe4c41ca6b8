"""A dataset's readouts in chunks of one size, from memory or, through Grain, from its files."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import jax
import numpy as np

from dreamtraj_jax.data.dataset import Records
from dreamtraj_jax.data.taps import READOUTS
from dreamtraj_jax.learning.table import read_ahead, room
from dreamtraj_jax.reader.normaliser import Chunk, Features

_CHUNK_BYTES = 2**25


class Readouts:
    """Can be read again and again. An accelerator with room keeps the chunks after the first reading."""

    def __init__(self, records: Records) -> None:
        first = records.record(0)
        self._records, self.example = records, Features(*(first[name] for name in READOUTS))
        total = len(records) * sum(x.nbytes for x in self.example)
        self._size = math.ceil(len(records) / math.ceil(total / _CHUNK_BYTES))
        self._keeps, self._kept = total <= room(0), list[Chunk]()

    def __iter__(self) -> Iterator[Chunk]:
        if self._keeps and not self._kept:
            self._kept = [Chunk(rows, jax.device_put(features)) for rows, features in self._chunks()]
        return iter(self._kept) if self._keeps else self._chunks()

    def _chunks(self) -> Iterator[Chunk]:
        clips = self._records.readouts(read_ahead)
        while batch := list(itertools.islice(clips, self._size)):
            rows, readouts = zip(*batch, *[(-1, batch[0][1])] * (self._size - len(batch)), strict=True)
            yield Chunk(np.array(rows), Features(*map(np.array, zip(*readouts, strict=True))))
