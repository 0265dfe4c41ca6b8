"""Writing outputs so that an interrupted or refused command leaves earlier ones whole, on a disk or in a bucket."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import filelock
import numpy as np
from etils import epath

from dreamtraj_jax.data.errors import InputError, reading

FORMAT_VERSION = 1
STAMP, FAILURES = "dreamtraj.json", "failures"


def is_remote(path: Path | str) -> bool:
    return "://" in os.fspath(path)


def as_path(name: str | os.PathLike[str]) -> Path:
    """A local path, or for gs://… an `epath.Path`, which has the methods that this project uses."""
    if not is_remote(os.fspath(name)):
        return Path(name).expanduser()
    with reading(name, "a path in a bucket"):  # An unknown scheme, or a lack of credentials, shows here.
        (path := epath.Path(name)).exists()
    return cast(Path, path)


@contextlib.contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """The file, or a temporary copy of one in a bucket, for libraries that open only local paths."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        (copy := Path(scratch, path.name)).write_bytes(path.read_bytes())
        yield copy


def digest(*parts: Any) -> str:
    """A short hash of texts and arrays."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).data)
    return hashed.hexdigest()[:16]


def safe_name(name: str) -> str:
    """A clip's name for a file: itself if any file system can tell it from all others, or a likeness and a digest."""
    likeness = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:80]
    return name if likeness == name else f"{likeness}-{digest(name)[:8]}"


def absolute(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


def file_size(path: Path) -> int:
    return epath.Path(path).stat().length


def lock(path: Path, timeout: float = -1) -> contextlib.AbstractContextManager[Any]:
    """A lock that ends with the process, however it dies. Buckets have none."""
    return contextlib.nullcontext() if is_remote(path) else filelock.FileLock(path, timeout=timeout)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary local path with the same suffix, which becomes `path` if the block ends well."""
    if is_remote(path):  # An object appears whole or not at all.
        with tempfile.TemporaryDirectory() as scratch:
            yield (partial := Path(scratch, path.name))
            path.write_bytes(partial.read_bytes())
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Writes an object with the format version added."""
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1, allow_nan=False, ensure_ascii=False)
    write_text(path, text + "\n")


def check_version(version: object, source: object) -> None:
    if version != FORMAT_VERSION:
        raise InputError(f"{source} has format_version {version}; this DreamTraj reads {FORMAT_VERSION}")


def load_json(path: Path) -> Any:
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


def read_json(path: Path) -> dict[str, Any]:
    """Reads what `write_json` wrote."""
    with reading(path, "JSON"):
        check_version((content := load_json(path)).pop("format_version", None), path)
    return content


def read_stamp(folder: Path, kind: str) -> dict[str, Any]:
    """The settings that made a folder, which must hold the given kind of output."""
    if not (folder / STAMP).is_file():
        raise InputError(f"{folder} is no {kind} folder: " + (f"it has no {STAMP}" if folder.exists() else "not found"))
    stamp = read_json(folder / STAMP)
    if stamp.get("kind") != kind:
        raise InputError(f"{folder} is a {stamp.get('kind')} folder, not a {kind} folder")
    return stamp


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Each key whose value differs between two nested settings, in words."""
    found = []
    for key in sorted({*old, *new}):
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            found += differences(before, after, f"{prefix}{key}.")
        elif json.dumps(before) != json.dumps(after):
            found.append(f"{prefix}{key} was {json.dumps(before)} and is now {json.dumps(after)}")
    return found


def claim(
    folder: Path, kind: str, settings: Mapping[str, Any], outputs: Sequence[str], **notes: object
) -> dict[str, Any]:
    """Stamps a folder with the settings that fill it, or checks that it is being resumed with the same ones.

    `outputs` are the names that the caller will write; they must not be someone else's. `notes` are stored with a new
    stamp and never compared. Returns the stamp.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with lock(folder / ".stamp.lock"):
        if not (folder / STAMP).exists():
            if taken := [name for name in outputs if (folder / name).exists()]:
                raise InputError(f"{folder} already holds {taken[0]}, which would be lost; choose another --out")
            write_json(folder / STAMP, {"kind": kind, "settings": settings, **notes})
    return check_stamp(folder, kind, settings)


def check_stamp(folder: Path, kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A folder's stamp, which must have these settings."""
    stamp = read_stamp(folder, kind)
    if changed := differences(stamp["settings"], settings):
        raise InputError(f"{folder} was begun otherwise: {'; '.join(changed)}. Choose another --out, or delete it")
    return stamp


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keeps a second command out of a local folder."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(f"another command is writing to {folder}") from None
        yield
