"""Episodes saved as clips."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
from tqdm import tqdm

from dreamtraj_jax.data.caveats import SIMULATED
from dreamtraj_jax.data.clips import GESTURE
from dreamtraj_jax.data.files import FORMAT_VERSION, claim, exclusive, write_text
from dreamtraj_jax.data.images import save_image
from dreamtraj_jax.data.manifest import MANIFEST_NAMES
from dreamtraj_jax.data.poses import save_array
from dreamtraj_jax.data.takes import INTRINSICS
from dreamtraj_jax.data.videos import write_video
from dreamtraj_jax.tabletop.episodes import Episode, Stream, episodes, pointed_episode
from dreamtraj_jax.tabletop.tasks import DURATION_S, FRAMES

_FILES = {"image": "png", "mask": "png", "depth": "npy", "poses": "npy", "video": "mp4"}


def _save(out: Path, episode: Episode) -> dict[str, Any]:
    """Writes an episode's files, unless an earlier run did, and returns its row of the manifest."""
    files = {field: f"{field}/{episode.id}.{suffix}" for field, suffix in _FILES.items()}
    if not all((out / name).exists() for name in files.values()):
        frames = episode.film()
        save_image(out / files["image"], frames.rgb[0])
        save_image(out / files["mask"], frames.block[0] == episode.task.mover)
        save_array(out / files["depth"], frames.depth[0])
        save_array(out / files["poses"], episode.poses)
        # Last, so that it vouches for the others.
        write_video(out / files["video"], frames.rgb, (FRAMES - 1) / DURATION_S, lossless=True)
    camera, block = episode.scene.camera, episode.scene.blocks[episode.task.mover]
    return {
        "format_version": FORMAT_VERSION,
        "id": episode.id,
        "group": episode.group,
        "instruction": episode.task.instruction,
        "object": f"{block.colour} {block.shape}",
        **files,
        **dict(zip(INTRINSICS, camera.intrinsics.tolist(), strict=True)),
        "duration_s": DURATION_S,
        "source": SIMULATED,
        **({"symmetry_axis": [0, 0, 1]} if block.shape == "cylinder" else {}),
        **({} if episode.gesture is None else dict(zip(GESTURE, episode.gesture.tolist(), strict=True))),
    }


def save_episodes(out: Path, some: Iterable[Episode], count: int, settings: Mapping[str, Any]) -> Path:
    """Writes the first `count` as clips and returns the path of their manifest."""
    manifest = out / MANIFEST_NAMES[0]
    claim(out, "clips", {"count": count, **settings}, [manifest.name, *_FILES])
    with exclusive(out), ThreadPoolExecutor(min(joblib.cpu_count(), 4)) as pool:
        saved = pool.map(functools.partial(_save, out), itertools.islice(some, count))
        rows = list(tqdm(saved, "simulate", count, unit="clip", mininterval=2))
        if not manifest.exists():  # It may have been edited since.
            write_text(manifest, "".join(json.dumps(row) + "\n" for row in rows))
    return manifest


def simulate(out: Path, count: int, seed: int, stream: Stream = Stream.CLIPS, gestures: bool = False) -> Path:
    some = (pointed_episode(stream, seed, index) for index in range(count)) if gestures else episodes(stream, seed)
    return save_episodes(out, some, count, {"seed": seed, "stream": stream.name, "gestures": gestures})
