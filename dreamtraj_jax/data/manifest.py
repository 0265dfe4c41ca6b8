"""The rows of a manifest: reading them as JSON Lines or as a spreadsheet saves them, and adding or changing some."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.files import lock, read_json, write_json, write_text
from dreamtraj_jax.data.tables import Row, csv_rows, read_text, sound_rows, tidy_row

MANIFEST_NAMES = ("clips.jsonl", "clips.csv")
LISTED = "listed.json"
FILE_FIELDS = ("image", "mask", "depth", "poses", "video", "video_poses")


def find_manifest(path: Path) -> Path:
    """A manifest, from its own path or its folder's."""
    if not path.is_dir():
        return path
    for name in MANIFEST_NAMES:
        if (path / name).is_file():
            return path / name
    raise InputError(f"{path} holds neither {' nor '.join(MANIFEST_NAMES)}")


def is_json_lines(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".json", ".ndjson")


def _json_rows(text: str) -> Iterator[tuple[int, Row | InputError]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                pairs = json.loads(line, object_pairs_hook=tidy_row)
                yield number, pairs if isinstance(pairs, dict) else InputError("not one JSON object")
            except json.JSONDecodeError as error:
                yield number, InputError(f"not one JSON object: {error.msg} at column {error.colno}")
            except InputError as error:
                yield number, error


def scan_rows(path: Path) -> list[tuple[int, Row | InputError]]:
    """Each row, or what is wrong with it, with its line number. Names are in lower case, and no value is empty."""
    text = read_text(path)
    with about(path):
        return list(_json_rows(text) if is_json_lines(path) else csv_rows(text, "id"))


def read_rows(path: Path) -> list[tuple[int, Row]]:
    rows = scan_rows(path)
    with about(path):
        return list(sound_rows(rows))


def as_line(row: Row) -> str:
    return json.dumps(row, ensure_ascii=False)


def moved(row: Row, source: Path, target: Path) -> Row:
    """A row of a manifest in the folder `source`, for one in the folder `target`."""
    paths = {name: (source / str(row[name]).replace("\\", "/")).resolve() for name in FILE_FIELDS if name in row}
    row = row | {name: Path(os.path.relpath(path, target.resolve())).as_posix() for name, path in paths.items()}
    if not isinstance(row.get("uncropped", {}), dict):  # As a spreadsheet saves it. The crop then cannot be undone.
        del row["uncropped"]
    return row | ({"uncropped": moved(row["uncropped"], source, target)} if "uncropped" in row else {})


def own_manifest(folder: Path) -> Path:
    """Where a command is to list the clips that it writes in `folder`."""
    ours, other = (folder / name for name in MANIFEST_NAMES)
    if other.exists() and not ours.exists():
        raise InputError(f"{folder} holds {other.name}, which a {ours.name} would hide; choose another --out")
    return ours


def _editing(manifest: Path) -> Any:
    manifest.parent.mkdir(parents=True, exist_ok=True)
    return lock(manifest.with_name(f".{manifest.name}.lock"))


def add_rows(manifest: Path, rows: Iterable[Row]) -> None:
    """Appends the rows whose ids a JSON Lines manifest lacks. Those that it has may have been edited, and stay."""
    with _editing(manifest):
        old = read_text(manifest).rstrip() if manifest.exists() else ""
        listed = {str(row.get("id")) for _, row in read_rows(manifest)} if old else set()
        if new := [as_line(row) for row in rows if str(row["id"]) not in listed]:
            write_text(manifest, "\n".join([old] * bool(old) + new) + "\n")


def add_once(manifest: Path, rows: Sequence[Row]) -> None:
    """`add_rows`, for those that have never been added, so that a row deleted since stays deleted."""
    record = manifest.with_name(LISTED)
    listed = set(read_json(record)["ids"] if record.exists() and manifest.exists() else ())
    add_rows(manifest, (row for row in rows if str(row["id"]) not in listed))
    write_json(record, {"ids": sorted(listed | {str(row["id"]) for row in rows})})


def change_row(manifest: Path, name: str, change: Callable[[Row], Row]) -> Row:
    """Saves `change` of the row with this id, as the file now has it, and leaves every other line as it is.

    `change` gives the fields to set; None removes one. Returns the new row.
    """
    with _editing(manifest):
        lines = read_text(manifest).split("\n")
        spellings = {name, as_line({"": name})[6:-2], json.dumps(name)[1:-1], name.replace("/", "\\/")}
        for index in (index for index, line in enumerate(lines) if any(text in line for text in spellings)):
            row = next(_json_rows(lines[index]))[1]
            if isinstance(row, dict) and str(row.get("id")) == name:
                changes = change(row)
                # The row's other fields keep their own spelling.
                kept = {k: v for k, v in json.loads(lines[index]).items() if not tidy_row([(k, 1)]).keys() & changes}
                lines[index] = as_line(kept | {k: v for k, v in changes.items() if v is not None})
                write_text(manifest, "\n".join(lines))
                return {k: v for k, v in (row | changes).items() if v is not None}
    raise InputError(f"{manifest} has no clip {name!r}")
