"""The pure part of training: optimiser steps for many members at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from dreamtraj_jax.learning.layout import BY_CLIP, BY_MEMBER, DATA, SHARED, Layout

# Of one member's parameters and constants, B rows of the table and a key for each: terms (B,), among them "loss".
Loss = Callable[[Any, Any, Any, Array], dict[str, Array]]


class State(NamedTuple):
    parameters: Any
    optimizer: Any


class Batches(NamedTuple):
    """The data of S steps."""

    table: Any  # Arrays with a leading axis of rows.
    rows: Any  # (M, B, S)


def _stacked(tree: Any, count: int) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((count, *x.shape), x.dtype), tree)


class Trainer:
    """Takes S steps at a time. `parameters` and `constants` are one member's; of all arguments only shapes matter."""

    def __init__(
        self,
        loss: Loss,
        optimizer: optax.GradientTransformation,
        layout: Layout,
        parameters: Any,
        constants: Any,
        batches: Batches,
    ) -> None:
        self._loss, self._optimizer, self.layout = loss, optimizer, layout
        _, self._batch, self.steps_at_a_time = batches.rows.shape
        self.shapes = _stacked(State(parameters, jax.eval_shape(optimizer.init, parameters)), layout.members)
        arguments = [
            (self.shapes, BY_MEMBER),
            (_stacked((constants, np.zeros(2, np.uint32)), layout.members), BY_MEMBER),
            (batches.table, SHARED),
            (batches.rows, BY_CLIP),
            (np.int32(0), SHARED),
        ]
        self._run = layout.compile(self._steps, arguments, BY_MEMBER, donate_argnums=0)
        self._begin = layout.compile(optimizer.init, [(self.shapes.parameters, BY_MEMBER)], BY_MEMBER)

    def begin(self, parameters: Any) -> State:
        """The first state, from host parameters (M, ...)."""
        parameters = self.layout.put(parameters, BY_MEMBER)
        return State(parameters, self._begin(parameters))

    def run(self, state: State, members: Any, batches: Batches, step: int) -> tuple[State, dict[str, Array]]:
        """The state S steps after `step`, and each step's terms (M, S). `members` are constants and raw keys (M, 2)."""
        return self._run(state, members, *batches, self.layout.put(np.array(step, np.int32), SHARED))

    def _steps(self, state: State, member: Any, table: Any, rows: Array, first: Array) -> Any:
        constants, key = member
        step = functools.partial(self._step, constants, key, table)
        return jax.lax.scan(step, state, (rows.T, first + jnp.arange(rows.shape[1])))

    def _step(self, constants: Any, key: Array, table: Any, state: State, turn: tuple[Array, Array]) -> Any:
        rows, number = turn
        # A clip's draws depend on the step and on its place in the whole batch, never on which device has it.
        places = jax.lax.axis_index(DATA) * len(rows) + jnp.arange(len(rows))
        keys = jax.vmap(jax.random.fold_in, (None, 0))(
            jax.random.fold_in(jax.random.wrap_key_data(key), number), places
        )
        weights = (places < self._batch) / self._batch

        def mean_loss(parameters: Any) -> tuple[Array, dict[str, Array]]:
            terms = self._loss(parameters, constants, jax.tree.map(lambda x: x[rows], table), keys)
            means = {name: (term * weights).sum() for name, term in terms.items()}
            return means["loss"], means

        gradient, terms = jax.grad(mean_loss, has_aux=True)(state.parameters)
        if jax.lax.axis_size(DATA) > 1:
            flat, unravel = ravel_pytree((gradient, terms))  # One message, where there would be one for each array.
            gradient, terms = unravel(jax.lax.psum(flat, DATA))
        updates, optimizer = self._optimizer.update(gradient, state.optimizer, state.parameters)
        return State(optax.apply_updates(state.parameters, updates), optimizer), terms
