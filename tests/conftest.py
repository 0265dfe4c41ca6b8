import os
from pathlib import Path

import pytest
from helpers import QUICK, succeed

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    os.environ.setdefault("GOMP_SPINCOUNT", "0")  # PyTorch's idle threads would spin on the other worker's core.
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
