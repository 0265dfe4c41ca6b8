"""A full disk, kill -9 and a second run on the same folder, for each command that writes; and the stated limits."""

import json
import os
import re
import zlib

import numpy as np
import pytest
from helpers import (
    ANSWER,
    BRIEF,
    ONE_STEP,
    TINY_BRANCH,
    TINY_POCKET,
    TINY_POLICY,
    endpoint,
    one_a_group,
    read_rows,
    refusal,
    succeed,
    write_rows,
)
from mishaps import start
from PIL import Image
from robot_episodes import record, write_calibration, write_rlds

from dreamtraj_jax.data.dataset import load_records

# Each line, and the files that hold its result.
COMMANDS = {
    "simulate": ("--count=3", "clips.jsonl */[!.]*"),
    "import": ("kitti --root={tracks} --noselect", "clips.jsonl kitti/poses/[!.]*"),
    "check": ("--clips={two}", "findings.csv composition.png"),
    "export": ("--clips={two}", "dataset_info.json dreamtraj-train*"),
    "crossval": (f"--records={{records}} {BRIEF}", "predictions.npz tables/[!.]*.csv folds.json"),
    "train": (f"--records={{records}} {BRIEF}", "reader.safetensors config.json"),
    "evaluate": ("--clips={clips} --predictions={run}/predictions.npz", "metrics.json tables/[!.]*.csv"),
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
    "train-policy": (TINY_POLICY, "policy.*"),
    "train-gestures": (TINY_BRANCH, "branch/[!.]*"),
    "train-pocket": (TINY_POCKET, "weights/*/*.safetensors"),
    "annotate": ("--clips={two} --redraft {endpoint}", "clips.jsonl"),
    "probe": ("heads --clips={few}", "probe.json config.json tables/[!.]*.csv"),
    "demo": (f"--count=4 {BRIEF}", "clips/clips.jsonl run/predictions.npz run/tables/[!.]*.csv"),
    "ablate": (
        f"--clips={{few}} --sweep={{few.parent}}/sweep.json --seeds=1 {BRIEF}",
        "comparison.csv tables/[!.]*.csv",
    ),
}
SLOW = ("ablate",)  # It starts a process for each job, as `submit` does, and those give the causes of their failures.


@pytest.fixture(scope="module")
def inputs(clips, records, run, tmp_path_factory):
    one, two, few, tracks = (tmp_path_factory.mktemp(name) for name in ("one", "two", "few", "tracks"))
    rows = read_rows(clips)[:2]
    for row in rows:
        np.savetxt(tracks / f"{row['id']}.txt", np.load(row["poses"])[:, :3].reshape(-1, 12))
    write_rlds(tracks / "rlds", episodes := [record("regular", 0, index) for index in range(2)])
    write_calibration(tracks / "camera.json", episodes)
    manifests = {
        "one": write_rows(one, rows[:1]),
        "two": write_rows(two, rows),
        "few": write_rows(few, one_a_group(clips)),
    }
    (few / "sweep.json").write_text('{"train.seed": [0]}')
    with endpoint(json.dumps(ANSWER)) as (flags, _):
        yield {
            "clips": clips,
            "records": records,
            "run": run,
            "tracks": tracks,
            "endpoint": " ".join(flags),
            **manifests,
        }


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in COMMANDS])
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
    assert all(
        status == 0 or re.search("another command is writing|jobs did not finish", said) for status, said, _ in ended
    ), ended
    assert any(status == 0 for status, _, _ in ended)
    expected = results("unbroken")
    assert results("killed") == expected

    largest = max(path.stat().st_size for path in (tmp_path / "unbroken").rglob("*") if path.is_file())
    status, said, _ = start(argv("cramped"), largest_file=largest // 2)()
    assert status == 1 and re.search("error: .*(File too large|is the disk full|jobs did not finish)", said), said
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
