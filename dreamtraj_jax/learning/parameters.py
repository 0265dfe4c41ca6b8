"""A Flax module's parameters as a plain dictionary by dotted name, which is how they are trained and stored."""

from __future__ import annotations

from typing import Any

from flax import nnx

Parameters = dict[str, Any]


def _name(prefix: str, path: tuple[Any, ...]) -> str:
    return prefix + ".".join(map(str, path))


def flattened(module: nnx.Module, prefix: str = "") -> Parameters:
    return {_name(prefix, path): variable.get_value() for path, variable in nnx.to_flat_state(nnx.state(module))}


def filled(structure: tuple[Any, Any], parameters: Parameters, prefix: str = "") -> Any:
    """The module that `nnx.split` gave `structure` for, with these parameters."""
    graph, layout = structure
    return nnx.merge(graph, nnx.map_state(lambda path, v: v.replace(parameters[_name(prefix, path)]), layout))
