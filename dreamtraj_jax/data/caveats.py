"""Telling users when a result comes from outside what a model knows."""

from __future__ import annotations

from collections.abc import Iterable

from dreamtraj_jax.data.weights import POCKET

SIMULATED = "tabletop"  # The `source` of the clips that the project simulates.
HEAD_MOTION = "FPHA has no camera poses, so its tracks still hold the wearer's head motion."
GESTURES = (
    "The model was given `this` and `there`, which give away the endpoint. These scores cannot be compared with those"
    " from an image and words alone."
)


def source_caveats(sources: Iterable[str]) -> list[str]:
    return [HEAD_MOTION] if "fpha" in sources else []


def pocket_caveat(weights: str, sources: Iterable[str]) -> list[str]:
    """A note, if pocket is reading images that are not known to come from its own simulator."""
    if weights != POCKET or all(source == SIMULATED for source in sources):
        return []
    return [
        "The pocket backbone knows only the simulated tabletop and its few words. It will not be accurate on real"
        " images; use Wan2.2 (--config=paper) for those."
    ]


def maskless(detector: str, gestures: bool) -> str:
    """What is done for a clip with no mask."""
    if gestures:
        return "the object is the one at `this`"
    return f"{detector} finds the object" if detector else "the whole frame stands for the object"
