"""The export against stock diffusers, on pocket's trained weights and on small random models."""

import collections
import contextlib
import itertools
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers import WanImageToVideoPipeline
from diffusers.models.transformers import transformer_wan
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from dreamtraj_configs import get_config
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.tabletop.episodes import Stream, episodes
from feature_export.backbone import Query, default_device, load_backbone
from feature_export.pocket.architecture import new_vae
from feature_export.pretrained import POCKET_FOLDER, weights_digest
from feature_export.readout import object_patches
from feature_export.wan.backbone import WanBackbone
from feature_export.wan.codec import Codec
from feature_export.wan.loading import load_pipeline

PROMPT_AND_NOISE = {"export.negative_prompt": "lift it", "export.seed": 7}


@pytest.fixture(scope="module")
def queries():
    filmed = ((episode.task, episode.film(every=48)) for episode in itertools.islice(episodes(Stream.CLIPS, 0), 3))
    return [Query(Image.fromarray(f.rgb[0]), task.instruction, f.block[0] == task.mover) for task, f in filmed]


@contextlib.contextmanager
def passes(pipeline):
    """Records each transformer pass as (expert, timestep, input, text)."""
    seen = []
    with contextlib.ExitStack() as hooks:
        for name in ("transformer", "transformer_2"):

            def note(_, args, kwargs, name=name):
                x, t, text = args or (kwargs[k] for k in ("hidden_states", "timestep", "encoder_hidden_states"))
                seen.append((name, t, x, text))

            if expert := getattr(pipeline, name):
                hooks.enter_context(expert.register_forward_pre_hook(note, with_kwargs=True))
        yield seen


def read(config, queries):
    pipeline = load_pipeline(config.export)
    with passes(pipeline) as seen:
        return WanBackbone(pipeline, config.export, config.machine, torch.device("cpu")).read(queries), seen


def stock_passes(folder, query, read_step):
    """The stock pipeline's passes, up to the conditional one at `read_step`."""
    pipeline = WanImageToVideoPipeline.from_pretrained(folder, dtype=torch.float32)

    def stop(pipe, step, *_):
        pipe._interrupt = step == read_step
        return {}

    with passes(pipeline) as seen:
        pipeline(
            query.image, query.instruction, "lift it", 64, 64, 49, 40, 3.5,
            generator=torch.Generator().manual_seed(7), max_sequence_length=20,
            output_type="latent", callback_on_step_end=stop,
        )  # fmt: skip
    return seen[:-1]


@pytest.mark.parametrize("kind", ["pocket", "ti2v"])
def test_with_the_cache_off_every_pass_equals_the_stock_pipelines(kind, queries, request):
    folder = POCKET_FOLDER if kind == "pocket" else request.getfixturevalue(f"small_{kind}")
    settings = {"export.weights": str(folder), "export.cache_stride": 1, "export.read_step": 16, **PROMPT_AND_NOISE}
    _, ours = read(get_config("paper:pocket", settings), queries[:1])
    stock = stock_passes(folder, queries[0], 16)
    assert len(ours) == len(stock) == 33
    for (expert, *tensors), (stock_expert, *stock_tensors) in zip(ours, stock, strict=True):
        assert expert == stock_expert
        for mine, theirs in zip(tensors, stock_tensors, strict=True):
            assert_allclose(mine, theirs, atol=2e-5)


@pytest.fixture
def small_i2v(tmp_path):
    """Pocket with a VAE that looks at earlier frames, as A14B's does."""
    torch.manual_seed(0)
    new_vae().save_pretrained(shutil.copytree(POCKET_FOLDER, tmp_path / "i2v") / "vae")
    return tmp_path / "i2v"


@pytest.mark.parametrize("kind", ["pocket", "i2v", "ti2v"])
def test_a_generated_video_is_the_stock_pipelines(kind, queries, request):
    folder = POCKET_FOLDER if kind == "pocket" else request.getfixturevalue(f"small_{kind}")
    backbone = load_backbone(get_config("paper:pocket", {"export.weights": str(folder), **PROMPT_AND_NOISE}))
    (ours,) = backbone.generate(queries[:1], [{"steps": 4, "cache_stride": 1}])
    stock = WanImageToVideoPipeline.from_pretrained(folder, dtype=torch.float32)(
        queries[0].image, queries[0].instruction, "lift it", 64, 64, 49, 4, 3.5,
        generator=torch.Generator().manual_seed(7), max_sequence_length=20,
    )  # fmt: skip
    assert_allclose(ours, 255 * stock.frames[0], atol=1)


def test_the_cache_reuses_the_guided_flow_and_the_read_is_one_conditional_pass(queries):
    config = get_config("paper:pocket", {"export.official_sigmas": True, "export.read_step": 16, **PROMPT_AND_NOISE})
    _, seen = read(config, queries[:1])
    assert [expert for expert, *_ in seen] == ["transformer"] * 16 + ["transformer_2"]
    assert [int(t) for _, t, *_ in seen[-3:]] == [902, 902, 882]
    assert torch.equal(seen[-1][3], seen[0][3])
    assert not torch.equal(seen[-1][3], seen[1][3])

    pipeline = load_pipeline(config.export)
    scheduler, latents = pipeline.scheduler, seen[0][2][:, :16]
    scheduler.set_timesteps(40, sigmas=np.linspace(0.999, 0, 41)[:-1])
    for step, timestep in enumerate(scheduler.timesteps[:16]):
        pair = seen[step // 2 * 2 : step // 2 * 2 + 2]
        conditional, unconditional = (pipeline.transformer(x, t, text).sample for _, t, x, text in pair)
        latents = scheduler.step(unconditional + 3.5 * (conditional - unconditional), timestep, latents).prev_sample
    assert_allclose(seen[-1][2][:, :16], latents, atol=1e-5)


@pytest.mark.parametrize("after_rope", [False, True])
def test_taps_match_a_full_attention_map_and_plain_means(queries, monkeypatch, after_rope):
    settings = {
        "track_heads": "[[3, 1]]",
        "hidden_blocks": "4,0",
        "temperature": 0,
        "start": False,
        "after_rope": after_rope,
        "pooling": "scene,object",
    }
    config = get_config("pocket", {f"export.{key}": value for key, value in settings.items()})
    (result,), seen = read(config, queries[:1])

    name, t, x, text = seen[-1]
    expert, attended, states = getattr(load_pipeline(config.export), name), [], []
    stock_attention = transformer_wan.dispatch_attention_fn
    monkeypatch.setattr(
        transformer_wan, "dispatch_attention_fn", lambda *a, **k: attended.append(a[:2]) or stock_attention(*a, **k)
    )
    for block in expert.blocks:
        block.register_forward_hook(lambda *hooked: states.append(hooked[2][0].reshape(13, 64, -1)))
    if not after_rope:  # Silence the rotation in the tapped block alone.
        expert.blocks[3].register_forward_pre_hook(lambda _, args: (*args[:3], None))
    expert(x, t, text)

    q, k = (torch.nn.functional.normalize(side[0, :, 1], dim=-1) for side in attended[2 * 3])
    patches = object_patches(queries[0].mask, (8, 8))
    matches = (q @ k.T)[patches].reshape(-1, 13, 64).argmax(-1)
    for channel, coordinate in enumerate((lambda i: i % 8, lambda i: i // 8)):
        expected = (coordinate(matches[:, 1:]).float().mean(0) - coordinate(patches).float().mean()) / 8
        assert_allclose(result.motion[1:, channel], expected, atol=1e-6)
    for place, block in enumerate((4, 0)):
        if after_rope or block < 3:
            expected = torch.cat([states[block].mean(1), states[block][:, patches].mean(1)], 1)
            assert_allclose(result.hidden[:, 256 * place : 256 * (place + 1)], expected, atol=1e-4)


def test_features_depend_on_neither_order_nor_batch(queries):
    alone = [read(get_config("pocket"), [query])[0][0] for query in queries]
    reordered = read(get_config("pocket"), queries[::-1])[0][::-1]
    batched, seen = read(get_config("pocket", {"machine.export_batch": 3}), queries)
    assert len(seen[0][2]) == 3
    for one, two, three in zip(*map(itertools.chain.from_iterable, (alone, reordered, batched)), strict=True):
        assert_array_equal(two, one)
        assert_allclose(three, one, atol=1e-4)


def test_offloading_holds_one_model_at_a_time_and_changes_nothing(queries, monkeypatch):
    config = get_config("pocket", {"machine.offload": True, "export.read_step": 16})
    pipeline, seen, calls = load_pipeline(config.export), [], collections.Counter()
    monkeypatch.setattr("feature_export.wan.backbone.codec_of", Codec)  # As for Wan2.2's VAEs.
    models = {name: getattr(pipeline, name) for name in ("text_encoder", "vae", "transformer", "transformer_2")}
    home = {name: next(model.parameters()).data_ptr() for name, model in models.items()}

    def away():
        return [name for name, model in models.items() if next(model.parameters()).data_ptr() != home[name]]

    for model in (pipeline.text_encoder, pipeline.vae.encoder, pipeline.transformer, pipeline.transformer_2):
        model.register_forward_pre_hook(lambda *_: seen.append(away()))
    pipeline.text_encoder.register_forward_hook(lambda *_: calls.update(["text"]))
    backbone, move = WanBackbone(pipeline, config.export, config.machine, default_device()), torch.Tensor.to
    with monkeypatch.context() as patch:  # Even on a CPU, a move must make a copy that can be told from the original.
        patch.setattr(torch.Tensor, "to", lambda *arguments, **options: move(*arguments, **options).clone())
        result = backbone.read([*queries, queries[0]])
    assert [names for names, _ in itertools.groupby(seen)] == [[name] for name in models]
    assert not away()
    backbone.read(queries[:1])
    assert calls["text"] == 4  # Three instructions and the negative prompt.
    assert_array_equal(
        result[1].hidden, read(get_config("pocket", {"export.read_step": 16}), queries[1:2])[0][0].hidden
    )


def save_lora(path, layer="blocks.0.self_attn.q"):
    generator = torch.Generator().manual_seed(len(path.name))
    down, up = torch.randn(2, 128, generator=generator), torch.randn(128, 2, generator=generator)
    tensors = {"lora_down.weight": down, "lora_up.weight": up, "alpha": torch.tensor(1.0)}
    safetensors.torch.save_file({f"diffusion_model.{layer}.{key}": value for key, value in tensors.items()}, path)
    return up @ down / 2  # Scaled by alpha over rank.


def test_each_lora_reaches_its_own_expert(tmp_path):
    files = {"transformer": tmp_path / "high.safetensors", "transformer_2": tmp_path / "low.safetensors"}
    changes = {name: save_lora(file) for name, file in files.items()}
    loras = dict(zip(("export.lora_high_noise", "export.lora_low_noise"), map(str, files.values()), strict=True))
    plain, tuned = get_config("pocket").export, get_config("pocket", loras).export
    before, after = load_pipeline(plain), load_pipeline(tuned)
    for name, change in changes.items():
        old, new = (getattr(pipeline, name).blocks[0].attn1.to_q.weight for pipeline in (before, after))
        assert_allclose(new, old + change, atol=1e-5)
    assert weights_digest(plain) != weights_digest(tuned)


def test_a_lora_for_another_model_is_refused(tmp_path):
    save_lora(tmp_path / "a.safetensors", "blocks.30.self_attn.q")
    with pytest.raises(InputError, match=r"export.lora_high_noise: .*a.safetensors"):
        load_pipeline(get_config("pocket", {"export.lora_high_noise": str(tmp_path / "a.safetensors")}).export)


@pytest.mark.parametrize("part", ["text_encoder", "transformer_2"])
def test_a_missing_tensor_is_named(tmp_path, part):
    shutil.copytree(POCKET_FOLDER, tmp_path, dirs_exist_ok=True)
    file = next((tmp_path / part).glob("*.safetensors"))
    tensors = safetensors.torch.load(file.read_bytes())
    lost = next(name for name in tensors if "block" in name)
    safetensors.torch.save_file({k: v for k, v in tensors.items() if k != lost}, file, {"format": "pt"})
    with pytest.raises(InputError, match=f"missing tensors: '{lost}'"):
        load_backbone(get_config("pocket", {"export.weights": str(tmp_path)}))
