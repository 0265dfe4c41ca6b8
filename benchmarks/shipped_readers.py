"""Trains the package's two Readers, into `shipped/` of the work folder. About three quarters of an hour on one core.

python benchmarks/shipped_readers.py FOLDER
"""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
from common import simulated, work_folder

import dreamtraj
from dreamtraj_configs import get_config
from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.data.phrases import deictic
from dreamtraj_jax.evaluation import spread
from dreamtraj_jax.reader.saved import GESTURE_READER, POCKET_READER, Model, load_model
from dreamtraj_jax.reader.train import error_ratios
from dreamtraj_jax.tabletop.episodes import Stream
from dreamtraj_jax.tabletop.simulate import simulate
from dreamtraj_jax.tabletop.tasks import RELATIONS
from feature_export.export import export

WORDS = {"train.steps": 6000, "train.weight_decay": 0.1}
GESTURES = {"train.steps": 30000, "train.weight_decay": 0.1, "features.components": 96}


def for_words(work: Path) -> Model:
    """Its spread is calibrated on its own errors in other tuning clips, in place of a twin's."""
    for name, count, seed in (("records", 2500, 1), ("unseen", 500, 0)):
        export(simulated(work, count, seed, "tuning"), work / name, get_config("pocket"))
    dreamtraj.train(work / "records", work / "model", overrides=WORDS)
    model, unseen = load_model(work / "model"), load_records(work / "unseen")
    scale = spread.calibration(error_ratios(model, unseen, np.ones(len(unseen), bool)))
    return dataclasses.replace(model, spread_scale=scale)


def for_gestures(work: Path) -> Model:
    clips = load_clips(simulate(work / "clips", 9000, 1, Stream.TUNING, gestures=True))
    # Without words, it is hardest to tell the top of a block from the table behind it. So each placement that has no
    # turn is also taught as "put this to there".
    clips += [
        dataclasses.replace(clip, id=f"{clip.id}-deictic", instruction=deictic(clip.instruction))
        for clip in clips
        if " and " not in clip.instruction and any(relation in clip.instruction for relation in RELATIONS)
    ]
    export(clips, work / "records", get_config("gestures:pocket"))
    dreamtraj.train(work / "records", work / "model", overrides=GESTURES)
    return load_model(work / "model")


def pack(model: Model, out: Path) -> None:
    """In half precision, so that all the package's weights stay under 10 MB."""
    parameters = {name: x.astype(np.float16) for name, x in model.parameters.items()}
    normaliser = model.normaliser._replace(projection=model.normaliser.projection.astype(np.float16))
    dataclasses.replace(model, parameters=parameters, normaliser=normaliser, learnt_from=()).save(out)


if __name__ == "__main__":
    with work_folder() as folder:
        for name, train in {POCKET_READER.name: for_words, GESTURE_READER.name: for_gestures}.items():
            pack(train(folder / name), folder / "shipped" / name)
