"""The two kinds of model whose XLS estimate has a formula.

Where the variance of the residuals holds no parameter, the estimate is weighted least squares.
Where it holds one, and is the same in every row, the cost is a ratio of two quadratics in it, as in
Deming's regression.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import sympy
from sympy import ImmutableMatrix as Matrix
from sympy.matrices.expressions.matexpr import MatrixElement

_MOST_EXPLICIT = 2  # parameters to solve for by determinants
_MOST_SOLVED = 8

Definitions = dict[sympy.Symbol, sympy.Expr]


class HeldInverse(sympy.Inverse):
    """An inverse that is worked out only once it holds numbers.

    sympy's LaTeX printer calls ``doit`` on every matrix product, and a symbolic inverse of even
    three rows can take minutes.
    """

    def doit(self, **hints: object) -> sympy.MatrixExpr:
        return self if self.free_symbols else super().doit(**hints)


def solved(products: Matrix) -> sympy.MatrixExpr:
    """−B⁻¹ b, left as it stands, from the matrix [[., b'], [b, B]]."""
    return sympy.MatMul(HeldInverse(products[1:, 1:]), -products[1:, 0])


def closed_form(
    A: Matrix,
    variances: Matrix,
    theta: Sequence[sympy.Symbol],
    total: Callable[[sympy.Expr], sympy.Expr],
    taken: Collection[str],
) -> tuple[Definitions, Definitions]:
    """The minimum of Σ (A [1, θ])² / variance, and the moments in which it is written.

    Both are empty if the model is of neither kind.
    """
    coupled = [k for k, parameter in enumerate(theta, 1) if variances.has(parameter)]
    uniform = len(set(variances)) == 1 and not total(variances[0]).has(sympy.Sum)
    others = [k for k in range(1, len(theta) + 1) if k not in coupled]
    if len(coupled) > uniform or len(others) > (_MOST_EXPLICIT if coupled else _MOST_SOLVED):
        return {}, {}
    weights = Matrix.diag(*(1 if uniform else 1 / variance for variance in variances))
    M = (A.T * weights * A).applyfunc(total)
    if len(others) > _MOST_EXPLICIT:
        return {p: MatrixElement(solved(M), k, 0) for k, p in enumerate(theta)}, {}

    # The other parameters are a regression of the remaining columns on theirs.
    kept, block = [0, *coupled], M.extract(others, others)
    determinant = block.det(method="laplace") if others else sympy.S.One
    if determinant == 0:
        return {}, {}
    regression = _adjugate(block) * M.extract(others, kept)
    right = regression * Matrix([1, *(theta[k - 1] for k in coupled)])
    linear = {theta[k - 1]: -value / determinant for k, value in zip(others, right, strict=True)}
    if not coupled:
        return linear, {}

    b = theta[coupled[0] - 1]
    centred = M.extract(kept, kept) - M.extract(kept, others) * regression / determinant
    sign = -1 if A[0, coupled[0]].could_extract_minus_sign() else 1
    y, x = _label(A[:, 0], "0"), _label(A[:, coupled[0]], "1")
    prefix = "S" if not any(name.startswith("S_") for name in taken) else "Moment"
    y, x = ("0", "1") if x == y else (y, x)
    Syy, Sxy, Sxx = (sympy.Symbol(f"{prefix}_{pair}") for pair in (y + y, x + y, x + x))
    moments = {Sxx: centred[1, 1], Sxy: sign * centred[0, 1], Syy: centred[0, 0]}
    d0, d1, d2 = (variances[0].diff(b, k).subs(b, 0) / (2 if k else 1) for k in range(3))
    # The slope of the ratio has the sign of α b² + β b + γ, which rises through the minimum.
    alpha, beta = Sxx * d1 - sign * Sxy * d2, Sxx * d0 - Syy * d2
    gamma = sign * Sxy * d0 - Syy * d1
    if alpha == 0:
        return {}, {}
    root = (-beta + sympy.sqrt(beta**2 - 4 * alpha * gamma)) / (2 * alpha)
    return {b: root, **linear}, moments


def _adjugate(block: Matrix) -> Matrix:
    if block.rows < 2:
        return Matrix.eye(block.rows)
    return Matrix([[block[1, 1], -block[0, 1]], [-block[1, 0], block[0, 0]]])


def _label(column: Matrix, otherwise: str) -> str:
    names = {str(entry.base) for entry in column.atoms(sympy.Indexed)}
    return names.pop() if len(names) == 1 else otherwise
