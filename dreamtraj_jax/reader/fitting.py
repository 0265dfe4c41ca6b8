"""From records to trained Readers: what `crossval` and `train` have in common.

The members of a run are V variants (with the image's features, and perhaps without) times F folds. A fold's variants
share their first parameters and every random draw, so that they differ in nothing but what they see.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from dreamtraj_jax.data.dataset import Records
from dreamtraj_jax.data.model_files import read_tensors, write_tensors
from dreamtraj_jax.data.poses import AT_REST, TOKENS
from dreamtraj_jax.data.taps import steady_channels
from dreamtraj_jax.geometry.tokens import encode
from dreamtraj_jax.learning.checkpoints import Checkpoints
from dreamtraj_jax.learning.compiler import on_host, quick_jit
from dreamtraj_jax.learning.layout import BY_CLIP, BY_MEMBER, SHARED, Layout
from dreamtraj_jax.learning.loop import CHECKPOINTS, CURVES, Plan, Trained, run_training, steps_at_a_time
from dreamtraj_jax.learning.optimizers import make_optimizer
from dreamtraj_jax.learning.parameters import Parameters
from dreamtraj_jax.learning.processes import on_first, together
from dreamtraj_jax.learning.steps import Trainer
from dreamtraj_jax.learning.table import Table, in_epochs
from dreamtraj_jax.reader.network import Network
from dreamtraj_jax.reader.normaliser import Normaliser, fit_normalisers, normalise
from dreamtraj_jax.reader.objective import Constants, Objective
from dreamtraj_jax.reader.readouts import Readouts

_SAMPLING_BATCH = 256
_STREAMED_BYTES = 2**25  # Of rows, for one turn of the loop.


@dataclasses.dataclass(frozen=True)
class Fit:
    network: Network
    normalisers: Normaliser  # (F, ...)
    trained: Trained
    held_out_draws: np.ndarray  # Samples of tokens (V, N, K, T, 9), from the fold that did not train on the clip.


@quick_jit
def _inputs(normalisers: Normaliser, features: Any) -> Any:
    return jax.lax.map(lambda normaliser: normaliser.inputs(features), normalisers)


class Fitting:
    """Trains on each fold, a row of `trains` (F, N). `variants` says, by name, whether each sees the image."""

    def __init__(self, records: Records, trains: np.ndarray, variants: Mapping[str, bool], config: ConfigDict) -> None:
        self._records, self._trains, self._variants, self._config = records, trains, variants, config
        self._readouts = Readouts(records)
        motion, _, text = self._readouts.example
        start = sum(steady_channels(records.settings["export"]).values())
        self._network = Network(
            motion.shape[-1] + config.features.components, len(text), **config.reader, start_channels=start
        )
        self._objective, self._blank = Objective(self._network, config), self._network.initialise(None)
        self._layout = Layout(len(variants) * len(trains), config.train.batch)
        self._fold_of = np.arange(self._layout.members) % len(trains)
        # Row f N + n of the table is clip n as fold f sees it.
        self._table_rows = np.arange(trains.size).reshape(trains.shape)

    def _normalisers(self, tokens: np.ndarray, path: Path) -> Normaliser:
        """Fitted once and stored, so that every process, and a resumed run, has the same PCA."""

        def fit() -> None:
            if not path.exists():
                fitted = fit_normalisers(self._readouts, tokens, self._trains, **self._config.features)
                write_tensors(path, fitted._asdict())

        on_first(fit)
        return Normaliser(**together(lambda: read_tensors(path)))

    def _fill(self, table: Table, normalisers: Normaliser, tokens: np.ndarray) -> None:
        names = np.array([zlib.crc32(name.encode()) for name in self._records["id"]], np.uint32)
        on_device = jax.device_put(normalisers)
        for rows, features in self._readouts:
            context, text = jax.device_get(_inputs(on_device, features))
            rows = rows[rows >= 0]
            for fold, scale in enumerate(normalisers.token_scale):
                seen = {"context": context[fold, : len(rows)], "text": text[fold, : len(rows)]}
                labels = {"tokens": normalise(tokens[rows], scale), "name": names[rows]}
                table.write(self._table_rows[fold, rows], seen | labels)

    def _trainer(self, table: Table, done: int) -> Trainer:
        """A turn of the loop is long enough to hide its overhead, and short enough to answer SIGTERM in seconds."""
        settings, folds = self._config.train, len(self._trains)
        flops = 6 * TOKENS * sum(x.size for x in self._blank.values()) * settings.batch * self._layout.members
        most = min(50, 1.5e12 / flops) if jax.default_backend() == "cpu" else 100
        if not table.resident:
            most = min(most, _STREAMED_BYTES / (folds * settings.batch * self._objective.row.itemsize))
        batches = table.shapes(folds, settings.batch, steps_at_a_time(most, settings.steps, done))
        constants = Constants(np.float32(1), np.ones(len(AT_REST), "f"))
        return Trainer(self._objective.loss, make_optimizer(settings), self._layout, self._blank, constants, batches)

    def _first_parameters(self) -> Parameters:
        seeds = np.random.SeedSequence(self._config.train.seed).spawn(len(self._trains))
        with ThreadPoolExecutor() as pool:
            folds = list(pool.map(self._network.initialise, map(np.random.default_rng, seeds)))
        return {name: np.stack([folds[fold][name] for fold in self._fold_of]) for name in self._blank}

    def _plan(self, table: Table, constants: Constants) -> Plan:
        batch, seed = self._config.train.batch, self._config.train.seed
        rows = [own[trains] for own, trains in zip(self._table_rows, self._trains, strict=True)]

        def rows_at(count: int, step: int) -> np.ndarray:
            drawn = [in_epochs(own, step * batch, (step + count) * batch, seed, fold) for fold, own in enumerate(rows)]
            return np.reshape(drawn, (len(rows), count, batch)).mT

        return Plan(
            steps=self._config.train.steps,
            names=np.repeat(list(self._variants), len(rows)).tolist(),
            parameters=self._first_parameters,
            constants=constants,
            keys=np.array([(seed, fold) for fold in self._fold_of], np.uint32),
            batches=lambda turns: table.feed(turns, functools.partial(rows_at, turns.step)),
        )

    def _sampler(self, table: Table, parameters: Any, constants: Constants) -> Any:
        """Starts compiling a function from trained parameters to the held-out clips' tokens."""
        layout, (folds, count) = self._layout, self._trains.shape
        held_out = [own[~trains] for own, trains in zip(self._table_rows, self._trains, strict=True)]
        tokens = np.full(
            (len(self._variants), count, self._config.sample.samples, TOKENS, len(AT_REST)), np.nan, np.float32
        )
        most = max(map(len, held_out))
        turns = -(-most // _SAMPLING_BATCH)
        rows = np.stack([np.resize(own, (turns, -(-most // turns))) for own in held_out], 1)  # Repeats fill the gaps.
        shapes = table.shapes(*rows.shape[1:])
        arguments = [(parameters, BY_MEMBER), (constants, BY_MEMBER), (shapes.table, SHARED), (shapes.rows, BY_CLIP)]
        predict = layout.compile(self._objective.predict, arguments, BY_CLIP)

        def sample(trained: Parameters) -> np.ndarray:
            members = layout.put((trained, constants), BY_MEMBER)
            for own, batches in zip(rows, table.feed(range(turns), rows.__getitem__), strict=True):
                drawn = layout.get(predict(*members, *batches))[:, : own.shape[1]]
                tokens[:, own % count] = drawn.reshape(-1, folds, *drawn.shape[1:])
            return tokens

        return sample

    def run(self, out: Path, predict: bool = True) -> Fit:
        """With `predict`, each fold's Readers also predict the clips that it left out."""
        records, config = self._records, self._config
        table = Table(self._trains.size, self._objective.row, self._layout, config.machine.memory_gb)
        with table, contextlib.closing(Checkpoints(out / CHECKPOINTS)) as checkpoints:
            trainer = self._trainer(table, checkpoints.step)
            axes = records["symmetry_axis"] if config.loss.symmetry else None
            with on_host():
                tokens = np.asarray(encode(records["poses"], records["intrinsics"], records["size"], axes))
            normalisers = self._normalisers(tokens, checkpoints.folder / "normalisers.safetensors")
            together(lambda: self._fill(table, normalisers, tokens))
            sees_image = np.repeat(list(self._variants.values()), len(self._trains)).astype("f")
            constants = Constants(sees_image, normalisers.token_scale[self._fold_of])
            sample = self._sampler(table, trainer.shapes.parameters, constants) if predict else lambda _: np.empty(0)
            every_s = config.machine.checkpoint_every_s
            trained = run_training(trainer, self._plan(table, constants), checkpoints, every_s, out / CURVES)
            return Fit(self._network, normalisers, trained, sample(trained.parameters))
