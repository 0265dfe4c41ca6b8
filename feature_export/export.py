"""Clips in, records out."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from dreamtraj_jax.data import images
from dreamtraj_jax.data.clips import Clip, require_gestures
from dreamtraj_jax.data.errors import InputError, about, noting, some
from dreamtraj_jax.data.files import FAILURES, STAMP
from dreamtraj_jax.data.poses import TOKENS
from dreamtraj_jax.data.record_writer import Job, RecordWriter
from dreamtraj_jax.data.records import TEXTS, Record
from dreamtraj_jax.data.taps import reads_gestures
from feature_export.backbone import Backbone, Query, load_backbone
from feature_export.pretrained import backbone_settings, groups_learnt
from feature_export.queries import Queries


@dataclasses.dataclass(frozen=True)
class Outcome:
    exported: int  # By this call.
    failures: dict[str, str]  # The cause for each clip that failed in this shard.
    failed_elsewhere: int
    complete: bool  # Whether every shard has finished, so that the dataset opens.


def _open(clip: Clip, queries: Queries) -> tuple[Query, Record]:
    """What the backbone sees of a clip, and the rest of its record."""
    query = queries(clip)
    image, mask = query.image, query.mask
    anchor = None
    if mask is not None and clip.depth:
        with about("depth"):
            depth = images.depth_under(mask, images.load_depth(clip.depth, image.size, clip.depth_scale))
        anchor = np.append(images.mask_centroid(mask), depth)

    def filled(value: object, shape: tuple[int, ...], otherwise: float = np.nan) -> np.ndarray:
        return np.full(shape, otherwise if value is None else value, np.float32)

    return query, {
        **{name: getattr(clip, name) for name in (*TEXTS, "generated")},
        "has_mask": clip.mask is not None,
        "poses": filled(clip.poses, (TOKENS, 4, 4)),
        "intrinsics": filled(clip.intrinsics, (4,)),
        "size": filled(image.size, (2,)),
        "symmetry_axis": filled(clip.symmetry_axis, (3,), 0.0),
        "anchor": filled(anchor, (3,)),
        "duration_s": filled(clip.duration_s, ()),
        "thumbnail": np.frombuffer(images.thumbnail(image), np.uint8),
    }


def _open_all(job: Job, queries: Queries) -> tuple[list[tuple[Query, Record]], dict[str, str]]:
    opened, failures = [], dict[str, str]()
    for clip in job.clips:
        with noting(failures, clip.id):
            opened.append(_open(clip, queries))
    return opened, failures


def _read(backbone: Backbone, opened: list[tuple[Query, Record]], failures: dict[str, str]) -> list[Record]:
    """The finished records. A clip whose activations are not finite joins `failures` instead."""
    records = []
    for (_, record), readout in zip(opened, backbone.read([query for query, _ in opened]), strict=True):
        with noting(failures, record["id"]):
            readout.require_finite()
            records.append(record | readout._asdict())
    return records


def _run(jobs: Sequence[Job], backbone: Backbone, writer: RecordWriter, queries: Queries) -> int:
    """Works through the jobs while a thread decodes the next and writes the last. Returns how many records it wrote."""
    last_job = {clip.instruction: job for job in jobs for clip in job.clips}
    exported, total = 0, sum(len(job.clips) for job in jobs)
    with ThreadPoolExecutor(1) as pool, tqdm(total=total, desc="export", unit="clip", mininterval=2) as progress:
        upcoming, written = pool.submit(_open_all, jobs[0], queries), None
        for position, job in enumerate(jobs, 1):
            opened, failures = upcoming.result()
            if position < len(jobs):
                upcoming = pool.submit(_open_all, jobs[position], queries)
            records = _read(backbone, opened, failures)
            for clip in job.clips:
                if last_job[clip.instruction] is job:
                    backbone.forget(clip.instruction)
            if written:
                written.result()
            written = pool.submit(writer.write, job, records, failures)
            exported += len(records)
            progress.update(len(job.clips))
        assert written is not None
        written.result()
    return exported


def export(clips: Sequence[Clip], out: Path, config: ConfigDict, shard: int = 0, shards: int = 1) -> Outcome:
    """Exports whatever is left of one shard of the clips, and completes the dataset if no other shard is due."""
    if blind := [clip.id for clip in clips if clip.poses is not None and clip.intrinsics is None]:
        raise InputError(f"clip {some(blind)}: fx, fy, cx, cy missing; poses need them to become tokens")
    if loose := [clip.id for clip in clips if clip.world_frame]:
        raise InputError(f"clip {some(loose)}: world_frame is set, but poses must be in the camera's frame")
    if reads_gestures(config.export):
        require_gestures(clips)
    settings = backbone_settings(config)
    # A new folder is claimed only once the settings have proved to work, so that a corrected command can use it.
    backbone = None if (out / STAMP).exists() else load_backbone(config)
    queries = Queries(config, out / FAILURES)
    if backbone and any(clip.mask is None for clip in clips):
        queries.load()
    stored, learnt = config.to_dict(), groups_learnt(config.export) & {clip.group for clip in clips}
    stored["crossval"]["chosen_on"] = sorted({*config.crossval.chosen_on, *learnt})
    writer = RecordWriter(out, clips, settings, stored)
    jobs = writer.jobs(shard, shards)
    exported = _run(jobs, backbone or load_backbone(config), writer, queries) if jobs else 0
    failures = writer.failures()
    own = {clip.id: failures[clip.id] for job in jobs for clip in job.clips if clip.id in failures}
    return Outcome(exported, own, len(failures) - len(own), writer.finish())
