"""Text files of bare numbers, such as pose tracks and camera matrices, as people and programs save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.tables import read_text

_POSE = 7  # The fewest numbers in one.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # Not a spreadsheet's #REF!
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)


def _cells(line: str) -> list[str]:
    """Commas separate the cells only where nothing else does; otherwise they are decimal commas."""
    line = line.strip().replace("\N{MINUS SIGN}", "-")
    if '"' in line and not re.search(r"[;\t|]", line) and re.search(r'"\s*,|,\s*"', line):
        return [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True)) if cell.strip()]
    by_commas = not re.search(r"[;|]", line) and (re.search(r",\s|\s,", line) or not re.search(r"\s", line))
    return [cell.strip("\"'") for cell in re.split(r"[,\s]+" if by_commas else r"[;|\s]+", line) if cell.strip("\"'")]


def number_rows(path: Path) -> tuple[list[list[str]], list[tuple[int, list[float]]]]:
    """A text file of numbers: the words of each line above them, and each row with its line number.

    `#` starts a comment. A file's name after a row's numbers is left out, and so are words after a whole pose.
    """
    above, rows = list[list[str]](), []
    for index, line in enumerate(read_text(path).splitlines(), 1):
        cells = _cells(content := _COMMENT.split(line)[0])
        numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
        count, words = [*numeric, False].index(False), [word.lower() for word in _cells(line.strip().lstrip("#"))]
        remark = count >= _POSE or re.search(r"\.[a-z]+$", content.strip(), re.IGNORECASE)
        if count and (count == len(cells) or (remark and not any(numeric[count:]))):
            try:
                rows.append((index, [float(cell.replace(",", ".")) for cell in cells[:count]]))
            except ValueError:
                raise InputError(f"{path}: line {index}: write numbers with no grouping of thousands") from None
        elif not rows and len(re.findall(r"(?<![\w.])\d[\d.]*", content)) < _POSE:  # A title, or the header.
            above.append(words)
        elif cells and words not in above:
            raise InputError(f"{path}: line {index}: {cells[count]!r} is not a number")
    if not rows:
        raise InputError(f"{path} holds no numbers")
    return above, rows


def as_matrix(path: Path, rows: Sequence[tuple[int, list[float]]], columns: int, meaning: str) -> np.ndarray:
    if wrong := next((row for row in rows if len(row[1]) != columns), None):
        raise InputError(f"{path}: line {wrong[0]} has {len(wrong[1])} numbers, not {columns} ({meaning})")
    return np.array([values for _, values in rows])


def read_matrix(path: Path, columns: int, meaning: str) -> np.ndarray:
    return as_matrix(path, number_rows(path)[1], columns, meaning)


def read_numbers(path: Path, count: int, meaning: str) -> np.ndarray:
    """A file of exactly `count` numbers, on any number of lines."""
    values = [value for _, row in number_rows(path)[1] for value in row]
    if len(values) != count:
        raise InputError(f"{path} has {len(values)} numbers, not {count} ({meaning})")
    return np.array(values)
