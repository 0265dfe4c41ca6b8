"""The Reader as pure functions of a plain dictionary of parameters."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from dreamtraj_jax.data.poses import TOKENS
from dreamtraj_jax.geometry.tokens import AT_REST
from dreamtraj_jax.reader import flow
from dreamtraj_jax.reader.model import Reader, Rng

Parameters = dict[str, Any]  # By dotted name, such as blocks.0.widen.kernel.


@dataclasses.dataclass(frozen=True)
class Network:
    context_channels: int
    text_channels: int
    width: int
    depth: int
    heads: int

    def _module(self, rng: Rng) -> Reader:
        return Reader(**dataclasses.asdict(self), rng=rng)

    @functools.cached_property
    def _structure(self) -> tuple[Any, Any]:
        return nnx.split(self._module(None))

    def initialise(self, rng: Rng) -> Parameters:
        """Fresh parameters on the host; with no `rng`, zeros of the right shapes."""
        flat = nnx.to_flat_state(nnx.state(self._module(rng)))
        return {".".join(map(str, path)): variable[...] for path, variable in flat}

    def velocity(self, parameters: Parameters, context: Array, text: Array) -> flow.Velocity:
        """The flow for a batch of contexts (B, T, C) and instructions (B, E)."""
        graph, layout = self._structure
        reader = nnx.merge(
            graph, nnx.map_state(lambda path, v: v.replace(parameters[".".join(map(str, path))]), layout)
        )
        sources = reader.attend_to(context)
        return lambda tokens, time: reader(tokens, time, sources, text)

    @functools.partial(jax.jit, static_argnames=("self", "seed", "steps", "samples"))
    def sample(
        self, parameters: Parameters, context: Array, text: Array, names: Array, *, seed: int, steps: int, samples: int
    ) -> Array:
        """The mean of `samples` draws of normalised tokens, (B, T, 9).

        `names` (B,) are integers that choose each clip's noise, so that its draws do not depend on the batch.
        """
        velocity, key = self.velocity(parameters, context, text), jax.random.key(seed)
        shape = (samples, TOKENS, len(AT_REST))
        noise = jax.vmap(lambda name: jax.random.normal(jax.random.fold_in(key, name), shape), out_axes=1)(names)
        return jnp.mean(jax.lax.map(lambda start: flow.euler(velocity, start, steps), noise), 0)
