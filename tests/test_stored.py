"""What users have stored with each version of the formats. The files in stored/ are never made again, only added to."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import poses, succeed
from numpy.testing import assert_allclose

from dreamtraj_jax.data.clips import load_clips
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.data.files import FORMAT_VERSION
from dreamtraj_jax.policy.saved import load_policy

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(STORED / str(request.param), tmp_path / "stored")


def test_clips_and_records_open_whole(stored):
    clips, records = load_clips(stored / "clips"), load_records(stored / "records")
    assert [clip.id for clip in clips] == list(records["id"]) and len(clips) == 2
    assert all(clip.this and clip.there and clip.depth and clip.footage.video for clip in clips)
    assert_allclose(records["poses"], [clip.poses for clip in clips], atol=1e-6)
    assert records["hidden"].shape == (2, 13, 128) and np.ptp(records["hidden"]) > 1
    assert "Exported 0 clips" in succeed(
        "export", f"--clips={stored}/clips", f"--out={stored}/records", f"--config={stored}/model/config.json"
    )


def test_a_model_predicts_what_it_did(stored, tmp_path):
    succeed("predict", f"--clips={stored}/clips", f"--model={stored}/model", f"--out={tmp_path}/now")
    assert_allclose(poses(tmp_path / "now"), poses(stored), atol=2e-3)


def test_a_checkpoint_gives_its_model_again(stored):
    weights = (path := stored / "model/reader.safetensors").read_bytes()
    path.unlink()
    (stored / "model/config.json").unlink()
    succeed("train", f"--records={stored}/records", f"--out={stored}/model")
    assert path.read_bytes() == weights


def test_a_policy_opens(stored):
    learnt = load_policy(stored / "policy")
    assert learnt.shape.goal == "gesture" and sum(x.size for x in learnt.parameters.values()) == 16_996
