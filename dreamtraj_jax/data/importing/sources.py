"""What the corpora's readers share: finding files, and opening frames, shapes and JSON."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data import images, videos
from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.importing.recording import Frames


def walk(root: Path, is_recording: Callable[[str], object]) -> Iterator[Path]:
    """The entries under `root`, in order, whose names pass. Once a folder has one, its other folders are skipped."""
    if root.is_file():
        yield root
    for folder, folders, files in os.walk(root, followlinks=True):
        found = sorted(name for name in (*folders, *files) if name[0] != "." and is_recording(name.lower()))
        folders[:] = [] if found else sorted(name for name in folders if name[0] != ".")
        yield from (Path(folder, name) for name in found)


def files_under(root: Path, suffixes: Collection[str]) -> list[Path]:
    """`root` itself if it is a file."""
    found = (path for path in root.rglob("*") if path.suffix.lower() in suffixes and path.name[0] != ".")
    return [root] if root.is_file() else sorted(found)


def above(path: Path, *patterns: str) -> Path | None:
    """The nearest match in any folder that holds `path`."""
    matches = (match for folder in path.parents for pattern in patterns for match in sorted(folder.glob(pattern)))
    return next(matches, None)


def pinhole(matrix: Any, source: object) -> np.ndarray:
    """fx, fy, cx, cy (..., 4) of camera matrices (..., 3, 3)."""
    matrix = np.asarray(matrix, float)
    if matrix.shape[-2:] != (3, 3) or not np.allclose(matrix[..., 2, :], (0, 0, 1)):
        raise InputError(f"{source} is no camera matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
    return matrix[..., [0, 1, 0, 1], [0, 1, 2, 2]]


def numbered(folder: Path, suffixes: Collection[str]) -> dict[int, Path]:
    """A folder's files in the order of the last number in their names."""
    found: dict[int, Path] = {}
    with reading(folder, "a folder"):
        paths = [path for path in folder.iterdir() if path.suffix.lower() in suffixes and path.name[0] != "."]
    for path in sorted(paths):
        if (digits := re.findall(r"\d+", path.stem)) and found.setdefault(int(digits[-1]), path) != path:
            raise InputError(f"{found[int(digits[-1])]} and {path.name} have the same number")
    if not found:
        raise InputError(f"{folder} holds no numbered {' or '.join(suffixes)} files")
    return dict(sorted(found.items()))


def require_unbroken(source: object, names: Mapping[int, object], step: int = 1) -> None:
    numbers = list(names)
    if len(gaps := np.flatnonzero(np.diff(numbers) != step)):
        before, after = numbers[gaps[0]], numbers[gaps[0] + 1]
        raise InputError(f"{source} has a gap in its numbers: after {names[before]} comes {names[after]}")


def unbroken(folder: Path, suffixes: Collection[str]) -> dict[int, Path]:
    files = numbered(folder, suffixes)
    require_unbroken(folder, {number: path.name for number, path in files.items()})
    return files


def require_same(a: object, a_numbers: Collection[int], b: object, b_numbers: Collection[int]) -> None:
    """Two sides must number the same frames."""
    if odd := sorted(set(a_numbers) ^ set(b_numbers)):
        counts = f"{a} has {len(a_numbers)} frames and {b} has {len(b_numbers)}"
        raise InputError(f"{counts}; frame {odd[0]} is only in the {'first' if odd[0] in a_numbers else 'second'}")


def image_frames(source: object, files: Sequence[Path], depth: Callable[[int], Any] | None = None) -> Frames:
    def read(wanted: Sequence[int]) -> Iterator[np.ndarray]:
        return (np.asarray(images.load_image(files[index])) for index in wanted)

    return Frames(source, len(files), images.load_image(files[0]).size, read, depth)


def timed_frames(path: Path) -> tuple[Frames, np.ndarray]:
    times, size = videos.describe_video(path)
    return Frames(path, len(times), size, lambda wanted: videos.read_video(path, wanted)), times


def video_frames(path: Path) -> Frames:
    return timed_frames(path)[0]


def stored_depth(path: Path, metres: float) -> np.ndarray | None:
    """A frame's depth map, if the corpus has one."""
    return images.load_depth(path, None, metres) if path.exists() else None


def shape_centre(mesh: Path | None, metres: float = 1.0) -> np.ndarray | None:
    """The middle of a mesh's bounding box, if there is a mesh."""
    if mesh is None:
        return None
    import trimesh

    with reading(mesh, "a mesh"):
        return metres * np.asarray(trimesh.load_scene(mesh, process=False, skip_materials=True).bounds).mean(0)


def spaced(name: str) -> str:
    """Words from a name such as juice_bottle or ToyCar."""
    return " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[_&-]", " ", name).lower().split())
