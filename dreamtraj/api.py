"""The functions of the Python API, which the commands call too."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from dreamtraj_configs import get_config, stored_config
from dreamtraj_jax.data import arrays, taps
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import as_path, differences, read_stamp
from dreamtraj_jax.data.model_files import TORCH
from dreamtraj_jax.data.weights import LOCATIONS

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from dreamtraj.planner import Planner
    from dreamtraj.predictor import Predictor
    from dreamtraj_jax.data.dataset import Records
    from dreamtraj_jax.reader.saved import Model

Folder = str | os.PathLike[str]
Overrides = Mapping[str, Any]  # By dotted key, such as "train.steps".

EXAMPLE = Path(__file__).parent / "example"


def _model_folder(folder: Folder | None) -> Path:
    from dreamtraj_jax.reader.saved import POCKET_READER

    return POCKET_READER if folder is None else as_path(folder)


def load_model(folder: Folder | None = None, overrides: Overrides | None = None) -> Predictor:
    """A Reader with its backbone, ready to `predict`: a folder of `train` or `to_torch`, or by default pocket's."""
    from dreamtraj.predictor import Predictor
    from dreamtraj_jax.reader.saved import GESTURE_READER

    return Predictor(_model_folder(folder), overrides or {}, GESTURE_READER if folder is None else None)


def load_planner(config: str | None = None, overrides: Overrides | None = None) -> Planner:
    """A backbone, ready to `plan` a video. The config is by default gestures:pocket."""
    from dreamtraj.planner import Planner

    return Planner(get_config(config or "gestures:pocket", overrides))


def to_torch(folder: Folder | None, out: Folder) -> None:
    """Writes a model for `feature_export.TorchReader.from_pretrained`. This needs no PyTorch."""
    from dreamtraj_jax.reader import saved

    saved.load_model(_model_folder(folder)).save(as_path(out), TORCH)


def _serves(made: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return taps.serves(made, {**wanted, **{key: made[key] for key in LOCATIONS}})


def learning_config(records: Folder, name: str | None, overrides: Overrides) -> ConfigDict:
    """The config for learning from a records folder: by default, the one that made it.

    Its `export` and `grounding` are the records', though it may choose among the taps that they hold.
    """
    made = stored_config(read_stamp(as_path(records), "records")["config"]).to_dict()
    named = get_config(name).to_dict() if name else made
    export = made["export"] | {key: named["export"][key] for key in taps.TAPS}
    export = export if _serves(made["export"], named["export"]) else made["export"]
    chosen_on = sorted({*made["crossval"]["chosen_on"], *named["crossval"]["chosen_on"]})
    fixed = {"export": export, "grounding": made["grounding"], "crossval": named["crossval"] | {"chosen_on": chosen_on}}
    config = stored_config(named | fixed, overrides)
    taps.require_served(made["export"], config.export.to_dict())
    if changes := differences(made["grounding"], config.grounding.to_dict(), "grounding."):
        raise InputError(f"{changes[0]}, but the records fix it; export again to change it")
    return config


def _opened(records: Folder | Records, name: str | None, overrides: Overrides | None) -> tuple[Records, ConfigDict]:
    from dreamtraj_jax.data.dataset import Records, load_records
    from dreamtraj_jax.learning.processes import together

    if isinstance(records, Records):
        return records, get_config(name or "fast:pocket", overrides)
    folder, config = as_path(records), learning_config(records, name, overrides or {})
    loaded = together(lambda: load_records(folder, config.machine.memory_gb))
    made = stored_config({"export": loaded.settings["export"]}).export.to_dict()
    loaded = dataclasses.replace(loaded, settings=loaded.settings | {"export": made})
    if name and not _serves(made, get_config(name).export.to_dict()):
        note = f"The records were not exported as {name} says, so only its way of learning applies."
        loaded = dataclasses.replace(loaded, notes=(note,))
    return loaded.with_taps(config.export.to_dict()), config


def records_from_arrays(
    *,
    motion: ArrayLike,
    hidden: ArrayLike,
    text: ArrayLike,
    poses: ArrayLike,
    intrinsics: ArrayLike,
    size: ArrayLike,
    groups: Sequence[object],
    ids: Sequence[object] | None = None,
    symmetry_axis: ArrayLike | None = None,
) -> Records:
    """Your own features, for `cross_validate`.

    They are (N, 13, M), (N, 13, H) and (N, E). Poses are (N, T, 4, 4). Intrinsics (fx, fy, cx, cy) and size (width,
    height) have one row, or one for each clip. Clips of one group are never split between folds.
    """
    readouts = {"motion": motion, "hidden": hidden, "text": text}
    return arrays.as_records(readouts, poses, intrinsics, size, groups, ids, symmetry_axis)


def cross_validate(
    records: Folder | Records,
    out: Folder | None = None,
    config: str | None = None,
    overrides: Overrides | None = None,
    folds: Folder | None = None,
) -> dict[str, Any]:
    """The content of metrics.json. With `out`, the run is kept there and can resume.

    The config is by default the one that made the folder, or fast:pocket for arrays. `folds` is a fold map to use.
    """
    from dreamtraj_jax.evaluation import crossval

    opened = _opened(records, config, overrides)
    with tempfile.TemporaryDirectory() if out is None else contextlib.nullcontext(out) as folder:
        return crossval.cross_validate(*opened, as_path(folder), as_path(folds) if folds else None)


def train(
    records: Folder, out: Folder, config: str | None = None, overrides: Overrides | None = None
) -> dict[str, Any]:
    """Trains a Reader on all the records, into a folder for `load_model`. Gives counts of what it used."""
    from dreamtraj_jax.reader import train as training

    data, settings = _opened(records, config, overrides)
    data = data.only(~data["generated"] | settings.train.generated)
    model: Model = training.train(data, settings, as_path(out))
    return {
        "parameters": sum(array.size for array in model.parameters.values()),
        "clips": len(data),
        "clips_without_poses": data.unlabelled,
        "clips_not_exported": data.failed,
        "spread_calibrated": model.spread_scale is not None,
    }


def evaluate(
    clips: Folder,
    predictions: Folder,
    out: Folder,
    protocol: str = "dreamtraj",
    folds: Folder | None = None,
    step_s: float | None = None,
    score_generated: bool = False,
) -> dict[str, Any]:
    """Scores a predictions.npz against a manifest's poses, writes the results, and gives the metrics."""
    from dreamtraj_jax.evaluation.evaluate import evaluate

    fold_map = as_path(folds) if folds else None
    return evaluate(as_path(clips), as_path(predictions), as_path(out), protocol, fold_map, step_s, score_generated)


def score(
    predicted: ArrayLike,
    true: ArrayLike,
    groups: Sequence[object] | None = None,
    symmetry_axis: ArrayLike | None = None,
) -> dict[str, Any]:
    """The metrics of docs/metrics.md for poses (N, T, 4, 4) in metres. Each side is resampled to 13."""
    from dreamtraj_jax.evaluation.summary import Scorer

    found, truth = arrays.as_tracks("predicted", predicted, forecast=True), arrays.as_tracks("true", true)
    if len(found) != len(truth):
        raise InputError(f"there are {len(found)} predicted trajectories for {len(truth)} true ones")
    names = arrays.as_names("groups", groups, len(truth))
    return Scorer(truth, names, arrays.as_axes(symmetry_axis, len(truth))).summary(found)
