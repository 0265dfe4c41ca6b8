"""`dreamtraj augment`: a set of clips, and the generated futures of each that pass the screen."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data import images
from dreamtraj_jax.data.clips import REJECTED, is_rejected, load_clips, load_rows
from dreamtraj_jax.data.errors import InputError, noting
from dreamtraj_jax.data.files import exclusive
from dreamtraj_jax.data.manifest import LISTED, add_once, change_row, find_manifest, moved, own_manifest
from dreamtraj_jax.data.poses import in_front, resample, rigid, save_array
from dreamtraj_jax.data.tables import Row, write_csv
from dreamtraj_jax.data.takes import INTRINSICS, Take
from dreamtraj_jax.data.videos import write_video
from feature_export.cascade import outside
from feature_export.cascade.extraction import Extracted, extract, screen
from feature_export.cascade.futures import Future, Futures, Start
from feature_export.cascade.jobs import Job, begin, work_through
from feature_export.wan.codec import FRAMES

SCREENED = "screened.csv"
_INHERITED = (
    *("format_version", "instruction", "instruction_source", "object", "verb", "source"),
    *("image", "mask", "depth", "depth_scale", *INTRINSICS),
)


@dataclasses.dataclass(frozen=True)
class Outcome:
    manifest: Path
    kept: int
    screened: dict[str, str]  # The reason, for each future's id.
    waiting: int  # For an outside tracker.
    failures: dict[str, str]


def _true_to_scale(job: Job, start: Start, found: Extracted) -> tuple[np.ndarray, np.ndarray]:
    """The object's poses and the cameras'. A source's first pose gives the origin, and mends an estimated scale."""
    if job.clip.poses is None:
        return found.poses(), found.cameras
    first = job.clip.poses[0]
    scale = 1 if start.measured else first[2, 3] / found.shape.centre[2]
    motions, cameras = (rigid(x[:, :3, :3], scale * x[:, :3, 3]) for x in (found.motions, found.cameras))
    return motions @ first, cameras


@dataclasses.dataclass(frozen=True)
class _Judge:
    futures: Futures
    rate_hz: float
    use_outside: bool

    def verdict(self, job: Job, start: Start, future: Future, poses: np.ndarray | None = None) -> dict[str, Any]:
        """The `fields` of the new row, or the `reason` that there is none."""
        seconds = (FRAMES - 1) / self.rate_hz
        try:
            screen(start, future, found := extract(start, future, poses), seconds)
            poses, cameras = _true_to_scale(job, start, found)
            in_front(poses)
        except InputError as error:
            return {"reason": str(error)}
        files = {"poses": "poses.npy", "video": "video.mp4", "video_poses": "video_poses.npz"}
        save_array(job.folder / files["poses"], poses)
        each_frame = resample(poses, FRAMES), resample(cameras, FRAMES), np.tile(start.intrinsics, (FRAMES, 1))
        Take(np.linspace(0, seconds, FRAMES), *each_frame).save(job.folder / files["video_poses"])
        if job.clip.mask is None and start.query.mask is not None:
            images.save_image(job.folder / files.setdefault("mask", "mask.png"), start.query.mask)
        paths = {name: (job.folder / file).relative_to(job.out).as_posix() for name, file in files.items()}
        return {"fields": paths | {"duration_s": seconds}}

    def __call__(self, job: Job, start: Start, video: np.ndarray) -> dict[str, Any]:
        write_video(job.folder / "video.mp4", video, self.rate_hz)
        future = self.futures.observe(start, video)
        if not self.use_outside:
            return self.verdict(job, start, future)
        outside.hand_over(job.folder, start, future)
        return {}

    def of_outside_poses(self, job: Job, failures: dict[str, str]) -> dict[str, Any]:
        """Judged anew on each run until they pass, since they can be mended."""
        verdict: dict[str, Any] = {}
        with noting(failures, job.clip.id):
            start = self.futures.start(job.clip)
            job.save(verdict := self.verdict(job, start, *outside.take_back(job.folder, start)))
        return verdict


def _row(job: Job, source: Row, fields: Row) -> Row:
    """A symmetry axis is in the object's own frame, which only the source's poses give."""
    inherited = (*_INHERITED, "symmetry_axis") if job.clip.poses is not None else _INHERITED
    row = {"id": job.id, "group": job.clip.group, **{name: source[name] for name in inherited if name in source}}
    return row | fields | {"generated": True}


def _reject(manifest: Path, sources: set[str]) -> None:
    """Sources that were rejected after an earlier run take their futures with them."""
    for name in (str(row["id"]) for _, row in load_rows(manifest) if not is_rejected(row)):
        if {name, name.rpartition("-seed")[0]} & sources:
            change_row(manifest, name, lambda _: {"review": REJECTED})


def augment(clips_path: Path, out: Path, config: ConfigDict, seeds: int, use_outside: bool = False) -> Outcome:
    source = find_manifest(clips_path)
    clips = [clip for clip in load_clips(source, ["instruction", "image", *INTRINSICS]) if not clip.generated]
    listed = {str(row["id"]): row for _, row in load_rows(source)}
    rows = {name: moved(row, source.parent, out) for name, row in listed.items() if not is_rejected(row)}
    # The export's own noise is left out: its future is the very one that the features are read from.
    jobs = [Job(clip, config.export.seed + 1 + index, out) for clip in clips for index in range(seeds)]
    jobs = [job for job in jobs if job.id not in rows]
    manifest = own_manifest(out)
    futures = begin(out, "augment", config, [manifest.name, SCREENED, LISTED], outside=use_outside)
    with exclusive(out):
        judge = _Judge(futures, config.cascade.fps, use_outside)
        failures = work_through(jobs, futures, judge)
        kept, screened, waiting = [], dict[str, str](), 0
        for job in jobs:
            if (verdict := job.outcome()) is None:
                continue
            if use_outside and "fields" not in verdict and (job.folder / outside.POSES).is_dir():
                verdict = judge.of_outside_poses(job, failures)
            kept += [_row(job, rows[job.clip.id], verdict["fields"])] if "fields" in verdict else []
            screened |= {job.id: verdict["reason"]} if "reason" in verdict else {}
            waiting += not verdict.keys() & {"fields", "reason"}
        add_once(manifest, [*rows.values(), *kept])
        _reject(manifest, listed.keys() - rows.keys())
        write_csv(out / SCREENED, [("id", "reason"), *screened.items()])
    return Outcome(manifest, len(kept), screened, waiting, failures)
