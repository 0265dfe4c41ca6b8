import numpy as np
import torch
from helpers import succeed
from numpy.testing import assert_allclose
from PIL import Image

from dreamtraj_configs import get_config
from dreamtraj_jax.reader.saved import POCKET_READER
from feature_export.backbone import Query, load_backbone
from feature_export.pocket import architecture
from feature_export.pocket.autoencoder import StillAutoencoder
from feature_export.pretrained import POCKET_FOLDER
from feature_export.training.blocks import matmul_attention
from feature_export.wan.loading import load_pipeline


def test_the_shipped_weights_fit_in_10_mb():
    assert (
        1e6 < sum(file.stat().st_size for folder in (POCKET_FOLDER, POCKET_READER) for file in folder.rglob("*")) < 1e7
    )


@torch.no_grad()
def test_the_stock_vae_encodes_every_fourth_frame_as_the_still_one_does():
    torch.manual_seed(0)
    vae, video = architecture.new_vae(), torch.rand(1, 3, 9, 64, 64)
    still = StillAutoencoder(vae)
    latents = still.as_video_vae(vae).encode(video).latent_dist.mode()[0].transpose(0, 1)
    assert_allclose(latents, still.encode(video[0, :, ::4].transpose(0, 1)), atol=1e-5)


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
