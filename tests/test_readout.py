import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

from dreamtraj_configs import get_config
from feature_export import readout
from feature_export.framing import Framing


@pytest.mark.parametrize("temperature", [0.0, 0.01])
def test_a_track_follows_a_pattern_that_slides(temperature):
    first = torch.randn(6, 10, 64, generator=torch.Generator().manual_seed(0))
    keys = torch.stack([first.roll((t, 2 * t), (0, 1)) * (1 + t) for t in range(3)])
    patches = torch.tensor([11, 12, 21, 22])
    track = readout.attention_track(first.flatten(0, 1)[patches], keys, patches, temperature)
    assert_allclose(readout.motion_channels(track, (6, 10)), [[0.2 * t, t / 6, 0, 0] for t in range(3)], atol=1e-5)


def test_spread_and_turn_are_measured_in_square_patches():
    start = torch.tensor([[20.0, 0], [-20, 0], [0, 10], [0, -10]])
    turned = 2 * start @ torch.tensor([[1.0, 1], [-1, 1]]) / 2**0.5  # Twice the size, and 45° from +x towards +y.
    track = torch.stack([start, turned]) / torch.tensor([200, 100]) + 0.5
    assert_allclose(readout.motion_channels(track, (100, 200))[1], [0, 0, np.log(2), 0.5], atol=1e-3)


def test_a_single_patch_has_finite_channels_and_nan_keys_do_not():
    patches, keys = torch.tensor([3]), torch.randn(3, 4, 4, 8)
    channels = readout.motion_channels(readout.attention_track(torch.randn(1, 8), keys, patches, 0.0), (4, 4))
    assert_allclose(channels[:, 2:], 0)
    keys[1, 0, 0, 0] = torch.nan
    assert readout.attention_track(torch.randn(1, 8), keys, patches, 0.0)[1:].isnan().all()


@pytest.mark.parametrize("size", [(1920, 1080), (1080, 1920), (333, 1000), (50, 50), (832, 480)])
def test_the_mask_follows_the_resize(size):
    framing, mask = Framing(get_config("paper").export, 16, 1024), np.zeros(size[::-1], bool)
    mask[size[1] // 10 : size[1] // 3, size[0] // 2 : size[0] * 4 // 5] = True
    image = Image.fromarray(mask).convert("RGB")
    rows, columns = framing.grid(image)
    assert 0.9 * 30 * 52 < rows * columns <= 30 * 52
    assert columns / rows == pytest.approx(size[0] / size[1], rel=0.05)
    brightness = torch.nn.functional.avg_pool2d(framing.pixels([image])[0, :1], 16).flatten()
    chosen = readout.object_patches(mask, (rows, columns))
    assert brightness[chosen].min() > 0.2
    assert set((brightness > 0.8).nonzero()[:, 0].tolist()) <= set(chosen.tolist())


def test_an_object_smaller_than_a_patch_still_has_one():
    mask = np.zeros((800, 800), bool)
    mask[150, 250] = True
    assert readout.object_patches(mask, (8, 8)).tolist() == [10]
