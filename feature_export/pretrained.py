"""Finding weights, telling them apart, and loading them strictly."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from ml_collections import ConfigDict

from dreamtraj_jax.data import plugins
from dreamtraj_jax.data.errors import InputError, reading, some
from dreamtraj_jax.data.files import read_json
from dreamtraj_jax.data.hub import weights_file
from dreamtraj_jax.data.weights import KINDS, LOCATIONS, POCKET

POCKET_FOLDER = Path(__file__).parent / "pocket" / "weights"
POCKET_BRANCH = POCKET_FOLDER.with_name("branch")
LEARNT = "learnt_from.json"
_FILES = ["*.safetensors", "*.json", "*.model", "*.txt"]  # Weights, configs and tokenizers.
_SAMPLED_BYTES = 2**22


def model_folder(name: str, *more_files: str) -> Path:
    """The folder of `pocket`, of a local model, or of a Hugging Face id, which is downloaded if need be."""
    if name == POCKET:
        return POCKET_FOLDER
    if Path(name).is_dir():
        return Path(name)
    return _downloaded(name, *more_files)


@functools.cache
def _downloaded(name: str, *more_files: str) -> Path:
    with reading(name, "a folder or a Hugging Face model"):
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=[*_FILES, *more_files]))


def branch_folder(name: str) -> Path:
    return POCKET_BRANCH if name == POCKET else model_folder(name)


def _digest(folders: Iterable[Path], more: Iterable[Path] = ()) -> str:
    """Only the two ends of a large file are read."""
    files = [path for folder in folders for pattern in _FILES for path in sorted(folder.rglob(pattern))]
    digest = hashlib.sha256()
    for path in (*files, *more):
        size = path.stat().st_size
        with path.open("rb") as file:
            digest.update(str(size).encode() + file.read(_SAMPLED_BYTES))
            file.seek(max(size - _SAMPLED_BYTES, 0))
            digest.update(file.read())
    return digest.hexdigest()[:16]


def video_model_digest(settings: ConfigDict) -> str:
    """Of `export.weights` alone."""
    return _digest([model_folder(settings.weights)])


def weights_digest(settings: ConfigDict) -> str:
    """Tells one set of weights, with their configs, LoRAs, gesture branch and any code of the user's, from another."""
    folders = [model_folder(name) for name in (settings.weights, settings.text_model) if name]
    loras = [weights_file(name) for name in (settings.lora_high_noise, settings.lora_low_noise) if name]
    code = [] if settings.kind in KINDS else [plugins.file("backbones", settings.kind)]
    return _digest(folders + ([branch_folder(settings.gestures)] if settings.gestures else []), loras + code)


def groups_learnt(settings: ConfigDict) -> set[str]:
    """Those whose videos `train-gestures` fitted the weights or the branch to. No score may count them."""
    folders = [branch_folder(name) for name in [settings.get("gestures")] if name]
    files = [folder / LEARNT for folder in folders + [model_folder(name) for name in [settings.weights] if name]]
    return {group for file in files if file.exists() for group in read_json(file)["groups"]}


def backbone_settings(config: ConfigDict) -> dict[str, Any]:
    """All that decides what a backbone makes of a clip, wherever its weights lie."""
    return {
        "export": {key: value for key, value in config.export.items() if key not in LOCATIONS},
        "grounding": config.grounding.to_dict(),
        "weights_digest": weights_digest(config.export),
    }


def video_settings(config: ConfigDict) -> dict[str, Any]:
    """All that decides a generated video."""
    return {**backbone_settings(config), "cascade": config.cascade.to_dict()}


def load_strictly(kind: Any, folder: Path, dtype: Any, extras_allowed: bool = False) -> Any:
    """A frozen diffusers or transformers model. Left alone, both fill a missing tensor at random and only warn."""
    transformers.utils.logging.disable_progress_bar()
    with reading(folder, "a model"):
        model, report = kind.from_pretrained(folder, dtype=dtype, use_safetensors=True, output_loading_info=True)
    for fault in ("missing", "mismatched") if extras_allowed else ("missing", "mismatched", "unexpected"):
        if names := sorted(map(str, report[f"{fault}_keys"])):
            raise InputError(f"{folder} has {fault} tensors: {some(names)}")
    return model.requires_grad_(False)
