"""Block vectors for a batch of problems.

A vector is a dict from keys to arrays of shape (..., members, length), in which an absent
block is zero. A stack is a vector with one more leading axis.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias, overload

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key
from xlsmodel.linalg.places import start_of_run, stretches

Vector: TypeAlias = dict[Key, np.ndarray]
# Some places along an axis.
Index: TypeAlias = slice | np.ndarray

# OpenBLAS shares a longer dot product among threads, which costs more than it saves.
_LONGEST_DOT = 10_000
# BLAS is slow on a product with no more entries than this.
_THIN = 25


@overload
def select(values: np.ndarray, index: Index) -> np.ndarray: ...
@overload
def select(values: Numbers, index: Index) -> Numbers: ...
@overload
def select(values: None, index: Index) -> None: ...
def select(values: Numbers | None, index: Index) -> Numbers | None:
    """Index the last axis of values that may be constant along it."""
    if isinstance(values, np.ndarray) and values.ndim and values.shape[-1] != 1:
        return values[..., index] if type(index) is slice else taken(values, index)
    return values


def taken(values: np.ndarray, index: Index, axis: Literal[0, -1] = -1) -> np.ndarray:
    """Some places along the first or the last axis, by the quickest way."""
    if type(index) is not np.ndarray or index.dtype != np.intp or not values.flags.c_contiguous:
        return values[..., index] if axis else values[index]
    return values.take(index, axis)


@overload
def times(a: Numbers, b: np.ndarray) -> np.ndarray: ...
@overload
def times(a: Numbers, b: Numbers) -> Numbers: ...
def times(a: Numbers, b: Numbers) -> Numbers:
    """A product that makes no copy for a factor of one, the most common coefficient."""
    if not isinstance(a, np.ndarray) and a == 1:
        return b
    return a if not isinstance(b, np.ndarray) and b == 1 else a * b


def summed_by(codes: np.ndarray, values: Numbers, length: int) -> np.ndarray:
    """The sum of the values that have each code, along the last axis."""
    leading = np.shape(values)[:-1] or (1,)
    if not isinstance(values, np.ndarray) or values.shape != (*leading, len(codes)):
        values = np.broadcast_to(values, (*leading, len(codes)))
    sums = np.zeros((*leading, length), np.result_type(values, float))
    if (first := start_of_run(codes)) is not None:
        sums[..., first : first + len(codes)] = values
    elif found := stretches(codes):
        places = ... if len(found.places) == length else (..., found.places)
        sums[places] = np.add.reduceat(values, found.starts, -1, sums.dtype)
    else:
        for row in np.ndindex(leading):
            np.add.at(sums[row], codes, values[row])  # which is quick along one axis only
    return sums


def _long_dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    length = a.shape[-1]
    if length <= _LONGEST_DOT:
        return np.vecdot(a, b)
    count, rest = divmod(length, _LONGEST_DOT)
    folded = (v[..., rest:].reshape(*v.shape[:-1], count, _LONGEST_DOT) for v in (a, b))
    return np.vecdot(*folded).sum(-1) + np.vecdot(a[..., :rest], b[..., :rest])


def dot(a: Mapping[Key, np.ndarray], b: Mapping[Key, np.ndarray]) -> np.ndarray:
    """The inner product for each member."""
    total: Numbers = 0.0
    for block, values in a.items():
        if block in b:
            total = total + _long_dot(values, b[block])
    return np.asarray(total)


def gram(a: Mapping[Key, np.ndarray], b: Mapping[Key, np.ndarray]) -> np.ndarray:
    """All inner products between two stacks of vectors, with shape (members, k, l)."""
    total: Numbers = 0.0
    for block, left in a.items():
        if block in b:
            left, right = left.swapaxes(0, 1), b[block].swapaxes(0, 1)
            if left.shape[1] * right.shape[1] <= _THIN:
                total = total + _long_dot(left[:, :, None], right[:, None])
            else:
                total = total + left @ right.swapaxes(1, 2)
    return np.asarray(total)


def stack(vectors: Sequence[Vector], size: int) -> Vector:
    """The vectors along a new first axis, followed by zeros up to ``size``."""
    stacked: Vector = {}
    for block in dict.fromkeys(block for vector in vectors for block in vector):
        shape = max(vector[block].shape for vector in vectors if block in vector)
        stacked[block] = np.zeros((size, *shape))
        for position, vector in enumerate(vectors):
            if block in vector:
                stacked[block][position] = vector[block]
    return stacked


def combine(
    a: Mapping[Key, np.ndarray], b: Mapping[Key, np.ndarray], factor: Numbers = 1
) -> Vector:
    """a + factor·b."""
    total = dict(a)
    subtract = type(factor) is int and factor == -1
    for block, values in b.items():
        if block not in total:
            total[block] = times(factor, values)
        else:
            total[block] = (
                total[block] - values if subtract else total[block] + times(factor, values)
            )
    return total
