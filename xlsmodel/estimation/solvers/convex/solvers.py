"""The options of the convex solvers, and their place in the one loop."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from xlsmodel.errors import InfeasibleError
from xlsmodel.estimation import batch
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.region import Region
from xlsmodel.estimation.solvers.acm import ACM
from xlsmodel.estimation.solvers.loop import Outcome, Solver, State, Status, estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.search import search
from xlsmodel.problem.constraints import Constraints
from xlsmodel.problem.problem import Problem

if TYPE_CHECKING:
    from xlsmodel.estimation.solvers.convex.descent import Descent


def with_signals(problem: Problem, constraints: Constraints) -> Constraints:
    """Check the terms, and note whose true values they read."""
    if not constraints.need_cvxpy:
        return constraints
    from xlsmodel.estimation.solvers.convex.terms import ConvexTerms

    terms = ConvexTerms(problem.take(np.arange(1)), constraints, Region())
    terms.require_constants()
    return replace(constraints, signals=terms.signals_in())


class _OneByOne(Solver):
    """cvxpy has no batches, so each member has a Descent of its own, which is its memory."""

    solver: str

    @abstractmethod
    def descent(self, objective: Objective, phi: np.ndarray) -> Descent: ...

    def begin(self, objective: Objective, phi: np.ndarray) -> State:
        members = np.arange(len(phi))[:, None]
        return self._state(
            [self.descent(objective.take(member), phi[member[0]]) for member in members]
        )

    def advance(self, objective: Objective, state: State) -> State:
        for descent in state.memory:
            descent.advance()
        return self._state(list(state.memory))

    def finish(self, objective: Objective, state: State) -> Outcome:
        return batch.joined([each.outcome(each.gap <= self.tol**2) for each in state.memory])

    def value(self, objective: Objective, phi: np.ndarray) -> float:
        """With the penalty: the least over the true values that are allowed."""
        from xlsmodel.estimation.solvers.convex.reduced import Reduced

        frozen = objective.frozen(phi)
        if not objective.is_joint:
            route = Reduced(frozen, self.solver)
            penalty = route.penalty(route.placed(phi[0, : frozen.plan.count]))
            return super().value(objective, phi) + penalty
        theta = dict(zip(frozen.problem.kernel.free, phi[0].tolist(), strict=False))
        problem = replace(frozen.problem, fixed={**frozen.problem.fixed, **theta})
        held = Objective(problem, objective.criterion, constraints=objective.constraints)
        run = estimate(held, Convex(solver=self.solver), np.zeros((1, 0)))
        if isinstance(run.details.fault[0], InfeasibleError):
            return np.inf
        value = run.local.value + objective.evidence_sums(phi).cost
        return float(value[0]) if run.status[0] == Status.CONVERGED else np.nan

    def _state(self, descents: list[Descent]) -> State:
        for descent in descents:
            if descent.gap <= self.tol**2:
                descent.confirm()
        rows = [(each.phi, each.value, each.gap, each.stalled, each) for each in descents]
        return State(*map(np.array, zip(*rows, strict=True)))


@dataclass(frozen=True)
class Convex(_OneByOne):
    """One convex subproblem a step, in the parameters and the true values together.

    It takes any convex constraint, loss or penalty, with exact equations and nonlinear models.

    Parameters
    ----------
    max_iter
        The most steps.
    tol
        The fit has converged when the next step would change the weighted residuals by less than
        this share of their size. That last step is still taken.
    solver
        The solver that cvxpy uses.
    """

    max_iter: int = 200
    tol: float = 1e-6
    solver: str = "CLARABEL"

    name: ClassVar[str] = "cvxpy"

    def moves_levels(self, objective: Objective) -> bool:
        return not objective.is_joint

    def own_start(self, objective: Objective) -> np.ndarray | None:
        """For a homogeneous model, the fit of unit norm, which the constraints then scale."""
        kernel, region = objective.problem.kernel, objective.region
        sphere = tuple(k for k, name in enumerate(kernel.free) if name in kernel.scalable)
        if region.sphere or not sphere or any(objective.problem.fixed.values()):
            return None
        normalised = replace(objective.smoothed, region=replace(region, bounds=None, sphere=sphere))
        return search(normalised, Newton(), np.full(objective.plan.count, np.nan)).phi

    def descent(self, objective: Objective, phi: np.ndarray) -> Descent:
        from xlsmodel.estimation.solvers.convex.descent import Descent

        return Descent(objective, phi, self.solver)


@dataclass(frozen=True)
class ConvexACM(_OneByOne, ACM):
    """ACM with both half-steps solved by cvxpy, so that they can hold convex terms."""

    def own_start(self, objective: Objective) -> np.ndarray | None:
        scaled = Convex().own_start(objective)
        return super().own_start(objective) if scaled is None else scaled

    def descent(self, objective: Objective, phi: np.ndarray) -> Descent:
        from xlsmodel.estimation.solvers.convex.alternation import Alternation

        return Alternation(objective, phi, self.solver, self.tol)
