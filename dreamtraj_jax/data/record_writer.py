"""Filling one records folder from any number of processes, any of which may die.

The clips, sorted by id, are cut into files once and for all. A file appears whole or not at all, and whoever finds
them all present writes the metadata.
"""

from __future__ import annotations

import dataclasses
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from dreamtraj_jax.data import records
from dreamtraj_jax.data.clips import Clip, clip_digest
from dreamtraj_jax.data.errors import InputError, some
from dreamtraj_jax.data.files import (
    FAILURES,
    FORMAT_VERSION,
    claim,
    file_size,
    lock,
    read_json,
    replacing,
    write_bytes,
    write_json,
)

PLAN = "clips.json"
_CLIPS_PER_FILE = 16  # The most work that a killed process loses.
_FEWEST_FILES = 16  # So that even a small export can be shared out.


@dataclasses.dataclass(frozen=True)
class Job:
    """The clips that one file still lacks."""

    index: int
    clips: list[Clip]


class RecordWriter:
    def __init__(self, folder: Path, clips: Sequence[Clip], settings: Mapping[str, Any], config: Mapping[str, Any]):
        """Begins or resumes an export. `settings` decide the readouts; `config` is the default for later commands."""
        self._folder, self._clips = folder, {clip.id: clip for clip in clips}
        self._origin = records.origin(settings)
        self._lock = lock(folder / ".lock")
        digests = {name: clip_digest(clip) for name, clip in sorted(self._clips.items())}
        claim(folder, records.KIND, settings, [records.INFO, "features.json", PLAN, FAILURES], config=config)
        with self._lock:
            ids = self._agree_on_clips(digests)
        size = min(_CLIPS_PER_FILE, math.ceil(len(ids) / _FEWEST_FILES))
        self._ids = [ids[start : start + size] for start in range(0, len(ids), size)]

    def _agree_on_clips(self, digests: dict[str, str]) -> list[str]:
        """The ids that the folder was begun with. Only a clip that failed may since be mended, removed or put back."""
        path = self._folder / PLAN
        planned = read_json(path)["clips"] if path.exists() else digests
        failed = self.failures()
        for change, names in {
            "is new": [name for name in digests if name not in planned],
            "is gone": [name for name, stored in planned.items() if stored and name not in digests],
            "has changed": [name for name, now in digests.items() if planned.get(name) not in (now, None)],
        }.items():
            if names := [name for name in names if name not in failed]:
                raise InputError(
                    f"{self._folder} was begun with other clips: {some(names)} {change}. Choose another --out"
                )
        current = {name: digests.get(name) for name in planned}
        if current != planned or not path.exists():
            write_json(path, {"clips": current})
        return list(planned)

    def _path(self, index: int) -> Path:
        return self._folder / records.file_name(index, len(self._ids))

    def _failure_path(self, index: int) -> Path:
        return self._folder / FAILURES / f"{index:05d}.json"

    def _stored(self, index: int) -> list[records.Record]:
        return list(records.read_file(self._path(index))) if self._path(index).exists() else []

    def jobs(self, shard: int, shards: int) -> list[Job]:
        """What is left of one shard's files: those not yet written, and those with failed clips to try again."""
        jobs = []
        for index in range(shard, len(self._ids), shards):
            wanted, path = [name for name in self._ids[index] if name in self._clips], self._path(index)
            if not path.exists() or self._failure_path(index).exists() or records.count_records(path) != len(wanted):
                done = {record["id"] for record in self._stored(index)}
                jobs.append(Job(index, [self._clips[name] for name in wanted if name not in done]))
        return jobs

    def write(self, job: Job, new: Sequence[records.Record], failures: Mapping[str, str]) -> None:
        """Stores a job's outcome. Failures are listed before the file appears, and cleared only after it has."""
        new = [record | {"origin": self._origin} for record in new]
        with self._lock:
            by_id = {record["id"]: record for record in (*self._stored(job.index), *new)}
            with replacing(self._path(job.index)) as partial:
                records.write_file(partial, (by_id[name] for name in sorted(by_id)))
                (self._folder / records.INFO).unlink(missing_ok=True)
                if failures:
                    write_json(self._failure_path(job.index), {"clips": failures})
            if not failures:
                self._failure_path(job.index).unlink(missing_ok=True)

    def failures(self) -> dict[str, str]:
        """The cause for each clip that has failed, in any shard."""
        with self._lock:
            return records.read_failures(self._folder)

    def finish(self) -> bool:
        """Completes the dataset if every file is there, and says whether it is."""
        paths = [self._path(index) for index in range(len(self._ids))]
        with self._lock:
            if not all(path.exists() for path in paths):
                return False
            # Counted from the files, because TFDS silently drops records past an understated length.
            lengths = [records.count_records(path) for path in paths]
            if not sum(lengths):
                return False
            if not (self._folder / records.INFO).exists():
                for abandoned in self._folder.glob(".partial-*.array_record*"):  # Only the lock's holder writes these.
                    abandoned.unlink()
                self._write_metadata(lengths, sum(map(file_size, paths)))
        return True

    def _write_metadata(self, lengths: list[int], size: int) -> None:
        directory = os.fspath(self._folder)
        identity = tfds.core.DatasetIdentity("dreamtraj", tfds.core.Version(f"{FORMAT_VERSION}.0.0"), directory, "")
        failed = len(self.failures())
        note = f" {failed} clips failed to export and are missing: see {FAILURES}/." if failed else ""
        info = tfds.core.DatasetInfo(
            builder=identity, features=records.schema(), description=f"DreamTraj backbone readouts.{note}"
        )
        info.set_file_format("array_record")
        template = tfds.core.ShardedFileTemplate(
            data_dir=directory, dataset_name="dreamtraj", split="train", filetype_suffix="array_record"
        )
        info.set_splits(tfds.core.SplitDict([tfds.core.SplitInfo("train", lengths, size, template)]))
        with tempfile.TemporaryDirectory() as scratch:
            info.write_to_directory(scratch)
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.name == records.INFO):
                write_bytes(self._folder / file.name, file.read_bytes())
