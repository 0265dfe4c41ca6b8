"""The rows of a manifest, as JSON Lines or as a spreadsheet saves them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dreamtraj_jax.data.errors import InputError, about, reading
from dreamtraj_jax.data.files import on_disk

Row = dict[str, Any]

MANIFEST_NAMES = ("clips.jsonl", "clips.csv")


def find_manifest(path: Path) -> Path:
    """A manifest, from its own path or its folder's."""
    if not path.is_dir():
        return path
    for name in MANIFEST_NAMES:
        if (path / name).is_file():
            return path / name
    raise InputError(f"{path} holds neither {' nor '.join(MANIFEST_NAMES)}")


def _field_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _row(pairs: Iterable[tuple[str, Any]]) -> Row:
    """Tidies names and text, and leaves out empty values."""
    row: Row = {}
    for name, value in pairs:
        value = value.strip() if isinstance(value, str) else value
        if value is None or value == "":
            continue
        if row.setdefault(_field_name(name), value) is not value:
            raise InputError(f"{name.strip()!r} is given twice")
    return row


def _json_rows(text: str) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            with about(f"line {number}"):
                try:
                    row = json.loads(line, object_pairs_hook=_row)
                except json.JSONDecodeError as error:
                    raise InputError(f"not one JSON object: {error.msg} at column {error.colno}") from None
                if not isinstance(row, dict):
                    raise InputError("not one JSON object")
            yield number, row


def _header(lines: list[str]) -> tuple[int, str]:
    """The index and separator of the first line that has an `id` column; titles may stand above it."""
    for index, line in enumerate(lines[:50]):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if len(cells) > 1 and "id" in map(_field_name, cells):
                return index, separator
    raise InputError("no header row with an 'id' column was found")


def _csv_rows(text: str) -> Iterator[tuple[int, Row]]:
    lines = io.StringIO(text).readlines()
    start, separator = _header(lines)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        names = next(reader)
        for cells in reader:
            number = start + reader.line_num
            with about(f"line {number}"):
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise InputError(f"{len(cells)} cells under {len(names)} columns; quote text holding {separator!r}")
                row = _row((name, cell) for name, cell in zip(names, cells, strict=False) if name.strip())
            if row and cells != names:
                yield number, row
    except csv.Error as error:
        raise InputError(f"line {start + reader.line_num}: {error}; check its quotation marks") from None


def read_rows(path: Path) -> list[tuple[int, Row]]:
    """Each row with its line number. Names are in lower case, and empty values are left out."""
    with reading(path, "UTF-8 text"), on_disk(path) as local:
        text = local.read_text(encoding="utf-8-sig")
    with about(path):
        is_json = path.suffix.lower() in (".jsonl", ".json", ".ndjson")
        return list(_json_rows(text) if is_json else _csv_rows(text))
