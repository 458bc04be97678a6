"""Checks on the arrays that users give. JAX would clamp a bad index and spread a NaN silently."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vemodels.errors import InputError

PROBABILITY_TOLERANCE = 1e-5


def _check_shape(name: str, array: np.ndarray, shape: tuple[int | None, ...]) -> None:
    if array.ndim != len(shape) or any(
        size not in (None, got) for size, got in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{name} must have shape [{wanted}], not {list(array.shape)}.")


def _first(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(int(index) for index in np.argwhere(mask)[0])


def finite(
    name: str, value: ArrayLike, shape: tuple[int | None, ...] | None, dtype: Any = np.float64
) -> np.ndarray:
    """`value` as an array of finite numbers. A size of None in `shape` may be anything."""
    try:
        array = np.asarray(value, dtype=dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers.") from error
    _check_shape(name, array, array.shape if shape is None else shape)
    if not np.isfinite(array).all():
        at = _first(~np.isfinite(array))
        raise InputError(f"{name}{list(at)} is {array[at]}; every entry must be finite.")
    return array


def finite_fields(stored: Mapping[str, Any], **shapes: tuple[int | None, ...]) -> dict[str, Any]:
    """The named arrays of a file, each checked by `finite` for its shape."""
    return {name: finite(name, stored[name], shape) for name, shape in shapes.items()}


def indices(
    name: str, value: ArrayLike, shape: tuple[int | None, ...], count: int, *, least: int = 0
) -> np.ndarray:
    """`value` as an array of whole numbers from `least` to `count` − 1."""
    array = np.asarray(value)
    if array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold whole numbers, not {array.dtype}.")
    _check_shape(name, array, shape)
    if array.size and (array.min() < least or array.max() >= count):
        at = _first((array < least) | (array >= count))
        raise InputError(f"{name}{list(at)} is {array[at]}, out of the range 0 to {count - 1}.")
    return array


def flags(name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> np.ndarray:
    """`value` as an array of booleans, which may be given as 0 and 1."""
    array = np.asarray(value)
    _check_shape(name, array, shape)
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise InputError(f"{name} must hold true and false, or 1 and 0.")
    return array.astype(bool, copy=False)


def check_totals(name: str, totals: np.ndarray, exempt: ArrayLike = False) -> None:
    """Refuse rows of probabilities, given by their totals, that do not sum to 1."""
    if (wrong := ~((np.abs(totals - 1) <= PROBABILITY_TOLERANCE) | np.asarray(exempt))).any():
        at = _first(wrong)
        raise InputError(f"{name}{list(at) or ''} sums to {totals[at]:.6g}; it must sum to 1.")


def distributions(
    name: str, value: ArrayLike, shape: tuple[int | None, ...], exempt: ArrayLike = False
) -> np.ndarray:
    """`value` with its last axis summing to exactly 1. Rows marked `exempt` may be all zero."""
    array = finite(name, value, shape)
    if (array < 0).any():
        raise InputError(f"{name}{list(_first(array < 0))} is negative; it must be a probability.")
    totals = array.sum(-1)
    check_totals(name, totals, np.logical_and(exempt, totals == 0))
    return array / np.where(totals > 0, totals, 1)[..., None]


def basis(name: str, value: ArrayLike, num_states: int | None = None) -> np.ndarray:
    """`value` as functions of the state, one in each column, [S, N]. A vector is one function."""
    array = finite(name, value, None)
    _check_shape(name, array, (None,) if array.ndim == 1 else (None, None))
    if not array.size:
        raise InputError(f"{name} is empty; it needs at least one function of the state.")
    if num_states not in (None, len(array)):
        hint = " Transpose it." if array.shape[-1] == num_states else ""
        raise InputError(
            f"{name} has {len(array)} rows, but there are {num_states} states. "
            f"It needs a row for each state and a column for each function.{hint}"
        )
    return array.reshape(len(array), -1)


def distinct(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows from 0. Each of `columns` holds whole numbers, [T] or [T, N]."""
    found = np.zeros(len(columns[0]), np.intp)
    for column in np.column_stack(columns).T:
        column = np.subtract(column, column.min(), dtype=np.intp)
        found = np.unique(found * (column.max() + 1) + column, return_inverse=True)[1]
    return found
