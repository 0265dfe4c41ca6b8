import csv
import json

import joblib
import numpy as np
import pytest
from helpers import call, read_rows, succeed, write_rows
from layouts import pose
from PIL import Image

from dreamtraj_jax.data.checking.leaks import shared_frames
from dreamtraj_jax.data.workers import in_parallel


def test_sound_clips_get_statistics_and_a_plot(clips, tmp_path):
    said, rows = succeed("check", f"--clips={clips}", f"--out={tmp_path}"), read_rows(clips)
    tracks = np.array([np.load(row["poses"])[:, :3, 3] for row in rows])
    farthest = 100 * np.median(np.linalg.norm(tracks - tracks[:, :1], axis=-1).max(1))
    summary = next(line.split() for line in said.splitlines() if line.startswith("tabletop"))
    assert summary[1:6] == ["24", str(len({row["group"] for row in rows})), "0", "3.0", f"{farthest:.1f}"]
    assert f"{len({row['object'] for row in rows})} objects" in said
    assert "No fault was found in 24 clips" in said
    assert np.asarray(Image.open(tmp_path / "composition.png")).std() > 20


def test_every_fault_is_listed_in_one_pass(clips, tmp_path):
    rows = list({row["group"]: row for row in read_rows(clips)}.values())

    def with_poses(index, change):
        np.save(tmp_path / f"{index}.npy", change(np.load(rows[index]["poses"])))
        return {"poses": f"{index}.npy"}

    def from_the_middle(poses, change):
        return np.concatenate([poses[:24], poses[24:] @ change])

    Image.open(rows[0]["image"]).resize((256, 256)).save(tmp_path / "copy.jpg", quality=92)
    (tmp_path / "cut.png").write_bytes(Image.open(rows[1]["image"]).fp.read()[:400])
    faults = [
        ({"fx": "wide", "mask": "gone.png"}, ["fx: 'wide' is not", "gone.png does not exist"]),
        ({"image": "cut.png"}, ["cut.png cannot be read as an image"]),
        (with_poses(2, lambda p: p * np.where(np.eye(4)[3] * [[1], [1], [1], [0]], 1000, 1)), ["unit must be metres"]),
        (with_poses(3, lambda p: pose([0, 0, 0], [0.9, 0, 0]) @ p), ["outside the 128x128 image"]),
        (with_poses(4, lambda p: pose([0, 0, 0], [-0.15 * np.sign(p[0, 0, 3]), 0, 0]) @ p), ["outside its mask"]),
        (with_poses(5, lambda p: from_the_middle(p, pose([np.pi, 0, 0], 0))), ["a flip of"]),
        (with_poses(6, lambda p: from_the_middle(p, pose([0, 0, 0], [0, 0, 0.3]))), ["a jump of"]),
        ({"depth_scale": "cm"}, ["check its unit"]),
        ({"depth_scale": 10}, ["check their units"]),
        ({"id": rows[1]["id"]}, ["duplicate id"]),
        ({"image": rows[9]["image"], "mask": None}, ["have the same first frame"]),
        ({"image": "copy.jpg", "mask": None, "depth": None, "poses": None}, ["have the same first frame"]),
        (dict.fromkeys(["image", "poses", "video"]), ["so it is no clip"]),
    ]
    manifest = write_rows(tmp_path, [row | change for row, (change, _) in zip(rows, faults, strict=False)])
    manifest.write_text(
        manifest.read_text() + "{oops\n" + json.dumps({"id": "x", "group": "x", "fx": 0, "review": "rejected"})
    )
    status, said, errors = call("check", f"--clips={manifest}", f"--out={tmp_path}")
    assert status == 1
    for line, (_, messages) in enumerate(faults, 1):
        own = "".join(text for text in errors.splitlines() if text.startswith(f"  line {line},"))
        assert all(message in own for message in messages), (line, errors)
    assert "line 14: not one JSON object" in errors
    assert "has 16 faults" in errors
    assert "1 clips were rejected" in said
    assert sum(kind == "fault" for kind, _ in csv.reader((tmp_path / "findings.csv").open())) == 16


def test_shared_frames_are_those_of_a_search_of_all_pairs():
    rng = np.random.default_rng(0)
    pictures = np.kron(rng.integers(10, 245, (3000, 4, 4)), np.ones((8, 8), int))
    copies = rng.choice(1500, 40, replace=False)
    pictures[1500 + np.arange(40)] = pictures[copies] + rng.integers(-3, 4, (40, 32, 32))
    names = list(map(str, range(3000)))
    found = shared_frames(names, pictures.astype(np.uint8), names)
    assert sorted(found) == sorted((int(a), 1500 + index, True) for index, a in enumerate(copies))
    assert not list(shared_frames(names, pictures.astype(np.uint8), ["one"] * 3000))


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="there is one core")
def test_long_work_moves_to_other_processes_and_keeps_its_order():
    def slow(item):
        import os
        import time

        time.sleep(0.4 * (item == 0))
        return item, os.getpid()

    items, processes = zip(*in_parallel(slow, range(50), "test", "item"), strict=True)
    assert items == tuple(range(50))
    assert len(set(processes)) > 1
