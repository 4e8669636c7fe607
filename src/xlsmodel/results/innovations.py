"""The residuals of the equations, whitened in time order.

Each is what its row adds to the rows before it, in standard deviations: for a lagged model, the
one-step innovation of a Kalman filter. Under a correct model they are independent and normal.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from xlsmodel.estimation.frame import Frame
from xlsmodel.linalg.factor import require_memory
from xlsmodel.linalg.stencil import Stencil, Vector, combine
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.samples import yardstick

# A missing entry gets this many times the variance of its rows, which leaves half the digits.
_VAGUE = 1e8
_ROUNDING = 1e-13


class Innovations:
    """Called with φ, it gives the innovations of each equation, NaN in rows that have none.

    A row has none if it only determines a missing entry, or repeats others. Entries that all rows
    share stay at their presumed values, as the parameters do.
    """

    def __init__(self, fit: Estimates) -> None:
        self._problem = problem = fit.truth.problem
        self._scale = np.sqrt(yardstick(fit))
        shifts = {name: fit.truth.shifts[name] for name in problem.kernel.roles.uncertain}
        self._entries = combine(problem.values, shifts)
        shared = {p.row for p in problem.noise.root.pieces if p.column in problem.shared}
        self._adjustments = {
            name: np.where(problem.gaps.get(name, False), 0.0, shift)
            for name, shift in shifts.items()
            if name not in shared
        }
        self._starts, _ = problem.noise.root.starts(problem.equations)
        # The place of a row's newest sample in the arrays, which is its time across all records.
        times = [np.arange(rows.size) + problem.length - rows.size for rows in problem.layout.rows]
        self._order = np.argsort(np.concatenate(times), kind="stable")
        self._rank = np.argsort(self._order)
        frame = Frame(problem, fit.solution.phi, self._entries)
        # The rows without an innovation are those whose pivots depend on the stand-in variances.
        pivots, others = (self._cholesky(frame, boost)[0] for boost in (1.0, 4.0))
        self._absent = ~(others < 1.4 * pivots)

    def __call__(self, phi: np.ndarray) -> Vector:
        problem = self._problem
        frame = Frame(problem, phi, self._entries)
        residual = combine(frame.residual, frame.slopes(self._adjustments), -1)
        ordered = np.concatenate([residual[row][0] for row in problem.equations])[self._order]
        white, _ = lapack.dtbtrs(self._cholesky(frame), ordered.astype(float), uplo="L")
        white = np.where(self._absent, np.nan, white / self._scale)[self._rank]
        parts = np.split(white, list(self._starts.values())[1:])
        return {key: own[None] for key, own in zip(problem.layout.errors, parts, strict=True)}

    def _cholesky(self, frame: Frame, boost: float = 1.0) -> np.ndarray:
        """The band factor of Γ, with a vast variance for gaps and a tiny one for exact rows."""
        problem, variances = self._problem, frame.row_variances()
        slopes = frame.whitened.where(lambda piece: piece.column not in problem.shared)
        free = slopes.columns_in(problem.noise.free)
        reach = free.map(np.square).T(
            {r: np.ones((1, problem.sizes[r])) / v for r, v in variances.items()}
        )
        vague = {b: np.sqrt(boost * _VAGUE / (own.max() or 1.0)) for b, own in reach.items()}
        slopes = slopes.scaled({}, vague)
        floor = boost * (_ROUNDING * _VAGUE / 10 if vague else _ROUNDING)
        matrix = slopes.outer(slopes) + Stencil.diagonal(
            {row: floor * own for row, own in variances.items()}, problem.sizes
        )
        i, j, values = matrix.triplets(self._starts, self._starts, 1)
        i, j = self._rank[i], self._rank[j]
        lower, n = i >= j, problem.rows
        width = int((i - j).max()) + 1
        require_memory(8.0 * width * n, f"a band of {n:,} by {width:,} numbers")
        band = np.bincount((j * width + i - j)[lower], values[0, lower], n * width)
        factor, failed = lapack.dpbtrf(band.reshape(n, width).T, lower=1, overwrite_ab=1)
        return factor * np.nan if failed else factor
