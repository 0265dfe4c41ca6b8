"""Predictions for many images, in a folder each. One that fails does not stop the rest, and a rerun resumes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from tqdm import tqdm

from dreamtraj.photo import Photo
from dreamtraj.trajectory import CANDIDATES, TRAJECTORY
from dreamtraj_jax.data.errors import InputError, NotFound, noting
from dreamtraj_jax.data.files import STAMP, digest, read_json, safe_name, write_json, write_text
from dreamtraj_jax.data.predictions import PREDICTIONS, save_predictions

if TYPE_CHECKING:
    from dreamtraj.predictor import Predictor, Scene

INDEX = "batch.json"
_DONE = ".inputs"  # A digest of all that made the trajectory beside it.
_AT_A_TIME = 16


@dataclasses.dataclass(frozen=True)
class Outcome:
    failures: dict[str, str]
    notes: list[str]


def look(predictor: Predictor, photo: Photo, out: Path) -> Scene:
    """`Predictor.look`, which leaves a picture of the candidates in `out` if it cannot tell which object is meant."""
    try:
        return predictor.look(photo)
    except NotFound as error:
        raise error.with_picture(out / CANDIDATES) from None


def check_folder(out: Path) -> None:
    if (out / STAMP).exists() or ((out / PREDICTIONS).exists() and not (out / INDEX).exists()):
        raise InputError(f"{out} holds another command's results, which could be lost; choose another --out")


def _finished(folder: Path, fingerprint: str) -> bool:
    return (folder / _DONE).exists() and (folder / TRAJECTORY).exists() and (folder / _DONE).read_text() == fingerprint


def _predict_some(
    predictor: Predictor, photos: Mapping[str, Callable[[], Photo]], out: Path, rate_hz: float | None
) -> dict[str, str]:
    """Writes those not yet done from the same inputs, and gives the cause for each that fails."""
    from dreamtraj.predictor import NO_DEPTH

    failures, scenes, fingerprints = dict[str, str](), {}, {}

    for name, read in photos.items():
        with noting(failures, name):
            photo, folder = read(), out / safe_name(name)
            fields = (x if isinstance(x, np.ndarray | Image.Image) else repr(x) for x in vars(photo).values())
            fingerprints[name] = digest(predictor.identity(photo), repr((rate_hz, photo.image.size)), *fields)
            if not _finished(folder, fingerprints[name]):
                scenes[name] = look(predictor, photo, folder)
    for (name, scene), readout in zip(scenes.items(), predictor.read(list(scenes.values())), strict=True):
        with noting(failures, name):
            trajectory, folder = predictor.trajectory(scene, readout), out / safe_name(name)
            (folder / _DONE).unlink(missing_ok=True)
            trajectory.save(folder, rate_hz)
            if not any(note.startswith(NO_DEPTH) for note in scene.notes):  # Another time the model may be there.
                write_text(folder / _DONE, fingerprints[name])
    return failures


def predict_batch(
    predictor: Predictor, photos: Mapping[str, Callable[[], Photo]], out: Path, rate_hz: float | None = None
) -> Outcome:
    """`photos` reads each image by name. Those in metres also go into predictions.npz, which `evaluate` scores."""
    for summary in (PREDICTIONS, INDEX):  # They would be out of date if this stopped half way.
        (out / summary).unlink(missing_ok=True)
    names, failures = list(photos), dict[str, str]()
    with tqdm(desc="predict", total=len(names), unit="image", mininterval=2) as progress:
        for start in range(0, len(names), _AT_A_TIME):
            some = {name: photos[name] for name in names[start : start + _AT_A_TIME]}
            failures |= _predict_some(predictor, some, out, rate_hz)
            progress.update(len(some))
    folders = {name: safe_name(name) for name in names if name not in failures}
    notes, metric, pointed = dict[str, None](), {}, False
    for name, folder in folders.items():
        saved = read_json(out / folder / TRAJECTORY)
        notes |= dict.fromkeys(saved["notes"])
        pointed |= "gesture" in saved["sources"]
        if saved["metric"]:
            metric[name] = np.array(saved["poses"])
    write_json(out / INDEX, {"folders": folders, "failures": failures})
    if metric:
        save_predictions(out / PREDICTIONS, list(metric), np.array(list(metric.values())), gestures=pointed or None)
    return Outcome(failures, list(notes))
