import subprocess
import sys

import pytest
from helpers import refusal, succeed

from dreamtraj_configs import get_config


@pytest.mark.parametrize(
    "name",
    "demo simulate import annotate augment check export crossval train evaluate probe ablate predict cascade"
    " plan rollout to-torch train-pocket train-gestures train-policy".split(),
)
def test_help(name):
    assert name in succeed("--help")
    assert "--out:" in succeed(name, "--help")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no command given"),
        ("exprot", "unknown command 'exprot'"),
        ("simulate", "--out: it is required"),
        ("simulate --out=x --count=0", "--count"),
        ("simulate --out=x --cuont=3", "Unknown command line flag 'cuont'"),
        ("simulate --out=x stray", "unexpected argument 'stray'"),
        ("simulate --out=x --config.train.steps=3", "has no config"),
        ("export --out=x --clips=nowhere", "nowhere does not exist"),
        ("export --out=x --clips=c --shard=2/2", "0 <= I < N"),
        ("crossval --out=x --records=nowhere", "nowhere is no records folder"),
        ("crossval --out=x --records=odd://a/b", "odd://a/b cannot be read as a path in a bucket"),
        ("simulate --out=gs://a/b", "must be on a disk"),
        ("demo --config=papre", "unknown config 'papre'"),
        ("demo --config.train.stpes=3", "unknown config key 'train.stpes'; did you mean 'train.steps'?"),
        ("demo --config.train.steps=1.5", "train.steps: 1.5 is not a whole number"),
        ("demo --config.train.batch=0", "train.batch=0 must be above 0"),
        ("demo --config.export.read_step=40", "below export.steps=40"),
        ("demo --config.export.negative_prompt --count=3", "needs a value"),
        ("demo --config=paper --config.machine.export_batch=2", "1 below float32"),
        ("plan --out=x.mp4", "give --image and --instruction, or else --clips"),
        ("plan --out=x.avi --image=a.png --instruction=lift", "must end in .mp4 or .gif"),
        ("plan --out=x.gif --image=a.png --instruction=lift --this=3,4", "needs both --this and --there"),
        ("rollout --out=x --expert --policy=p", "each choose the controller"),
        ("rollout --out=x --policy=nowhere", "nowhere is no finished policy"),
        ("rollout --out=x --expert --config=pocket", "no effect on this controller"),
        ("train-policy --out=x --config.execute=11", "at most model.chunk"),
        ("train-policy --out=x --config=paper --config.model.goal=gesture", "the marks carry the gesture"),
        ("train-gestures --out=x --config.examples.frame_counts=1", "from 2 to 13"),
        ("train-gestures --out=x --config.branch.blocks=7", "blocks <= joins <= 6"),
        ("demo --config.reader.heads=5", "multiple of reader.heads"),
    ],
)
def test_mistakes_get_one_message_and_write_nothing(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(*line.split())
    assert not list(tmp_path.iterdir())


def test_configs_by_name_file_and_override(tmp_path):
    assert get_config("paper") == get_config("paper:a14b")
    expected = get_config("fast:pocket", {"train.rate": "1e-4", "loss.symmetry": "false", "export.hidden_blocks": "3"})
    assert (expected.train.rate, expected.loss.symmetry, expected.export.hidden_blocks) == (1e-4, False, (3,))
    (tmp_path / "mine.json").write_text(expected.to_json())
    (tmp_path / "mine.py").write_text(
        f"import dreamtraj_configs\ndef get_config():\n    return dreamtraj_configs.get_config(r'{tmp_path}/mine.json')"
    )
    assert get_config(str(tmp_path / "mine.py")).to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("dreamtraj_jax", {"torch", "feature_export"}),
        ("dreamtraj_jax.data", {"jax", "torch"}),
        ("feature_export", {"jax", "dreamtraj_jax.tabletop"}),
        ("dreamtraj.api", {"jax", "torch"}),
        ("dreamtraj_launch.main", {"jax", "torch", "numpy"}),
    ],
)
def test_imports_go_one_way(package, forbidden):
    script = (
        "import importlib, pkgutil, sys\n"
        f"top = importlib.import_module('{package}')\n"
        f"for found in pkgutil.walk_packages(getattr(top, '__path__', []), '{package}.'):\n"
        "    importlib.import_module(found.name)\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not forbidden & set(loaded)
