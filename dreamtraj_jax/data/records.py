"""Records: each clip's readouts and labels, as a TFDS dataset that needs no TensorFlow."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.files import FORMAT_VERSION, STAMP, read_json, read_stamp
from dreamtraj_jax.data.poses import TOKENS

Record = dict[str, Any]

KIND = "records"
INFO = "dataset_info.json"  # Written last: TFDS opens no folder without it.
FAILURES = "failures"
_RECORDS = "records (delete it, and run the export again)"


@functools.cache
def schema() -> Any:
    """The TFDS features. Numbers that a clip lacks are NaN."""

    def array(*shape: int | None, dtype: type = np.float32) -> Any:
        return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")

    return tfds.features.FeaturesDict(
        {
            **{name: tfds.features.Text() for name in ("id", "group", "instruction", "object", "source", "origin")},
            **{name: tfds.features.Scalar(np.bool_) for name in ("generated", "has_mask")},
            "motion": array(TOKENS, None),
            "hidden": array(TOKENS, None),
            "text": array(None),
            "poses": array(TOKENS, 4, 4),
            "intrinsics": array(4),
            "size": array(2),
            "symmetry_axis": array(3),
            "anchor": array(3),
            "duration_s": tfds.features.Scalar(np.float32),
            "thumbnail": array(None, dtype=np.uint8),
        }
    )


def origin(settings: Mapping[str, Any]) -> str:
    """What each record carries of the format version, backbone and readout settings that made it."""
    return f"{FORMAT_VERSION}:{hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]}"


def file_name(index: int, count: int) -> str:
    return f"dreamtraj-train.array_record-{index:05d}-of-{count:05d}"


def write_file(path: Path, records: Iterable[Record]) -> None:
    try:
        writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed")
        for record in records:
            writer.write(schema().serialize_example(record))
        writer.close()
    except RuntimeError as error:  # How array_record reports a full disk.
        raise OSError(f"cannot write in {path.parent}: {error}") from None


def _reader(path: Path) -> ArrayRecordReader:
    path.stat()
    reader = ArrayRecordReader(os.fspath(path), "readahead_buffer_size:0")
    if not reader.ok():
        raise RuntimeError("it is damaged")
    return reader


def count_records(path: Path) -> int:
    with reading(path, _RECORDS):
        return int(_reader(path).num_records())


def read_file(path: Path) -> Iterator[Record]:
    with reading(path, _RECORDS):
        reader = _reader(path)
        for _ in range(reader.num_records()):
            record = schema().deserialize_example_np(reader.read())
            yield {name: value.decode() if isinstance(value, bytes) else value for name, value in record.items()}


def read_failures(folder: Path) -> dict[str, str]:
    """The cause for each clip that could not be exported."""
    files = sorted((folder / FAILURES).glob("[0-9]*.json"))
    return {name: cause for file in files for name, cause in read_json(file)["clips"].items()}


@dataclasses.dataclass(frozen=True)
class Records:
    """The labelled records of a dataset, in the order of their ids."""

    columns: dict[str, Any]  # Arrays with a row for each clip; the thumbnails are a list.
    settings: dict[str, Any]  # What decided the readouts: `export` and `weights_digest`.
    unlabelled: int
    failed: int

    def __len__(self) -> int:
        return len(self.columns["id"])

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def digest(self) -> str:
        """Changes with anything that training or scoring uses."""
        digest = hashlib.sha256(repr((self["id"].tolist(), self["group"].tolist())).encode())
        for name in ("motion", "hidden", "text", "poses", "intrinsics", "size", "symmetry_axis"):
            digest.update(np.ascontiguousarray(self[name]).data)
        return digest.hexdigest()[:16]


def load_records(folder: Path) -> Records:
    """Reads a finished export into memory."""
    stamp = read_stamp(folder, KIND)
    if not (folder / INFO).is_file():
        raise InputError(f"{folder} is an unfinished export; run the export again, with every shard, to complete it")
    with reading(folder / INFO, "TFDS metadata"):
        lengths = tfds.builder_from_directory(folder).info.splits["train"].shard_lengths
    rows: dict[str, Record] = {}
    expected = origin(stamp["settings"])
    for index, length in enumerate(lengths):
        path = folder / file_name(index, len(lengths))
        if (found := count_records(path)) != length:
            raise InputError(f"{path} holds {found} records, but {INFO} says {length}")
        for row in read_file(path):
            if row.pop("origin") != expected:
                raise InputError(f"{path}: clip {row['id']!r} was exported with other settings than those in {STAMP}")
            if rows.setdefault(row["id"], row) is not row:
                raise InputError(f"{path}: clip {row['id']!r} has more than one record")
    labelled = sorted((row for row in rows.values() if not np.isnan(row["poses"]).all()), key=lambda row: row["id"])
    if not labelled:
        raise InputError(f"{folder}: none of its {len(rows)} clips has poses to learn from")
    columns: dict[str, Any] = {"thumbnail": [row.pop("thumbnail").tobytes() for row in labelled]}
    for name in list(labelled[0]):
        columns[name] = np.array([row.pop(name) for row in labelled])
    settings = stamp["settings"] | {"export": stamp["config"]["export"]}  # With the weights' locations.
    return Records(columns, settings, len(rows) - len(labelled), len(read_failures(folder)))
