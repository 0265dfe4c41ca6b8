"""Running the PyTorch baseline, a script that is not part of this repository."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data.dataset import Records
from dreamtraj_jax.data.taps import READOUTS
from dreamtraj_jax.geometry.tokens import encode
from dreamtraj_jax.learning.compiler import on_host
from dreamtraj_jax.reader.normaliser import Features, Normaliser, fit_normalisers
from dreamtraj_jax.reader.readouts import Readouts

SCRIPT = Path(os.environ.get("TORCH_READER", "../shared/baseline/torch_reader.py"))
MODES = ((), ("--bf16",), ("--compile",), ("--bf16", "--compile"))


def torch_reader(*argv: object) -> dict[str, Any]:
    if not SCRIPT.is_file():
        sys.exit(f"The PyTorch baseline is not at {SCRIPT}; TORCH_READER names another place.")
    return dict(json.loads(subprocess.check_output([sys.executable, SCRIPT, *map(str, argv)])))


def timings(*flags: str) -> dict[tuple[str, ...], dict[str, Any]]:
    """Its milliseconds in each mode."""
    found: dict[tuple[str, ...], dict[str, Any]] = {}
    for mode in MODES:
        found[mode] = torch_reader("time", *flags, *mode)
        print("PyTorch", *flags, *mode, found[mode], flush=True)
    return found


def fastest_mode(found: dict[tuple[str, ...], dict[str, Any]]) -> tuple[str, ...]:
    return min(found, key=lambda mode: found[mode]["train_step_ms"])


def write_arrays(path: Path, records: Records, fold: np.ndarray) -> np.ndarray:
    """Gives the baseline this project's PCA and scaling, fitted on all clips. Returns what its tokens were divided by.

    Only the translation channels are scaled: of four ways tried, that gave the baseline its lowest ADE.
    """
    with on_host():
        tokens = np.asarray(encode(*(records[name] for name in ("poses", "intrinsics", "size", "symmetry_axis"))))
    stacked = fit_normalisers(Readouts(records), tokens, np.ones((1, len(records)), bool), 128, 0.0)
    normaliser = Normaliser(*(x[0] for x in stacked))
    with on_host():
        context, text = normaliser.inputs(Features(*(records[name] for name in READOUTS)))
    scale = np.where(np.arange(9) < 3, normaliser.token_scale, 1)
    np.savez(path, context=context, text=text, tokens=tokens / scale, fold=fold)
    return scale
