"""Keeping the processes of one run in step. With one process, nothing here costs anything."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from dreamtraj_jax.data.errors import InputError

T = TypeVar("T")


def is_first() -> bool:
    """Whether this is the process that writes and prints."""
    return jax.process_index() == 0


def on_any(*flags: bool) -> list[bool]:
    """For each flag, whether any process has set it. Every process must ask."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags)).any(0).tolist()


def together(action: Callable[[], T]) -> T:
    """Runs `action` on every process. If one meets bad input all stop, where they would else wait for it for ever."""
    try:
        result = action()
    except (InputError, OSError):
        on_any(True)
        raise
    if on_any(False)[0]:
        raise InputError("another process of this run has stopped; its message says why")
    return result


def on_first(action: Callable[[], object]) -> None:
    """Runs `action` on the first process while the others wait."""
    together(action if is_first() else lambda: None)
