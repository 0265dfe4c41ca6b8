"""A full disk, kill -9 and a second run on the same folder, for each command that writes; and the stated limits.

`demo`, `probe`, `ablate` and `submit` are made of these commands, and are not repeated here.
"""

import os
import re
import zlib

import numpy as np
import pytest
from helpers import QUICK, read_rows, refusal, succeed, write_rows
from mishaps import start
from PIL import Image
from robot_episodes import record, write_calibration, write_rlds
from test_policy import SMALL

from dreamtraj_jax.data.dataset import load_records

BRIEF = " ".join(QUICK) + " --config.train.steps=20 --config.train.optimizer=adamw --config.crossval.folds=2"
ONE_STEP = "--config.cascade.steps=1"
TINY = "--config.compile=false --config.bfloat16=false --config.videos=2 --config.vae_steps=1"
# Each line, and the files that hold its result.
COMMANDS = {
    "simulate": ("--count=3", "clips.jsonl */[!.]*"),
    "import": ("kitti --root={tracks} --noselect", "clips.jsonl kitti/poses/[!.]*"),
    "check": ("--clips={two}", "findings.csv composition.png"),
    "export": ("--clips={two}", "dataset_info.json dreamtraj-train*"),
    "crossval": (f"--records={{records}} {BRIEF}", "predictions.npz tables/*.csv folds.json"),
    "train": (f"--records={{records}} {BRIEF}", "reader.safetensors config.json"),
    "evaluate": ("--clips={clips} --predictions={run}/predictions.npz", "metrics.json tables/*.csv"),
    "predict": ("--clips={two}", "predictions.npz */trajectory.*"),
    "to-torch": ("", "model.safetensors config.json"),
    "cascade": (f"--clips={{one}} {ONE_STEP}", "predictions.npz lost.csv"),
    "augment": (f"--clips={{one}} --seeds=1 {ONE_STEP}", "clips.jsonl screened.csv"),
    "plan": (f"--clips={{one}} {ONE_STEP}", "metrics.json scores.csv"),
    "rollout": ("--expert --scenes=2 --videos=1", "metrics.json videos/[!.]*"),
    "label-gestures": (
        "rlds --root={tracks}/rlds --calibration={tracks}/camera.json --tracker=colour",
        "clips.jsonl dropped.csv video/[!.]*",
    ),
    "train-policy": (" ".join(f"--config.{setting}" for setting in SMALL.split()), "policy.*"),
    "train-gestures": (
        "--config.examples.simulated=2 --config.examples.frames=2 --config.examples.frame_counts=2"
        " --config.branch.steps=1 --config.machine.compile=false --config.machine.bfloat16=false",
        "branch/[!.]*",
    ),
    "train-pocket": (f"{TINY} --config.shared_steps=1 --config.expert_steps=1", "weights/*/*.safetensors"),
}


@pytest.fixture(scope="module")
def inputs(clips, records, run, tmp_path_factory):
    one, two, tracks = (tmp_path_factory.mktemp(name) for name in ("one", "two", "tracks"))
    rows = read_rows(clips)[:2]
    for row in rows:
        np.savetxt(tracks / f"{row['id']}.txt", np.load(row["poses"])[:, :3].reshape(-1, 12))
    write_rlds(tracks / "rlds", episodes := [record("regular", 0, index) for index in range(2)])
    write_calibration(tracks / "camera.json", episodes)
    manifests = {"one": write_rows(one, rows[:1]), "two": write_rows(two, rows)}
    return {"clips": clips, "records": records, "run": run, "tracks": tracks, **manifests}


@pytest.mark.parametrize("name", COMMANDS)
def test_no_mishap_changes_the_result(name, inputs, tmp_path):
    line, patterns = COMMANDS[name]

    def argv(folder):
        return [name, *line.format(**inputs).split(), f"--out={tmp_path / folder}"]

    def results(folder):
        found = [list((tmp_path / folder).glob(pattern)) for pattern in patterns.split()]
        assert all(found)
        if name == "export":  # The order of a record's fields on disk is not fixed.
            return {"digest": load_records(tmp_path / folder).digest().encode()}
        return {path.relative_to(tmp_path / folder): path.read_bytes() for own in found for path in own}

    status, said, changes = start(argv("unbroken"))()
    assert status == 0, said
    # FAULT_SEED=N tries other moments.
    rng = np.random.default_rng([zlib.crc32(name.encode()), int(os.environ.get("FAULT_SEED", 0))])
    assert start(argv("killed"), kill_at=rng.integers(changes // 4, changes) + 1)() is None
    ended = [wait() for wait in [start(argv("killed")), start(argv("killed"))]]
    assert all(status == 0 or "another command is writing" in said for status, said, _ in ended), ended
    assert any(status == 0 for status, _, _ in ended)
    expected = results("unbroken")
    assert results("killed") == expected

    largest = max(path.stat().st_size for path in (tmp_path / "unbroken").rglob("*") if path.is_file())
    status, said, _ = start(argv("cramped"), largest_file=largest // 2)()
    assert status == 1 and re.search("error: .*(File too large|is the disk full)", said), said
    succeed(*argv("cramped"))
    assert results("cramped") == expected


def test_input_past_a_limit_is_refused_unread(clips, tmp_path):
    """The files are sparse, or cut off after their headers."""
    row, export = read_rows(clips)[0], ("export", f"--clips={tmp_path}", f"--out={tmp_path / 'records'}")
    np.lib.format.open_memmap(tmp_path / "long.npy", "w+", float, (1_000_001, 4, 4))
    write_rows(tmp_path, [row | {"poses": "long.npy"}])
    assert "long.npy has the shape (1000001, 4, 4); the limit is 1,000,000 poses" in refusal(*export)
    Image.new("1", (12_000, 10_001)).save(tmp_path / "huge.png")
    os.truncate(tmp_path / "huge.png", 100)
    manifest = write_rows(tmp_path, [row | {"image": "huge.png"}])
    assert "huge.png is 12000x10001; the limit is 120,000,000 pixels" in refusal(*export)
    os.truncate(manifest, 601_000_000)
    assert "clips.jsonl is 601 MB; the limit is 600 MB" in refusal(*export)
