"""gs:// paths, against a Cloud Storage emulator on loopback."""

import json
import os
import subprocess
import urllib.request

import pytest
from gcp_storage_emulator.server import create_server
from helpers import COMMAND, QUICK, crossval, free_port, read_json


@pytest.fixture
def emulator():
    port = free_port()
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop()


@pytest.mark.slow
def test_from_clips_to_scores_and_a_model_all_in_a_bucket(emulator, clips, run, tmp_path):
    environment = os.environ | {
        **dict.fromkeys(("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), f"http://{emulator}"),
        # Google's libraries ask a metadata server who they are. That, too, must stay on this machine.
        **dict.fromkeys(("GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"), emulator),
        "FSSPEC_GCS": '{"token": "anon", "project": "none"}',
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    }

    retries = iter([1, 1])

    def dreamtraj(*argv):
        result = subprocess.run([*COMMAND, *argv], env=environment, capture_output=True, text=True, timeout=200)
        # The emulator omits an object's generation, which TensorStore needs when a busy machine makes it write twice.
        return dreamtraj(*argv) if "Malformed StorageGeneration" in result.stderr and next(retries, 0) else result

    def stored(name):
        return json.load(urllib.request.urlopen(f"http://{emulator}/bucket/{name}"))

    for path in (path for path in clips.rglob("*.*") if path.suffix in (".jsonl", ".png", ".npy")):
        address = (
            f"http://{emulator}/upload/storage/v1/b/bucket/o?uploadType=media&name=clips/{path.relative_to(clips)}"
        )
        urllib.request.urlopen(
            urllib.request.Request(address, path.read_bytes(), {"Content-Type": "image/png"})
        ).close()
    scoring = crossval("gs://bucket/records", "gs://bucket/run", "--config.machine.checkpoint_every_s=0")
    for argv in (
        ["export", "--clips=gs://bucket/clips", "--out=gs://bucket/records"],
        scoring,
        scoring,  # From its last checkpoint.
        ["train", "--records=gs://bucket/records", "--out=gs://bucket/model", *QUICK],
    ):
        assert (result := dreamtraj(*argv)).returncode == 0, result.stderr
    assert stored("run/metrics.json") == read_json(run / "metrics.json")
    assert stored("model/config.json")["network"]["width"] == 16
    assert "train.seed was 0 and is now 1" in dreamtraj(*scoring, "--config.train.seed=1").stderr
    assert "gs://bucket/none is no records folder" in dreamtraj(*crossval("gs://bucket/none", tmp_path)).stderr
