"""First and second derivatives of a log-determinant."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.stencil import Stencil

# The step of a difference, as a share of the size of the residuals.
_STEP = 1e-6


def traces(factor: Factor, directions: Sequence[Stencil], members: int) -> np.ndarray:
    """tr(A⁻¹ D) for each direction D: (members, directions)."""
    found = np.zeros((members, len(directions)))
    for k, direction in enumerate(directions):
        found[:, k] = factor.trace(direction)
    return found


def trace_products(
    factor_with: Callable[[Stencil], Factor], directions: Sequence[Stencil], units: np.ndarray
) -> np.ndarray:
    """tr(A⁻¹ Dk A⁻¹ Dl), where ``factor_with`` factorises A plus a stencil.

    k runs over the first directions, for which ``units`` has the step that is as large as the
    residuals; l runs over all of them.
    """
    members, steps = len(units), _STEP * units[:, :, None]
    base = traces(factor_with(Stencil([], directions[0].sizes)), directions, members)
    moved = [
        traces(factor_with(directions[k].map(steps[:, k].__mul__)), directions, members)
        for k in range(units.shape[1])
    ]
    return (base[:, None] - np.stack(moved, axis=1)) / steps
