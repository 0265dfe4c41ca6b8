"""The step that every corpus shares: one clock, metres, OpenCV axes, and poses in a world that stands still."""

from __future__ import annotations

import numpy as np

from dreamtraj_jax.data.errors import InputError, about
from dreamtraj_jax.data.images import check_intrinsics
from dreamtraj_jax.data.importing.recording import Recording, Track
from dreamtraj_jax.data.poses import MOST_POSES, checked, interpolate, inverse, rigid
from dreamtraj_jax.data.takes import Take

# OpenCV's x, y and z as columns, in each convention's axes.
AXES = {
    "opencv": np.eye(3),
    "opengl": np.diag([1.0, -1.0, -1.0]),  # x right, y up, z backward
    "ros": np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]]),  # x forward, y left, z up
}
_UPRIGHT = np.array([[0.0, 1.0, 0.0], [-1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
_SAME_MOMENT_S = 1e-3


def gaps(times: np.ndarray) -> np.ndarray:
    """Whether samples are missing in each interval. At 30 Hz one is enough; a faster clock may skip up to 50 ms."""
    intervals = np.diff(times)
    return intervals > max(1.75 * np.median(intervals), 0.05) if len(intervals) else np.zeros(0, bool)


def _require_clock(source: object, times: np.ndarray) -> None:
    if len(wrong := np.flatnonzero(~(np.diff(times) > 0))):
        before, after = times[wrong[0] : wrong[0] + 2].tolist()
        raise InputError(f"{source}: times must rise, but {after} follows {before}; have they been rounded?")


def _at_frames(track: Track, times: np.ndarray, clock: object, metres: float) -> np.ndarray:
    """A track's poses in metres at the frames' `times`, whose source is `clock`."""
    known = (np.isfinite(track.poses).all((1, 2)) & track.poses[:, :3].any((1, 2)))[:, None, None]
    poses = np.where(known, track.poses, np.eye(4))
    poses[:, :3, 3] *= track.metres or metres
    with about(track.source):
        poses = checked(poses)
    if track.times is None:
        if len(poses) != len(times):
            raise InputError(f"{track.source} has {len(poses)} poses, but {clock} has {len(times)} frames")
        return np.where(known, poses, np.nan)
    _require_clock(track.source, own := track.times)
    if own[0] > times[-1] + _SAME_MOMENT_S or own[-1] < times[0] - _SAME_MOMENT_S:
        spans = (f"{name} runs from {t[0]:.3f} to {t[-1]:.3f} s" for name, t in ((track.source, own), (clock, times)))
        raise InputError(f"the clocks do not overlap: {', but '.join(spans)}")
    places = np.interp(times, own, np.arange(len(own)))
    nearest = np.rint(places).astype(int)
    exact = np.abs(own[nearest] - times) < _SAME_MOMENT_S
    places = np.where(exact, nearest, places)
    before, after = np.floor(places).astype(int), np.ceil(places).astype(int)
    bridged = (own[0] < times) & (times < own[-1]) & ~np.append(gaps(own), True)[before]
    return np.where((exact | bridged)[:, None, None] & known[before] & known[after], interpolate(poses, places), np.nan)


def _clock(recording: Recording) -> tuple[np.ndarray, object]:
    """The frames' times, and what a message calls them."""
    frames, first = recording.frames, recording.things[0].track
    source, count = (frames.source, frames.count) if frames else (first.source, len(first.poses))
    times = np.arange(count) / recording.rate_hz if recording.times is None else recording.times
    if frames and len(times) != count:
        raise InputError(f"{source} has {count} frames, but there are {len(times)} times for {first.source}")
    if len(times) > MOST_POSES:
        raise InputError(f"{source} has {len(times):,} frames; the limit is {MOST_POSES:,}")
    _require_clock(source, times)
    return times, source


def is_turned(recording: Recording) -> bool:
    """With no frames to set upright, the camera keeps its own axes."""
    return recording.sideways and recording.frames is not None


def aligned(recording: Recording) -> list[Take]:
    """Each thing's take."""
    times, clock = _clock(recording)
    cameras = np.tile(np.eye(4), (len(times), 1, 1))
    if recording.camera:
        cameras = _at_frames(recording.camera, times, clock, recording.metres)
        cameras = inverse(cameras) if recording.camera_from_world else cameras
    lens = np.full((len(times), 4), np.nan if recording.intrinsics is None else recording.intrinsics)
    if recording.frames:
        with about(clock):
            check_intrinsics(lens[0], recording.frames.size)
    axes = AXES[recording.axes]
    if recording.frames and is_turned(recording):
        axes, lens = axes @ _UPRIGHT, lens[:, [1, 0, 3, 2]] * (1, 1, -1, 1) + (0, 0, recording.frames.size[1] - 1, 0)
    takes, turned = [], cameras @ rigid(axes, np.zeros(3))
    for thing in recording.things:
        poses = _at_frames(thing.track, times, clock, recording.metres)
        centred = poses @ rigid(np.eye(3), np.zeros(3) if thing.centre is None else thing.centre)
        takes.append(Take(times - times[0], cameras @ centred if recording.in_camera else centred, turned, lens))
    return takes
