"""Chooses pocket's block, head and step by margin, on scenes that no Reader is scored on. About 3 minutes."""

from __future__ import annotations

import itertools
import json
from pathlib import Path

import numpy as np
from common import simulated, work_folder

from dreamtraj_configs import get_config
from dreamtraj_jax.data.clips import Clip
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.evaluation.margin import margin
from dreamtraj_jax.geometry.tokens import encode
from feature_export.export import export

HEADS = list(itertools.product(range(6), range(4)))
STEPS = {"pocket": (0, 4, 8, 16, 24), "paper:pocket": (16,)}


def margins(clips: list[Clip], name: str, step: int, out: Path) -> np.ndarray:
    export(clips, out, get_config(name, {"export.track_heads": HEADS, "export.read_step": step}))
    records = load_records(out)
    true = np.asarray(encode(records["poses"], records["intrinsics"], records["size"]))[..., :2]
    return margin(records["motion"].reshape(len(records), 13, len(HEADS), 4)[..., :2], true, records["group"])


def main() -> None:
    best = {}
    with work_folder() as work:
        clips = simulated(work, 150, 0, "tuning")
        for name, steps in STEPS.items():
            table = np.array([margins(clips, name, step, work / f"{name.replace(':', '-')}-{step}") for step in steps])
            for step, row in zip(steps, table, strict=True):
                top = ", ".join(f"{HEADS[index]} {row[index]:.3f}" for index in np.argsort(-row)[:3])
                print(f"{name}, step {step}: median {np.median(row):.3f}; best (block, head): {top}", flush=True)
            place, index = np.unravel_index(table.argmax(), table.shape)
            best[name] = {"step": steps[place], "head": HEADS[index], "margin": round(float(table.max()), 3)}
    print(json.dumps(best))


if __name__ == "__main__":
    main()
