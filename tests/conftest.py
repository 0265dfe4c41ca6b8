import os
from pathlib import Path

import pytest
from helpers import QUICK, succeed

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    os.environ.setdefault("GOMP_SPINCOUNT", "0")  # PyTorch's idle threads would spin on the other worker's core.
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # With a worker on each core, more only wait for each other.
    os.environ["JAX_NUM_CPU_DEVICES"] = "1"  # So that runs in this process and in others agree bit for bit.
    # Tests and their subprocesses compile the same few programs many times over.
    if cache := getattr(config, "cache", None):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache.mkdir("jax")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture(scope="session")
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real samples are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """24 simulated clips. Tests that change them work on a copy."""
    folder = tmp_path_factory.mktemp("clips")
    succeed("simulate", "--count=24", "--seed=3", f"--out={folder}")
    return folder


@pytest.fixture(scope="session")
def records(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    succeed("export", f"--clips={clips}", f"--out={folder}")
    return folder


@pytest.fixture(scope="session")
def run(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    succeed("crossval", f"--records={records}", f"--out={folder}", *QUICK)
    return folder


@pytest.fixture(scope="session")
def model(records, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    succeed("train", f"--records={records}", f"--out={folder}", *QUICK)
    return folder


@pytest.fixture(scope="session")
def small_ti2v(tmp_path_factory):
    """A folder laid out as TI2V-5B's is: one transformer, and a clean first frame in place of condition channels."""
    import torch
    from diffusers import AutoencoderKLWan, WanImageToVideoPipeline, WanTransformer3DModel

    from dreamtraj_configs import get_config
    from feature_export.wan.loading import load_pipeline

    torch.manual_seed(0)
    pocket, folder = load_pipeline(get_config("pocket").export), tmp_path_factory.mktemp("ti2v")
    vae = AutoencoderKLWan(
        base_dim=4,
        z_dim=16,
        num_res_blocks=1,
        is_residual=True,
        patch_size=2,
        in_channels=12,
        out_channels=12,
        scale_factor_spatial=16,
    )
    transformer = WanTransformer3DModel(
        num_attention_heads=4, attention_head_dim=12, text_dim=64, ffn_dim=16, num_layers=6
    )
    parts = pocket.tokenizer, pocket.text_encoder, vae, pocket.scheduler
    WanImageToVideoPipeline(*parts, transformer=transformer, expand_timesteps=True).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def pointed(tmp_path_factory):
    """Ten simulated clips with gestures."""
    folder = tmp_path_factory.mktemp("pointed")
    succeed("simulate", "--count=10", "--gestures", f"--out={folder}")
    return folder
