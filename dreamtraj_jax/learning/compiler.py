"""XLA's settings for a small model on a GPU, where compiling and launching kernels cost more than the arithmetic."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

_GPU: dict[str, Any] = {
    # Tuning takes longer than the whole run, and by timing kernels it may choose others when a run resumes.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    # On the chain of layer norms, this pass takes 40 s and saves nothing.
    "xla_disable_hlo_passes": "triton-softmax-rewriter",
    # Merging products costs a copy of their operands.
    "xla_gpu_dot_merger_threshold_mb": 0,
    # Many steps become one CUDA graph, in which independent kernels overlap.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,CONDITIONAL,DYNAMIC_SLICE_FUSION",
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}


def _accepted(options: Mapping[str, Any]) -> bool:
    try:
        jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


@functools.cache
def compiler_options() -> dict[str, Any]:
    """XLA renames and retires options, and none is needed for a right result, so those it refuses are left out."""
    if jax.default_backend() != "gpu":
        return {}
    return _GPU if _accepted(_GPU) else {name: value for name, value in _GPU.items() if _accepted({name: value})}


def quick_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with those options, which can be known only once JAX has started. It cannot be nested in another."""
    jitted = functools.cache(lambda: jax.jit(function, compiler_options=compiler_options(), **options))
    return lambda *arguments: jitted()(*arguments)


def on_host() -> contextlib.AbstractContextManager[Any]:
    """For geometry and scores, which a CPU finishes before an accelerator has compiled them."""
    allowed = not jax.config.jax_platforms or "cpu" in jax.config.jax_platforms  # type: ignore[attr-defined]
    return jax.default_device("cpu" if allowed else None)
