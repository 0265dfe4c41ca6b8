"""Trains the package's Reader for gestures, into `shipped/` of the work folder. About half an hour on one core.

python benchmarks/gesture_reader.py FOLDER
"""

from __future__ import annotations

import dataclasses
from pathlib import Path

import numpy as np
from common import work_folder

import dreamtraj
from dreamtraj_configs import get_config
from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.phrases import deictic
from dreamtraj_jax.reader.saved import load_model
from dreamtraj_jax.tabletop.episodes import Stream
from dreamtraj_jax.tabletop.simulate import simulate
from dreamtraj_jax.tabletop.tasks import RELATIONS
from feature_export.export import export

SCENES = 9000
SETTINGS = {"train.steps": 30000, "train.weight_decay": 0.1, "features.components": 96}


def pack(trained: Path, out: Path) -> None:
    """In half precision, so that all the package's weights stay under 10 MB."""
    model = load_model(trained)
    parameters = {name: x.astype(np.float16) for name, x in model.parameters.items()}
    normaliser = model.normaliser._replace(projection=model.normaliser.projection.astype(np.float16))
    dataclasses.replace(model, parameters=parameters, normaliser=normaliser, learnt_from=()).save(out)


def main(work: Path) -> None:
    clips = load_clips(simulate(work / "clips", SCENES, 1, Stream.TUNING, gestures=True))
    # Without words, it is hardest to tell the top of a block from the table behind it. So each placement that has no
    # turn is also taught as "put this to there".
    clips += [
        dataclasses.replace(clip, id=f"{clip.id}-deictic", instruction=deictic(clip.instruction))
        for clip in clips
        if " and " not in clip.instruction and any(relation in clip.instruction for relation in RELATIONS)
    ]
    export(clips, work / "records", get_config("gestures:pocket"))
    dreamtraj.train(work / "records", work / "model", overrides=SETTINGS)
    pack(work / "model", work / "shipped")


if __name__ == "__main__":
    with work_folder() as folder:
        main(folder)
