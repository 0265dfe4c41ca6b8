"""Working through clips and seeds, with each outcome saved as it comes, so that a rerun carries on."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from dreamtraj_jax.data.clips import Clip, clip_digest
from dreamtraj_jax.data.errors import InputError, noting, together_or_alone
from dreamtraj_jax.data.files import FAILURES, STAMP, claim, read_json, safe_name, write_json
from feature_export.cascade.futures import Futures, Start
from feature_export.pretrained import video_settings
from feature_export.wan.backbone import AT_A_TIME

FUTURES = "futures"


@dataclasses.dataclass(frozen=True)
class Job:
    clip: Clip
    seed: int
    out: Path

    @property
    def id(self) -> str:
        return f"{self.clip.id}-seed{self.seed}"

    @property
    def folder(self) -> Path:
        return self.out / FUTURES / safe_name(self.id)

    @functools.cached_property
    def _digest(self) -> str:
        return clip_digest(self.clip)

    def outcome(self) -> dict[str, Any] | None:
        if not (path := self.folder / "outcome.json").exists():
            return None
        if (saved := read_json(path))["clip"] != self._digest:
            raise InputError(
                f"{self.out} was begun with other clips: {self.clip.id!r} has changed. Choose another --out"
            )
        return saved

    def save(self, outcome: dict[str, Any]) -> None:
        write_json(self.folder / "outcome.json", outcome | {"clip": self._digest})


def begin(out: Path, kind: str, config: ConfigDict, outputs: Sequence[str], **settings: object) -> Futures:
    """A new folder is claimed only once the backbone has loaded, so that a corrected command can use it."""
    futures = Futures(config, out / FAILURES)
    if not (out / STAMP).exists():
        _ = futures.backbone
    claim(out, kind, video_settings(config) | settings, [FUTURES, *outputs])
    return futures


def work_through(
    jobs: Sequence[Job], futures: Futures, finish: Callable[[Job, Start, np.ndarray], dict[str, Any]]
) -> dict[str, str]:
    """Generates each job's video and saves what `finish` makes of it. Gives why each failed clip failed."""
    due, failures = [job for job in jobs if job.outcome() is None], dict[str, str]()
    clips = {job.clip.id: job.clip for job in due}
    start_of = functools.lru_cache(1)(lambda name: futures.start(clips[name]))  # A clip's seeds may span two turns.

    def generate(ready: Sequence[tuple[Job, Start]]) -> list[np.ndarray]:
        return futures.generate([start for _, start in ready], [job.seed for job, _ in ready])

    with tqdm(desc="generate", total=len(jobs), initial=len(jobs) - len(due), unit="video", mininterval=2) as progress:
        for place in range(0, len(due), AT_A_TIME):
            some, ready = due[place : place + AT_A_TIME], []
            for job in some:
                if job.clip.id not in failures:
                    with noting(failures, job.clip.id):
                        ready.append((job, start_of(job.clip.id)))
            for (job, start), video in zip(ready, together_or_alone(generate, ready), strict=True):
                with noting(failures, job.clip.id):
                    job.save(finish(job, start, video()))
            progress.update(len(some))
    return failures
