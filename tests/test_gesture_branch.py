"""The branch and its two stages of training, on small models of both kinds of Wan."""

import dataclasses
import functools
import re
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers import WanTransformer3DModel
from helpers import read_rows, refusal, succeed, write_rows
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.stats import multivariate_normal

from dreamtraj.api import learning_config
from dreamtraj_configs import gesture_branch, get_config, override
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.tabletop.episodes import Stream, pointed_episode
from feature_export.backbone import Query, load_backbone
from feature_export.framing import wan_framing
from feature_export.gestures import examples
from feature_export.gestures.branch import Branch, blurred_points
from feature_export.pretrained import POCKET_BRANCH
from feature_export.training.blocks import quicken
from feature_export.training.objective import Videos, flow_loss
from feature_export.wan.codec import Codec, StillCodec
from feature_export.wan.loading import load_pipeline
from feature_export.wan.prompts import encode_prompt
from feature_export.wan.sampler import predict_flow

POINTS = torch.tensor([[[0.2, 0.3], [0.8, 0.6]]])


@pytest.fixture(scope="module")
def query():
    episode = pointed_episode(Stream.CLIPS, 0, 0)
    view = episode.film(48)
    return Query(Image.fromarray(view.rgb[0]), "put this there", view.block[0] == episode.task.mover, episode.gesture)


def like_a14b():
    """Patches of 2x2, on a grid that is not square."""
    torch.manual_seed(0)
    expert = WanTransformer3DModel(
        num_attention_heads=2, attention_head_dim=12, in_channels=36, text_dim=8, ffn_dim=16, num_layers=4
    )
    videos = Videos(
        torch.randn(1, 16, 5, 4, 6), torch.randn(1, 20, 5, 4, 6), torch.randn(1, 3, 8), torch.ones(1, 5, 4, 6)
    )
    return expert.requires_grad_(False), videos


def test_the_points_are_round_gaussians_whose_slopes_place_them_within_a_cell():
    drawn = blurred_points(POINTS, 8, 18)[0].unflatten(0, (2, 3, 3)).numpy()
    cells, deviation = np.stack(np.meshgrid(np.arange(18), np.arange(8)), -1) + 0.5, 0.12 * 12
    for point, (blur, *slopes) in zip(POINTS[0].numpy() * (18, 8), drawn[:, 1], strict=True):
        assert_allclose(blur, multivariate_normal(point, deviation**2).pdf(cells) * 2 * np.pi * deviation**2, atol=1e-6)
        peak = np.unravel_index(blur.argmax(), blur.shape)
        assert_allclose(cells[peak] - deviation * np.array([x[peak] for x in slopes]) / blur[peak], point, atol=1e-4)


def test_a_new_branch_has_the_backbones_blocks_and_changes_nothing():
    expert, (latents, condition, text, _) = like_a14b()
    branch, run = Branch(expert, 2, 4), functools.partial(predict_flow, expert, latents, condition, torch.ones(1), text)
    for name, copied in branch.blocks.state_dict().items():
        original = expert.blocks.state_dict()[name]
        assert torch.equal(copied, original) and copied.data_ptr() != original.data_ptr()
    plain = run()
    with branch.steering(POINTS, expert, latents, condition):
        assert torch.equal(run(), plain)
        torch.nn.init.normal_(branch.joins[3].weight)
        assert not torch.allclose(run(), plain)
    assert torch.equal(run(), plain)


def test_recomputing_the_activations_leaves_the_branchs_gradients():
    def gradients(recompute):
        expert, videos = like_a14b()
        branch = Branch(expert, 2, 2).requires_grad_()
        for parameter in (*branch.joins.parameters(), *branch.embedding.parameters()):
            torch.nn.init.normal_(parameter, std=0.1)
        quicken([*expert.blocks, *branch.blocks], False, recompute)
        flow_loss(expert, videos, torch.tensor([0.9]), 3, functools.partial(branch.steering, POINTS)).backward()
        assert all(parameter.grad is None for parameter in expert.parameters())
        return torch.cat([parameter.grad.flatten() for parameter in branch.parameters()])

    kept = gradients(False)
    assert kept.abs().max() > 1e-3
    assert_allclose(gradients(True), kept, atol=1e-7)


def test_with_no_gesture_the_shipped_branch_leaves_the_backbone_exactly_as_it_is(query):
    plain, branched = (load_backbone(get_config("pocket", {"export.gestures": name})) for name in ("", "pocket"))
    bare, steps = dataclasses.replace(query, gesture=None), [{"steps": 3, "guidance": 2.0}]
    for ours, theirs in zip(branched.read([query, bare])[1], expected := plain.read([bare])[0], strict=True):
        assert_array_equal(ours, theirs)
    assert_array_equal(branched.generate([bare], steps), plain.generate([bare], steps))
    assert np.abs(branched.read([query])[0].hidden - expected.hidden).max() > 0.1


def test_a_branch_is_refused_if_damaged_or_beside_other_weights(tmp_path, small_ti2v):
    with pytest.raises(InputError, match="trained beside other weights"):
        load_backbone(get_config("gestures:pocket", {"export.weights": str(small_ti2v)}))
    file = shutil.copytree(POCKET_BRANCH, tmp_path / "branch") / "branch.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file({name: x for name, x in tensors.items() if name != "0.joins.5.bias"}, file)
    with pytest.raises(InputError, match=r"missing tensors: '0\.joins\.5\.bias'"):
        load_backbone(get_config("gestures:pocket", {"export.gestures": str(file.parent)}))


@torch.no_grad()
def test_examples_equal_the_stock_encoders_and_mix_in_deictic_prompts(tmp_path, pointed):
    config = override(gesture_branch.get_config(), {"examples.deictic": 0.3, "examples.text_dropout": 0})
    row = read_rows(pointed)[0] | {"instruction": "move the red cube behind the blue one"}
    pipeline, source, drawn = load_pipeline(config.export), examples.of_clips(write_rows(tmp_path, [row])), []
    for kind in (Codec, StillCodec):
        store = examples.Store(tmp_path / kind.__name__, source, 20)
        store.fill(pipeline, wan_framing(pipeline, config.export), kind(pipeline))
        torch.manual_seed(0)
        drawn.append(store.draw([0] * 200, config.examples))
    for stock, still in zip(*(videos for videos, _ in drawn), strict=True):
        assert_allclose(still[0], stock[0], atol=1e-2)
    videos, points = drawn[0]
    assert_allclose(points[0] * 128 - 0.5, [read_rows(pointed)[0][name] for name in ("this", "there")], atol=1e-3)
    deictic = encode_prompt(pipeline, "move this to there", 20)
    assert np.mean([torch.equal(text[: len(deictic)], deictic) for text in videos.text]) == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize("kind", ["pocket", "ti2v"])
def test_both_stages_train_on_clips_and_the_export_uses_the_result(kind, pointed, query, tmp_path, request):
    rows = read_rows(pointed)[:2]
    del rows[0]["there"]
    settings = "language.enabled=true language.steps=1 branch.steps=2 examples.frames=2 examples.frame_counts=2"
    settings += " branch.shared=false branch.dtype=float32 branch.rate=1 language.rate=1 machine.compile=false"
    if kind == "ti2v":  # As Wan2.2 is trained.
        settings += f" export.weights={request.getfixturevalue('small_ti2v')} export.dtype=bfloat16 language.rank=2"
        settings += " machine.recompute=true language.optimizer=adamw branch.optimizer=adamw"
    argv = ["train-gestures", f"--out={tmp_path / 'out'}", *(f"--config.{setting}" for setting in settings.split())]
    assert "no clip has `this` and `there`" in refusal(*argv, f"--clips={write_rows(tmp_path, rows[:1])}")
    outside = write_rows(tmp_path, [rows[1] | {"there": [5, 500]}])
    assert "there: 5,500 is no pixel" in refusal(*argv, f"--clips={outside}")
    said = succeed(*argv, f"--clips={write_rows(tmp_path, rows)}")
    config = get_config("gestures:pocket", dict(re.findall(r"--config\.(\S+)=(\S+)", said)))

    before = get_config("pocket", dict(re.findall(r"(export\.weights)=(\S+)", settings)))
    tuned, stock = (load_pipeline(own.export).transformer.blocks[0].attn2.to_q.weight for own in (config, before))
    assert (tuned - stock).abs().max() > 2e-3
    here, elsewhere = load_backbone(config).read([query, dataclasses.replace(query, gesture=query.gesture[::-1])])
    assert not np.array_equal(here.hidden, elsewhere.hidden)

    if kind == "pocket":
        flags, clips = re.findall(r"--config\S+", said), write_rows(tmp_path, read_rows(pointed)[1:3])
        succeed("export", f"--clips={clips}", f"--out={tmp_path / 'records'}", *flags)
        assert learning_config(tmp_path / "records", "fast:pocket", {}).crossval.chosen_on == (rows[1]["group"],)
        scored = succeed("plan", f"--clips={clips}", f"--out={tmp_path / 'plans'}", *flags, "--config.cascade.steps=1")
        assert "1 clips are not scored, since the backbone learnt" in scored and "Means over 1 " in scored
