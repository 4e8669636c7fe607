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

# Values of the placeholders, by their ids.
Values = Mapping[int, np.ndarray]

_HOMOGENEOUS = (
    *(cp.abs, cp.maximum, cp.minimum, cp.max, cp.min, cp.norm1, cp.norm_inf, cp.Pnorm),
    *(cp.sum_largest, cp.lambda_max, cp.normNuc, cp.sigma_max),
)
# In some releases of cvxpy these names are functions, so the classes are taken from examples.
_POWER, _HUBER = type(cp.power(1.0, 2)), type(cp.huber(1.0))


def evaluate(expression: Any, values: Values) -> Any:
    """The value of an expression. It is NaN outside the domain."""
    if isinstance(expression, cp.Variable):
        return values[expression.id]
    if not expression.args:
        return expression.value
    found = expression.numeric([evaluate(argument, values) for argument in expression.args])
    return found.toarray() if hasattr(found, "toarray") else found


class Axis(NamedTuple):
    """A placeholder stands for ``centre`` + ``matrix`` ``step``; it is held if that is None."""

    centre: np.ndarray
    matrix: Any
    step: Any


class Chart:
    """The axes by their placeholders' ids. Sizes are read at the centre and at points around it."""

    def __init__(self, axes: Mapping[int, Axis]) -> None:
        self.centre = {key: axis.centre for key, axis in axes.items()}
        self._leaves = {
            key: cp.Constant(centre) if step is None else centre + cp.Constant(matrix) @ step
            for key, (centre, matrix, step) in axes.items()
        }
        self._probes = [self.centre]
        for seed in range(3):
            self._probes.append(
                {
                    key: centre + matrix @ np.random.default_rng(seed).normal(size=matrix.shape[1])
                    for key, (centre, matrix, _) in axes.items()
                }
            )

    def size(self, *expressions: Any, each: bool = True) -> np.ndarray:
        """How large the expressions are nearby: for each entry, or at most."""
        found = [np.abs(evaluate(own, probe)) for own in expressions for probe in self._probes]
        sizes = np.nan_to_num(np.broadcast_arrays(*found), posinf=0.0).max(0 if each else None)
        return np.where(sizes > 0, sizes, 1.0)

    def __call__(self, expression: Any) -> Any:
        """The same expression in the subproblem's unknowns."""
        if isinstance(expression, cp.Variable):
            return self._leaves[expression.id]
        if expression.is_constant():
            return expression
        arguments = [self(argument) for argument in expression.args]
        is_entrywise = isinstance(expression, Elementwise)
        if isinstance(expression, _HOMOGENEOUS):
            size = self.size(*expression.args, each=is_entrywise)
            return cp.multiply(size, expression.copy([own / size for own in arguments]))
        is_square = isinstance(expression, cp.quad_over_lin | cp.QuadForm)
        if is_square or isinstance(expression, _POWER | cp.log):
            size = self.size(expression.args[0], each=is_entrywise)
            unit = expression.copy([arguments[0] / size, *arguments[1:]])
            if isinstance(expression, cp.log):
                return unit + np.log(size)
            return cp.multiply(size ** (2 if is_square else float(expression.p.value)), unit)
        if isinstance(expression, _HUBER) and expression.M.is_constant():
            size = self.size(expression.args[0], each=False)
            return size**2 * cp.huber(arguments[0] / size, expression.M.value / size)
        return expression.copy(arguments)
