"""The Reader as pure functions of a plain dictionary of parameters."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from dreamtraj_jax.data.poses import AT_REST, TOKENS
from dreamtraj_jax.learning.parameters import Parameters, filled, flattened
from dreamtraj_jax.reader import flow
from dreamtraj_jax.reader.model import Reader, Rng

_CPU_ROWS, _ACCELERATOR_ROWS = 64, 4096  # Samples drawn at once. More would spill a CPU's cache.


@dataclasses.dataclass(frozen=True)
class Network:
    """Each of its `members` is a Reader that learns alone. They predict by the mean of their velocities."""

    context_channels: int
    text_channels: int
    width: int
    depth: int
    heads: int
    start_channels: int = 0
    members: int = 1

    def _module(self, rng: Rng) -> Reader:
        return Reader(**{name: x for name, x in dataclasses.asdict(self).items() if name != "members"}, rng=rng)

    @functools.cached_property
    def _structure(self) -> tuple[Any, Any]:
        return nnx.split(self._module(None))

    def initialise(self, rng: Rng) -> Parameters:
        """Fresh parameters on the host; with no `rng`, zeros of the right shapes."""
        members = [flattened(self._module(rng), f"members.{member}.") for member in range(self.members)]
        return {name: x for own in members for name, x in own.items()}

    def member_velocity(self, parameters: Parameters, member: int, context: Array, text: Array) -> flow.Velocity:
        """One member's flow for a batch of contexts (B, T, C) and instructions (B, E)."""
        reader = filled(self._structure, parameters, f"members.{member}.")
        sources, given = reader.attend_to(context), reader.given(context, text)
        return lambda tokens, time: reader(tokens, time, sources, given)

    def velocity(self, parameters: Parameters, context: Array, text: Array) -> flow.Velocity:
        flows = [self.member_velocity(parameters, member, context, text) for member in range(self.members)]
        return lambda tokens, time: jnp.stack([own(tokens, time) for own in flows]).mean(0)

    def draw(
        self, parameters: Parameters, context: Array, text: Array, names: Array, *, seed: Any, steps: int, samples: int
    ) -> Array:
        """`samples` draws of normalised tokens, (B, K, T, 9).

        `names` (B,) are integers that choose each clip's noise, so that its draws do not depend on the batch.
        """
        key, shape = jax.random.key(seed), (samples, TOKENS, len(AT_REST))

        def some(clips: tuple[Array, Array, Array]) -> Array:
            velocity = self.velocity(parameters, *clips[:2])
            noise = jax.vmap(lambda name: jax.random.normal(jax.random.fold_in(key, name), shape), out_axes=1)(clips[2])
            return jax.vmap(lambda start: flow.euler(velocity, start, steps), out_axes=1)(noise)

        count, most = len(names), _CPU_ROWS if jax.default_backend() == "cpu" else _ACCELERATOR_ROWS
        turns = min(math.ceil(count * samples / most), count)
        rows = np.resize(np.arange(count), (turns, math.ceil(count / turns)))  # Repeats fill the last turn.
        return jax.lax.map(some, (context[rows], text[rows], names[rows])).reshape(-1, *shape)[:count]
