"""One file of weights, from a disk or from Hugging Face."""

from __future__ import annotations

from pathlib import Path

from dreamtraj_jax.data.errors import reading


def weights_file(name: str) -> Path:
    """A local file, or OWNER/REPOSITORY/PATH on Hugging Face."""
    if Path(name).is_file():
        return Path(name)
    with reading(name, "a file or a Hugging Face OWNER/REPOSITORY/PATH"):
        import huggingface_hub

        *repository, path = name.split("/", 2)
        return Path(huggingface_hub.hf_hub_download("/".join(repository), path))
