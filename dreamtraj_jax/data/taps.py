"""How a record's readouts are laid out, so that an export with many taps can stand in for one with fewer.

`motion` is six channels for the `start` and four for the gesture's `points`, if set, and four for each step and head.
`hidden` is a vector for each step, block and region. The steps are the `earlier_steps` and then the `read_step`.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import differences
from dreamtraj_jax.data.weights import KINDS

Export = Mapping[str, Any]  # A config's `export` section.

READOUTS = ("motion", "hidden", "text")
TAPS = ("earlier_steps", "read_step", "track_heads", "start", "points", "hidden_blocks", "pooling")
REGIONS = {"scene": 1, "object": 1, "track": 1, "anchors": 16}  # How many of a block's states each keeps.
TRACK_CHANNELS = 4
_STEADY = {"start": 6, "points": 4}


def steady_channels(export: Export) -> dict[str, int]:
    """Those that lead `motion`, and are the same in every frame."""
    return {name: count for name, count in _STEADY.items() if export.get(name)}


def reads_gestures(export: Export) -> bool:
    return bool(export.get("gestures") or export.get("points"))


def steps_read(export: Export) -> list[int]:
    return [*export["earlier_steps"], export["read_step"]]


def _heads(export: Export) -> list[tuple[int, ...]]:
    return list(map(tuple, export["track_heads"]))


def _motion(export: Export) -> dict[Any, int]:
    tracks = itertools.product(steps_read(export), _heads(export)) if export["kind"] == "wan" else [None]
    return steady_channels(export) | dict.fromkeys(tracks, TRACK_CHANNELS)


def _hidden(export: Export) -> dict[Any, int]:
    """The `track` region follows the first head."""
    steps = steps_read(export) if export["kind"] == "wan" else [None]
    return {
        (step, block, region, _heads(export)[0] if region == "track" else None): REGIONS[region]
        for step, block, region in itertools.product(steps, export["hidden_blocks"], export["pooling"])
    }


def untapped(export: Export) -> str:
    """Equal for exports that run the same passes of the same model. How a user's own lays out its taps is unknown."""
    passes = {key: value for key, value in export.items() if key not in TAPS or export["kind"] not in KINDS}
    return json.dumps([passes, reads_gestures(export)], sort_keys=True)  # A gesture also finds a missing mask.


def serves(made: Export, wanted: Export) -> bool:
    return untapped(made) == untapped(wanted) and all(
        parts(wanted).keys() <= parts(made).keys() for parts in (_motion, _hidden)
    )


def require_served(made: Export, wanted: Export) -> None:
    if not serves(made, wanted):
        changes = differences(made, wanted, "export.")
        fixed = [change for change in changes if change.split()[0].removeprefix("export.") not in TAPS]
        raise InputError(f"{'; '.join(fixed or changes)}, but the records fix it; export again to change it")


def columns(made: Export, wanted: Export, widths: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Where the readouts of `wanted` lie in those of `made`, which have these `widths`."""
    found = {}
    for name, parts in (("motion", _motion), ("hidden", _hidden)):
        ends = np.cumsum(list(parts(made).values()))
        spans = dict(zip(parts(made), np.split(np.arange(widths[name]), ends * widths[name] // ends[-1]), strict=False))
        found[name] = np.concatenate([spans[part] for part in parts(wanted)])
    return found


def widened(exports: Sequence[Export]) -> dict[str, Any]:
    """One export with the taps of all. It serves them unless two follow different heads for their `track` region."""
    exports = sorted(exports, key=lambda export: "track" not in export["pooling"])
    *earlier, last = sorted({step for export in exports for step in steps_read(export)})

    def union(key: str) -> list[Any]:
        return list({json.dumps(tap): tap for export in exports for tap in export[key]}.values())

    lists = {key: union(key) for key in ("track_heads", "hidden_blocks", "pooling")}
    steady = {name: any(export[name] for export in exports) for name in _STEADY}
    return {**exports[0], **lists, **steady, "earlier_steps": earlier, "read_step": last}


def plan_exports(exports: Sequence[Export]) -> list[dict[str, Any]]:
    """A few exports, one of which `serves` each of these."""
    groups: list[list[Export]] = []
    for export in exports:
        fitting = (g for g in groups if all(serves(widened([*g, export]), member) for member in (*g, export)))
        if group := next(fitting, None):
            group.append(export)
        else:
            groups.append([export])
    return list(map(widened, groups))
