"""`dreamtraj label-gestures`: every episode of a corpus, one at a time, into a folder of clips."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from dreamtraj_jax.data.clips import CORPUS
from dreamtraj_jax.data.errors import noting
from dreamtraj_jax.data.files import FORMAT_VERSION, claim, exclusive, read_json, safe_name, write_json
from dreamtraj_jax.data.images import save_image
from dreamtraj_jax.data.manifest import LISTED, add_once, own_manifest
from dreamtraj_jax.data.robots.episode import Corpus, Dropped, Episode
from dreamtraj_jax.data.robots.grasps import Grasp, only_carry
from dreamtraj_jax.data.tables import Row, write_csv
from dreamtraj_jax.data.videos import write_video

DROPPED, DEICTIC, DEICTIC_INSTRUCTION = "dropped.csv", "deictic", "put this there"
_DONE = "episodes"

# Gives `this`, `there` and the fields that say how they were placed, or raises `Dropped`.
Labeller = Callable[[Episode, Grasp, np.ndarray], Row]


@dataclasses.dataclass(frozen=True)
class Timing:
    min_frames: int
    max_frames: int
    fps: float


class Outcome(NamedTuple):
    manifest: Path
    kept: int
    dropped: dict[str, str]  # The reason, by episode.
    failures: dict[str, str]  # Those that could not be read, which a rerun tries again.


def _clip(corpus: Corpus, episode: Episode, out: Path, timing: Timing, label: Labeller) -> Row:
    grasp = only_carry(episode, timing.min_frames, timing.max_frames)
    gesture = label(episode, grasp, frames := episode.frames())
    group = f"{corpus.source}-{episode.name.replace('/', '-')}"
    name, instruction = f"{group}-{corpus.camera}", " ".join(episode.instruction.split())
    image, video = f"image/{safe_name(name)}.png", f"video/{safe_name(name)}.mp4"
    save_image(out / image, frames[0])
    write_video(out / video, frames, timing.fps)
    return {
        "format_version": FORMAT_VERSION,
        "id": name,
        "group": group,
        "instruction": instruction or DEICTIC_INSTRUCTION,
        "instruction_source": CORPUS if instruction else DEICTIC,
        "image": image,
        "video": video,
        "duration_s": round((len(frames) - 1) / timing.fps, 4),
        "source": corpus.source,
        "episode": episode.name,
        "close_frame": grasp.close,
        "open_frame": grasp.open,
        **gesture,
        **episode.notes,
    }


def label_corpus(corpus: Corpus, out: Path, timing: Timing, label: Labeller, settings: Mapping[str, Any]) -> Outcome:
    """`settings` are whatever else decides the labels; a folder is resumed only with the same ones."""
    manifest, kept, dropped, failures = own_manifest(out), list[Row](), dict[str, str](), dict[str, str]()
    outputs = (manifest.name, DROPPED, _DONE, LISTED, "image", "video")
    claim(out, "label-gestures", {**settings, **vars(timing), "camera": corpus.camera}, outputs)
    with exclusive(out):
        for name, read in tqdm(corpus.entries, "label", corpus.total, unit="episode", mininterval=2, delay=2):
            if not (done := out / _DONE / f"{safe_name(name)}.json").exists():
                with noting(failures, name):
                    try:
                        write_json(done, {"row": _clip(corpus, read(), out, timing, label)})
                    except Dropped as reason:
                        write_json(done, {"dropped": str(reason)})
            if name in failures:
                continue
            if "row" in (saved := read_json(done)):
                kept.append(saved["row"])
            else:
                dropped[name] = saved["dropped"]
        add_once(manifest, kept)
        unread = ((name, f"unreadable: {cause}") for name, cause in failures.items())
        write_csv(out / DROPPED, [("episode", "reason"), *dropped.items(), *unread])
    return Outcome(manifest, len(kept), dropped, failures)
