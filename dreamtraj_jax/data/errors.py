"""The ways in which a command stops with a message and no traceback."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence


class InputError(ValueError):
    """Bad input. The message names the file, the field and the cause; commands print it with no traceback."""


class Terminated(Exception):
    """SIGTERM has ended a run, whose work is saved."""


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Puts `subject` in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


@contextlib.contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Wraps a library's parser, each of which has its own errors for a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"{path} cannot be read as {kind}: {cause}") from None


def some(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
