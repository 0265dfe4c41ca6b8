"""Tables with named columns: read as people and spreadsheets save them, and written."""

from __future__ import annotations

import csv
import functools
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dreamtraj_jax.data.errors import InputError, about, reading
from dreamtraj_jax.data.files import on_disk, write_text

Row = dict[str, Any]

MOST_BYTES = 600_000_000  # A million rows of the usual length.
_TITLE_LINES = 50


def read_text(path: Path) -> str:
    with reading(path, "UTF-8 text"), on_disk(path) as local:
        if (size := local.stat().st_size) > MOST_BYTES:
            raise InputError(f"{path} is {size / 1e6:,.0f} MB; the limit is {MOST_BYTES / 1e6:,.0f} MB")
        return local.read_text(encoding="utf-8-sig")


@functools.lru_cache(1024)
def _field_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def tidy_row(pairs: Iterable[tuple[str, Any]]) -> Row:
    """Puts names in lower case, strips text, and leaves out empty values."""
    row: Row = {}
    for name, value in pairs:
        value = value.strip() if isinstance(value, str) else value
        if value is None or value == "":
            continue
        if row.setdefault(_field_name(name), value) is not value:
            raise InputError(f"{name.strip()!r} is given twice")
    return row


def _header(lines: list[str], key: str) -> tuple[int, str]:
    """The index and separator of the first line that has the column `key`; titles may stand above it."""
    for index, line in enumerate(lines[:_TITLE_LINES]):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if len(cells) > 1 and key in map(_field_name, cells):
                return index, separator
    raise InputError(f"no header row with the column {key!r} was found")


def csv_rows(text: str, key: str) -> Iterator[tuple[int, Row | InputError]]:
    """Each row, or what is wrong with it, with its line number."""
    lines = io.StringIO(text).readlines()
    start, separator = _header(lines, key)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        names = next(reader)
        for cells in reader:
            try:
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise InputError(f"{len(cells)} cells under {len(names)} columns; quote text holding {separator!r}")
                row = tidy_row((name, cell) for name, cell in zip(names, cells, strict=False) if name.strip())
                if row and cells != names:
                    yield start + reader.line_num, row
            except InputError as error:
                yield start + reader.line_num, error
    except csv.Error as error:
        yield start + reader.line_num, InputError(f"{error}; check its quotation marks")


def sound_rows(rows: Iterable[tuple[int, Row | InputError]]) -> Iterator[tuple[int, Row]]:
    """Raises at the first faulty row."""
    for line, row in rows:
        if isinstance(row, InputError):
            raise InputError(f"line {line}: {row}")
        yield line, row


def read_columns(path: Path, names: Sequence[str]) -> list[list[str]]:
    """The named cells of each row of a CSV file; an empty one is ''."""
    text = read_text(path)
    with about(path):
        rows = [row for _, row in sound_rows(csv_rows(text, names[0]))]
        if absent := [name for name in names if not any(name in row for row in rows)]:
            raise InputError(f"the column {absent[0]!r} is missing or empty")
    return [[row.get(name, "") for name in names] for row in rows]


def aligned(lines: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return ["  ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)]) for line in lines]


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(text := io.StringIO()).writerows(map(_as_text, row) for row in rows)
    write_text(path, text.getvalue())
