"""Users' own backbones, corpora and metrics: a file each, in a folder that an environment variable names.

Configs, records and models hold only a name, so opening someone else's never runs their code.
"""

from __future__ import annotations

import functools
import os
import runpy
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dreamtraj_jax.data.errors import InputError, reading, some

VARIABLE = "DREAMTRAJ_PLUGINS"


def files(kind: str) -> dict[str, Path]:
    """By name, for `backbones`, `corpora` or `metrics`."""
    if not (folder := os.environ.get(VARIABLE)):
        return {}
    if not Path(folder).expanduser().is_dir():
        raise InputError(f"{VARIABLE}={folder} is no folder")
    return {path.stem.lower(): path for path in sorted(Path(folder, kind).expanduser().glob("[!_.]*.py"))}


def file(kind: str, name: str) -> Path:
    if name not in files(kind):
        raise InputError(f"{name!r} is unknown; if it is your own, {VARIABLE} must name a folder with {kind}/{name}.py")
    return files(kind)[name]


@functools.cache
def _run(path: Path) -> dict[str, Any]:
    with reading(path, "Python"):
        return runpy.run_path(str(path))


def load(kind: str, name: str, needed: Sequence[str]) -> types.SimpleNamespace:
    """What the file defines, which must include the `needed` names."""
    defined = _run(path := file(kind, name))
    if missing := [own for own in needed if own not in defined]:
        raise InputError(f"{path} does not define {some(missing)}")
    return types.SimpleNamespace(**defined)
