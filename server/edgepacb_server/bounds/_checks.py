"""Argument checks. Each keyword is the name that the caller knows the argument by. NaN fails them all."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from edgepacb.errors import InputError
from edgepacb_server.arrays import Floats


def probabilities(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value <= 1:
            raise InputError(f"{name} must lie between 0 and 1, not {value}")


def confidence(delta: float) -> None:
    if not 0 < delta <= 1:
        raise InputError(f"delta must be above 0 and at most 1, not {delta}")


def non_negative(**values: float) -> None:
    for name, value in values.items():
        if not value >= 0:
            raise InputError(f"{name} must be 0 or more, not {value}")


def counts(least: int = 1, /, **values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def array(name: str, value: ArrayLike, *shape: int | None, least: float = -math.inf) -> Floats:
    """`value` as finite floats. If `shape` is given it must match, where None stands for any length but 0."""
    try:
        result = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers") from None
    fits = result.ndim == len(shape) and all(n in (None, side) for n, side in zip(shape, result.shape, strict=True))
    if result.size == 0 or (shape and not fits):
        wanted = f"have shape ({', '.join('any' if n is None else str(n) for n in shape)})" if shape else "not be empty"
        raise InputError(f"{name} must {wanted}, but has shape {result.shape}")
    if not np.isfinite(result).all():
        raise InputError(f"{name} must hold no NaN or infinity")
    if result.min() < least:
        raise InputError(f"{name} must hold nothing below {least:g}, but holds {result.min():g}")
    return result


def signs(name: str, value: ArrayLike, length: int) -> Floats:
    result = array(name, value, length)
    if not (np.abs(result) == 1).all():
        raise InputError(f"{name} must hold only -1 and +1")
    return result
