"""How long each side takes to one out-of-fold accuracy, with small Readers, on scenes that neither was tuned on."""

from __future__ import annotations

import json
import tempfile
import time
from pathlib import Path

import baseline
import numpy as np
from common import command_seconds, simulated

from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import Records, load_records
from dreamtraj_jax.data.folds import assign_folds
from dreamtraj_jax.evaluation.metrics import clip_errors
from dreamtraj_jax.geometry.tokens import decode

SIZE = {"width": 32, "depth": 1}
ERRORS = ("ade_cm", "rot_deg")
SEARCH_S = 540  # The baseline's schedule doubles until that would pass this time, or gains under 2%.


def baseline_runs(records: Records, work: Path) -> list[tuple[float, np.ndarray]]:
    """The seconds and errors of each schedule, in the baseline's fastest mode."""
    size, true = [f"--{key}={value}" for key, value in SIZE.items()], records["poses"]
    mode = baseline.fastest_mode(baseline.timings(*size))
    scale = baseline.write_arrays(work / "arrays.npz", records, assign_folds(records["group"], 5, 0))
    runs, steps, start = list[tuple[float, np.ndarray]](), 1000, time.monotonic()
    while not runs or time.monotonic() - start + 2 * runs[-1][0] < SEARCH_S:
        said = baseline.torch_reader("cv", work / "arrays.npz", work / "tokens.npz", f"--steps={steps}", *size, *mode)
        tokens = np.load(work / "tokens.npz")["tokens"] * scale
        errors = clip_errors(np.asarray(decode(tokens, true[:, 0], records["intrinsics"], records["size"])), true)
        runs.append((said["cv_seconds"], np.array([np.median(errors[name]) for name in ERRORS])))
        print(
            "PyTorch, {} steps: {:.0f} s, ADE {:.2f} cm, {:.1f} deg".format(steps, runs[-1][0], *runs[-1][1]),
            flush=True,
        )
        if len(runs) > 1 and (1.02 * runs[-1][1] > runs[-2][1]).all():
            break
        steps *= 2
    return runs


def our_run(records: Path, *flags: str) -> tuple[float, np.ndarray]:
    """The whole command, which also trains the instruction-only baseline and writes the report."""
    with tempfile.TemporaryDirectory() as out:
        size = [f"--config.reader.{key}={value}" for key, value in SIZE.items()]
        elapsed = command_seconds("crossval", f"--records={records}", f"--out={out}", *size, *flags)
        errors = np.array([json.loads(Path(out, "metrics.json").read_bytes())[name] for name in ERRORS])
    print("DreamTraj fast", *flags, "{:.0f} s, ADE {:.2f} cm, {:.1f} deg".format(elapsed, *errors), flush=True)
    return elapsed, errors


def fast_to_accuracy(work: Path) -> float:
    """The baseline's time over ours, or 0 if `fast` is less accurate in either error than the baseline ever gets."""
    from feature_export.export import export

    export(simulated(work, 500, seed=21), work / "records-21", get_config("fast:pocket"))
    runs = baseline_runs(load_records(work / "records-21"), work)
    best = np.min([errors for _, errors in runs], 0)
    # Where no schedule is near the best in both errors, ADE decides.
    near = [run for run in runs if (run[1] <= 1.02 * best).all()] or [r for r in runs if r[1][0] <= 1.02 * best[0]]
    elapsed, errors = our_run(work / "records-21")
    our_run(work / "records-21", "--config.sample.steps=20")  # The same weights, to show what fewer steps cost.
    return near[0][0] / elapsed if (errors <= best).all() else 0.0
