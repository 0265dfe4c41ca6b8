"""`this` and `there` in clips, records and predictions."""

import numpy as np
import pytest
from helpers import crossval, read_json, read_rows, refusal, succeed, write_rows
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import dreamtraj
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.tabletop.episodes import Stream
from dreamtraj_jax.tabletop.trials import TOLERANCE, trial

GIVEN_AWAY = "give away the endpoint"


@pytest.fixture(scope="module")
def predictor():
    return dreamtraj.load_model()


def exported(folder, rows, *flags):
    folder.mkdir()
    succeed("export", f"--clips={write_rows(folder, rows)}", f"--out={folder / 'records'}", *flags)
    return load_records(folder / "records")


def test_the_simulated_clicks_are_on_the_mover_and_near_its_end(pointed):
    for row in read_rows(pointed):
        x, y, z = np.load(row["poses"])[-1, :3, 3]
        assert np.asarray(Image.open(row["mask"]))[int(row["this"][1]), int(row["this"][0])]
        assert np.hypot(*(row["fx"] * np.array([x, y]) / z + row["cx"] - row["there"])) < 6


def test_only_a_config_that_asks_reads_the_gesture(pointed, tmp_path):
    rows = read_rows(pointed)[:2]
    moved = [row | {"there": "20; 30,5"} for row in rows]
    plain, plain_moved = exported(tmp_path / "a", rows), exported(tmp_path / "b", moved)
    steered, steered_moved = (
        exported(tmp_path / name, own, "--config=gestures:pocket") for name, own in (("c", rows), ("d", moved))
    )
    for name in ("motion", "hidden"):
        assert_array_equal(plain[name], plain_moved[name])
        assert not np.allclose(steered[name], steered_moved[name], atol=1e-2)
    centroids = [np.argwhere(np.asarray(Image.open(row["mask"]))).mean(0)[::-1] for row in rows]
    assert_allclose(128 * steered_moved["motion"][:, 0, 8:10] + centroids, [(20, 30.5)] * 2, atol=1e-3)


def test_faulty_gestures_in_clips_are_named(pointed, tmp_path):
    first, second = read_rows(pointed)[:2]
    export = "export", "--config=gestures:pocket", f"--out={tmp_path / 'records'}"
    clips = write_rows(tmp_path, [first, {name: x for name, x in second.items() if name != "there"}])
    assert f"clip '{second['id']}': this or there missing" in refusal(*export, f"--clips={clips}")
    clips = write_rows(tmp_path, [first, second | {"there": [0.4, 0.6]}])
    assert "there: 0.4,0.6 is no pixel of the 128x128 image" in refusal(*export, f"--clips={clips}")
    assert "there: 0.4,0.6 is no pixel" in refusal("check", f"--clips={clips}")


def test_every_score_that_had_gestures_says_so(pointed, tmp_path):
    def notes(predictions):
        return str(dreamtraj.evaluate(pointed, predictions / "predictions.npz", tmp_path / "scores")["notes"])

    succeed("export", "--config=gestures:pocket", f"--clips={pointed}", f"--out={tmp_path / 'records'}")
    quick = "--config.train.steps=2", "--config.train.optimizer=adamw", "--config.crossval.folds=2"
    assert GIVEN_AWAY in succeed(*crossval(tmp_path / "records", tmp_path / "run", *quick))
    assert GIVEN_AWAY in (tmp_path / "run/report.html").read_text()
    assert GIVEN_AWAY in notes(tmp_path / "run")
    predict = "predict", f"--clips={pointed}", f"--out={tmp_path / 'predicted'}"
    assert "are not used" in succeed(*predict)
    assert GIVEN_AWAY not in notes(tmp_path / "predicted")
    succeed(*predict, "--gestures")
    assert GIVEN_AWAY in notes(tmp_path / "predicted")


def test_the_trajectory_takes_the_indicated_twin_to_the_indicated_place(predictor):
    misses = []
    for episode in (trial(Stream.CLIPS, "identical", 7, index) for index in range(20)):
        view, (this, there) = episode.film(48), episode.gesture
        hints = {"mask": view.block[0] == episode.task.mover, "depth": view.depth[0], "this": this, "there": there}
        poses = predictor.predict(
            view.rgb[0], "put this there", intrinsics=episode.scene.camera.intrinsics, **hints
        ).poses
        misses.append(np.linalg.norm(np.diff((poses[[0, -1]] - episode.poses[[0, -1]])[:, :3, 3], axis=0)))
    assert np.mean(np.less(misses, TOLERANCE)) >= 0.9


def test_there_on_the_command_line(pointed, model, tmp_path):
    row = read_rows(pointed)[0]
    argv = "predict", f"--image={row['image']}", "--instruction=put this there", f"--mask={row['mask']}"
    succeed(*argv, "--there=90,40", f"--out={tmp_path}")
    found = read_json(tmp_path / "trajectory.json")
    (x, y, z), (fx, fy, cx, cy) = np.array(found["poses"])[-1, :3, 3], found["intrinsics"]
    assert (fx * x / z + cx, fy * y / z + cy) == pytest.approx((90, 40), abs=5)
    assert found["sources"]["gesture"].endswith("to 90,40")
    assert "--there: 128,4 is no pixel" in refusal(*argv, "--there=128,4", f"--out={tmp_path}")
    assert "cannot follow `there`" in refusal(*argv, "--there=90,40", f"--model={model}", f"--out={tmp_path}")
