"""The two half-steps as convex problems, and ACM made of them."""

from __future__ import annotations

from typing import Literal

import numpy as np

from xlsmodel.errors import ConvergenceError, InfeasibleError
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.relaxation import relaxation, relaxed
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.acm import NEXT_TEST
from xlsmodel.estimation.solvers.convex.descent import FLOORS, Descent
from xlsmodel.estimation.solvers.convex.joint import Joint
from xlsmodel.estimation.solvers.convex.rescaling import solved

# These are squared steps, as shares of the squared residuals. The solver resolves no smaller gap.
_LEAST_GAP = 1e-13
# A sweep this small is rounding error.
_STILL = 1e-20
# A sweep that is this share of the gap would need a million more like it.
_CRAWL = 1e-12


def relaxed_route(objective: Objective, phi: np.ndarray, solver: str) -> Joint:
    """The joint problem with errors in its exact equations, without which θ could not move."""
    problem = objective.problem
    if problem.exact_equations:
        problem = relaxed(problem, relaxation(Linearisation(problem, phi[None])))
    return Joint(objective.on(problem), solver)


class Alternation(Descent):
    """Sweeps of the two half-steps. The joint subproblem only tests where they have got to.

    Exact equations are shifted by ``_offset``, a multiplier that gains g after each sweep.
    """

    def __init__(self, objective: Objective, phi: np.ndarray, solver: str, tol: float) -> None:
        super().__init__(objective, phi, solver)
        # Half-steps cannot reach the constraints where those tie θ to the true values.
        if self.step is not None and not self._is_inside:
            super().advance()
        self._halves = relaxed_route(objective, self.phi, solver)
        self._goal = max(tol**2, _LEAST_GAP)
        self._begin_sweeps()

    def resume(self, phi: np.ndarray) -> None:
        super().resume(phi)
        self._begin_sweeps()

    def _begin_sweeps(self) -> None:
        halves = self._halves
        u = self.route.standardised(self.here)
        self._iterate = halves.at(halves.joined(self.phi, u)) if u else halves.start(self.phi)
        self._offset: np.ndarray | float = 0.0
        self._due, self._tested = self._goal, np.inf

    def advance(self) -> None:
        before = self._iterate
        try:
            size = self._half("theta") if self._halves.size else 0.0
            size += self._half("x")
        except (InfeasibleError, ConvergenceError) as fault:
            self.fault, self.stalled = ConvergenceError(str(fault)), True
            return
        halves, after = self._halves, self._iterate
        self._offset = halves.added_errors(after)
        u = halves.standardised(after)
        route, phi = self.route, after.z[: self.route.size]
        self.here = route.at(route.joined(phi, u) if isinstance(route, Joint) else phi)
        self.gap, is_still = np.inf, size < _STILL or (after.z == before.z).all()
        if size <= self._due or is_still:
            self.gap = self._tested
            self.examine()
            self.stalled |= is_still or (size < _CRAWL * self.gap < np.inf)
            self._tested, self.gap = self.gap, self.gap * (self.gap > self._goal)
            self._due = size * np.clip(self._goal / max(self._tested, 1e-300), *NEXT_TEST)

    def _half(self, moving: Literal["theta", "x"]) -> float:
        """Take a half-step, and return its squared size as a share of the residuals'."""
        halves, here = self._halves, self._iterate
        linear = halves.linearised(here, FLOORS[0], moving=moving, offset=self._offset)
        linear.subproblem.solve(halves.solver)
        self._iterate = halves.at(linear.target(here))
        return float(np.sum(solved(linear.v)[halves.costed] ** 2) / len(linear.rows))
