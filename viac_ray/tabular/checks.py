"""Turns what a caller passed into arrays and numbers, or says what is wrong with it."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]

# Wide enough for probabilities that were normalised in float32.
SUM_TOLERANCE = 1e-6


def as_count(name: str, value: int) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    return int(value)


def as_finite(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """A float64 copy of `values`, which must have this shape."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers of shape {shape}: {error}") from None
    if array.shape != shape:
        found = "None" if values is None else array.shape
        raise ValueError(f"{name} must have shape {shape}, not {found}")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0]
        raise ValueError(f"{name} must be finite, but has {array[tuple(index)]} at {index.tolist()}")
    return array


def as_distribution(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """Probabilities over the last axis, renormalised to remove the caller's rounding."""
    array = as_finite(name, values, shape)
    if (array < 0).any():
        raise ValueError(f"{name} has a negative probability at {np.argwhere(array < 0)[0].tolist()}")
    totals = array.sum(axis=-1, keepdims=True)
    wrong = np.flatnonzero(np.abs(totals - 1) > SUM_TOLERANCE)
    if wrong.size:
        place = f" in state {wrong[0]}" if array.ndim > 1 else ""
        raise ValueError(f"{name} must sum to 1, but sums to {totals.flat[wrong[0]]:.8g}{place}")
    return array / totals


def as_indices(name: str, values: ArrayLike, size: int) -> Ints:
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer indices, not {array.dtype}")
    outside = array[(array < 0) | (array >= size)]
    if outside.size:
        raise ValueError(f"{name} must be between 0 and {size - 1}, not {outside[0]}")
    return array.astype(np.intp)
