"""The residuals of the equations, whitened in time order.

Each is what its row adds to the rows before it, in standard deviations: for a lagged model, the
one-step innovation of a Kalman filter. Under a correct model they are independent and normal.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.memory import require_memory
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine, dot, gram
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.samples import yardstick

# A missing entry gets this many times the variance of its rows, which leaves half the digits.
_VAGUE = 1e8
# Enough to keep a Γ that is definite only beyond double precision from breaking down.
_ROUNDING = 1e-15
# Four times the stand-in variances double the pivots that rest on them, and leave the others as
# they are. The line between the two kinds is drawn halfway, in ratio.
_BOOST, _GROWTH = 4.0, 1.4


class Innovations:
    """Those of each equation, ``at_estimate`` or by a call at any φ; NaN in rows that have none.

    A row has none if it only determines a missing entry, or repeats others. Entries that many
    rows share stay at their presumed values, as the parameters do.
    """

    def __init__(self, fit: Estimates) -> None:
        self._problem = problem = fit.truth.problem
        self._scale = np.sqrt(yardstick(fit))
        shifts: Vector = {name: fit.truth.shifts[name] for name in problem.kernel.roles.uncertain}
        self._entries = combine(problem.values, shifts)
        pieces = problem.noise.root.pieces
        self._held = problem.shared | {p.column for p in pieces if p.row in problem.spec.by_label}
        shared = {p.row for p in pieces if p.column in self._held}
        self._adjustments: Vector = {
            name: np.where(problem.gaps.get(name, False), 0.0, shift)
            for name, shift in shifts.items()
            if name not in shared
        }
        self._starts, _ = problem.noise.root.starts(problem.equations)
        # The place of a row's newest sample in the arrays, which is its time across all records.
        times = [np.arange(rows.size) + problem.length - rows.size for rows in problem.layout.rows]
        self._order = np.argsort(np.concatenate(times), kind="stable")
        self._rank = np.argsort(self._order)
        system = fit.truth.inner.system
        self._masked = {
            row: system.factor.deficient.get(row, False) | problem.masked.get(row, False)
            for row in problem.equations
        }
        linearisation = Linearisation(problem, fit.run.phi, self._entries)
        # The rows without an innovation are those whose pivots depend on the stand-in variances.
        factor = self._cholesky(linearisation)
        self._absent = ~(self._cholesky(linearisation, _BOOST)[0] < _GROWTH * factor[0])
        residual = self._residual(linearisation)
        self.at_estimate = self._whitened(residual, factor)
        self._inner, self._factor = fit.truth.inner, factor
        # Γ squares the condition of T. Where that has cost too many digits, the squares of the
        # innovations miss the cost, and they would seem correlated when they are not.
        cost = dot(residual, system.solve(residual).multipliers)[0] / self._scale**2
        squares = sum(np.nansum(np.square(white)) for white in self.at_estimate.values())
        allowed = np.sqrt(problem.rows) / 4 * max(cost / problem.rows, 1.0)
        if not shared and abs(squares - cost) > allowed:
            self.at_estimate = {key: np.nan * white for key, white in self.at_estimate.items()}

    def __call__(self, phi: np.ndarray) -> Vector:
        linearisation = Linearisation(self._problem, phi, self._entries)
        return self._whitened(self._residual(linearisation), self._cholesky(linearisation))

    def simulated(self, count: int) -> Iterator[Vector]:
        """Those that white errors would leave, once θ and the held entries were fitted to them."""
        inner = self._inner
        for left in self._left_over(count):
            held = inner.linearisation.whitened(inner.system.solve(left).steps_in(self._held))
            yield self._whitened(combine(left, held), self._factor)

    def _left_over(self, count: int) -> Iterator[Vector]:
        """What fitting θ leaves of draws of the errors, in the equations."""
        inner, problem, rng = self._inner, self._problem, np.random.default_rng(0)
        effect, jacobian = inner.linearisation.whitened, inner.jacobian()
        jacobian = {row: columns.astype(float) for row, columns in jacobian.items()}
        weighted = inner.system.solve(jacobian).multipliers
        inverse = np.linalg.pinv(gram(jacobian, weighted)[0], hermitian=True)
        blocks = sorted(problem.noise.error_blocks, key=str)
        for _ in range(count):
            errors = effect({block: rng.normal(size=(1, problem.sizes[block])) for block in blocks})
            step = inverse @ dot(weighted, errors)[:, 0]
            yield combine(errors, {r: np.tensordot(step, j, 1) for r, j in jacobian.items()}, -1)

    def _residual(self, linearisation: Linearisation) -> Vector:
        return combine(linearisation.residual, linearisation.data_jacobian(self._adjustments), -1)

    def _whitened(self, residual: Vector, factor: np.ndarray) -> Vector:
        problem = self._problem
        ordered = np.concatenate([residual[row][0] for row in problem.equations])[self._order]
        white, _ = lapack.dtbtrs(factor, ordered.astype(float), uplo="L")
        white = np.where(self._absent, np.nan, white / self._scale)[self._rank]
        parts = np.split(white, list(self._starts.values())[1:])
        return {key: part[None] for key, part in zip(problem.layout.errors, parts, strict=True)}

    def _cholesky(self, linearisation: Linearisation, boost: float = 1.0) -> np.ndarray:
        """The band factor of Γ, with a vast variance for gaps and for rows that do not count."""
        problem, variances = self._problem, linearisation.row_variances()
        jacobian = linearisation.whitened.where(lambda piece: piece.column not in self._held)
        free = jacobian.columns_in(problem.noise.free)
        reach = free.map(np.square).T(
            {r: np.ones((1, problem.sizes[r])) / v for r, v in variances.items()}
        )
        vague = {b: np.sqrt(boost * _VAGUE / (sums.max() or 1.0)) for b, sums in reach.items()}
        jacobian = jacobian.scaled({}, vague)
        masked: Vector = {
            row: boost * _VAGUE * variances[row] * mask for row, mask in self._masked.items()
        }
        matrix = jacobian.outer(jacobian) + Stencil.diagonal(masked, problem.sizes)
        i, j, values = matrix.triplets(self._starts, self._starts, 1)
        i, j = self._rank[i], self._rank[j]
        lower, n = i >= j, problem.rows
        width = int((i - j).max()) + 1
        require_memory(8.0 * width * n, f"a band of {n:,} by {width:,} numbers")
        band = np.bincount((j * width + i - j)[lower], values[0, lower], n * width)
        band[::width] = band[::width] * (1 + _ROUNDING)
        factor, failed = lapack.dpbtrf(band.reshape(n, width).T, lower=1, overwrite_ab=1)
        return factor * np.nan if failed else factor
