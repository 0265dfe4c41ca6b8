"""The ways in which a command stops with a message and no traceback."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_FAILURES_SHOWN = 20


class InputError(ValueError):
    """Bad input. The message names the file, the field and the cause; commands print it with no traceback."""


class NotFound(InputError):
    """Words match nothing in an image, or two things. `picture` is a Pillow image of the candidates."""

    def __init__(self, message: str, picture: Any) -> None:
        super().__init__(message)
        self.picture = picture

    def with_picture(self, path: Path) -> InputError:
        """Saves the picture, and gives an error that says where."""
        from dreamtraj_jax.data.files import write_bytes

        self.picture.save(content := io.BytesIO(), "PNG")
        write_bytes(path, content.getvalue())
        return InputError(
            f"{self}. See {path}, and show the object with a mask, a box or a point, or name it otherwise"
        )


class ModelUnavailable(InputError):
    """A pretrained model cannot be loaded, which no other image would mend."""


class Terminated(Exception):
    """SIGTERM has ended a run, whose work is saved."""


@contextlib.contextmanager
def about(subject: object, kind: type[InputError] = InputError) -> Iterator[None]:
    """Puts `subject` in front of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise kind(f"{subject}: {error}") from None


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


def failed_clips(causes: Mapping[str, str], total: int, advice: str) -> InputError:
    lines = [f"  clip {name!r}: {cause}" for name, cause in causes.items()][:_FAILURES_SHOWN]
    return InputError("\n".join([f"{len(causes)} of {total} clips failed:", *lines, advice]))
