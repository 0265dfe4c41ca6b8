"""`best`, steered by two points: `this`, on the object, and `there`, where its middle ends.

    dreamtraj export --config=gestures:pocket --clips=CLIPS --out=RECORDS
    dreamtraj crossval --records=RECORDS --out=RUN

The points give away the endpoint, so these scores cannot be set beside another recipe's. On Wan, add
--config.export.gestures=FOLDER for a branch that `train-gestures` made. docs/gestures.md has pocket's scores.
"""

from __future__ import annotations

from ml_collections import ConfigDict

from . import best


def get_config(backbone: str = "a14b") -> ConfigDict:
    config = best.get_config(backbone)
    config.name = f"gestures:{backbone}"
    config.export.points = True
    if backbone == "pocket":  # One pass and one small Reader, since this is what plans for the robot.
        config.export.update(gestures="pocket", shifted_views=False)
        config.features.components = 32
        config.reader.members = 1
    return config
