"""The network. Axes: B clips, T = 13 frames, C context channels, E instruction channels, D width."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from dreamtraj_jax.data.poses import TOKENS
from dreamtraj_jax.geometry.tokens import AT_REST

KeysAndValues = tuple[Array, Array]


def _modulate(x: Array, shift: Array, scale: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5) * (1 + scale) + shift


def _zero_linear(inputs: int, outputs: int, rngs: nnx.Rngs) -> nnx.Linear:
    return nnx.Linear(inputs, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)


class Attention(nnx.Module):
    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.q = nnx.Linear(width, width, rngs=rngs)
        self.kv = nnx.Linear(width, 2 * width, rngs=rngs)
        self.out = nnx.Linear(width, width, rngs=rngs)

    def _by_head(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-1], self.heads, -1)

    def keys_and_values(self, source: Array) -> KeysAndValues:
        keys, values = jnp.split(self.kv(source), 2, -1)
        return self._by_head(keys), self._by_head(values)

    def __call__(self, x: Array, source: KeysAndValues) -> Array:
        queries, (keys, values) = self._by_head(self.q(x)), source
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", queries, keys) * queries.shape[-1] ** -0.5)
        return self.out(jnp.einsum("bhqk,bkhd->bqhd", weights, values).reshape(x.shape))


class Block(nnx.Module):
    """Self-attention, cross-attention and an MLP, each with its own adaLN shift, scale and gate."""

    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.modulation = _zero_linear(width, 9 * width, rngs)
        self.self_attention = Attention(width, heads, rngs)
        self.cross_attention = Attention(width, heads, rngs)
        self.widen = nnx.Linear(width, 4 * width, rngs=rngs)
        self.narrow = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x: Array, context: KeysAndValues, condition: Array) -> Array:
        m = jnp.split(self.modulation(condition)[:, None], 9, -1)
        normed = _modulate(x, m[0], m[1])
        x += m[2] * self.self_attention(normed, self.self_attention.keys_and_values(normed))
        x += m[5] * self.cross_attention(_modulate(x, m[3], m[4]), context)
        return x + m[8] * self.narrow(nnx.gelu(self.widen(_modulate(x, m[6], m[7]))))


class Reader(nnx.Module):
    """Predicts the flow of all pose tokens at once."""

    def __init__(
        self, context_channels: int, text_channels: int, *, width: int, depth: int, heads: int, rngs: nnx.Rngs
    ) -> None:
        self.token_in = nnx.Linear(len(AT_REST), width, rngs=rngs)
        self.context_in = nnx.Linear(context_channels, width, rngs=rngs)
        self.text_in = nnx.Linear(text_channels, width, rngs=rngs)
        self.time_in = nnx.Linear(width, width, rngs=rngs)
        self.time_out = nnx.Linear(width, width, rngs=rngs)
        self.token_position = nnx.Param(0.5 * jax.random.normal(rngs.params(), (TOKENS, width)))
        self.context_position = nnx.Param(0.5 * jax.random.normal(rngs.params(), (TOKENS, width)))
        self.blocks = nnx.List([Block(width, heads, rngs) for _ in range(depth)])
        self.modulation = _zero_linear(width, 2 * width, rngs)
        self.token_out = _zero_linear(width, len(AT_REST), rngs)

    def attend_to(self, context: Array) -> list[KeysAndValues]:
        """Each block's keys and values for a context (B, T, C). They serve every step of sampling."""
        embedded = self.context_in(context) + self.context_position[...]
        return [block.cross_attention.keys_and_values(embedded) for block in self.blocks]

    def __call__(self, tokens: Array, time: Array, context: list[KeysAndValues], text: Array) -> Array:
        """The velocity (B, T, 9) of noisy tokens (B, T, 9) at flow time (B,), given the instruction (B, E)."""
        phase = time[:, None] * jnp.geomspace(1.0, 100.0, self.time_in.in_features // 2)
        clock = self.time_out(nnx.silu(self.time_in(jnp.concatenate([jnp.sin(phase), jnp.cos(phase)], -1))))
        condition = nnx.silu(clock + self.text_in(text))
        x = self.token_in(tokens) + self.token_position[...]
        for block, source in zip(self.blocks, context, strict=True):
            x = block(x, source, condition)
        shift, scale = jnp.split(self.modulation(condition)[:, None], 2, -1)
        return self.token_out(_modulate(x, shift, scale))
