"""DiVA (This&That, arXiv 2407.05530): a transformer that turns an observation and a video plan into actions.

Axes: B episodes, K observations of each, N goal frames, L words, D width. An episode's observations share the
encoding of its goal, which is most of the work.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from dreamtraj_jax.learning.parameters import Parameters, filled, flattened
from dreamtraj_jax.policy.encoders import ENCODERS, TokenLearner
from dreamtraj_jax.policy.interface import ACTION_SIZE

PLAN, WORDS, GESTURE = ("plan", "words", "gesture")  # The last two have no plan; `gesture` has the words too.
STATE_SIZE, MOST_WORDS = 10, 16
_IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], "f")
_BLUR = 0.04  # Of the image's side.


@dataclasses.dataclass(frozen=True)
class Shape:
    goal: str
    encoder: str
    marks: bool  # Whether three more channels hold an image's change from the first, or the gesture.
    goal_frames: int
    tokens: int
    width: int
    heads: int
    encoder_layers: int
    decoder_layers: int
    chunk: int
    vocabulary: int

    @property
    def channels(self) -> int:
        return 6 if self.marks else 3


def _embedding(rngs: nnx.Rngs, *shape: int) -> nnx.Param:
    return nnx.Param(0.5 * jax.random.normal(rngs.params(), shape))


class _Attention(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.heads, width = shape.heads, shape.width
        self.norm, self.source_norm = (nnx.LayerNorm(width, rngs=rngs) for _ in range(2))
        self.q, self.k, self.v, self.out = (nnx.Linear(width, width, rngs=rngs) for _ in range(4))

    def __call__(self, x: Array, source: Array) -> Array:
        """`x` may have more leading axes than `source` (B, S, D), over which that is shared."""
        source = self.source_norm(source)
        q, k, v = (
            y.reshape(len(source), -1, self.heads, y.shape[-1] // self.heads).swapaxes(1, 2)
            for y in (self.q(self.norm(x)), self.k(source), self.v(source))
        )
        mixed = jax.nn.softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v
        return self.out(mixed.swapaxes(1, 2).reshape(x.shape))


class _Block(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.self_attention, self.cross_attention = _Attention(shape, rngs), _Attention(shape, rngs)
        self.norm = nnx.LayerNorm(shape.width, rngs=rngs)
        self.widen = nnx.Linear(shape.width, 4 * shape.width, rngs=rngs)
        self.narrow = nnx.Linear(4 * shape.width, shape.width, rngs=rngs)

    def __call__(self, x: Array, source: Array) -> Array:
        x += self.self_attention(x, x)
        x += self.cross_attention(x, source)
        return x + self.narrow(nnx.relu(self.widen(self.norm(x))))


class _Stack(nnx.Module):
    def __init__(self, layers: int, shape: Shape, rngs: nnx.Rngs) -> None:
        self.blocks = nnx.List([_Block(shape, rngs) for _ in range(layers)])

    def __call__(self, x: Array, source: Array) -> Array:
        for block in self.blocks:
            x = block(x, source)
        return x


def _drawn(points: Array, side: int) -> Array:
    """`this` and `there` (B, 2, 2), as fractions, blurred into the first two of three channels: (B, side, side, 3)."""
    x, y = jnp.exp(-jnp.square(((np.arange(side) + 0.5) / side - points[..., None]) / _BLUR) / 2).transpose(2, 0, 3, 1)
    return jnp.pad(y[:, :, None] * x[:, None], [(0, 0)] * 3 + [(0, 1)])


class Diva(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.shape, width = shape, shape.width
        self.vision = ENCODERS[shape.encoder](shape.channels, rngs)
        self.token_learner = TokenLearner(self.vision.width, shape.tokens, width, rngs)
        self.state_in, self.state_out = nnx.Linear(STATE_SIZE, width, rngs=rngs), nnx.Linear(width, width, rngs=rngs)
        self.goal_position = _embedding(rngs, shape.goal_frames if shape.goal == PLAN else MOST_WORDS, width)
        self.words = None if shape.goal == PLAN else _embedding(rngs, shape.vocabulary, width)
        self.encoder, self.decoder = (
            _Stack(shape.encoder_layers, shape, rngs),
            _Stack(shape.decoder_layers, shape, rngs),
        )
        self.queries = _embedding(rngs, shape.chunk, width)
        self.norm = nnx.LayerNorm(width, rngs=rngs)
        self.head = nnx.Linear(width, ACTION_SIZE, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def _tokens(self, images: Array, first: Array, marks: Array | None = None) -> Array:
        """Of uint8 images (B, N, H, W, 3), with the first (B, H, W, 3) of their series: (B, N, tokens, D)."""
        pixels = images.astype(jnp.float32) / 255
        inputs = (pixels - _IMAGENET[0]) / _IMAGENET[1]
        if self.shape.marks:
            marks = pixels - first[:, None].astype(jnp.float32) / 255 if marks is None else marks
            inputs = jnp.concatenate([inputs, 4 * marks], -1)
        tokens = self.token_learner(self.vision(inputs.reshape(-1, *inputs.shape[2:])))
        return tokens.reshape(*images.shape[:2], *tokens.shape[1:])

    def goal(self, given: dict[str, Array]) -> Array:
        """Tokens (B, G, D): of a `plan`'s first frame and N more; or of `words`, the `first` image and `points`."""
        if self.words is None:
            tokens = self._tokens(given["plan"][:, 1:], given["plan"][:, 0]) + self.goal_position[...][:, None]
            return tokens.reshape(len(tokens), -1, self.shape.width)
        first = given["first"]
        marks = _drawn(given["points"], first.shape[1])[:, None] if self.shape.goal == GESTURE else None
        words = self.words[...][given["words"]] + self.goal_position[...]
        return jnp.concatenate([self._tokens(first[:, None], first, marks)[:, 0], words], 1)

    def __call__(self, goal: Array, first: Array, images: Array, states: Array) -> Array:
        """Scaled actions (B, K, chunk, 7) for images (B, K, H, W, 3) and the gripper's states (B, K, 10)."""
        state = self.state_out(nnx.relu(self.state_in(states)))[:, :, None]
        seen = jnp.concatenate([self._tokens(images, first), state], 2)
        seen = self.encoder(seen.reshape(-1, *seen.shape[2:]), goal)
        # Beyond the paper, each query starts with the gripper's token, which spares the decoder learning to find it.
        decoded = self.decoder(self.queries[...] + seen[:, -1:], seen)
        return self.head(self.norm(decoded)).reshape(*images.shape[:2], self.shape.chunk, ACTION_SIZE)


@functools.cache
def _structure(shape: Shape) -> tuple[Any, Any]:
    return nnx.split(nnx.eval_shape(lambda: Diva(shape, nnx.Rngs(0))))


@functools.partial(jax.jit, static_argnums=0)
def initialise(shape: Shape, seed: Any) -> Parameters:
    return flattened(Diva(shape, nnx.Rngs(jax.random.key(seed, impl="rbg"))))


def blank(shape: Shape) -> Parameters:
    """The parameters' shapes."""
    return flattened(nnx.merge(*_structure(shape)))


def with_parameters(shape: Shape, parameters: Parameters) -> Diva:
    return filled(_structure(shape), parameters)
