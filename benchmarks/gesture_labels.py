"""`dreamtraj label-gestures` on simulated RLDS episodes, against the simulator's truth. It takes about two minutes.

The block is placed by calibration, or in the last run by the detector, and is tracked by colour. Errors are in pixels
of a 128x128 image. The last line gives the share kept and the errors, of which lower is better; `release` is what
`there` would be with no tracking.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import work_folder
from robot_episodes import Recorded, record, write_calibration, write_rlds

from dreamtraj_jax.data.manifest import read_rows
from dreamtraj_launch.main import main as dreamtraj

SEED = 2  # The thresholds were chosen on seeds 0 and 1.
PLACED, DROPPED, DETECTED, DROP_M = 60, 20, 20, 0.08


def measure(work: Path, episodes: Sequence[Recorded], calibrated: bool = True) -> dict[str, float]:
    root, calibration, out = work / "rlds", work / "calibration.json", work / "clips"
    if not root.exists():
        write_rlds(root, episodes)
        write_calibration(calibration, episodes)
    flags = [f"--root={root}", f"--out={out}", "--tracker=colour", *[f"--calibration={calibration}"] * calibrated]
    if dreamtraj(["label-gestures", "rlds", *flags]):
        raise SystemExit(1)
    kept = [(row, episodes[int(row["episode"].removeprefix("train/"))]) for _, row in read_rows(out / "clips.jsonl")]
    figures = {
        "kept": len(kept) / len(episodes),
        "this_on_object": np.mean([e.mask[round(row["this"][1]), round(row["this"][0])] for row, e in kept]),
    }
    for name, field, moment in [
        ("this", "this", 0),
        ("there", "there", 1),
        *[("release", "release_pixel", 1)] * calibrated,
    ]:
        errors = [np.linalg.norm(row[field] - episode.truth[moment]) for row, episode in kept]
        for statistic, percent in {"median": 50, "p95": 95, "max": 100}.items():
            figures[f"{name}_{statistic}_px"] = np.percentile(errors, percent)
    return {name: round(float(value), 3) for name, value in figures.items()}


def main() -> None:
    episodes = [
        record(("regular", "identical")[index % 2], SEED, index, DROP_M * (index >= PLACED))
        for index in range(PLACED + DROPPED)
    ]
    with work_folder() as work:
        runs = {
            "": measure(work / "placed", episodes[:PLACED]),
            "let_go_": measure(work / "dropped", episodes[PLACED:]),
            "detector_": measure(work / "detected", episodes[:DETECTED], calibrated=False),
        }
    print(json.dumps({prefix + name: value for prefix, run in runs.items() for name, value in run.items()}))


if __name__ == "__main__":
    main()
