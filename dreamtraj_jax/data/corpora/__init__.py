"""One module for each corpus, which reads its layout and converts nothing.

A module's docstring describes the layout. `find(root)` gives a path for each recording, `read(path, root)` gives it as
a `Recording`, and `GIVEN` names the flags that supply what its files leave unsaid. A user's own file does the same.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from dreamtraj_jax.data import plugins

_BUILT_IN = tuple(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))


def names() -> tuple[str, ...]:
    return tuple(dict.fromkeys([*_BUILT_IN, *plugins.files("corpora")]))


def reader(name: str) -> Any:
    if name in _BUILT_IN and name not in plugins.files("corpora"):
        return importlib.import_module(f"{__name__}.{name}")
    return plugins.load("corpora", name, ["GIVEN", "find", "read"])
