"""From a name or a file, and overrides, to a checked config."""

from __future__ import annotations

import ast
import difflib
import json
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from dreamtraj_jax.data.errors import InputError, about, reading
from dreamtraj_jax.data.files import as_path, on_disk
from dreamtraj_jax.data.weights import LOCATIONS, POCKET

from . import best, fast, gestures, limits, paper, pocket
from .backbones import BACKBONES

_RECIPES: dict[str, Callable[[str], ConfigDict]] = {
    "paper": paper.get_config,
    "fast": fast.get_config,
    "best": best.get_config,
    "gestures": gestures.get_config,
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", tuple: "a list"}


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value


def _typed(value: Any, kind: Any) -> Any:
    """`value` as `kind`. Text, as from a command line, is parsed."""
    if isinstance(value, str) and kind is not str:
        try:
            value = ast.literal_eval(value.capitalize() if kind is bool else value)
        except (ValueError, SyntaxError):
            value = value.strip("[]()").replace(" ", "").split(",") if kind is tuple else value
    if type(value) is int and (kind in (float, tuple) or (kind is bool and value in (0, 1))):
        value = (value,) if kind is tuple else kind(value)
    if type(_tuples(value)) is not kind:
        raise InputError(f"{value!r} is not {_KINDS[kind]}")
    return _tuples(value)


def override(config: ConfigDict, values: Mapping[str, Any]) -> ConfigDict:
    """Sets dotted keys, each of which must exist and keep its type."""
    known = dict(limits.leaves(config.to_dict()))
    for key, value in values.items():
        if key not in known:
            near = [k for k in known if k.endswith(f".{key}")] or difflib.get_close_matches(key, known)
            raise InputError(f"unknown config key {key!r}" + (f"; did you mean {near[0]!r}?" if near else ""))
        with about(f"config {key}"):
            config.update_from_flattened_dict({key: _typed(value, type(known[key]))})
    limits.check_numbers(config)
    return config.lock()


def stored_config(settings: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config that nested `settings` describe, as records and models store them.

    Keys left out are paper:pocket's, which turns every addition to the method off.
    """
    config = override(paper.get_config("pocket"), {**dict(limits.leaves(dict(settings))), **(overrides or {})})
    limits.check(config)
    for key in LOCATIONS:
        # Records and models store these, and must find them again from any working directory.
        if config.export[key] not in ("", POCKET) and Path(config.export[key]).expanduser().exists():
            config.export[key] = str(Path(config.export[key]).expanduser().absolute())
    return config


def from_file(name: str, kind: str) -> Any:
    """The content of a .json file, or what a .py file's get_KIND() returns. None if `name` is neither."""
    path = as_path(name)
    if path.suffix.lower() not in (".py", ".json"):
        return None
    with reading(path, f"a {kind}"), on_disk(path) as local:
        content = (
            json.loads(local.read_bytes())
            if path.suffix.lower() == ".json"
            else runpy.run_path(str(local))[f"get_{kind}"]()
        )
        return content.to_dict() if isinstance(content, ConfigDict) else content


def _settings(name: str) -> dict[str, Any]:
    if (content := from_file(name, "config")) is not None:
        with reading(name, "a config"):
            return dict(content.get("config", content))  # A run's run.json and a model's config.json hold one.
    if name == "pocket":
        return dict(pocket.get_config().to_dict())
    recipe, _, backbone = name.partition(":")
    if recipe not in _RECIPES or (backbone and backbone not in BACKBONES):
        raise InputError(
            f"unknown config {name!r}: give pocket, a .py or .json file, or RECIPE[:BACKBONE] with a recipe from"
            f" {', '.join(_RECIPES)} and a backbone from {', '.join(BACKBONES)}"
        )
    return dict(_RECIPES[recipe](backbone or "a14b").to_dict())


def get_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """`pocket`, `recipe[:backbone]`, a Python file with `get_config()`, or a JSON file, with dotted-key overrides."""
    return stored_config(_settings(name), overrides)
