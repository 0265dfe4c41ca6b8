"""The wall time and peak memory of each command and API call, on a small input and a large one. About 50 minutes.

Each runs in a new process that finds nothing compiled. The last line has the worst growth in time for each item, from
the small input to the large; under 1 would be worse than linear.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import work_folder
from PIL import Image
from robot_episodes import record, write_calibration, write_rlds

import dreamtraj
from dreamtraj_jax.data.manifest import as_line, moved, read_rows
from dreamtraj_jax.data.videos import write_video
from dreamtraj_jax.evaluation.typesetting import markdown

CLIPS, FEW, VIDEOS = (40, 5000), (40, 500), (2, 200)
_PHOTO = "--image={in}/{n}.jpg --instruction=lift"
# What is counted, the two counts, and the line. {out} is its own folder, and {NAME} that of the row of that name.
ROWS = {
    "simulate": ("clips", CLIPS, "simulate --count={n} --seed=41"),
    "check": ("clips", CLIPS, "check --clips={simulate}"),
    "export": ("clips", CLIPS, "export --clips={simulate}"),
    "crossval": ("clips", CLIPS, "crossval --records={export}"),
    "train": ("clips", CLIPS, "train --records={export}"),
    "evaluate": ("clips", CLIPS, "evaluate --clips={simulate} --predictions={crossval}/predictions.npz"),
    "to-torch": ("clips", CLIPS, "to-torch --model={train}"),
    "import": ("seconds of 720p", (10, 300), "import tum --root={in}/footage{n} --intrinsics=900,900,640,360"),
    "label-gestures": (
        "episodes",
        (4, 200),
        "label-gestures rlds --root={in}/rlds{n} --calibration={in}/rlds{n}.json --tracker=colour",
    ),
    "predict": ("megapixels", (1, 100), f"predict {_PHOTO} --mask={{in}}/{{n}}.png"),
    "predict --clips": ("clips", FEW, "predict --clips={in}/{n}.jsonl"),
    "probe heads": ("clips", FEW, "probe heads --clips={in}/{n}.jsonl"),
    "plan": ("megapixels", (1, 100), f"plan {_PHOTO} --out={{out}}.mp4"),
    "plan --clips": ("clips", VIDEOS, "plan --clips={in}/{n}.jsonl"),
    "cascade": ("clips", VIDEOS, "cascade --clips={in}/{n}.jsonl"),
    "augment": ("clips", VIDEOS, "augment --clips={in}/{n}.jsonl --seeds=1"),
    "rollout": ("scenes of each split", (2, 200), "rollout --seed=41 --scenes={n}"),
    "demo": ("clips", FEW, "demo --count={n} --seed=41"),
    "submit export": ("clips", FEW, "submit --shards=2 export --clips={in}/{n}.jsonl"),
    "ablate": ("clips", FEW, "ablate --clips={in}/{n}.jsonl --sweep=symmetry --seeds=1"),
    "cross_validate()": ("clips", CLIPS, "dreamtraj.cross_validate('{export}')"),
    "train()": ("clips", CLIPS, "dreamtraj.train('{export}', '{out}')"),
    "evaluate()": ("clips", CLIPS, "dreamtraj.evaluate('{simulate}', '{crossval}/predictions.npz', '{out}')"),
    "score()": ("clips", CLIPS, "dreamtraj.score(*[np.load('{crossval}/predictions.npz')['poses']] * 2)"),
    "to_torch()": ("clips", CLIPS, "dreamtraj.to_torch('{train}', '{out}')"),
    "predict()": (
        "megapixels",
        (1, 100),
        "dreamtraj.load_model().predict('{in}/{n}.jpg', 'lift', mask='{in}/{n}.png')",
    ),
    "plan()": ("megapixels", (1, 100), "dreamtraj.load_planner().plan('{in}/{n}.jpg', 'lift')"),
}
_COMMAND = "from dreamtraj_launch.main import program; assert program() == 0"
# The child reports its own peak, which on Linux would otherwise start from its parent's; or its largest job's.
_PEAK = (
    "; import resource; own = open('/proc/self/status').read().split('VmHWM:')[1].split()[0]"
    "; print(max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))"
)


def footage(folder: Path, seconds: int) -> Path:
    """1280x720 at 30 Hz, in which the object moves for two seconds in every five."""
    times = np.arange(30 * seconds) / 30
    x = 0.1 * np.cos(np.pi * (times // 5 + np.minimum(times % 5 / 2, 1)))
    folder.mkdir(exist_ok=True)
    np.savetxt(folder / "take.txt", np.column_stack([times, x, np.tile([0, 1, 0, 0, 0, 1], (len(x), 1))]))
    scene = np.asarray(
        Image.fromarray(np.random.default_rng(0).integers(256, size=(36, 64, 3), dtype="B")).resize((1280, 720))
    )
    write_video(folder / "take.mp4", (np.roll(scene, frame, 1) for frame in range(len(x))), 30)
    return folder


def make_input(work: Path, unit: str, count: int) -> None:
    folder = work / "in"
    folder.mkdir(exist_ok=True)
    if unit == "clips" and count in (*FEW, *VIDEOS) and (clips := work / f"simulate-{CLIPS[1]}").exists():
        rows = [row for _, row in read_rows(clips / "clips.jsonl")[:count]]
        (folder / f"{count}.jsonl").write_text("\n".join(as_line(moved(row, clips, folder)) for row in rows))
    elif unit == "megapixels":
        for name, suffix in (("image", "jpg"), ("mask", "png")):
            picture = Image.open(dreamtraj.EXAMPLE / f"{name}.png")
            picture.resize([round(1000 * count**0.5)] * 2, Image.Resampling.NEAREST).save(folder / f"{count}.{suffix}")
    elif unit == "episodes" and not (folder / f"rlds{count}").exists():
        write_rlds(folder / f"rlds{count}", episodes := [record("regular", 41, index) for index in range(count)])
        write_calibration(folder / f"rlds{count}.json", episodes)
    elif unit == "seconds of 720p":
        footage(folder / f"footage{count}", count)


def measure(work: Path, name: str, count: int) -> list[float]:
    """Seconds from start to exit, and peak resident gigabytes. They are kept, so that a rerun carries on."""
    unit, _, line = ROWS[name]
    folders = {row: work / f"{row.replace(' ', '-').replace('()', '-api')}-{count}" for row in ROWS}
    if not (kept := folders[name].with_suffix(".json")).exists():
        make_input(work, unit, count)
        shutil.rmtree(folders[name], ignore_errors=True)
        line = line.format_map(folders | {"in": work / "in", "n": count, "out": folders[name]})
        argv = [f"import dreamtraj, numpy as np; {line}{_PEAK}"]
        if not name.endswith("()"):
            argv = [_COMMAND + _PEAK, *line.split(), *[f"--out={folders[name]}"] * ("--out" not in line)]
        with tempfile.TemporaryDirectory() as cache:
            start, environment = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            said = subprocess.run([sys.executable, "-c", *argv], env=environment, check=True, stdout=subprocess.PIPE)
            kept.write_text(json.dumps([time.perf_counter() - start, int(said.stdout.split()[-1]) / 1e6]))
    return list(json.loads(kept.read_text()))


def main(work: Path) -> None:
    lines, growth = [["", "Input", "Seconds", "Peak memory (GB)"]], []
    for name, (unit, counts, _) in ROWS.items():
        (small_s, small_gb), (large_s, large_gb) = (measure(work, name, count) for count in counts)
        figures = f"{small_s:.1f}, {large_s:.1f}", f"{small_gb:.2f}, {large_gb:.2f}"
        lines.append([name, "{:,} and {:,} {}".format(*counts, unit), *figures])
        growth.append(small_s / counts[0] / (large_s / counts[1]))
        print(*lines[-1], sep=" | ", flush=True)
    print(markdown(lines, 2), json.dumps({"linear_time": round(min(growth), 2)}), sep="\n")


if __name__ == "__main__":
    with work_folder() as folder:
        main(folder)
