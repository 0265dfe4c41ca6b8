"""The real Wan2.2 architectures on the meta device: every shape and index, with no weights."""

import functools

import pytest
import torch
from full_size import full_size_pipeline
from PIL import Image

from dreamtraj_configs import get_config
from feature_export.framing import Framing
from feature_export.wan.codec import codec_of
from feature_export.wan.sampler import Denoising, expert_at, new_scheduler
from feature_export.wan.taps import check_taps, read_pass


def test_a14b_has_the_official_sampler_and_reads_at_the_low_noise_experts_first_pass():
    pipeline, settings = full_size_pipeline("a14b", "meta"), get_config("paper").export
    assert sum(p.numel() for p in pipeline.transformer_2.parameters()) == 14_288_901_184
    assert (settings.steps, settings.shift, settings.guidance, settings.text_length) == (40, 5.0, 3.5, 512)
    timesteps = new_scheduler(pipeline.scheduler.config, settings).timesteps
    assert timesteps[[0, 14, 15, 16]].tolist() == [999, 902, 892, 882]
    computed = [*range(0, settings.read_step, settings.cache_stride), settings.read_step]
    assert [expert_at(pipeline, timesteps[i]) is pipeline.transformer_2 for i in computed] == [False] * 8 + [True]


@pytest.mark.parametrize(
    ("name", "patch", "channels", "grid", "width", "blocks"),
    [
        ("paper:a14b", 16, 36, (30, 52), 5120, [0, 19, 28, 39]),
        ("paper:ti2v_5b", 32, 48, (22, 39), 3072, [0, 14, 21, 29]),
    ],
)
def test_every_tap(name, patch, channels, grid, width, blocks):
    pipeline, settings = full_size_pipeline(name.split(":")[1], "meta"), get_config(name).export
    expert = expert_at(pipeline, new_scheduler(pipeline.scheduler.config, settings).timesteps[settings.read_step])
    check_taps(expert, settings)
    assert pipeline.vae_scale_factor_spatial * expert.config.patch_size[1] == patch
    condition = codec_of(pipeline).condition(Framing(settings, patch, 1024).pixels([Image.new("RGB", (1664, 960))]))
    text = torch.empty(1, 512, 4096, device="meta", dtype=torch.bfloat16)
    state, seen = Denoising(pipeline, settings, condition, text, text), {}

    def note(_, inputs):
        seen["input"] = inputs[0].shape
        seen["hooked"] = [i for i, b in enumerate(expert.blocks) if b._forward_hooks or b.attn1.norm_k._forward_hooks]

    expert.register_forward_pre_hook(note)
    objects = [torch.arange(40, device="meta")]
    motion, hidden = read_pass(expert, functools.partial(state.flow, expert), settings, grid, objects)
    assert seen == {"input": (1, channels, 13, 2 * grid[0], 2 * grid[1]), "hooked": blocks}
    assert (motion.shape, hidden.shape) == ((1, 13, 4), (1, 13, 3 * width))
    assert state.latents.dtype == motion.dtype == hidden.dtype == torch.float32
    assert not any(module._forward_hooks for module in expert.modules())
