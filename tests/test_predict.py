import json
import shutil
from unittest import mock

import matplotlib.image
import numpy as np
import pytest
import safetensors.numpy
from evo.tools.file_interface import read_tum_trajectory_file
from helpers import read_json, read_rows, refusal, succeed, write_rows
from numpy.testing import assert_allclose
from PIL import Image
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

import dreamtraj
from dreamtraj import predictor
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.evaluation.baselines import static
from dreamtraj_jax.evaluation.metrics import clip_errors
from dreamtraj_jax.geometry.tokens import anchor_pose, decode
from dreamtraj_jax.reader.normaliser import Features
from dreamtraj_jax.reader.saved import POCKET_READER, load_model

BOX = ("--box=40,40,70,60", "--config.grounding.segmenter=")


@pytest.fixture
def row(clips):
    return read_rows(clips)[0]


@pytest.fixture
def predict(row, tmp_path):
    return ["predict", f"--image={row['image']}", f"--instruction={row['instruction']}", f"--out={tmp_path}/out"]


def from_records(model, records):
    data = load_records(records)
    tokens = load_model(model).draws(Features(*(data[name] for name in Features._fields))).mean(1)
    return np.asarray(decode(tokens, anchor_pose(data["anchor"], data["intrinsics"]), data["intrinsics"], data["size"]))


def test_predict_reads_an_image_exactly_as_the_export_did(predict, row, model, records, tmp_path):
    intrinsics = ",".join(str(row[key]) for key in ("fx", "fy", "cx", "cy"))
    succeed(
        *predict, f"--model={model}", f"--mask={row['mask']}", f"--depth={row['depth']}", f"--intrinsics={intrinsics}"
    )
    result, tum = read_json(tmp_path / "out/trajectory.json"), np.loadtxt(tmp_path / "out/trajectory.tum")
    poses = np.array(result["poses"])
    assert (result["metric"], result["duration_s"]) == (True, 3.0)
    assert_allclose(poses, from_records(model, records)[0], atol=1e-4)
    assert np.linalg.norm(poses[0, :3, 3] - np.load(row["poses"])[0, :3, 3]) < 0.05
    assert_allclose(tum[:, :4], np.column_stack([np.linspace(0, 3, 13), poses[:, :3, 3]]), atol=1e-6)
    assert_allclose(Rotation.from_quat(tum[:, 4:]).as_matrix(), poses[:, :3, :3], atol=1e-5)
    overlay = np.asarray(Image.open(tmp_path / "out/overlay.png").convert("RGB"))
    assert (overlay == (255, 210, 31)).all(-1).sum() > 20  # The path's colour.


def test_evo_reads_the_tum_file_at_any_rate(predict, row, tmp_path):
    succeed(*predict, f"--mask={row['mask']}", "--depth=0.6", "--intrinsics=160,160,64,64", "--rate=7.5")
    result, read = (
        read_json(tmp_path / "out/trajectory.json"),
        read_tum_trajectory_file(tmp_path / "out/trajectory.tum"),
    )
    assert read.check()[0]
    assert_allclose(read.timestamps, np.arange(24) / 7.5, atol=1e-8)  # The last is past the end, at 3.07 s.
    poses, times, wanted = np.array(result["poses"]), np.linspace(0, 3, 13), np.minimum(read.timestamps, 3)
    assert_allclose(read.positions_xyz, make_interp_spline(times, poses[:, :3, 3], 1)(wanted), atol=1e-6)
    turns = Slerp(times, Rotation.from_matrix(poses[:, :3, :3]))(wanted)
    assert_allclose(np.array(read.poses_se3)[:, :3, :3], turns.as_matrix(), atol=1e-5)
    assert_allclose(result["resampled"]["poses"], read.poses_se3, atol=1e-5)


def test_a_sensors_depth_with_holes_equals_the_exact_map(predict, row, tmp_path):
    exact = np.load(row["depth"])
    sensor = np.rint(1000 * exact).astype(np.uint16)
    sensor[::3], sensor[1::3, ::2] = 0, 65535
    Image.fromarray(sensor).save(tmp_path / "sensor.png")
    np.save(tmp_path / "floats.npy", 1000 * exact)
    argv = *predict, f"--mask={row['mask']}", "--intrinsics=160,160,64,64"
    matplotlib.image.imsave(tmp_path / "colours.png", np.where(sensor, exact, np.nan))  # Its holes are transparent.
    assert "colour picture" in refusal(*argv, f"--depth={tmp_path}/colours.png", "--depth_scale=mm")
    assert "check its unit" in refusal(*argv, f"--depth={row['depth']}", "--depth_scale=mm")
    for name in ("sensor.png", "floats.npy"):
        assert "set depth_scale" in refusal(*argv, f"--depth={tmp_path / name}")
        assert "depth: given map" in succeed(*argv, f"--depth={tmp_path / name}", "--depth_scale=mm")
        first_depth = read_json(tmp_path / "out/trajectory.json")["poses"][0][2][3]
        assert first_depth == pytest.approx(np.median(exact[np.asarray(Image.open(row["mask"])) > 0]), abs=0.003)


def test_a_manifest_loads_the_models_once_and_can_be_scored(clips, tmp_path, monkeypatch):
    rows, out = read_rows(clips)[:18], tmp_path / "out"
    rows[1] |= {"id": "../Odd name"}
    loads = mock.Mock(wraps=predictor.load_trained_backbone)
    monkeypatch.setattr(predictor, "load_trained_backbone", loads)
    broken = rows[0] | {"id": "broken", "image": rows[0]["poses"]}
    message = refusal("predict", f"--clips={write_rows(tmp_path, [broken, *rows])}", f"--out={out}")
    assert "1 of 19 clips failed:\n  clip 'broken': image:" in message
    assert loads.call_count == 1
    rows[2] |= {"instruction": "lift the red cube"}
    shutil.copy(out / rows[4]["id"] / "trajectory.json", out / rows[3]["id"])
    with mock.patch.object(dreamtraj.Trajectory, "save", autospec=True, side_effect=dreamtraj.Trajectory.save) as save:
        succeed("predict", f"--clips={write_rows(tmp_path, rows)}", f"--out={out}")
    # The rest were done.
    assert [call.args[0].instruction for call in save.call_args_list] == ["lift the red cube", rows[3]["instruction"]]
    folders = read_json(out / "batch.json")["folders"]
    assert {path.parent.name for path in tmp_path.glob("out/*/trajectory.json")} == set(folders.values())
    alone = dreamtraj.load_model().predict(rows[1]["image"], rows[1]["instruction"], mask=rows[1]["mask"])
    in_batch = np.array(read_json(out / folders["../Odd name"] / "trajectory.json")["poses"])
    assert_allclose(in_batch[:, :3, :3], alone.poses[:, :3, :3], atol=1e-6)
    scores = tmp_path / "scores"
    succeed(
        "evaluate", f"--clips={write_rows(tmp_path, rows)}", f"--predictions={out}/predictions.npz", f"--out={scores}"
    )
    metrics = read_json(scores / "metrics.json")
    assert metrics["ade_cm"] < 0.25 * metrics["baselines"]["static"]["ade_cm"] and not metrics["clips_trained_on"]


def test_scores_say_if_the_model_learnt_from_the_clips_or_guessed_their_depth(clips, model, tmp_path, monkeypatch):
    rows = read_rows(clips)[:3]
    rows[0] |= {"group": "new", "depth": None}
    monkeypatch.setattr(predictor, "DepthModel", lambda _: lambda image: np.ones(image.size))
    listed, out = f"--clips={write_rows(tmp_path, rows)}", tmp_path / "out"
    succeed("predict", listed, f"--model={model}", f"--out={out}")
    said = succeed("evaluate", listed, f"--predictions={out}/predictions.npz", f"--out={tmp_path}/scores")
    assert read_json(tmp_path / "scores/metrics.json")["clips_trained_on"] == 2
    assert "NOT HELD-OUT" in said and "1 predictions rest on an estimated depth" in said


def test_a_folder_of_scale_free_images_gives_nothing_to_score(row, run, tmp_path):
    for name in ("a.PNG", "a.jpg", ".hidden.png"):
        Image.open(row["image"]).save(tmp_path / name)
    argv = "predict", f"--image={tmp_path}", "--instruction=lift it", *BOX
    assert "Wrote 2 trajectories" in succeed(*argv, f"--out={tmp_path}/out")
    assert list(read_json(tmp_path / "out/batch.json")["folders"]) == ["a.PNG", "a.jpg"]
    assert not (tmp_path / "out/predictions.npz").exists()
    assert "another command's results" in refusal(*argv, f"--out={run}")


def test_the_shipped_reader_predicts_new_scenes(records):
    true = load_records(records)["poses"]
    errors, still = clip_errors(from_records(POCKET_READER, records), true), clip_errors(static(true), true)
    assert np.median(errors["ade_cm"]) < 0.4 * np.median(still["ade_cm"])
    assert np.median(errors["rot_deg"]) < 0.7 * np.median(still["rot_deg"])


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--depth=0.6"],
        ["--intrinsics=160,160,64,64", "--config.predict.depth_model="],
        ["--intrinsics=160,160,64,64", "--config.predict.depth_model=./no/such/model"],
    ],
)
def test_metres_are_never_assumed(predict, tmp_path, flags):
    assert "Scale-free" in succeed(*predict, *BOX, "--duration_s=2", *flags)
    result = read_json(tmp_path / "out/trajectory.json")
    assert (result["metric"], result["duration_s"], result["poses"][0][2][3]) == (False, 2.0, 1.0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--box=1,1,9,9", "--this=3,3"], "--box and --this both say which object moves"),
        (["--this=300,3"], "--this: 300,3 is no pixel of the 128x128 image"),
        (["--this=0.5,0.5"], "is no pixel"),
        (["--instruction=put this there"], "names no object"),
        (["--depth=650"], "is it in millimetres?"),
        (["--depth_scale=mm"], "goes with a map in --depth"),
        (["--rate=0"], "--rate=0 must be above 0"),
        (["--clips=some"], "or else --clips"),
        ([*BOX, "--rate=1e9"], "past the limit of 100,000 poses"),
        (["--box=0.1,0.1,0.5,0.5"], "in pixels"),
        (["--box=1,2,3"], "--box: '1,2,3' is not a list of 4 numbers"),
        (["--mask=gone.png"], "--mask: gone.png does not exist"),
        (["--box=1,1,9,9", "--depth=-1"], "--depth: '-1' is not a positive number"),
        (["--box=1,1,9,9", "--intrinsics=1.2,1.2,0.5,0.5"], "cannot be focal lengths in pixels"),
        (["--box=1,1,9,9", "--intrinsics=1400,1400,960,540"], "if it was resized"),
        (["--box=1,1,9,9", "--model=nowhere"], "nowhere is no finished model"),
        (["--box=1,1,9,9", "--config.export.seed=1"], "has no effect here"),
    ],
)
def test_bad_input(predict, tmp_path, flags, message):
    assert message in refusal(*predict, *flags)
    assert not (tmp_path / "out").exists()


def test_a_damaged_model_or_another_backbone_is_refused(predict, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    argv = *predict, *BOX, f"--model={copy}"
    (copy / "config.json").write_text(json.dumps(read_json(model / "config.json") | {"weights_digest": "other"}))
    assert "not those that this Reader learnt from" in refusal(*argv)
    tensors = safetensors.numpy.load_file(model / "reader.safetensors")
    del tensors["members.0.token_out.bias"]
    safetensors.numpy.save_file(tensors, copy / "reader.safetensors")
    assert "lacks 'members.0.token_out.bias'" in refusal(*argv)
