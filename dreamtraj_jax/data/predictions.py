"""predictions.npz: anyone's trajectories, matched to clips by id."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data.errors import InputError, about, reading, some
from dreamtraj_jax.data.files import FORMAT_VERSION, check_version, on_disk, replacing
from dreamtraj_jax.data.poses import TOKENS, PoseError, checked, in_front

PREDICTIONS = "predictions.npz"
_OPTIONAL = ("samples", "duration_s", "times_s", "gestures", "trained_on", "notes", "format_version")


@dataclasses.dataclass(frozen=True)
class Forecasts:
    ids: list[str]  # All that the file has. The rest have a row for each clip that was asked for.
    tracks: np.ndarray  # The best estimate and then any samples, (N, 1 + K, T, 4, 4).
    duration_s: np.ndarray | None  # (N,)
    times_s: np.ndarray | None  # (N, T), from the clip's first frame.
    versioned: bool  # Whether it has a format_version, and so certainly follows this project's conventions.
    gestures: bool  # Whether it says that the model was given `this` and `there`.
    trained_on: int  # How many of the clips it says that the model has learnt from.
    notes: list[str]


def save_predictions(path: Path, ids: Sequence[str], poses: np.ndarray, **optional: Any) -> None:
    given = {name: value for name, value in optional.items() if value is not None}
    with replacing(path) as partial:
        np.savez(partial, ids=np.array(ids), poses=poses, format_version=FORMAT_VERSION, **given)


def _read(path: Path, names: Collection[str] = ()) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    with (
        reading(path, "a .npz archive"),
        on_disk(path) as local,
        np.lib.npyio.NpzFile(local.open("rb"), True) as archive,
    ):
        if missing := [name for name in ("ids", "poses") if name not in archive]:
            raise InputError(f"{path} lacks {some(missing)}")
        check_version(archive.get("format_version", FORMAT_VERSION), path)
        with reading(f"{path}: ids", "strings (save np.array(ids, dtype=str))"):
            ids = archive["ids"]
            ids = np.char.decode(ids, "utf-8") if ids.dtype.kind == "S" else ids.astype(str)
        return ids, {name: archive[name] for name in names if name in archive}


def predicted_ids(path: Path) -> list[str]:
    return list(_read(path)[0].ravel().tolist())


def _rows(ids: list[str], wanted: Sequence[str]) -> list[int]:
    row_of = {name: row for row, name in enumerate(ids)}
    if len(row_of) < len(ids):
        repeated = [name for name, count in collections.Counter(ids).items() if count > 1]
        raise InputError(f"more than one prediction for clip {some(repeated)}")
    if missing := [name for name in wanted if name not in row_of]:
        raise InputError(f"no prediction for clip {some(missing)}")
    return [row_of[name] for name in wanted]


def _seconds(arrays: dict[str, np.ndarray], name: str, shape: tuple[int, ...], rows: list[int]) -> np.ndarray | None:
    """Given once, or for each prediction."""
    if (values := arrays.get(name)) is None:
        return None
    if values.shape not in (shape, shape[1:]) or values.dtype.kind not in "fiu":
        raise InputError(f"{name} holds {values.dtype} of shape {values.shape}, not numbers of {shape[1:]} or {shape}")
    values = np.broadcast_to(values, shape)[rows].astype(float)
    rising = values > 0 if name == "duration_s" else np.diff(values, prepend=-1e-9) > 0
    if not (rising & np.isfinite(values)).all():
        raise InputError(f"{name} must be finite, and {'above 0' if name == 'duration_s' else 'rise from 0 or later'}")
    return values


def load_forecasts(
    path: Path, wanted: Sequence[str], lengths: Collection[int] = (TOKENS,), in_camera: np.ndarray | bool = True
) -> Forecasts:
    """In the order of the `wanted` ids. Without `times_s`, a track must have one of the `lengths`."""
    ids, arrays = _read(path, ("poses", *_OPTIONAL))
    poses = arrays["poses"]
    with about(path):
        steps = arrays["times_s"].shape[-1:] if "times_s" in arrays else sorted(lengths)
        if ids.ndim != 1 or poses.shape not in [(len(ids), count, 4, 4) for count in steps]:
            shapes = " or ".join(f"(N, {count}, 4, 4)" for count in steps)
            advice = "" if "times_s" in arrays else "; other lengths need times_s"
            raise InputError(f"ids {ids.shape} and poses {poses.shape} must have shapes (N,) and {shapes}{advice}")
        samples = arrays.get("samples", poses[:, None][:, :0])
        if samples.shape[:1] + samples.shape[2:] != poses.shape:
            raise InputError(f"samples {samples.shape} must be (N, K, T, 4, 4) beside poses {poses.shape}")
        rows = _rows(ids.tolist(), wanted)
        try:
            tracks = np.concatenate([checked(poses[rows, None]), checked(samples[rows])], 1)
            # A forecast may stray behind the camera and still be scored; one that starts there has the wrong axes.
            in_front(np.where(np.reshape(in_camera, (-1, 1, 1, 1, 1)), tracks[:, :, :1], 1))
        except PoseError as error:
            raise InputError(f"clip {wanted[error.index[0]]!r}: {error}") from None
        timing = _seconds(arrays, "duration_s", ids.shape, rows), _seconds(arrays, "times_s", poses.shape[:2], rows)
        if (trained_on := arrays.get("trained_on", np.zeros(ids.shape, bool))).shape != ids.shape:
            raise InputError(f"trained_on {trained_on.shape} must have a true or false for each of the ids")
    notes, gestures = np.ravel(arrays.get("notes", [])).astype(str).tolist(), bool(np.any(arrays.get("gestures")))
    versioned = "format_version" in arrays
    return Forecasts(ids.tolist(), tracks, *timing, versioned, gestures, int(np.count_nonzero(trained_on[rows])), notes)
