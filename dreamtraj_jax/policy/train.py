"""Behaviour cloning of DiVA, on the Reader's loop, checkpoints and mesh."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from dreamtraj_jax.data.errors import about, reading
from dreamtraj_jax.data.hub import weights_file
from dreamtraj_jax.data.model_files import check_tensors, read_tensors
from dreamtraj_jax.learning.checkpoints import Checkpoints
from dreamtraj_jax.learning.layout import BY_CLIP, SHARED, Layout
from dreamtraj_jax.learning.loop import CHECKPOINTS, CURVES, Plan, holding, run_training, steps_at_a_time
from dreamtraj_jax.learning.optimizers import make_optimizer
from dreamtraj_jax.learning.parameters import Parameters
from dreamtraj_jax.learning.processes import on_first, together
from dreamtraj_jax.learning.steps import Batches, Trainer
from dreamtraj_jax.learning.table import in_epochs, read_ahead
from dreamtraj_jax.policy import diva, inputs
from dreamtraj_jax.policy.demonstrations import Demonstrations
from dreamtraj_jax.policy.encoders import resnet_parameters
from dreamtraj_jax.policy.interface import pose_after
from dreamtraj_jax.policy.saved import FILES, Learnt

_TURN_BYTES = 2**25


class _Examples:
    """The rows of each step. They depend on the step and the seed alone, so a resumed run draws the same."""

    def __init__(self, demonstrations: Demonstrations, config: ConfigDict, vocabulary: Sequence[str]) -> None:
        self._demonstrations, self._config, self._vocabulary = demonstrations, config, vocabulary

    def row(self, index: int, place: int) -> dict[str, np.ndarray]:
        shown, shape, settings = self._demonstrations[index], self._config.model, self._config.train
        rng = np.random.default_rng((settings.seed, place))
        times = ((np.arange(settings.observations) + rng.random()) * shown["length"] / settings.observations).astype(
            int
        )
        ahead = np.minimum(times[:, None] + np.arange(shape.chunk), shown["length"] - 1)
        aims = pose_after(shown["poses"], shown["actions"])[ahead]
        # A policy that always knows how the gripper is turned copies that, and never learns to see it in the object.
        turned = rng.random(len(times)) >= settings.turn_dropout
        row = {
            "first": shown["images"][0],
            "images": shown["images"][times],
            "states": inputs.state_of(shown["poses"][times], shown["grips"][times], turned),
            "actions": inputs.chunk_of(shown["poses"][times], aims, shown["actions"][ahead, 6]),
        }
        if shape.goal == diva.PLAN:
            frames = inputs.goal_frames(len(shown["plan"]), shape.goal_frames, rng if settings.temporal_noise else None)
            return row | {"plan": shown["plan"][frames]}
        return row | {"words": inputs.word_numbers(shown["instruction"], self._vocabulary), "points": shown["points"]}

    def batches(self, count: int, step: int) -> Batches:
        batch, seed = self._config.train.batch, self._config.train.seed
        drawn = in_epochs(np.arange(len(self._demonstrations)), step * batch, (step + count) * batch, seed)
        rows = [self.row(index, place) for place, index in enumerate(drawn, step * batch)]
        table = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
        return Batches(table, np.arange(len(rows), dtype=np.int32).reshape(1, count, batch).mT)


def _loss(shape: diva.Shape, parameters: Parameters, _: Any, rows: dict[str, Array], _keys: Array) -> dict[str, Array]:
    model = diva.with_parameters(shape, parameters)
    error = jnp.abs(model(model.goal(rows), rows["first"], rows["images"], rows["states"]) - rows["actions"])
    return {"loss": error.mean((1, 2, 3)), "next_move": error[:, :, 0, :3].mean((1, 2))}


def _pretrained(name: str, shape: diva.Shape) -> Parameters:
    with about("config pretrained"):
        path = weights_file(name)
        with reading(path, "a ResNet-18 named as in torchvision"):
            found = {f"vision.{k}": x for k, x in resnet_parameters(read_tensors(path), shape.channels).items()}
        check_tensors(path, found, {k: x.shape for k, x in diva.blank(shape).items() if k.startswith("vision.")})
    return found


def train_policy(demonstrations: Demonstrations, config: ConfigDict, out: Path) -> Learnt:
    """Trains in `out`, carrying on where it stopped, and saves the policy there."""
    vocabulary = inputs.vocabulary_of(demonstrations[index]["instruction"] for index in range(len(demonstrations)))
    shape, settings = diva.Shape(**config.model, vocabulary=len(vocabulary)), config.train
    vision = together(lambda: _pretrained(config.pretrained, shape)) if config.pretrained else {}
    examples, layout = _Examples(demonstrations, config, vocabulary), Layout(1, settings.batch)

    def first_parameters() -> Parameters:
        return {name: np.asarray(x)[None] for name, x in (diva.initialise(shape, settings.seed) | vision).items()}

    def feed(turns: range) -> Iterator[Batches]:
        for table, rows in read_ahead(turns, functools.partial(examples.batches, turns.step)):
            yield Batches(layout.put(table, SHARED), layout.put(rows, BY_CLIP))

    stamp = {**config.to_dict(), "machine": None, "execute": None}
    with holding(out, "policy", stamp, FILES), contextlib.closing(Checkpoints(out / CHECKPOINTS)) as checkpoints:
        step_bytes = settings.batch * sum(x.nbytes for x in examples.row(0, 0).values())
        like = examples.batches(steps_at_a_time(min(_TURN_BYTES / step_bytes, 20), settings.steps, checkpoints.step), 0)
        trainer = Trainer(
            functools.partial(_loss, shape), make_optimizer(settings), layout, diva.blank(shape), (), like
        )
        plan = Plan(settings.steps, ["policy"], first_parameters, (), np.zeros((1, 2), np.uint32), feed)
        trained = run_training(trainer, plan, checkpoints, config.machine.checkpoint_every_s, out / CURVES)
        learnt = Learnt(config.to_dict(), vocabulary, jax.tree.map(lambda x: x[0], trained.parameters))
        on_first(lambda: learnt.save(out))
    return learnt
