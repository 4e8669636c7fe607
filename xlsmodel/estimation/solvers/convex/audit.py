"""The test of a subproblem's answer against the constraints and the penalty as the user wrote them.

A solver's "optimal" is no proof, and nor is our own rescaling. With the multipliers λ of a minimum,
the Lagrangian, objective + λ·excess, equals the objective there and is nowhere lower. So a point
where it is lower refutes the answer, whether or not that point meets the constraints.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import cvxpy as cp
import numpy as np

from xlsmodel.errors import XLSError
from xlsmodel.estimation.solvers.convex.rescaling import Values, evaluate, solved
from xlsmodel.estimation.solvers.convex.subproblem import Subproblem

# A fall in the objective that counts, as a share of it: ten times the loosest gap that is accepted.
_FALL = 1e-6
# Where the curvature is one, a step of the root of that fall reveals the least slope.
_SHORT = _FALL**0.5
_LENGTHS = (_SHORT, 0.03, 1.0)
# Stopping short of a constraint costs in proportion to the distance, and not to its square.
_SHORTFALL = 1e-4
# It takes every cone, and no bounds on variables.
_REFEREE = "CLARABEL"


def objection(subproblem: Subproblem, solver: str) -> str | None:
    """What is wrong with the answer that the solver left in the subproblem, if anything."""
    if text := subproblem.terms.misread(subproblem.rescaling):
        return f"its form for cvxpy does not have the values of {text}"
    answer, lagrangian = _unknowns(subproblem), _Lagrangian(subproblem)
    least, scale = lagrangian(answer), 1 + abs(evaluate(subproblem.cost, answer))
    if lagrangian.objective(answer) - least > _SHORTFALL * scale:
        return "it is held by a constraint that does not bind as it was given"
    if not np.isfinite(least):  # by rounding, at the edge of the penalty's domain
        least = subproblem.problem.solution.opt_val
    for direction, length in _trials(subproblem, answer, solver):
        rival = {key: at + length * direction.get(key, 0.0) for key, at in answer.items()}
        if lagrangian(rival) < least - _FALL * scale and lagrangian.is_defined(rival):
            return "it is not the minimum under the constraints and penalty as they were given"
    return None


class _Lagrangian:
    """A function of the subproblem's unknowns, with the multipliers that the solver found."""

    def __init__(self, subproblem: Subproblem) -> None:
        self._subproblem = subproblem
        self._priced = [
            (excess / size, _multipliers(scaled)) for excess, size, scaled in subproblem.imposed
        ]

    def _with_placeholders(self, unknowns: Values) -> Values:
        return {**unknowns, **self._subproblem.rescaling.placed(unknowns)}

    def objective(self, unknowns: Values) -> float:
        subproblem, values = self._subproblem, self._with_placeholders(unknowns)
        penalty = evaluate(subproblem.terms.penalty, values)
        return float(evaluate(subproblem.cost, values) + subproblem.weight * penalty)

    def __call__(self, unknowns: Values) -> float:
        values = self._with_placeholders(unknowns)
        return self.objective(unknowns) + sum(
            np.vdot(multipliers, evaluate(excess, values)).real
            for excess, multipliers in self._priced
        )

    def is_defined(self, unknowns: Values) -> bool:
        """Some atoms, such as 1/x, have values outside the domain in which they are convex."""
        values = self._with_placeholders(unknowns)
        for term in (self._subproblem.terms.penalty, *(excess for excess, _ in self._priced)):
            for limit in term.domain:
                sides = [cp.Constant(evaluate(side, values)) for side in limit.args]
                if np.any(limit.copy(sides).violation() > 0):
                    return False
        return True


def _multipliers(constraint: cp.Constraint) -> np.ndarray:
    found = np.asarray(constraint.dual_value)
    return np.maximum(found, 0) if isinstance(constraint, cp.constraints.Inequality) else found


def _unknowns(subproblem: Subproblem) -> Values:
    return {variable.id: solved(variable) for variable in subproblem.problem.variables()}


def _trials(subproblem: Subproblem, answer: Values, solver: str) -> Iterator[tuple[Values, float]]:
    """Directions from the answer, each with a length to go along it."""
    # One parameter at a time, which keeps the others on the kinks of a lasso.
    axis = subproblem.rescaling.axes.get(subproblem.terms.phi.id)
    if axis is not None and isinstance(axis.step, cp.Variable):
        for move in np.linalg.inv(axis.matrix).T:
            for length in (_SHORT, -_SHORT):
                yield {axis.step.id: move / np.linalg.norm(move)}, length
    draw = np.random.default_rng(0)
    directions = [answer, {key: draw.normal(size=at.shape) for key, at in answer.items()}]
    # Kinks that tie many unknowns together hide the way down from any blind search.
    if solver.upper() != _REFEREE:
        with suppress(XLSError):
            subproblem.solve(_REFEREE)
            directions.append({key: at - answer[key] for key, at in _unknowns(subproblem).items()})
    for direction in directions:
        for length in _LENGTHS:
            yield from ((direction, length), (direction, -length))
