"""The Reader in PyTorch against the one in Flax."""

import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import read_rows, refusal, succeed
from numpy.testing import assert_allclose, assert_array_equal
from scipy_metrics import scipy_errors

import dreamtraj
from dreamtraj_jax.data.dataset import load_records
from dreamtraj_jax.data.model_files import TORCH
from dreamtraj_jax.data.taps import READOUTS
from dreamtraj_jax.evaluation.spread import distances
from dreamtraj_jax.geometry.tokens import anchor_pose, decode
from dreamtraj_jax.reader import flow
from dreamtraj_jax.reader.network import Network
from dreamtraj_jax.reader.normaliser import Features, to_raw
from dreamtraj_jax.reader.saved import POCKET_READER, load_model
from feature_export import TorchReader
from feature_export.backbone import default_device


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    succeed("to-torch", f"--out={folder}")
    return folder


def tensors(*arrays):
    return [torch.tensor(np.asarray(array), device=default_device()) for array in arrays]


def assert_same_velocity(model, reader, data):
    rng = np.random.default_rng(0)
    tokens, time = rng.standard_normal((len(data), 13, 9), "f"), rng.random(len(data), "f")
    expected = model.network.velocity(
        model.parameters, *model.normaliser.inputs(Features(*map(data.__getitem__, READOUTS)))
    )
    with torch.no_grad():
        found = reader.velocity(*tensors(tokens, time), *reader.inputs(*tensors(*map(data.__getitem__, READOUTS))))
    assert found.abs().mean() > 0.1
    assert_allclose(found.cpu(), jax.jit(expected)(tokens, time), atol=1e-5, rtol=0)


def test_trained_weights_give_the_same_velocities_and_trajectories(converted, records):
    model, data = load_model(POCKET_READER), load_records(records)
    reader = TorchReader.from_pretrained(converted).to(default_device())
    assert_same_velocity(model, reader, data)
    readouts, camera = [data[name] for name in READOUTS], (data["intrinsics"], data["size"])
    noise = np.random.default_rng(1).standard_normal((len(data), 13, 9), "f")
    velocity = model.network.velocity(model.parameters, *model.normaliser.inputs(Features(*readouts)))
    tokens = to_raw(flow.euler(velocity, noise, 20), model.normaliser.token_scale)
    expected = decode(tokens, anchor_pose(data["anchor"], data["intrinsics"]), *camera)
    with torch.no_grad():
        found = reader.poses(reader(*tensors(*readouts, noise)), *tensors(data["anchor"], *camera)).cpu().numpy()
    assert_allclose(found[..., 3], expected[..., 3], atol=1e-4, rtol=0)
    assert distances(found, expected)[..., 1].max() < 0.01


def test_every_tensor_of_the_papers_size_matters_and_comes_back_unchanged(records, tmp_path):
    rng, network = np.random.default_rng(0), Network(138, 64, width=256, depth=4, heads=4, start_channels=6, members=2)
    random = {name: x + 0.02 * rng.standard_normal(x.shape, "f") for name, x in network.initialise(rng).items()}
    model = dataclasses.replace(load_model(POCKET_READER), network=network, parameters=random)
    model.save(tmp_path / "flax")
    dreamtraj.to_torch(tmp_path / "flax", tmp_path / "torch")
    reader = TorchReader.from_pretrained(tmp_path / "torch").to(default_device())
    assert_same_velocity(model, reader, load_records(records))
    reader.save_pretrained(tmp_path / "back")
    back = load_model(tmp_path / "back")
    jax.tree.map(assert_array_equal, (back.parameters, back.normaliser), (model.parameters, model.normaliser))
    assert (back.config, back.spread_scale) == (model.config, model.spread_scale)


def test_it_survives_torch_export_with_any_batch(converted, records, tmp_path):
    reader, data = TorchReader.from_pretrained(converted).to(default_device()), load_records(records)
    reader.steps = 3  # Each step is traced.
    inputs = tensors(*(data[name] for name in READOUTS), np.random.default_rng(0).standard_normal((24, 13, 9), "f"))
    batch = [{0: torch.export.Dim("batch", max=1024)}] * 4
    torch.export.save(
        torch.export.export(reader, tuple(x[:4].clone() for x in inputs), dynamic_shapes=batch), tmp_path / "r.pt2"
    )
    torch.testing.assert_close(torch.export.load(tmp_path / "r.pt2").module()(*inputs), reader(*inputs))


def test_backbone_and_reader_predict_in_a_process_with_no_jax(converted, clips, records, tmp_path):
    row, data = read_rows(clips)[0], load_records(records)
    script = f"""
import sys
import numpy as np
from PIL import Image
from feature_export import Query, TorchReader
reader = TorchReader.from_pretrained({str(converted)!r})
image, mask = Image.open({row["image"]!r}), np.asarray(Image.open({row["mask"]!r})) > 0
(readout,) = reader.load_backbone().read([Query(image, {row["instruction"]!r}, mask)])
poses = reader.predict(readout, {data["anchor"][0].tolist()}, {data["intrinsics"][0].tolist()}, image.size)
np.save({str(tmp_path / "poses.npy")!r}, poses)
assert not {{"jax", "flax"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    hints = {name: row[name] for name in ("mask", "depth")} | {"intrinsics": data["intrinsics"][0]}
    flax = dreamtraj.load_model(converted).predict(row["image"], row["instruction"], **hints)
    errors = scipy_errors(np.load(tmp_path / "poses.npy")[None].astype(float), flax.poses[None])
    assert errors["ade_cm"] < 0.5  # Each is the mean of its own 32 draws.


def test_loading_is_strict_and_no_model_is_overwritten(converted, model, tmp_path):
    assert "already holds another model" in refusal("to-torch", f"--model={model}", f"--out={converted}")
    assert "already holds another model" in refusal("to-torch", f"--model={model}", f"--out={model}")
    with pytest.raises(dreamtraj.InputError, match="`dreamtraj to-torch` makes one"):
        TorchReader.from_pretrained(model)
    for _ in range(2):
        succeed("to-torch", f"--model={model}", f"--out={tmp_path}")
    stored = safetensors.numpy.load((tmp_path / TORCH).read_bytes())
    del stored["members.0.token_out.weight"]
    safetensors.numpy.save_file(stored, tmp_path / TORCH)
    with pytest.raises(dreamtraj.InputError, match=r"lacks 'members\.0\.token_out\.weight'"):
        TorchReader.from_pretrained(tmp_path)
