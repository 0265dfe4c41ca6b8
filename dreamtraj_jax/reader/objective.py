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
from dreamtraj_jax.learning.parameters import Parameters
from dreamtraj_jax.reader import flow
from dreamtraj_jax.reader.network import Network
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
        normal = jax.vmap(lambda key: jax.random.normal(key, (self.network.members, *target.shape[1:])), out_axes=1)(
            keys
        )
        times = jax.scipy.special.ndtr(normal[..., 0, 0])  # The first token is pinned, so its noise is free.
        context, text = (rows["context"] * constants.sees_image).astype(dtype), rows["text"].astype(dtype)
        raw, each = functools.partial(to_raw, scale=constants.token_scale), []
        for member, (noise, time) in enumerate(zip(normal, times, strict=True)):
            velocity = self.network.member_velocity(parameters, member, context, text)
            each.append(flow.loss_terms(velocity, target, noise, time, raw, self.config.loss.huber))
        terms = {name: jnp.stack([own[name] for own in each]).mean(0) for name in flow.LOSS_TERMS}
        extras = jnp.stack([self.config.loss[name] * terms[name] for name in flow.LOSS_TERMS[1:]])
        return terms | {"loss": terms["flow"] + extras.sum(0)}

    def predict(self, parameters: Parameters, constants: Constants, table: dict[str, Array], rows: Array) -> Array:
        """Samples of pose tokens (B, K, T, 9)."""
        context, text, names = (table[name][rows] for name in ("context", "text", "name"))
        settings = {key: self.config.sample[key] for key in ("seed", "steps", "samples")}
        drawn = self.network.draw(parameters, context * constants.sees_image, text, names, **settings)
        return to_raw(drawn, constants.token_scale)
