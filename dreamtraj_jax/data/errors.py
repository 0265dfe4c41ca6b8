"""The ways in which a command stops with a message and no traceback."""

from __future__ import annotations

import collections
import contextlib
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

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
    except FileNotFoundError as error:
        inner = error.filename and str(error.filename).startswith(f"{path}/")
        raise InputError(f"{error.filename if inner else path} does not exist") from None
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        cause = f"{cause} is missing" if type(error) is KeyError else cause
        raise InputError(f"{path} cannot be read as {kind}: {cause}") from None


@contextlib.contextmanager
def writing(path: object) -> Iterator[None]:
    """Wraps a library's writer, each of which has its own errors for a full disk."""
    try:
        yield
    except Exception as error:
        cause = re.split(r"\n| \[", str(error))[0]
        raise OSError(f"cannot write {path}; is the disk full? {cause}") from None


@contextlib.contextmanager
def noting(failures: dict[str, str], name: str) -> Iterator[None]:
    """Bad input inside fails this one item, and does not stop the others."""
    try:
        yield
    except ModelUnavailable:
        raise
    except InputError as error:
        failures[name] = str(error)


def together_or_alone(work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[Callable[[], R]]:
    """A function for each item that gives its result. If the batch meets bad input, each works alone when called."""
    try:
        return [lambda result=result: result for result in (work(items) if items else ())]  # type: ignore[misc]
    except ModelUnavailable:
        raise
    except InputError:
        return [lambda item=item: work([item])[0] for item in items]  # type: ignore[misc]


def some(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def tally(reasons: Iterable[str]) -> str:
    """How often each reason is given, its numbers and quoted names aside."""
    kinds = collections.Counter(re.sub(r"\d+(\.\d+)?|'.*'", "…", reason) for reason in reasons)
    return "\n".join(f"  {count:>6}  {kind}" for kind, count in kinds.most_common())


def listed(heading: str, causes: Sequence[str], advice: str) -> str:
    more = [f"and {len(causes) - _FAILURES_SHOWN} more"] * (len(causes) > _FAILURES_SHOWN)
    return "\n".join([heading, *(f"  {line}" for line in (*causes[:_FAILURES_SHOWN], *more)), advice])


def failed_clips(causes: Mapping[str, str], total: int | None, advice: str) -> InputError:
    lines = [f"clip {name!r}: {cause}" for name, cause in causes.items()]
    return InputError(listed(f"{len(causes)}{f' of {total}' if total else ''} clips failed:", lines, advice))
