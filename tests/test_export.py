import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import COMMAND, contents, kill_when, random_poses, read_rows, refusal, succeed, write_rows
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.data.errors import InputError
from dreamtraj_launch.shards import find_shard
from feature_export.pretrained import POCKET_FOLDER
from feature_export.wan.backbone import WanBackbone

FEATURES = ("motion", "hidden", "text")


def export(manifest, out, *flags):
    return ["export", f"--clips={manifest}", f"--out={out}", *flags]


def record_files(folder):
    return sorted(folder.glob("dreamtraj-train.*"))


def assert_same_features(folder, reference):
    found, expected = load_records(folder), load_records(reference)
    rows = np.searchsorted(expected["id"], found["id"])
    for name in FEATURES:
        assert_array_equal(found[name], expected[name][rows])
    return found


def test_tfds_opens_the_records_in_a_process_with_no_tensorflow_torch_or_jax(records, clips):
    script = (
        "import sys, tensorflow_datasets as tfds\n"
        "for example in tfds.builder_from_directory(sys.argv[1]).as_data_source('train'):\n"
        "    print(example['id'].decode(), example['group'].decode(), end=' ')\n"
        "    print(example['poses'][-1, 2, 3], *example['hidden'].shape)\n"
        "assert not {'tensorflow', 'torch', 'jax'} & set(sys.modules)"
    )
    lines = subprocess.run([sys.executable, "-c", script, records], capture_output=True, text=True, check=True).stdout
    assert len(record_files(records)) > 1
    for line, row in zip(lines.splitlines(), read_rows(clips), strict=True):
        name, group, depth, frames, _ = line.split()
        assert (name, group, frames) == (row["id"], row["group"], "13")
        assert_allclose(float(depth), np.load(row["poses"])[-1, 2, 3], 1e-6)


def test_features_do_not_come_from_labels(clips, records, tmp_path):
    rows = read_rows(clips)[:3]
    for row, poses in zip(rows, random_poses(0, 3), strict=True):
        np.save(tmp_path / f"{row['id']}.npy", poses)
        row.update(poses=f"{row['id']}.npy", video=None, depth=None, fx=300, this=[1, 1], there=[9, 9])
    succeed(*export(write_rows(tmp_path, rows), tmp_path / "out"))
    assert_allclose(assert_same_features(tmp_path / "out", records)["poses"], random_poses(0, 3), atol=1e-6)


def test_features_do_come_from_image_instruction_and_mask(clips, tmp_path):
    rows = read_rows(clips)
    others = [rows[0] | {"id": key, key: rows[-1][key]} for key in ("image", "instruction", "mask")]
    succeed(*export(write_rows(tmp_path, [rows[0], *others]), tmp_path / "out"))
    assert len(np.unique(load_records(tmp_path / "out")["motion"], axis=0)) == 4


def test_shards_in_any_order_give_the_same_records_and_only_the_last_completes_them(
    clips, records, tmp_path, monkeypatch
):
    rows, out = read_rows(clips)[:7], tmp_path / "out"
    succeed(*export(write_rows(tmp_path, rows), out, "--shard=2/3"))
    succeed(*export(write_rows(tmp_path, rows[::-1]), out, "--shard=0/3"))
    assert not (out / "dataset_info.json").exists()
    assert "unfinished export" in refusal("crossval", f"--records={out}", f"--out={tmp_path}/run")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert "Exported 2 clips" in succeed(*export(tmp_path, out))
    assert len(assert_same_features(out, records)) == 7


@pytest.mark.parametrize(
    ("variables", "shard"),
    [
        ("", (0, 1)),
        ("SLURM_PROCID=3 SLURM_NTASKS=8", (3, 8)),
        ("SLURM_PROCID=0 SLURM_NTASKS=8 ENVIRONMENT=BATCH", (0, 1)),
        ("SLURM_PROCID=3 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4 ENVIRONMENT=BATCH", (3, 4)),
        ("RANK=5 WORLD_SIZE=16 SLURM_PROCID=1 SLURM_NTASKS=2", (5, 16)),
        ("SLURM_ARRAY_TASK_ID=3 SLURM_ARRAY_TASK_MIN=1 SLURM_ARRAY_TASK_MAX=4 SLURM_ARRAY_TASK_COUNT=4", (2, 4)),
        ("SLURM_ARRAY_TASK_ID=1 SLURM_ARRAY_TASK_COUNT=3 SLURM_PROCID=1 SLURM_NTASKS=2", (3, 6)),
    ],
)
def test_shard_from_the_scheduler(variables, shard):
    environment = dict(pair.split("=") for pair in variables.split())
    assert find_shard(None, environment) == shard
    assert find_shard("1/2", environment) == (1, 2)


def test_an_array_with_gaps_is_refused():
    with pytest.raises(InputError, match="gaps"):
        find_shard(
            None, {f"SLURM_ARRAY_TASK_{k}": v for k, v in {"ID": "7", "MIN": "3", "MAX": "7", "COUNT": "2"}.items()}
        )


def test_after_kill_9_only_unfinished_work_is_redone(clips, records, tmp_path):
    kill_when(lambda: len(record_files(tmp_path)) >= 8, *export(clips, tmp_path))
    kept = {file: file.stat().st_mtime_ns for file in record_files(tmp_path)}
    assert not (tmp_path / "dataset_info.json").exists()
    assert f"Exported {24 - 2 * len(kept)} clips" in succeed(*export(clips, tmp_path))
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
    assert len(assert_same_features(tmp_path, records)) == 24
    assert not list(tmp_path.glob(".partial*"))


def test_a_full_disk_gives_a_message_and_no_dataset(clips, records, tmp_path):
    argv = export(write_rows(tmp_path, read_rows(clips)[:2]), tmp_path / "out")
    limited = ["bash", "-c", 'ulimit -f 10 && exec "$@"', "-"]  # No file may pass 10 KiB.
    result = subprocess.run([*limited, *COMMAND, *argv], capture_output=True, text=True)
    assert result.returncode == 1
    assert "is the disk full?" in result.stderr
    assert "Traceback" not in result.stderr
    assert not record_files(tmp_path / "out")
    succeed(*argv)
    assert len(assert_same_features(tmp_path / "out", records)) == 2


def test_failed_clips_are_listed_and_can_be_mended_or_removed(clips, records, tmp_path, monkeypatch):
    good, out = read_rows(clips)[:5], tmp_path / "out"
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    Image.new("L", (128, 128)).save(tmp_path / "empty.png")
    bad = [
        good[0] | {"image": "broken.png"},
        good[1] | {"mask": "empty.png"},
        good[2] | {"instruction": "overflow"},
        *good[3:],
    ]
    real_read = WanBackbone.read

    def overflowing(self, queries):
        pairs = zip(queries, real_read(self, queries), strict=True)
        return [r._replace(hidden=r.hidden + np.inf) if q.instruction == "overflow" else r for q, r in pairs]

    monkeypatch.setattr(WanBackbone, "read", overflowing)
    lines = refusal(*export(write_rows(tmp_path, bad), out)).splitlines()
    assert lines[0] == "3 of 5 clips failed:"
    for line, row, cause in zip(
        lines[1:], good, ("cannot be read as an image", "empty mask", "not finite"), strict=False
    ):
        assert row["id"] in line
        assert cause in line
    assert (len(load_records(out)), load_records(out).failed) == (2, 3)
    source = tfds.builder_from_directory(out).as_data_source("train")
    assert [example["id"].decode() for example in source] == [row["id"] for row in good[3:]]

    assert "Exported 2 clips" in succeed(*export(write_rows(tmp_path, good[1:]), out))
    assert (len(assert_same_features(out, records)), load_records(out).failed) == (4, 0)
    assert "Exported 1 clips" in succeed(*export(write_rows(tmp_path, good), out))
    assert len(assert_same_features(out, records)) == 5


def test_under_torchrun_a_failed_clip_does_not_kill_the_other_rank(clips, tmp_path):
    Image.new("L", (128, 128)).save(tmp_path / "empty.png")
    rows = [row | {"mask": "empty.png"} if i % 2 else row for i, row in enumerate(read_rows(clips)[:16])]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "dreamtraj_launch"]
    argv = export(write_rows(tmp_path, rows), tmp_path / "out", "--config=paper:pocket")
    result = subprocess.run([*torchrun, *argv], env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, capture_output=True)
    assert result.returncode == 1
    assert b"8 of 16 clips failed" in result.stderr
    assert len(load_records(tmp_path / "out")) == 8


def test_weights_may_move_but_not_change(clips, records, tmp_path):
    copy = shutil.copytree(POCKET_FOLDER, tmp_path / "weights")
    argv = export(clips, records, f"--config.export.weights={copy}")
    assert "Exported 0 clips" in succeed(*argv)
    (copy / "model_index.json").write_text((copy / "model_index.json").read_text().replace("0.9", "0.5"))
    assert "weights_digest was" in refusal(*argv)


def test_resuming_with_other_settings_or_clips_is_refused_by_name(clips, records, tmp_path):
    rows, before = read_rows(clips), contents(records)
    assert "export.seed was 0 and is now 1" in refusal(*export(clips, records, "--config.export.seed=1"))
    for changed, message in [
        ([*rows[:-1], rows[-1] | {"image": rows[0]["image"]}], f"'{rows[-1]['id']}' has changed"),
        (rows[1:], f"'{rows[0]['id']}' is gone"),
        ([*rows, rows[0] | {"id": "extra"}], "'extra' is new"),
    ]:
        assert message in refusal(*export(write_rows(tmp_path, changed), records))
    assert "Exported 0 clips" in succeed(*export(write_rows(tmp_path, rows), records))
    assert contents(records) == before


def test_a_bad_setting_leaves_the_folder_free_for_the_corrected_command(clips, tmp_path):
    assert "there are 6 blocks" in refusal(*export(clips, tmp_path / "out", "--config.export.hidden_blocks=0,39"))
    assert not (tmp_path / "out").exists()


def test_records_from_another_export_or_cut_short_are_refused(clips, records, tmp_path):
    copy = shutil.copytree(records, tmp_path / "copy")
    victim = record_files(copy)[0]
    succeed(*export(clips, tmp_path / "other", "--shard=0/12", "--config.export.seed=1"))
    shutil.copy(tmp_path / "other" / victim.name, victim)
    with pytest.raises(InputError, match=f"{victim.name}.*other settings"):
        load_records(copy)
    shutil.copy(record_files(copy)[1], victim)
    with pytest.raises(InputError, match="more than one record"):
        load_records(copy)
    victim.write_bytes(victim.read_bytes()[:5000])
    with pytest.raises(InputError, match=victim.name):
        load_records(copy)


def test_unlabelled_clips_of_any_shape_export_and_are_not_scored(clips, tmp_path):
    rows = read_rows(clips)[:1]
    Image.open(rows[0]["image"]).resize((90, 400)).convert("L").save(tmp_path / "tall.jpg")
    said = succeed(
        *export(
            write_rows(tmp_path, [*rows, {"id": "tall", "image": "tall.jpg", "instruction": "lift it"}]),
            tmp_path / "out",
        ),
        "--config.grounding.detector=",
    )
    assert "1 clips have no mask, so the whole frame" in said
    assert (len(load_records(tmp_path / "out")), load_records(tmp_path / "out").unlabelled) == (1, 1)
