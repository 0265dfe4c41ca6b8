"""A finished export, opened for learning: the labels in memory, and the readouts too if they fit."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from dreamtraj_jax.data import records, taps
from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.files import STAMP, differences, digest, read_stamp
from dreamtraj_jax.data.taps import READOUTS


@dataclasses.dataclass(frozen=True)
class Stored:
    """Where each clip's record lies."""

    files: list[Path]
    file_of: np.ndarray  # For each row, an index into `files`.
    row_of: dict[str, int]  # By id.
    digests: np.ndarray  # Of each row's readouts, as they are stored.
    kept: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # The columns in use, if not all are.

    def read(self, path: Path) -> dict[int, records.Record]:
        """The labelled records of one file, by row."""
        return {
            self.row_of[record["id"]]: record | {name: record[name][:, own] for name, own in self.kept.items()}
            for record in records.read_file(path)
            if record["id"] in self.row_of
        }


@dataclasses.dataclass(frozen=True)
class Records:
    """The labelled records of a dataset, in the order of their ids."""

    columns: dict[str, np.ndarray]  # A row for each clip. The `READOUTS` are here only if they fit in memory.
    settings: dict[str, Any]  # What decided the readouts: `export`, `grounding` and `weights_digest`.
    unlabelled: int = 0
    failed: int = 0
    stored: Stored | None = None
    notes: tuple[str, ...] = ()  # For whoever reads a score made from them.

    def __len__(self) -> int:
        return len(self.columns["id"])

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    @property
    def in_memory(self) -> bool:
        return "hidden" in self.columns

    def record(self, row: int) -> records.Record:
        """One whole record, which has a thumbnail if it comes from a file."""
        on_file = self.stored.read(self.stored.files[self.stored.file_of[row]])[row] if self.stored else {}
        return on_file | {name: column[row] for name, column in self.columns.items()}

    def readouts(self, read_all: Callable[..., Iterable[Any]] | None = None) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Each row and its `READOUTS`. `read_all(files, read)` may read ahead."""
        if self.in_memory or not self.stored:
            return enumerate(map(list, zip(*(self[name] for name in READOUTS), strict=True)))
        paths, read = self.stored.files, self.stored.read
        files = read_all(paths, read) if read_all else map(read, paths)
        return ((row, [record[name] for name in READOUTS]) for file in files for row, record in file.items())

    def only(self, chosen: np.ndarray) -> Records:
        """The clips where `chosen` (N,) is true."""
        if chosen.all():
            return self
        columns, stored = {name: column[chosen] for name, column in self.columns.items()}, self.stored
        if stored:
            row_of = {name: row for row, name in enumerate(columns["id"].tolist())}
            stored = dataclasses.replace(
                stored, file_of=stored.file_of[chosen], row_of=row_of, digests=stored.digests[chosen]
            )
        return dataclasses.replace(self, columns=columns, stored=stored)

    def with_taps(self, export: taps.Export) -> Records:
        """Just what an export with these settings, which the records must serve, would have written."""
        made = self.settings["export"]
        if not differences(made, export):
            return self
        taps.require_served(made, export)
        kept = taps.columns(made, export, {name: x.shape[-1] for name, x in self.record(0).items() if name in READOUTS})
        columns = self.columns | {name: self[name][..., own] for name, own in kept.items() if self.in_memory}
        stored = self.stored and dataclasses.replace(self.stored, kept=kept)
        return dataclasses.replace(self, columns=columns, settings=self.settings | {"export": export}, stored=stored)

    def digest(self) -> str:
        """Changes with anything that training or scoring uses."""
        if self.stored and (self.stored.kept or not self.in_memory):
            readouts = self.stored.digests
        else:
            readouts = np.array(list(map(digest, *(self[name] for name in READOUTS))))
        return digest(
            readouts,
            *(self[name] for name in ("id", "group", "poses", "intrinsics", "size", "symmetry_axis", "generated")),
        )


def load_records(folder: Path, memory_gb: float = math.inf) -> Records:
    """Reads and checks every record of a finished export. Readouts larger than `memory_gb` stay in their files."""
    stamp = read_stamp(folder, records.KIND)
    if not (folder / records.INFO).is_file():
        raise InputError(f"{folder} is an unfinished export; run the export again, with every shard, to complete it")
    with reading(folder / records.INFO, "TFDS metadata"):
        split = tfds.builder_from_directory(folder).info.splits["train"]
    lengths, expected = split.shard_lengths, records.origin(stamp["settings"])
    files = [folder / records.file_name(index, len(lengths)) for index in range(len(lengths))]
    in_memory = split.num_bytes <= memory_gb * 1e9
    rows: dict[str, records.Record] = {}
    for index, (path, length) in enumerate(zip(files, lengths, strict=True)):
        before = len(rows)
        for row in records.read_file(path):
            if row.pop("origin") != expected:
                raise InputError(f"{path}: clip {row['id']!r} was exported with other settings than those in {STAMP}")
            if rows.setdefault(row["id"], row) is not row:
                raise InputError(f"{path}: clip {row['id']!r} has more than one record")
            row |= {
                "file": index,
                "digest": digest(*(row[name] for name in READOUTS)),
                "frame": digest(row.pop("thumbnail")),
            }
            for name in () if in_memory else READOUTS:
                del row[name]
        if len(rows) - before != length:
            raise InputError(f"{path} holds {len(rows) - before} records, but {records.INFO} says {length}")
    labelled = sorted((row for row in rows.values() if not np.isnan(row["poses"]).all()), key=lambda row: row["id"])
    if not labelled:
        raise InputError(f"{folder}: none of its {len(rows)} clips has poses to learn from")
    columns = {name: np.array([row.pop(name) for row in labelled]) for name in list(labelled[0])}
    row_of = {name: row for row, name in enumerate(columns["id"].tolist())}
    stored = Stored(files, columns.pop("file"), row_of, columns.pop("digest"))
    settings = stamp["settings"] | {"export": stamp["config"]["export"]}  # With the weights' locations.
    return Records(columns, settings, len(rows) - len(labelled), len(records.read_failures(folder)), stored)
