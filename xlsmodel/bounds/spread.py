"""The information that lies in how the scatter of the readings depends on the parameters.

For normal readings of covariance Σ it is ½ tr(Σ⁻¹ Σk Σ⁻¹ Σl). Σ is dense, but the residuals T z
have the banded Γ = G G', and their Σk is Ek − Ak Ty⁻¹ C and its transpose. Ak is ∂Ty/∂θk, C is the
covariance of what drives the outputs with the residuals, and Ek comes from a stationary start. So
with A and E summed over a step in θ, the Schur complement of the symmetric band

    [[Γ + E, A, C'], [A', 0, Ty'], [C, Ty, 0]]

is Γ after that step, and the information is a second derivative of its log-determinant.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from xlsmodel.blocks import Block, Key, Kind
from xlsmodel.errors import DataError
from xlsmodel.estimation.inner.generated import Generated
from xlsmodel.estimation.inner.kkt import KKTSystem
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.terms.traces import traces
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.factors.scaling import balance, reciprocal
from xlsmodel.linalg.stencil import Piece, Stencil
from xlsmodel.linalg.vectors import Vector

# The step of a central difference, in standard errors.
STEP = 1e-3

_Renaming = Callable[[Key], Key]


def _output(key: Key) -> Key:
    return Block(Kind.OUTPUT, key)


def _adjoint(key: Key) -> Key:
    return Block(Kind.OUTPUT, _output(key))


def _same(key: Key) -> Key:
    return key


def _moved(sizes: Mapping[Key, int], matrix: Stencil, row: _Renaming, column: _Renaming) -> Stencil:
    return Stencil([Piece(row(p.row), column(p.column), *p[2:]) for p in matrix.pieces], sizes)


class Spread:
    """``nearby`` has, for each parameter, a step and the linearisations that far on either side.

    They are needed only for a stationary start. Entries that no row generates are constants here:
    their errors say nothing of θ, unless they are correlated with the others.
    """

    def __init__(
        self, at: Linearisation, nearby: list[tuple[float, Linearisation, Linearisation]]
    ) -> None:
        problem, noise, T = at.problem, at.problem.noise, at.data_jacobian
        generated = Generated(problem)
        is_made = generated.placement.row_sums()
        starts, errors = at.root.columns_in(noise.starts), at.root.columns_in(noise.error_blocks)
        gaps = {name: mask & (is_made.get(name, 0.0) > 0) for name, mask in noise.gaps.items()}
        held = problem.with_noise(noise.with_gaps(gaps))
        own = errors.rows_in({*is_made, *problem.layout.errors}).scaled(is_made, {})
        shared = errors.rows_in(problem.spec.inputs)
        linked = {p.row for p in shared.columns_in({p.column for p in own.pieces}).pieces}
        sizes = {**problem.sizes, **held.sizes}
        for key in (*problem.equations, *linked):
            sizes[_output(key)] = sizes[_adjoint(key)] = sizes[key]
        moved = partial(_moved, sizes)
        G = moved(shared.rows_in(linked), _output, _same) + T @ (own + starts)
        hidden = T @ held.noise.root.columns_in(held.noise.free)
        system = KKTSystem(held, G + hidden, probes=()).matrix
        Ty = generated.jacobian(T)
        drive = T @ (own.rows_in(problem.layout.errors) + starts)
        lower = moved(Ty, _adjoint, _output) + moved(drive @ G.T, _adjoint, _same)

        halves = [moved(each @ generated.placement, _same, _output) for each in at.mixed]
        for k, (step, *sides) in enumerate(nearby):
            halves[k] += at.mixed[k] @ starts @ G.T
            for side, share in zip(sides, (-0.25 / step, 0.25 / step), strict=True):
                reach = T @ side.root.columns_in(noise.starts)
                halves[k] += (reach @ reach.T).map(partial(np.multiply, share))
        self._directions = [half + half.T for half in halves]
        self._matrix = Stencil(system.pieces, sizes) + lower + lower.T
        for direction in self._directions:
            self._matrix += direction.pattern()

        # An output is scaled as its equations see it, so that Ty has entries near one.
        self._made = {key(number) for number in problem.equations for key in (_output, _adjoint)}
        self._scales = scales = balance(system)
        rows: Vector = {n: v**-0.5 + 0 * scales[n] for n, v in at.row_variances().items()}
        for number, sums in Ty.map(abs).T(rows).items():
            scales[_adjoint(number)], scales[_output(number)] = rows[number], reciprocal(sums)

    def __call__(self, basis: np.ndarray) -> np.ndarray:
        """In the coordinates of a basis, whose columns are about a standard error long."""
        found = np.zeros(basis.shape)
        for place, column in enumerate(basis.T):
            pairs = zip(self._directions, column, strict=True)
            pieces = [p.holding(size * p.values) for d, size in pairs if size for p in d.pieces]
            for side in (-STEP, STEP) if pieces else ():
                step = Stencil(pieces, self._matrix.sizes).map(partial(np.multiply, side))
                found[place] -= self._traces(self._matrix + step) / side
        found = found @ basis / 4
        return (found + found.T) / 2

    def _traces(self, matrix: Stencil) -> np.ndarray:
        factor = factorise(matrix, scales=(self._scales, self._scales), inverted=True)
        if any(mask.any() for key, mask in factor.deficient.items() if key in self._made):
            raise DataError(
                "the recursion grows too fast at these parameters for its bound to be worked out "
                "in double precision. Take fewer samples."
            )
        return traces(factor, self._directions, 1)[0]
