"""The values that a config may hold, checked before any work starts."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.taps import READOUTS, REGIONS
from dreamtraj_jax.data.weights import KINDS, POCKET

DTYPES = ("float32", "bfloat16", "float16")
# Any other number must be above zero.
_MAY_BE_ZERO = {
    "seed", "read_step", "temperature", "whiten", "endpoint", "chordal", "smoothness", "weight_decay",
    "checkpoint_every_s", "threshold", "huber", "deictic", "text_dropout", "turn_dropout", "rank",
}  # fmt: skip


def leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested settings, with its dotted key."""
    for key, value in settings.items():
        yield from leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _indices(values: Any) -> bool:
    return isinstance(values, tuple) and len(values) > 0 and all(type(v) is int and v >= 0 for v in values)


def _distinct(values: Any) -> bool:
    return 0 < len(set(values)) == len(values)


def _some_of(values: Any, allowed: Collection[str]) -> bool:
    return _distinct(values) and set(values) <= set(allowed)


def check_numbers(config: ConfigDict) -> None:
    for key, value in leaves(config.to_dict()):
        if type(value) in (int, float):
            may_be_zero = key.rpartition(".")[2] in _MAY_BE_ZERO
            if not (math.isfinite(value) and 0 <= value < 2**32) or (value == 0 and not may_be_zero):
                raise InputError(
                    f"config {key}={value} must be {'at least' if may_be_zero else 'above'} 0, and below 2^32"
                )


def check(config: ConfigDict) -> None:
    export, reader = config.export, config.reader
    pairs = all(_indices(pair) and len(pair) == 2 for pair in export.track_heads)
    steps = (*export.earlier_steps, export.read_step)
    rules = {
        "export.weights": (
            bool(export.weights) if export.kind in KINDS else export.weights != POCKET,
            "set" if export.kind in KINDS else f"other than pocket for {export.kind!r}, which is not wan or dinov2",
        ),
        "export.text_model": (export.text_model or export.kind != "dinov2", "set, as DINOv2 has no text encoder"),
        "export.dtype": (export.dtype in DTYPES, "float32, bfloat16 or float16"),
        "export.guidance": (export.guidance >= 1, "at least 1, which turns guidance off"),
        "export.read_step": (export.read_step < export.steps, f"below export.steps={export.steps}"),
        "export.earlier_steps": (
            not export.earlier_steps or (_indices(export.earlier_steps) and list(steps) == sorted(set(steps))),
            f"a rising list of steps below export.read_step={export.read_step}",
        ),
        "export.track_heads": (pairs and _distinct(export.track_heads), "a list of different [block, head] pairs"),
        "export.hidden_blocks": (
            _indices(export.hidden_blocks) and _distinct(export.hidden_blocks),
            "a list of different block numbers",
        ),
        "export.pooling": (_some_of(export.pooling, REGIONS), f"a list of some of {', '.join(REGIONS)}"),
        "features.inputs": (_some_of(config.features.inputs, READOUTS), f"a list of some of {', '.join(READOUTS)}"),
        "machine.export_batch": (
            config.machine.export_batch == 1 or export.dtype == "float32",
            "1 below float32, where a batch's rounding can move a track to another patch",
        ),
        "reader.width": (reader.width % math.lcm(2, reader.heads) == 0, "even, and a multiple of reader.heads"),
        "cascade.guidance": (config.cascade.guidance >= 1, "at least 1, which turns guidance off"),
        "cascade.frame_stride": (config.cascade.frame_stride in (1, 2, 3, 4, 6, 8, 12), "a factor of 48, up to 12"),
        "export.shifted_views": (not export.shifted_views or export.kind == "wan", "false, except for a Wan"),
        "export.gestures": (not export.gestures or export.kind == "wan", "empty, except for a Wan"),
        "reader.members": (reader.members <= 16, "at most 16"),
        "grounding.tie": (config.grounding.tie <= 1, "at most 1"),
        "predict.samples": (config.predict.samples <= 1024, "at most 1024"),
        "train.optimizer": (config.train.optimizer in ("adamw", "muon"), "adamw or muon"),
        "train.dtype": (config.train.dtype in ("auto", "float32", "bfloat16"), "auto, float32 or bfloat16"),
        "crossval.folds": (config.crossval.folds >= 2, "at least 2"),
    }
    enforce(config, rules)


def enforce(config: ConfigDict, rules: Mapping[str, tuple[object, str]]) -> None:
    """Each rule is whether a key's value is allowed, and what it must be."""
    values = dict(leaves(config.to_dict()))
    for key, (holds, wanted) in rules.items():
        if not holds:
            raise InputError(f"config {key}={values[key]!r} must be {wanted}")
