"""One mesh over members and data.

Members are the models that train side by side, such as folds. They are dealt along one axis of the mesh, and each
one's batch along the other. Both are padded to fit, so any number of devices works.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from dreamtraj_jax.learning.compiler import compiler_options

DATA = "data"
SHARED = PartitionSpec()
BY_MEMBER = PartitionSpec("member")  # (M, ...)
BY_CLIP = PartitionSpec("member", DATA)  # (M, B, ...)

_STEP_OVERHEAD = 32  # The optimiser and the summing of gradients cost about as much as this many clips.


def mesh_shape(members: int, batch: int, devices: int) -> tuple[int, int]:
    """The split of the devices that leaves each the least work. A tie goes to members, which exchange nothing."""
    shapes = [(devices // data, data) for data in range(1, devices + 1) if devices % data == 0]
    return min(shapes, key=lambda s: math.ceil(members / s[0]) * (math.ceil(batch / s[1]) + _STEP_OVERHEAD))


class Layout:
    def __init__(self, members: int, batch: int) -> None:
        self.members = members
        shape = mesh_shape(members, batch, jax.device_count())
        self.mesh = jax.make_mesh(shape, ("member", DATA), axis_types=(AxisType.Auto,) * 2)

    def _padded(self, shape: Sequence[int], spec: PartitionSpec) -> tuple[int, ...]:
        parts = [self.mesh.shape[axis] for axis in spec] + [1] * (len(shape) - len(spec))
        return tuple(size + -size % count for size, count in zip(shape, parts, strict=True))

    def put(self, tree: Any, spec: PartitionSpec) -> Any:
        """Host arrays, which every process has whole, on the devices. Padding repeats the last member or clip."""

        def put(x: np.ndarray) -> jax.Array:
            if (shape := self._padded(x.shape, spec)) != x.shape:
                x = np.pad(x, [(0, new - old) for old, new in zip(x.shape, shape, strict=True)], "edge")
            return jax.make_array_from_callback(shape, NamedSharding(self.mesh, spec), x.__getitem__)

        return jax.tree.map(put, tree)

    def get(self, tree: Any) -> Any:
        """Arrays (M, ...) whole on every host, without the padding members."""
        if jax.process_count() > 1:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(lambda x: x[: self.members], jax.device_get(tree))

    def compile(
        self,
        function: Callable[..., Any],
        arguments: Sequence[tuple[Any, PartitionSpec]],
        out: PartitionSpec,
        **jit: Any,
    ) -> Callable[..., Any]:
        """Makes a function of one member's arrays a program for all members, which compiles in the background.

        Each argument is given as a tree of unpadded shapes and how it is split. `function` may sum over `DATA`.
        """
        specs = tuple(spec for _, spec in arguments)

        def each_member(*values: Any) -> Any:
            own = {place: value for place, value in enumerate(values) if specs[place] != SHARED}

            def one(own: dict[int, Any]) -> Any:
                return function(*(own.get(place, value) for place, value in enumerate(values)))

            # An accelerator needs all the members at once to keep busy; a CPU's cache holds only one.
            return jax.lax.map(one, own) if jax.default_backend() == "cpu" else jax.vmap(one)(own)

        def abstract(spec: PartitionSpec, x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(self._padded(x.shape, spec), x.dtype, sharding=NamedSharding(self.mesh, spec))

        shapes = [jax.tree.map(functools.partial(abstract, spec), tree) for tree, spec in arguments]
        sharded = jax.shard_map(each_member, mesh=self.mesh, in_specs=specs, out_specs=out, check_vma=False)
        pool = ThreadPoolExecutor(1)
        program = pool.submit(lambda: jax.jit(sharded, **jit).lower(*shapes).compile(compiler_options()))
        pool.shutdown(wait=False)
        return lambda *values: program.result()(*values)
