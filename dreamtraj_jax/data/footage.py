"""A clip's video, with the object's pose in each of its frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from dreamtraj_jax.data import images, videos
from dreamtraj_jax.data.clips import Clip
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.poses import load_track, resample
from dreamtraj_jax.data.takes import Take


class Film:
    """The clip is the frames `first` to `last`. With no video, its image stands for every frame."""

    def __init__(self, clip: Clip) -> None:
        self._clip, footage = clip, clip.footage
        self.has_video = footage.video is not None
        track = load_track(footage.track, not clip.world_frame) if footage.track else None
        if footage.video:
            times, self.size = videos.describe_video(footage.video)
        elif clip.image:
            times = np.linspace(0, clip.duration_s or 3, 1 if track is None else len(track))
            self.size = images.preview(clip.image, 1)[1]
        else:
            raise InputError("it has neither a video nor an image")
        self.first, self.last = footage.video_start, len(times) - 1 if footage.video_end is None else footage.video_end
        if not self.first <= self.last < len(times):
            raise InputError(f"video_start and video_end are {self.first} and {self.last}, of {len(times)} frames")
        if footage.video_poses:
            self.take = Take.load(footage.video_poses)
            if len(self.take) != len(times):
                counts = f"{len(self.take)} poses, but {footage.video} has {len(times)} frames"
                raise InputError(f"{footage.video_poses} has {counts}")
            return
        # Otherwise the poses span the clip's frames, and nothing is known of the camera's motion.
        poses, span = np.full((len(times), 4, 4), np.nan), slice(self.first, self.last + 1)
        if track is not None and self.first < self.last:
            poses[span] = resample(track, self.last - self.first + 1)
            times = times * (clip.duration_s / np.ptp(times[span]) if clip.duration_s else 1)
        lens = np.full(4, np.nan) if clip.intrinsics is None or clip.world_frame else clip.intrinsics
        if clip.image:
            lens = images.resized_intrinsics(lens, images.preview(clip.image, 1)[1], self.size)
        self.take = Take(times, poses, np.tile(np.eye(4), (len(times), 1, 1)), np.tile(lens, (len(times), 1)))

    def frames(self, wanted: Sequence[int]) -> Iterator[np.ndarray]:
        if self._clip.footage.video:
            return videos.read_video(self._clip.footage.video, wanted)
        assert self._clip.image is not None
        return iter([np.asarray(images.load_image(self._clip.image))] * len(wanted))

    def evenly(self, count: int) -> Iterator[np.ndarray]:
        """The clip's frames that are nearest to `count` evenly spaced times, from its first to its last."""
        times = self.take.times[self.first : self.last + 1]
        nearest = np.interp(np.linspace(times[0], times[-1], count), times, np.arange(len(times))).round().astype(int)
        wanted, repeats = np.unique(self.first + nearest, return_counts=True)
        for frame, times_over in zip(self.frames(wanted.tolist()), repeats, strict=True):
            yield from [frame] * times_over
