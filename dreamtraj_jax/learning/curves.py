"""Curves for TensorBoard."""

from __future__ import annotations

import io
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dreamtraj_jax.data.files import write_bytes


class Curves:
    """Writes one file for each stretch between checkpoints, so a step that is taken twice is never shown twice."""

    def __init__(self, folder: Path, step: int) -> None:
        self._folder = folder
        self._begin(step)

    def _begin(self, step: int) -> None:
        self._path, self._events = self._folder / f"events.out.tfevents.{step:010d}", io.BytesIO()
        self._write(Event(file_version="brain.Event:2"))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        RecordWriter(self._events).write(event.SerializeToString())

    def add(self, step: int, values: Mapping[str, float]) -> None:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
        self._write(Event(step=step, summary=summary))

    def flush(self, step: int) -> None:
        write_bytes(self._path, self._events.getvalue())
        self._begin(step)
