"""Runs the shell commands of each page in order, in a folder that holds what the page takes for granted.

Each gains flags that make it small. Pocket stands in for Wan2.2 and masks for the detector, and the jobs of `submit`
and `ablate` run in this process. Other pages are run by test_docs.py, and the README by test_demo and test_grounding.
"""

import json
import re
import shutil
import types

import layouts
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
    overriding,
    read_json,
    read_manifest,
    read_rows,
    succeed,
    write_rows,
)
from robot_episodes import record, write_calibration, write_rlds
from test_docs import PAGES, ROOT, commands
from test_gesture_labels import write_droid
from test_wan import save_lora
from werkzeug.serving import BaseWSGIServer

from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.data.tables import write_csv
from dreamtraj_launch.main import main

SMALLER = {
    "simulate": "--count=4",
    "demo": f"--count=6 {BRIEF}",
    "crossval": BRIEF,
    "ablate": f"--sweep=sweep.json --seeds=1 {BRIEF}",
    "probe steps": "--steps=0,1",
    "augment": f"--seeds=1 {ONE_STEP}",
    "cascade": ONE_STEP,
    "plan": ONE_STEP,
    "rollout": "--scenes=1",
    "label-gestures": "--tracker=colour --calibration=camera.json",
    "train-pocket": TINY_POCKET,
    "train-policy": TINY_POLICY,
    "train-gestures": TINY_BRANCH,
}
STAND_INS = {
    r"--config=(paper|fast)$": r"--config=\1:pocket",
    "ti2v_5b": "pocket",
    r"\$LORA": "lora",
    r"--shards=\d+": "--shards=2",
}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Gives a function that runs a page, with more flags for some of its commands."""

    def one_by_one(due, _):
        return [f"job {index}" for index, job in enumerate(due) if main(job.argv) or job.finish()]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dreamtraj_launch.submit._run", one_by_one)
    monkeypatch.setattr("dreamtraj_launch.sweeps.run_locally", one_by_one)
    (tmp_path / "dreamtraj").symlink_to(ROOT / "dreamtraj")

    def run(page, stand_ins=None, **more):
        """Gives what each command said. A stand-in of several lines is several words."""
        said = []
        for line in commands(page):
            for pattern, stand_in in (STAND_INS | (stand_ins or {})).items():
                line = [new for word in line for new in re.sub(pattern, stand_in, word).split("\n")]
            name = next(word for word in line[line[0] == "submit" :] if not word.startswith("-"))
            flags = SMALLER.get(" ".join(line[:2]), SMALLER.get(name, "")), more.get(name.replace("-", "_"), "")
            said.append(succeed(*line, *" ".join(flags).split()))
        return said

    return run


def listed(folder, rows):
    folder.mkdir()
    write_rows(folder, rows)


def test_every_page_with_commands_is_run():
    elsewhere = {"README.md", "commands.md", "extending.md"}
    here = {f"{name.removeprefix('test_')}.md" for name in globals() if name.startswith("test_")}
    assert {page for page in PAGES if commands(page)} <= here | elsewhere


def test_predict(follow, clips, model, run, tmp_path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    rows = read_rows(clips)[:2]
    for link, target in {"model": model, "kitchen.jpg": rows[0]["image"], "demo/run": run, "demo/clips": clips}.items():
        (tmp_path / link).parent.mkdir(exist_ok=True)
        (tmp_path / link).symlink_to(target)
    (tmp_path / "photos").mkdir()
    shutil.copy(rows[0]["image"], tmp_path / "photos")
    columns = "id", "instruction", "image", "mask"
    write_csv(tmp_path / "clips.csv", [columns, *([row[name] for name in columns] for row in rows)])
    events = types.SimpleNamespace(Event=lambda: types.SimpleNamespace(wait=interrupt))
    monkeypatch.setattr("dreamtraj_launch.predicting.threading", events)
    said = follow("predict.md", {"^(--instruction=.*)": rf"\1\n--mask={rows[0]['mask']}"}, view="--port=18731")
    assert read_json(tmp_path / "prediction/trajectory.json")["instruction"] == "pour the kettle"
    assert list(read_json(tmp_path / "predictions/batch.json")["folders"]) == [row["id"] for row in rows]
    assert all("Open http://127.0.0.1" in text for text in said[-2:])


def test_gestures(follow, pointed, tmp_path):
    rows = read_rows(pointed)
    listed(tmp_path / "clips", rows[:1])
    listed(tmp_path / "other_clips", rows[1:2])
    follow("gestures.md", train_gestures=overriding("language.enabled=true language.steps=1"))
    assert read_json(tmp_path / "prediction/trajectory.json")["sources"]["gesture"] == "from 94,58 to 40,90"
    assert (
        read_json(tmp_path / "pointed_run/metrics.json")["clips"] == read_json(tmp_path / "plans/metrics.json")["clips"]
    )
    assert len(load_records(tmp_path / "records")) == 1 and (tmp_path / "plan.gif").exists()


def test_rollouts(follow, tmp_path):
    follow("rollouts.md", {"^(--policy=.*)": rf"\1\n{ONE_STEP}"})
    controllers = [
        read_json(tmp_path / out / "metrics.json")["controller"] for out in ("rollout", "diva", "diva_by_words")
    ]
    assert controllers == ["trajectory", "DiVA, words and gesture", "DiVA, words"]


def test_labels(follow, tmp_path):
    write_rlds(tmp_path / "bridge_dataset/1.0.0", episodes := [record("regular", 0, 0)])
    write_droid(tmp_path / "droid_subset", "0", episodes[0])
    write_calibration(tmp_path / "camera.json", episodes)
    said = follow("labels.md")
    assert all("1 of 1 episodes were labelled" in text for text in said[:2])
    assert (tmp_path / "branch/branch/branch.safetensors").exists()


def test_datasets(follow, tmp_path, monkeypatch):
    """The corpus has no masks or depth, so those of the simulator are added once it is imported."""
    layouts.taco(tmp_path / "TACO", shot := next(layouts.shots(1)))
    succeed(*commands("datasets.md")[0])
    layouts.put(tmp_path / "clips/mask.png", shot.mask[0])
    layouts.put(tmp_path / "clips/depth.npy", shot.depth[0])
    write_rows(tmp_path / "clips", [read_manifest(tmp_path / "clips")[0] | {"mask": "mask.png", "depth": "depth.npy"}])
    monkeypatch.setattr(BaseWSGIServer, "serve_forever", lambda _: None)
    monkeypatch.setattr("feature_export.describing.Describer", lambda name: lambda *_: ANSWER)
    with endpoint(json.dumps(ANSWER)) as ((address, *_), _):
        follow("datasets.md", {"--endpoint=.*": address})
    assert read_json(tmp_path / "cascade/scores/metrics.json")["clips"] == 1
    assert (tmp_path / "checked/findings.csv").exists()


def test_experiments(follow, clips, tmp_path):
    listed(tmp_path / "clips", one_a_group(clips))
    (tmp_path / "sweep.json").write_text('[{"name": "whole"}, {"name": "blind", "features.inputs": ["text"]}]')
    early = overriding("export.read_step=0")
    said = follow("experiments.md", {"(--config=paper:pocket)": rf"\1\n{early}"})
    chosen = read_json(tmp_path / "steps/config.json")["config"]["export"]
    assert load_records(tmp_path / "records").settings["export"]["track_heads"] == chosen["track_heads"]
    assert "blind" in said[-1]


def test_scale(follow, clips, tmp_path):
    listed(tmp_path / "clips", one_a_group(clips, 4))
    said = follow("scale.md", export=overriding("export.read_step=0"))
    assert read_json(tmp_path / "run/metrics.json")["clips"] == 4
    assert "gcloud compute tpus" in said[3] and "kind: Job" in said[4] and "run-002" in said[5]


def test_export(follow, clips, tmp_path):
    listed(tmp_path / "my_clips", read_rows(clips)[:1])
    (tmp_path / "lora").mkdir()
    for expert in ("high", "low"):
        save_lora(tmp_path / f"lora/{expert}_noise_model.safetensors")
    follow("export.md")
    assert [load_records(tmp_path / out).settings["export"]["steps"] for out in ("records", "lora_records")] == [40, 4]


def test_pocket(follow, tmp_path):
    assert "Report:" in follow("pocket.md")[-1]
    assert "my_pocket" in read_json(tmp_path / "my_demo/records/dreamtraj.json")["config"]["export"]["weights"]
