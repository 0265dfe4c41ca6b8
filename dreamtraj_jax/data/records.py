"""Records: each clip's readouts and labels, as a TFDS dataset that needs no TensorFlow."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from dreamtraj_jax.data.errors import reading, writing
from dreamtraj_jax.data.files import FAILURES, FORMAT_VERSION, digest, on_disk, read_json
from dreamtraj_jax.data.poses import TOKENS

Record = dict[str, Any]

KIND = "records"
TEXTS = ("id", "group", "instruction", "object", "verb", "source")
INFO = "dataset_info.json"  # Written last: TFDS opens no folder without it.
_RECORDS = "records (delete it, and run the export again)"


@functools.cache
def schema() -> Any:
    """The TFDS features. Numbers that a clip lacks are NaN."""

    def array(*shape: int | None, dtype: type = np.float32) -> Any:
        return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")

    return tfds.features.FeaturesDict(
        {
            **{name: tfds.features.Text() for name in (*TEXTS, "origin")},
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
    return f"{FORMAT_VERSION}:{digest(json.dumps(settings, sort_keys=True))}"


def file_name(index: int, count: int) -> str:
    return f"dreamtraj-train.array_record-{index:05d}-of-{count:05d}"


def write_file(path: Path, records: Iterable[Record]) -> None:
    with writing(path.parent):
        writer = ArrayRecordWriter(os.fspath(path), "group_size:1,uncompressed")
        for record in records:
            writer.write(schema().serialize_example(record))
        writer.close()


def array_records(path: Path) -> ArrayRecordReader:
    path.stat()
    reader = ArrayRecordReader(os.fspath(path), "readahead_buffer_size:0")
    if not reader.ok():
        raise ValueError("it is damaged")
    return reader


@contextlib.contextmanager
def _reader(path: Path) -> Iterator[ArrayRecordReader]:
    with reading(path, _RECORDS), on_disk(path) as local:
        yield array_records(local)


def count_records(path: Path) -> int:
    with _reader(path) as reader:
        return int(reader.num_records())


def read_file(path: Path) -> Iterator[Record]:
    with _reader(path) as reader:
        for _ in range(reader.num_records()):
            record = schema().deserialize_example_np(reader.read())
            yield {name: value.decode() if isinstance(value, bytes) else value for name, value in record.items()}


def read_failures(folder: Path) -> dict[str, str]:
    """The cause for each clip that could not be exported."""
    files = sorted((folder / FAILURES).glob("[0-9]*.json"))
    return {name: cause for file in files for name, cause in read_json(file)["clips"].items()}
