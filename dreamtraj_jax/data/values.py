"""Numbers, points and text, from JSON or as people type them."""

from __future__ import annotations

import math
import re
import unicodedata
from typing import Any

import numpy as np

from dreamtraj_jax.data.errors import InputError

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def number(value: Any, positive: bool = False) -> float:
    """A finite number from JSON or typed text, which may have a decimal comma."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if re.fullmatch(r"[+-]?[1-9]\d?,\d{3}", text):  # No field reaches 100,000, so 615,123 is a decimal.
        raise InputError(f"{text!r} could be thousands or a decimal; write it with a decimal point and no grouping")
    try:
        result = float(text.replace(",", "."))
    except ValueError:
        result = math.nan
    if not math.isfinite(result) or (positive and result <= 0):
        raise InputError(f"{value!r} is not a {'positive' if positive else 'finite'} number")
    return result


def numbers(value: Any, count: int) -> tuple[float, ...]:
    """A list of numbers from JSON, or typed with commas, semicolons or spaces between them."""
    parts = value
    if not isinstance(value, list | tuple) and not np.ndim(value):
        text = str(value).strip("[]() ")
        parts = re.split(r"[,;\s]+", text)
        if len(parts) != count:  # The commas may be decimal ones.
            parts = re.split(r"[;\s]+", text)
    if len(parts) != count:
        raise InputError(f"{value!r} is not a list of {count} numbers")
    return tuple(map(number, parts))


def pixel(value: Any, size: tuple[int, int]) -> tuple[float, ...]:
    """x and y. A pair that looks like fractions of the image is refused."""
    x, y = numbers(value, 2)
    if not (0 <= x < size[0] and 0 <= y < size[1]) or 0 < max(x, y) < 1:
        raise InputError(f"{x:g},{y:g} is no pixel of the {size[0]}x{size[1]} image")
    return x, y


def depth_unit(value: Any) -> float:
    """The metres in one unit of a depth map."""
    return {"mm": 0.001, "cm": 0.01, "m": 1.0}.get(str(value).strip().lower()) or number(value, positive=True)


def plain_text(value: Any) -> str:
    if isinstance(value, list | dict) or value != value:
        raise InputError(f"{value!r} is not text")
    if re.search("[\0\ud800-\udfff]", str(value)):
        raise InputError(f"{value!r} holds a NUL or half of a surrogate pair")
    return str(value)


def unit_axis(value: Any) -> np.ndarray:
    axis = np.array(numbers(value, 3))
    if abs(np.linalg.norm(axis) - 1) > 0.02:
        raise InputError(f"{value!r} is not a unit vector")
    return axis / np.linalg.norm(axis)


def truth(value: Any) -> bool:
    if str(value).lower() not in _TRUTH:
        raise InputError(f"{value!r} is neither true nor false")
    return _TRUTH[str(value).lower()]
