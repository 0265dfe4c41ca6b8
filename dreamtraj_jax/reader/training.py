"""Training many Readers at once, as one compiled program.

Parameters have two leading axes: V variants (with the image's features, and optionally without) and F folds. The data
stay on the devices, steps run under `scan`, and each batch is split over all devices.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from dreamtraj_jax.reader import flow
from dreamtraj_jax.reader.network import Network, Parameters
from dreamtraj_jax.reader.normaliser import Features, Normaliser, fit_normaliser


class Folds(NamedTuple):
    """Every clip as each fold sees it; all fields have the leading axis F."""

    normaliser: Normaliser
    context: Array  # (F, N, T, C)
    text: Array  # (F, N, E)
    tokens: Array  # Normalised, (F, N, T, 9).
    rows: Array  # The training clips first, (F, N).
    size: Array  # How many those are, (F,).


class State(NamedTuple):
    parameters: Parameters
    optimizer: Any


@functools.partial(jax.jit, static_argnames=("components", "whiten"))
def prepare_folds(features: Features, tokens: Array, trains: Array, components: int, whiten: float) -> Folds:
    """Fits PCA and normalisation inside each fold, whose training clips are a row of `trains` (F, N)."""

    def prepare(trains: Array) -> Folds:
        normaliser = fit_normaliser(features, tokens, trains, components, whiten)
        rows = jnp.argsort(~trains)
        return Folds(normaliser, *normaliser.inputs(features), normaliser.normalise(tokens), rows, trains.sum())

    return jax.lax.map(prepare, trains)


def _optimizer(settings: ConfigDict) -> optax.GradientTransformation:
    warm_up = settings.steps // 20
    rate = optax.warmup_cosine_decay_schedule(settings.rate / 25, settings.rate, warm_up, settings.steps)
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, weight_decay=settings.weight_decay))


class Trainer:
    """The pure parts of training: the first state, and the steps that follow."""

    def __init__(self, network: Network, config: ConfigDict, sees_image: tuple[bool, ...]) -> None:
        self._network, self._config, self._optimizer = network, config, _optimizer(config.train)
        self.sees_image = sees_image
        mesh = jax.make_mesh((jax.device_count(),), ("data",), axis_types=(AxisType.Auto,))
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self._split = NamedSharding(mesh, PartitionSpec("data"))
        self.initial_state = jax.jit(self._initial_state, static_argnums=0, out_shardings=self.replicated)
        self.run = jax.jit(self._run, donate_argnums=0, in_shardings=self.replicated, out_shardings=self.replicated)

    def _keys(self, purpose: int, folds: int) -> Array:
        """A key for each fold. Variants share them, so that they differ in nothing but what they see."""
        return jax.random.split(jax.random.fold_in(jax.random.key(self._config.train.seed), purpose), folds)

    def _initial_state(self, folds: int) -> State:
        def one(key: Array) -> State:
            parameters = self._network.initialise(key)
            return State(parameters, self._optimizer.init(parameters))

        return jax.tree.map(lambda x: jnp.stack([x] * len(self.sees_image)), jax.vmap(one)(self._keys(0, folds)))

    def _loss(self, parameters: Parameters, fold: Folds, sees_image: Array, key: Array) -> Array:
        batch = self._config.train.batch
        row_key, noise_key, time_key = jax.random.split(key, 3)
        rows = fold.rows[jax.random.randint(row_key, (batch,), 0, fold.size)]
        noise = jax.random.normal(noise_key, (batch, *fold.tokens.shape[1:]))
        context, text, target, noise, time = jax.lax.with_sharding_constraint(
            (fold.context[rows], fold.text[rows], fold.tokens[rows], noise, jax.random.uniform(time_key, (batch,))),
            self._split,
        )
        velocity = self._network.velocity(parameters, context * sees_image, text)
        terms = flow.loss_terms(velocity, target, noise, time, fold.normaliser.to_raw)
        return terms["flow"] + sum(self._config.loss[name] * terms[name] for name in flow.LOSS_TERMS[1:])

    def _step(self, state: State, fold: Folds, sees_image: Array, key: Array, step: Array) -> tuple[State, Array]:
        loss, gradient = jax.value_and_grad(self._loss)(
            state.parameters, fold, sees_image, jax.random.fold_in(key, step)
        )
        updates, optimizer = self._optimizer.update(gradient, state.optimizer, state.parameters)
        return State(optax.apply_updates(state.parameters, updates), optimizer), loss

    def _run(self, state: State, folds: Folds, steps: Array) -> tuple[State, Array]:
        """Takes the numbered `steps` (S,) and gives their losses (S, V, F). Only its number decides a step's draws."""
        every = jax.vmap(jax.vmap(self._step, (0, 0, None, 0, None)), (0, None, 0, None, None))
        keys, sees_image = self._keys(1, len(folds.size)), jnp.array(self.sees_image, jnp.float32)
        return jax.lax.scan(lambda state, step: every(state, folds, sees_image, keys, step), state, steps)
