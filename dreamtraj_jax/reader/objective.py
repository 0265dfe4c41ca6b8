"""What one Reader of a run learns and predicts, as functions of rows of the training table."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from ml_collections import ConfigDict

from dreamtraj_jax.data.poses import AT_REST, TOKENS
from dreamtraj_jax.reader import flow
from dreamtraj_jax.reader.network import Network, Parameters
from dreamtraj_jax.reader.normaliser import to_raw


class Constants(NamedTuple):
    sees_image: Any  # 1, or 0 for the baseline that has only the instruction.
    token_scale: Any  # (9,)


def training_dtype(config: ConfigDict) -> str:
    automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return automatic if config.train.dtype == "auto" else str(config.train.dtype)


@dataclasses.dataclass(frozen=True)
class Objective:
    network: Network
    config: ConfigDict

    @property
    def row(self) -> np.dtype:
        """A clip as one fold sees it. Its `name` chooses its noise in sampling."""
        return np.dtype(
            [
                ("context", "f", (TOKENS, self.network.context_channels)),
                ("text", "f", (self.network.text_channels,)),
                ("tokens", "f", (TOKENS, len(AT_REST))),
                ("name", np.uint32),
            ]
        )

    def loss(
        self, parameters: Parameters, constants: Constants, rows: dict[str, Array], keys: Array
    ) -> dict[str, Array]:
        """Each term, and their weighted sum, for each row. `keys` draw each row's noise and flow time."""
        dtype, target = training_dtype(self.config), rows["tokens"]
        # One draw serves both, since each costs a second of compiling.
        normal = jax.vmap(lambda key: jax.random.normal(key, target.shape[1:]))(keys)
        time = jax.scipy.special.ndtr(normal[:, 0, 0])  # The first token is pinned, so its noise is free.
        context, text = (rows["context"] * constants.sees_image).astype(dtype), rows["text"].astype(dtype)
        velocity = self.network.velocity(parameters, context, text)
        terms = flow.loss_terms(velocity, target, normal, time, functools.partial(to_raw, scale=constants.token_scale))
        extras = jnp.stack([self.config.loss[name] * terms[name] for name in flow.LOSS_TERMS[1:]])
        return terms | {"loss": terms["flow"] + extras.sum(0)}

    def predict(self, parameters: Parameters, constants: Constants, table: dict[str, Array], rows: Array) -> Array:
        """Pose tokens (B, T, 9)."""
        context, text, names = (table[name][rows] for name in ("context", "text", "name"))
        drawn = self.network.sample(parameters, context * constants.sees_image, text, names, **self.config.sample)
        return to_raw(drawn, constants.token_scale)
