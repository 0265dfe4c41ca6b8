"""The expert's demonstrations, for DiVA. As in the paper, none has identical blocks."""

from __future__ import annotations

import functools
import itertools
from pathlib import Path

import numpy as np

from dreamtraj_jax.data.files import claim, lock
from dreamtraj_jax.data.images import fractions
from dreamtraj_jax.data.poses import save_array
from dreamtraj_jax.data.videos import resized
from dreamtraj_jax.data.workers import in_parallel
from dreamtraj_jax.policy import demonstrations
from dreamtraj_jax.policy.interface import Observation
from dreamtraj_jax.tabletop.episodes import Episode, Stream
from dreamtraj_jax.tabletop.trials import Attempt, expert, trial

# Some steps are pushed off course, so that the demonstrations also show how to come back.
_PUSHED = 0.3
_PUSH = np.array([0.012, 0.012, 0.006, 0.03, 0.03, 0.12, 0])


def _perform(episode: Episode, size: int, rng: np.random.Generator) -> list[tuple[Observation, np.ndarray]]:
    """What the expert saw and meant to do at each step; nothing, if the pushes of `rng` made it fail."""
    policy, steps = expert(episode), list[tuple[Observation, np.ndarray]]()

    def pushed(now: Observation) -> np.ndarray:
        actions = policy(now)
        steps.extend((now, action) for action in actions)
        return actions + _PUSH * rng.standard_normal(len(_PUSH)) if rng.random() < _PUSHED else actions

    placed = Attempt(episode).run(pushed, size).placed
    return steps if placed and len(steps) <= demonstrations.STEPS else []


def _demonstration(size: int, seed: int, index: int) -> tuple[object, ...]:
    rng = np.random.default_rng((seed, index))
    for retry in itertools.count():
        episode = trial(Stream.BACKBONE, "regular", seed + (retry << 32), index)
        if steps := _perform(episode, size, rng):
            break
    assert episode.gesture is not None
    seen, actions = zip(*steps, *[(steps[-1][0], 0 * _PUSH)] * (demonstrations.STEPS - len(steps)), strict=True)
    images, _, poses, grips = zip(*seen, strict=True)
    points, plan = fractions(episode.gesture, [episode.scene.camera.size]), resized(episode.film().rgb, (size, size))
    return episode.task.instruction, points, plan, len(steps), images, poses, grips, actions


def _write(size: int, seed: int, shard: tuple[Path, range]) -> None:
    save_array(shard[0], np.array([_demonstration(size, seed, i) for i in shard[1]], demonstrations.record(size)))


def demonstrate(out: Path, count: int, size: int, seed: int) -> None:
    """Writes whichever shards an earlier run did not. A plan shows the blocks alone, as the backbone's videos do."""
    shards = demonstrations.shards(out, count)
    claim(out, demonstrations.KIND, {"count": count, "size": size, "seed": seed}, [path.name for path in shards])
    with lock(out / ".lock"):  # The other processes of a run, and other runs, wait here.
        missing = [shard for shard in shards.items() if not shard[0].exists()]
        list(in_parallel(functools.partial(_write, size, seed), missing, "demonstrate", "shard"))
