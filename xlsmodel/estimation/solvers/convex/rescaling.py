"""Unknowns of order one in place of the user's quantities, inside every atom too.

cvxpy gives each nonlinear atom a variable in the units of its argument, and its solvers report
success for wrong answers when those are far from one.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.elementwise import Elementwise
from scipy import sparse

# Values of variables, by their ids.
Values = Mapping[int, np.ndarray]

# Atoms are matched by their exact class, since a subclass may be another function, as log1p is of
# log. Some of cvxpy's names are functions, so those classes are taken from examples.
_HOMOGENEOUS = {
    *(cp.abs, cp.maximum, cp.minimum, cp.max, cp.min, cp.norm1, cp.norm_inf, cp.sum_largest),
    *(cp.lambda_max, cp.lambda_sum_largest, cp.normNuc, cp.sigma_max),
    *(type(cp.pnorm(np.ones(2), 3, approx=approx)) for approx in (True, False)),
}
_POWERS = {type(cp.power(1.0, 2, approx=approx)) for approx in (True, False)}
_HUBER = type(cp.huber(1.0))


def evaluate(expression: cp.Expression, values: Values) -> np.ndarray:
    """The value of an expression. Outside the domain it is NaN for most atoms, but not for all."""
    if isinstance(expression, cp.Variable):
        return values[expression.id]
    atom: Any = expression  # cvxpy has no type for both atoms and constants
    if not atom.args:
        return atom.value
    found = atom.numeric([evaluate(argument, values) for argument in atom.args])
    return found.toarray() if hasattr(found, "toarray") else found


def solved(expression: cp.Expression) -> np.ndarray:
    """The value of an expression in a subproblem that has been solved."""
    return np.asarray(expression.value)


class Axis(NamedTuple):
    """A placeholder stands for ``centre`` + ``matrix`` ``step``; it is held if that is None."""

    centre: np.ndarray
    matrix: np.ndarray | sparse.csr_array
    step: cp.Expression | None


class Rescaling:
    """The axes by their placeholders' ids. Sizes are read at the centre and at points around it."""

    def __init__(self, axes: Mapping[int, Axis]) -> None:
        self.axes = axes
        self._leaves = {
            key: cp.Constant(centre) if step is None else centre + _product(matrix, step)
            for key, (centre, matrix, step) in axes.items()
        }
        self.probes = [{key: axis.centre for key, axis in axes.items()}]
        for seed in range(3):
            self.probes.append(
                {
                    key: centre + matrix @ np.random.default_rng(seed).normal(size=matrix.shape[1])
                    for key, (centre, matrix, _) in axes.items()
                }
            )

    def placed(self, unknowns: Values) -> Values:
        """The placeholders' values, for these values of the subproblem's unknowns."""
        return {
            key: centre if step is None else centre + matrix @ evaluate(step, unknowns)
            for key, (centre, matrix, step) in self.axes.items()
        }

    def size(self, *expressions: cp.Expression, each: bool = True) -> np.ndarray:
        """How large the expressions are nearby: for each entry, or at most."""
        found = [np.abs(evaluate(term, probe)) for term in expressions for probe in self.probes]
        sizes = np.nan_to_num(np.broadcast_arrays(*found), posinf=0.0).max(0 if each else None)
        return np.where(sizes > 0, sizes, 1.0)

    def __call__(self, expression: cp.Expression) -> cp.Expression:
        """The same expression in the subproblem's unknowns."""
        if isinstance(expression, cp.Variable):
            return self._leaves[expression.id]
        if expression.is_constant():
            return expression
        atom: Any = expression  # mypy cannot narrow by tests of the exact class
        kind, is_entrywise = type(atom), isinstance(atom, Elementwise)
        if kind is cp.log1p:
            return self(cp.log(1 + atom.args[0]))
        first, *others = arguments = [self(argument) for argument in atom.args]
        if kind is cp.MulExpression and max(part.ndim for part in arguments) <= 2:
            if first.is_constant():
                return _product(first.value, others[0])
            if others[0].is_constant():
                return _product(others[0].T.value, first.T).T
        if kind in _HOMOGENEOUS:
            size = self.size(*atom.args, each=is_entrywise)
            return cp.multiply(size, atom.copy([argument / size for argument in arguments]))
        if kind is cp.quad_over_lin:
            size, divisor = (self.size(argument, each=False) for argument in atom.args)
            return size**2 / divisor * atom.copy([first / size, others[0] / divisor])
        if kind in (cp.log, cp.QuadForm, *_POWERS):
            size = self.size(atom.args[0], each=is_entrywise)
            unit = atom.copy([first / size, *others])
            if kind is cp.log:
                return unit + np.log(size)
            return cp.multiply(size ** (2 if kind is cp.QuadForm else float(atom.p.value)), unit)
        if kind is _HUBER and atom.M.is_constant():
            size = self.size(atom.args[0], each=False)
            return size**2 * cp.huber(first / size, atom.M.value / size)
        return atom.copy(arguments)


def _product(known: np.ndarray | sparse.sparray, unknown: cp.Expression) -> cp.Expression:
    """``known @ unknown``, through a sparse matrix.

    cvxpy carries infinite bounds through a dense one as 0·∞, and then as zero. It tells solvers
    that take bounds, such as HiGHS, that an ``abs`` or ``max`` of the product is zero.
    """
    if np.ndim(known) == 1:
        return _product(known.reshape(1, -1), unknown)[0]
    return cp.Constant(sparse.csr_array(known)) @ unknown
