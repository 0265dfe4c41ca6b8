import numpy as np
import torch
from helpers import succeed
from numpy.testing import assert_allclose
from PIL import Image

from dreamtraj_configs import get_config
from dreamtraj_jax.reader.saved import GESTURE_READER, POCKET_READER
from feature_export.backbone import Query, load_backbone
from feature_export.pocket import architecture
from feature_export.pretrained import POCKET_FOLDER
from feature_export.training.blocks import matmul_attention
from feature_export.wan.codec import Codec, StillCodec, codec_of
from feature_export.wan.loading import load_pipeline
from feature_export.wan.still import StillAutoencoder


def test_the_shipped_weights_fit_in_10_mb():
    folders = POCKET_FOLDER.parent / "branch", POCKET_FOLDER, POCKET_READER, GESTURE_READER
    sizes = [sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) for folder in folders]
    assert all(sizes) and sum(sizes) < 1e7


@torch.no_grad()
def test_a_still_vae_takes_the_shortcut_to_the_stock_results_and_no_other_does():
    torch.manual_seed(0)
    pipeline, video = load_pipeline(get_config("pocket").export), torch.rand(2, 3, 9, 64, 48)
    pipeline.vae = vae = architecture.new_vae()
    assert type(codec_of(pipeline)) is Codec
    StillAutoencoder(vae).as_video_vae(vae)
    stock, still = Codec(pipeline), codec_of(pipeline)
    assert type(still) is StillCodec
    assert_allclose(still.encode(video[:, :, :: still.stride]), latents := stock.encode(video), atol=1e-5)
    assert_allclose(still.condition(video[:, :, 0]), stock.condition(video[:, :, 0]), atol=1e-5)
    assert_allclose(still.decode(latents).astype(int), stock.decode(latents), atol=1)
    for name, tap in (("decoder.conv_out", 0), ("encoder.down_blocks.0.time_conv", -1)):
        StillAutoencoder(vae, trained=True).as_video_vae(vae).get_submodule(name).weight[0, 0, tap, 0, 0] += 1e-3
        assert type(codec_of(pipeline)) is Codec


def test_training_attention_equals_the_stock_one():
    torch.manual_seed(0)
    expert = load_pipeline(get_config("pocket").export).transformer
    inputs = torch.randn(2, 36, 3, 8, 8), torch.tensor([950, 990]), torch.randn(2, 20, 64)
    stock = expert(*inputs).sample
    expert.set_attn_processor(matmul_attention)
    assert_allclose(expert(*inputs).sample, stock, atol=1e-4)


def test_the_command_trains_a_backbone_that_the_export_loads_and_a_rerun_keeps_it(tmp_path):
    settings = "videos=4 vae_steps=2 shared_steps=2 expert_steps=1 compile=false bfloat16=false"
    argv = "train-pocket", f"--out={tmp_path}", *(f"--config.{setting}" for setting in settings.split())
    succeed(*argv)
    backbone = load_backbone(get_config("pocket", {"export.weights": str(tmp_path / "weights")}))
    (readout,) = backbone.read([Query(Image.new("RGB", (64, 64), "red"), "lift the red cube", None)])
    assert np.isfinite(readout.hidden).all()
    high, low = (next((tmp_path / "weights" / name).glob("*.safetensors")) for name in ("transformer", "transformer_2"))
    first = low.read_bytes()
    assert high.read_bytes() != first
    succeed(*argv)
    assert low.read_bytes() == first
