import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from helpers import read_json, read_rows, refusal, succeed
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.evaluation.baselines import static
from dreamtraj_jax.evaluation.metrics import clip_errors
from dreamtraj_jax.geometry.tokens import anchor_pose, decode
from dreamtraj_jax.reader.normaliser import Features
from dreamtraj_jax.reader.saved import POCKET_READER, load_model


@pytest.fixture
def row(clips):
    return read_rows(clips)[0]


@pytest.fixture
def predict(row, tmp_path):
    return ["predict", f"--image={row['image']}", f"--instruction={row['instruction']}", f"--out={tmp_path}/out"]


def from_records(model, records):
    data = load_records(records)
    tokens = load_model(model).tokens(Features(*(data[name] for name in Features._fields)))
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


def test_the_shipped_reader_predicts_new_scenes(records):
    true = load_records(records)["poses"]
    errors, still = clip_errors(from_records(POCKET_READER, records), true), clip_errors(static(true), true)
    assert np.median(errors["ade_cm"]) < 0.4 * np.median(still["ade_cm"])
    assert np.median(errors["rot_deg"]) < 0.7 * np.median(still["rot_deg"])


@pytest.mark.parametrize("flags", [[], ["--depth=0.6"], ["--intrinsics=160,160,64,64"]])
def test_metres_are_never_assumed(predict, tmp_path, flags):
    assert "Scale-free" in succeed(*predict, "--box=40,40,70,60", "--duration_s=2", *flags)
    result = read_json(tmp_path / "out/trajectory.json")
    assert (result["metric"], result["duration_s"], result["poses"][0][2][3]) == (False, 2.0, 1.0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "one of --mask=FILE and --box"),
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
    argv = *predict, "--box=1,1,9,9", f"--model={copy}"
    (copy / "config.json").write_text(json.dumps(read_json(model / "config.json") | {"weights_digest": "other"}))
    assert "not those that this Reader learnt from" in refusal(*argv)
    tensors = safetensors.numpy.load_file(model / "reader.safetensors")
    del tensors["token_out.bias"]
    safetensors.numpy.save_file(tensors, copy / "reader.safetensors")
    assert "lacks 'token_out.bias'" in refusal(*argv)
