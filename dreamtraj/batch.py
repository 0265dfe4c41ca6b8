"""Predictions for many images, each in a folder of its own. One that fails does not stop the rest."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from dreamtraj.photo import Photo
from dreamtraj_jax.data.errors import InputError, ModelUnavailable, NotFound
from dreamtraj_jax.data.files import STAMP, safe_name, write_json
from dreamtraj_jax.data.predictions import save_predictions

if TYPE_CHECKING:
    from dreamtraj.predictor import Predictor, Scene

INDEX, PREDICTIONS = "batch.json", "predictions.npz"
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
        raise error.with_picture(out / "candidates.png") from None


def check_folder(out: Path) -> None:
    if (out / STAMP).exists() or ((out / PREDICTIONS).exists() and not (out / INDEX).exists()):
        raise InputError(f"{out} holds another command's results, which could be lost; choose another --out")


def predict_batch(
    predictor: Predictor, photos: Mapping[str, Callable[[], Photo]], out: Path, rate_hz: float | None = None
) -> Outcome:
    """`photos` reads each image by name. Those in metres also go into predictions.npz, which `evaluate` scores."""
    names, failures, notes, metric = list(photos), dict[str, str](), dict[str, None](), dict[str, np.ndarray]()
    with tqdm(desc="predict", total=len(names), unit="image", mininterval=2) as progress:
        for start in range(0, len(names), _AT_A_TIME):
            scenes = {}
            for name in names[start : start + _AT_A_TIME]:
                try:
                    scenes[name] = look(predictor, photos[name](), out / safe_name(name))
                except ModelUnavailable:
                    raise
                except InputError as error:
                    failures[name] = str(error)
            for name, trajectory in zip(scenes, predictor.follow(list(scenes.values())), strict=True):
                trajectory.save(out / safe_name(name), rate_hz)
                notes |= dict.fromkeys(trajectory.notes)
                metric |= {name: trajectory.poses} if trajectory.metric else {}
            progress.update(min(_AT_A_TIME, len(names) - start))
    folders = {name: safe_name(name) for name in names if name not in failures}
    write_json(out / INDEX, {"folders": folders, "failures": failures})
    if metric:
        save_predictions(out / PREDICTIONS, list(metric), np.array(list(metric.values())))
    else:
        (out / PREDICTIONS).unlink(missing_ok=True)
    return Outcome(failures, list(notes))
