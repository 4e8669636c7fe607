"""One convex subproblem: solved, checked, and explained if it fails."""

from __future__ import annotations

import warnings
from collections import defaultdict
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from xlsmodel.errors import ConvergenceError, InfeasibleError, ModelError, listed, suggestion
from xlsmodel.estimation.solvers.convex.rescaling import Rescaling, Values, evaluate, solved
from xlsmodel.estimation.solvers.convex.terms import ConvexTerms

# Clarabel aims high, and calls "inaccurate" what meets these reduced tolerances, which are ours.
_OPTIONS: dict[str, dict[str, float]] = {
    "CLARABEL": {
        "tol_gap_abs": 1e-12,
        "tol_gap_rel": 1e-12,
        "tol_feas": 1e-11,
        "reduced_tol_gap_abs": 1e-7,
        "reduced_tol_gap_rel": 1e-7,
        "reduced_tol_feas": 1e-7,
    },
    "OSQP": {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iter": 200_000},
    "SCS": {"eps_abs": 1e-10, "eps_rel": 1e-10},
}
# OSQP reports on its polishing even when it is told to be silent.
_QUIET: dict[str, dict[str, float]] = {"OSQP": {"polishing": False}}
_FAILED = "the solver failed"
# What each unknown adds to the rounding error of the duality gap, which is a sum over them all.
_ROUNDING = 3e-16
# A constraint holds, or binds, to within this share of its size nearby.
SLACK = 1e-6


class Unbounded(ModelError):
    """A subproblem has no minimum, or seems to have none on the scale that was tried."""


class Imposed(NamedTuple):
    """A constraint as it was given, its size nearby, and the form that the solver gets."""

    excess: cp.Expression
    size: np.ndarray | float
    scaled: cp.Constraint


class Subproblem:
    """Minimise ``cost`` + ``weight`` × penalty, subject to the user's constraints and ``inherent``.

    ``inherent`` maps a description to a constraint that is already scaled.
    """

    def __init__(
        self,
        terms: ConvexTerms,
        rescaling: Rescaling,
        cost: cp.Expression,
        weight: float,
        inherent: dict[str, cp.Constraint],
    ) -> None:
        self.terms, self.rescaling, self.cost, self.weight = terms, rescaling, cost, weight
        self._sizes = [rescaling.size(constraint.excess) for constraint in terms.constraints]
        self._groups = defaultdict(list, {text: [scaled] for text, scaled in inherent.items()})
        self.imposed = [Imposed(scaled.expr, 1.0, scaled) for scaled in inherent.values()]
        for (text, excess, is_equality, _), size in zip(
            terms.constraints, self._sizes, strict=True
        ):
            scaled = rescaling(excess) / size
            # What a half-step holds still is the business of the other half-step.
            if not scaled.is_constant():
                self._groups[text].append(scaled == 0 if is_equality else scaled <= 0)
                self.imposed.append(Imposed(excess, size, self._groups[text][-1]))
        constraints = [constraint for group in self._groups.values() for constraint in group]
        self.problem = cp.Problem(
            cp.Minimize(cost + weight * rescaling(terms.penalty)), constraints
        )

    def excesses(self, values: Values) -> list[np.ndarray]:
        """By how much each row of each constraint is broken, as a share of its size."""
        found = []
        for constraint, size in zip(self.terms.constraints, self._sizes, strict=True):
            excess = np.ravel(evaluate(constraint.excess, values) / size)
            found.append(np.abs(excess) if constraint.is_equality else excess)
        return found

    def allows(self, values: Values, slack: float = SLACK) -> bool:
        is_inside = np.isfinite(evaluate(self.terms.penalty, values))
        return bool(is_inside) and all((rows <= slack).all() for rows in self.excesses(values))

    def solve(self, solver: str) -> None:
        """Leave the solution in the variables, or raise the reason why there is none."""
        status = _status(self.problem, solver)
        # A constraint far from the iterate can put our tolerances out of reach.
        if status == _FAILED:
            status = _status(self.problem, solver, is_strict=False)
        if status.startswith("infeasible"):
            raise InfeasibleError(
                f"nothing satisfies {listed(self._conflict(solver))}. Relax or remove one."
            )
        if status.startswith("unbounded"):
            raise Unbounded("the penalty lets the cost fall without limit. Add a constraint.")
        reach = 0 if status else max(np.abs(solved(v)).max() for v in self.problem.variables())
        if status or not all(
            np.max(constraint.violation()) <= SLACK * (1 + reach)
            for constraint in self.problem.constraints
            if all(side.is_affine() for side in constraint.args)
        ):
            raise inaccurate(solver, status or "it breaks a constraint")

    def _conflict(self, solver: str) -> list[str]:
        """Constraints that contradict each other, and none that is not needed for that."""
        needed = list(self._groups)
        for text in self._groups:
            rest = [scaled for other in needed if other != text for scaled in self._groups[other]]
            if rest and _status(cp.Problem(cp.Minimize(0), rest), solver).startswith("infeasible"):
                needed.remove(text)
        return [text for text in needed if text]


def inaccurate(solver: str, cause: str) -> ConvergenceError:
    return ConvergenceError(
        f"the fit did not converge: {solver} gave no accurate answer to a subproblem ({cause}). "
        "Try another solver= in Convex, or give start=; strict=False returns the last iterate."
    )


def _status(problem: cp.Problem, solver: str, is_strict: bool = True) -> str:
    """Solve, and say what went wrong: nothing, if the answer is accurate."""
    name = str(solver).upper()
    options = (_OPTIONS.get(name, {}) if is_strict else {}) | _QUIET.get(name, {})
    if "tol_gap_rel" in options:
        options["tol_gap_rel"] += _ROUNDING * sum(variable.size for variable in problem.variables())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            data, chain, way_back = problem.get_problem_data(
                name, ignore_dpp=True, solver_opts=options
            )
        except cp.SolverError:
            if name in cp.installed_solvers():
                fault = (
                    f'{name} cannot take these constraints, losses or penalties. Use "CLARABEL".'
                )
            else:
                fault = (
                    f"cvxpy has no solver {solver!r}. {suggestion(name, cp.installed_solvers())}"
                )
            raise ModelError(fault) from None
        except ValueError:
            return "numbers that are not finite"
        try:
            found = chain.solve_via_data(problem, data, solver_opts=options)
            problem.unpack_results(found, chain, way_back)
        except (cp.SolverError, ValueError):
            return _FAILED
    is_accurate = problem.status == cp.OPTIMAL or (
        name == "CLARABEL" and problem.status == cp.OPTIMAL_INACCURATE
    )
    return "" if is_accurate else problem.status
