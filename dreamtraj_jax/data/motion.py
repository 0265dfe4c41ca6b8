"""How far a track (T, 4, 4) moves, and where its tracker has slipped."""

from __future__ import annotations

import numpy as np

from dreamtraj_jax.data.poses import angles_between

LEAST_CM, LEAST_DEG = 2.0, 10.0  # An object that stays within both has not moved.
_FLIP_DEG = 160
_JUMPS = np.array([0.03, 20.0])  # In metres and degrees, the least step that can be a jump,
_SPEEDS = np.array([1.0, 500.0])  # and its least speed, each second.
_OUT_OF_LINE = 5  # A jump is also this many times the steps around it.
_AROUND = 6  # On each side, so that a burst of a few bad poses does not hide itself.


def between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The metres and degrees from poses to poses, (..., 2)."""
    return np.stack([np.linalg.norm(a[..., :3, 3] - b[..., :3, 3], axis=-1), angles_between(a, b)], -1)


def extent(track: np.ndarray) -> tuple[float, float]:
    """The most centimetres and degrees from the first pose. The last alone would miss a trip there and back."""
    metres, degrees = between(track, track[0]).max(0)
    return 100 * float(metres), float(degrees)


def too_still(track: np.ndarray, least_cm: float = LEAST_CM, least_deg: float = LEAST_DEG) -> str | None:
    cm, degrees = extent(track)
    return f"it moves only {cm:.1f} cm and {degrees:.1f}°" if cm < least_cm and degrees < least_deg else None


def tracker_faults(track: np.ndarray, intervals: np.ndarray | float | None) -> dict[int, str]:
    """What is wrong with the step into each pose that has a fault. `intervals` are the seconds between poses, if known.

    Poses may be NaN. A flip is nearly a half turn in one step. A jump is a step that is large, fast, and far out of
    line with its neighbours.
    """
    steps = between(track[1:], track[:-1])
    large = steps > _JUMPS
    if intervals is not None:
        large &= steps > _SPEEDS * np.reshape(intervals, (-1, 1))
    faults = {}
    for index in np.flatnonzero(large.any(1) | (steps[:, 1] > _FLIP_DEG)):
        around = np.vstack([steps[max(index - _AROUND, 0) : index], steps[index + 1 : index + 1 + _AROUND]])
        around = around[np.isfinite(around).all(1)]
        if len(around) < 2:  # Too coarse a track to tell a fault from the motion.
            continue
        (metres, degrees), usual = steps[index], np.median(around, 0)
        jumps = large[index] & (steps[index] > _OUT_OF_LINE * usual)
        if degrees > _FLIP_DEG:
            faults[int(index) + 1] = f"a flip of {degrees:.0f}°"
        elif jumps.any():
            faults[int(index) + 1] = f"a jump of {100 * metres:.1f} cm and {degrees:.0f}°"
    return faults


def runs(flags: np.ndarray) -> list[tuple[int, int]]:
    """The first and last frame of each unbroken run of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [(first, end - 1) for first, end in edges.reshape(-1, 2).tolist()]
