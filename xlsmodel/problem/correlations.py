"""The root of a small matrix of correlations, whose entries may be arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import Key

Correlations = Mapping[tuple[Key, Key], Numbers]

# A pivot below this is zero, and then what it divides must be as well.
_ZERO_PIVOT, _ZERO_REMAINDER = 1e-8, 1e-7


def cholesky(keys: Sequence[Key], correlations: Correlations) -> dict[tuple[Key, Key], Numbers]:
    """The lower triangle. A singular matrix has one; an indefinite one has NaN in it."""
    factor: dict[tuple[Key, Key], Numbers] = {}
    for b, a in combinations_with_replacement(keys, 2):
        rest = correlations.get((a, b), correlations.get((b, a), float(a == b)))
        rest = rest - sum(factor[a, c] * factor[b, c] for c in keys[: keys.index(b)])
        pivot = np.sqrt(np.maximum(rest, 0.0)) if a == b else factor[b, b]
        entry = pivot if a == b else rest / np.where(pivot < _ZERO_PIVOT, np.inf, pivot)
        is_indefinite = (pivot < _ZERO_PIVOT) & (np.abs(rest) > _ZERO_REMAINDER)
        factor[a, b] = np.where(is_indefinite, np.nan, entry)[()]
    return factor
