"""DiVA: its shape, its inputs, and its training on the Reader's loop."""

import re
import shutil
import signal

import jax
import numpy as np
import pytest
import torch
import transformers
from flax import nnx
from helpers import TINY_POLICY, overriding, random_poses, read_json, refusal, succeed
from numpy.testing import assert_allclose, assert_array_equal
from test_devices import finish, start, start_two

from dreamtraj_configs import diva as configs
from dreamtraj_jax.data.hub import weights_file
from dreamtraj_jax.data.model_files import read_tensors
from dreamtraj_jax.learning import loop
from dreamtraj_jax.learning.parameters import filled
from dreamtraj_jax.policy import diva, inputs
from dreamtraj_jax.policy.demonstrations import Demonstrations
from dreamtraj_jax.policy.encoders import ResNet18, resnet_parameters
from dreamtraj_jax.policy.interface import pose_after


def training(folder, out, settings=""):
    flags = f"{TINY_POLICY} {overriding(settings)}".split()
    return ["train-policy", f"--demonstrations={folder / 'shown'}", f"--out={out}", *flags]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    succeed(*training(folder, folder / "policy"))
    return folder


def test_the_papers_config():
    shape = diva.Shape(**configs.get_config("paper").model, vocabulary=1)

    def run(parameters):
        model, frames = diva.with_parameters(shape, parameters), np.zeros((1, 26, 256, 384, 3), np.uint8)
        goal = model.goal({"plan": frames})
        return model.vision(frames[0, :1] / 255), goal, model(goal, frames[:, 0], frames[:, :1], np.zeros((1, 1, 10)))

    blank = diva.blank(shape)
    shapes = [x.shape for x in jax.eval_shape(run, blank)]
    assert shapes == [(1, 8, 12, 512), (1, 25 * 16, 512), (1, 1, 10, 7)]
    layers = [sum(name.startswith(part) and name.endswith("widen.kernel") for name in blank) for part in ("enc", "dec")]
    assert layers == [4, 7]


def test_resnet_18_equals_pytorchs_on_the_imagenet_weights():
    tensors = read_tensors(weights_file(configs.get_config("paper").pretrained))
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    stock = transformers.ResNetModel(config).eval()
    renames = {
        r"embedder.embedder.(\w+)": r"\g<1>1",
        r"encoder.stages.(\d).layers": lambda found: f"layer{int(found[1]) + 1}",
        r"layer\.(\d).(\w+)": lambda found: f"{found[2]}{int(found[1]) + 1}",
        "shortcut.convolution": "downsample.0",
        "shortcut.normalization": "downsample.1",
        "convolution": "conv",
        "normalization": "bn",
    }
    for name, tensor in stock.state_dict().items():
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        tensor.copy_(torch.tensor(tensors[name]))
    pixels = np.random.default_rng(0).standard_normal((1, 64, 96, 6), "f")
    with torch.no_grad():
        expected = stock(torch.tensor(pixels[..., :3]).permute(0, 3, 1, 2)).last_hidden_state.permute(0, 2, 3, 1)
    structure = nnx.split(nnx.eval_shape(lambda: ResNet18(6, nnx.Rngs(0))))
    with jax.default_matmul_precision("highest"):
        found = jax.jit(lambda parameters: filled(structure, parameters)(pixels))(resnet_parameters(tensors, 6))
    assert expected.max() > 0.5
    assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(("length", "count"), [(49, 1), (49, 13), (49, 25), (49, 49), (20, 7)])
def test_temporal_noise_draws_any_frame_of_each_consecutive_group(length, count):
    rng = np.random.default_rng(0)
    drawn = np.array([inputs.goal_frames(length, count, rng)[1:] for _ in range(600)])
    groups = [np.unique(column) for column in drawn.T]
    assert_array_equal(np.concatenate(groups), np.arange(length))
    assert np.ptp(list(map(len, groups))) <= 1
    assert_array_equal(inputs.goal_frames(length, count), [0, *map(max, groups)])


def test_a_chunks_actions_visit_its_aims():
    (pose, *aims), grips = random_poses(0, 1, 6)[0], np.array([0, 0, 1, 1, 0])
    chunk = inputs.chunk_of(pose, np.array(aims), grips)
    assert_allclose(0.05 * chunk[:, :3], np.array(aims)[:, :3, 3] - pose[:3, 3], atol=1e-6)
    for action, aim, grip in zip(inputs.actions_of(pose, chunk), aims, grips, strict=True):
        pose = pose_after(pose, action)
        assert_allclose(pose, aim, atol=1e-5)
        assert action[6] == grip


def test_a_demonstrations_actions_lead_to_its_next_poses(trained):
    shown = Demonstrations(trained / "shown")[0]
    steps = range(shown["length"] - 1)
    misses = [np.abs(pose_after(shown["poses"][t], shown["actions"][t]) - shown["poses"][t + 1]).max() for t in steps]
    assert np.median(misses) < 0.005 and np.abs(shown["actions"][:, :3]).max() > 0.03
    assert np.abs(np.diff(shown["actions"][:, 6])).sum() == 2


def test_it_learns_and_a_stopped_run_ends_as_an_unbroken_one(trained, tmp_path, monkeypatch):
    losses = []

    class Stopping(loop.Curves):
        def add(self, step, values):
            losses.append(values["policy/loss"])
            if step == 20:
                signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(loop, "Curves", Stopping)
    with pytest.raises(AssertionError, match="stopped at step 20"):
        succeed(*training(trained, tmp_path))
    succeed(*training(trained, tmp_path))
    assert len(losses) == 10 and losses[-1] < 0.8 * losses[0]
    assert (tmp_path / "policy.safetensors").read_bytes() == (trained / "policy/policy.safetensors").read_bytes()
    assert "temporal_noise was true" in refusal(*training(trained, tmp_path, "train.temporal_noise=false"))


@pytest.mark.parametrize("processes", [1, 2])
def test_two_devices_learn_the_same(trained, tmp_path, processes):
    argv = training(trained, tmp_path)
    statuses, said = finish([start(argv, 2)] if processes == 1 else start_two(argv, 1))
    assert statuses == [0] * processes, said
    one, two = (read_tensors(folder / "policy.safetensors") for folder in (trained / "policy", tmp_path))
    assert_allclose(two["head.kernel"], one["head.kernel"], atol=0.02 * np.abs(one["head.kernel"]).max())


def test_rollouts_with_plans_and_without(trained, tmp_path):
    def controller(policy, *flags):
        shutil.rmtree(out := tmp_path / "rollout", ignore_errors=True)
        succeed("rollout", f"--policy={policy}", "--scenes=1", "--videos=0", f"--out={out}", *flags)
        assert read_json(out / "scenes/regular-00000.json")["steps"] > 0
        return read_json(out / "metrics.json")["controller"]

    assert controller(trained / "policy", "--config.cascade.steps=1") == "DiVA, words and gesture"
    succeed(*training(trained, tmp_path / "direct", "model.goal=gesture train.steps=1"))
    assert controller(tmp_path / "direct") == "no plan, words and gesture"
    (tmp_path / "direct/policy.safetensors").write_bytes(b"cut")
    assert "policy.safetensors cannot be read" in refusal("rollout", f"--policy={tmp_path / 'direct'}", "--out=x")
