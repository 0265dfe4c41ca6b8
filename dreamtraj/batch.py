"""Predictions for many images, in a folder each. One that fails does not stop the rest, and a rerun resumes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping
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


def _seal(folder: Path, fingerprint: str) -> str:
    """Covers the trajectory too, which a prediction of this one image may have replaced."""
    return digest(fingerprint, np.frombuffer((folder / TRAJECTORY).read_bytes(), np.uint8))


def _finished(folder: Path, fingerprint: str) -> bool:
    exist = (folder / _DONE).exists() and (folder / TRAJECTORY).exists()
    return exist and (folder / _DONE).read_text() == _seal(folder, fingerprint)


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
                write_text(folder / _DONE, _seal(folder, fingerprints[name]))
    return failures


def _caveats(sources: Collection[Mapping[str, str]]) -> list[str]:
    """What whoever scores these predictions must know."""
    counts = {
        "an estimated depth, whose error every length shares": sum(s["depth"].startswith("estimated") for s in sources),
        "intrinsics from EXIF, which are wrong for a cropped photo": sum(s["intrinsics"] == "EXIF" for s in sources),
    }
    return [f"{count} predictions rest on {what}." for what, count in counts.items() if count]


def predict_batch(
    predictor: Predictor,
    photos: Mapping[str, Callable[[], Photo]],
    groups: Mapping[str, str],
    out: Path,
    rate_hz: float | None = None,
) -> Outcome:
    """`photos` reads each image by name, and `groups` has the group of those that are clips.

    Trajectories in metres also go into predictions.npz, which `evaluate` scores.
    """
    for summary in (PREDICTIONS, INDEX):  # They would be out of date if this stopped half way.
        (out / summary).unlink(missing_ok=True)
    names, failures = list(photos), dict[str, str]()
    with tqdm(desc="predict", total=len(names), unit="image", mininterval=2) as progress:
        for start in range(0, len(names), _AT_A_TIME):
            some = {name: photos[name] for name in names[start : start + _AT_A_TIME]}
            failures |= _predict_some(predictor, some, out, rate_hz)
            progress.update(len(some))
    folders = {name: safe_name(name) for name in names if name not in failures}
    notes, metric, sources = dict[str, None](), {}, []
    for name, folder in folders.items():
        saved = read_json(out / folder / TRAJECTORY)
        notes |= dict.fromkeys(saved["notes"])
        if saved["metric"]:
            metric[name] = np.array(saved["poses"])
            sources.append(saved["sources"])
    write_json(out / INDEX, {"folders": folders, "failures": failures})
    if metric:
        save_predictions(
            out / PREDICTIONS,
            list(metric),
            np.array(list(metric.values())),
            gestures=any("gesture" in own for own in sources) or None,
            trained_on=[name in groups and predictor.has_learnt(groups[name]) for name in metric],
            notes=_caveats(sources) or None,
        )
    return Outcome(failures, list(notes))
