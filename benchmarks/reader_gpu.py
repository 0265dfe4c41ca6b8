"""The paper's five-fold run on a GPU, beside the PyTorch baseline's, on random records. About 9 minutes on an H100.

Each side's time runs from arrays in memory to out-of-fold predictions, in a new process. Ours includes the PCA,
checkpoints and compiling from nothing; the baseline finds its compiled kernels cached.
"""

from __future__ import annotations

import json
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import baseline
import jax
import numpy as np
from common import command_seconds, seconds, work_folder
from synthetic import PAPER_CLIPS, PAPER_HIDDEN, synthetic_records

from dreamtraj_configs import get_config
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.evaluation.crossval import fit_folds

FOLD = np.arange(PAPER_CLIPS) % 5


def five_folds(folder: Path) -> float:
    records, config = load_records(folder), get_config("paper", {"crossval.instruction_only": False})
    jax.devices()  # The baseline's clock, too, starts once the GPU has.
    with tempfile.TemporaryDirectory() as out:
        return seconds(fit_folds, records, FOLD, config, Path(out))


def main() -> None:
    if jax.default_backend() != "gpu":
        sys.exit("This benchmark needs a GPU, and JAX's build for it.")
    print(jax.devices()[0].device_kind, "JAX", jax.__version__)
    with work_folder() as work:
        narrow = synthetic_records(work / "narrow", PAPER_CLIPS, 128)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            ours = pool.submit(five_folds, narrow).result()
        print(f"DreamTraj, five folds: {ours:.1f} s", flush=True)
        theirs = baseline.timings()
        baseline.write_arrays(work / "arrays.npz", load_records(narrow), FOLD)
        said = baseline.torch_reader("cv", work / "arrays.npz", work / "tokens.npz", *baseline.fastest_mode(theirs))
        print(f"PyTorch, five folds: {said['cv_seconds']} s", flush=True)
        wide = synthetic_records(work / "wide", PAPER_CLIPS, PAPER_HIDDEN)
        whole = command_seconds("crossval", f"--records={wide}", f"--out={work / 'run'}")
        print(f"The whole command, on A14B's 4 GB of records and with instruction_only: {whole:.1f} s", flush=True)
    print(json.dumps({"five_folds": round(said["cv_seconds"] / ours, 2)}))


if __name__ == "__main__":
    main()
