"""A safeguarded run of convex subproblems, for one member."""

from __future__ import annotations

import numpy as np

from xlsmodel.errors import ConvergenceError, InfeasibleError, XLSError
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.convex.audit import objection
from xlsmodel.estimation.solvers.convex.joint import Joint
from xlsmodel.estimation.solvers.convex.reduced import Reduced
from xlsmodel.estimation.solvers.convex.route import ActiveSet, Iterate, Proposal, Route
from xlsmodel.estimation.solvers.convex.subproblem import Unbounded, inaccurate
from xlsmodel.estimation.solvers.loop import Details, Outcome, boxed
from xlsmodel.estimation.solvers.saddles import way_down
from xlsmodel.linalg.vectors import dot

# Changes of the cost below this share of it are lost in the solver's tolerance.
_RESOLUTION = 1e-10
# The least size of the residuals, as a share of the data's. A start that fits exactly says nothing
# of how far the constraints will move it, so a subproblem that fails is tried on a larger scale.
FLOORS = (1e-6, 1e-2, 1e3, 1e8)
# A gap that keeps this share of the last one has stopped shrinking.
_STEADY = 0.8
# Below this gap the run is about to end, so exact equations are worth the cost of checking.
_NEARLY_DONE = 1e-8
# The line search shortens a step by this factor, down to about the resolution.
_LENGTHS = 0.4 ** np.arange(25)
# Shares of the promised gain at which a step is accepted, damped after, and trusted further.
_ACCEPTED, _POOR, _GOOD = 1e-4, 0.25, 0.75
# Damping starts at the first of these, and is dropped below the second.
_FIRST_DAMPING, _LEAST_DAMPING = 0.01, 1e-6
# An extrapolation must keep well inside the slack, or its breaches would count as gains.
_TIGHT_SLACK = 1e-9
# The share of the cost that moving onto bounds and zeros may lose.
_SNAPPING_LOSS = 1e-6
# Damping rises and falls by this factor.
_DAMPING_FACTOR = 4
# Anderson's extrapolation mixes so many targets, and ignores differences weaker than this share.
_MIXED, _MIXING_RCOND = 5, 1e-8
# What the way to the exact equations may cost, as shares of three squared sizes: of the least
# errors, of the present ones for the solver's tolerance, and of the data for rounding.
_OF_LEAST, _OF_PRESENT, _OF_DATA = 1e-4, 1e-8, 1e-20


class Descent:
    """Each step goes to the solution of the subproblem, or as far towards it as the merit falls.

    Steps that had to be cut are damped from then on. Where the subproblem lacks some curvature,
    convergence is only linear, and Anderson's extrapolation from the last few steps is tried too.
    """

    def __init__(self, objective: Objective, phi: np.ndarray, solver: str) -> None:
        kind = Joint if objective.is_joint or not len(phi) else Reduced
        self.route: Route = kind(objective, solver)
        self.here = self.route.start(phi)
        self.step: Proposal | None = None
        self.fault: XLSError | None = None
        self.gap, self.stalled, self._damping, self._was_coarse = np.inf, False, 0.0, False
        self._floors: tuple[float, ...] = FLOORS
        self._recent: list[tuple[np.ndarray, np.ndarray]] = []
        self.examine()
        if self._was_coarse:
            Descent.advance(self)
        if isinstance(self.fault, InfeasibleError) and objective.region.sphere:
            phi = phi.copy()
            phi[list(objective.region.sphere)] *= -1  # the same fit, from the other side
            self.here, self.fault, self.stalled = self.route.start(phi), None, False
            self.examine()

    @property
    def phi(self) -> np.ndarray:
        return self.here.z[: self.route.size]

    @property
    def value(self) -> float:
        return self.here.value + np.nan_to_num(self.here.penalty, posinf=0.0)

    def examine(self) -> None:
        """Solve the subproblem here. The length of its step is the test of stationarity."""
        before, self.step, self.gap = self.gap, None, np.inf
        if not np.isfinite(self.here.value):
            return
        # On a large scale a narrow contradiction passes unseen, so the next try must confirm it.
        for floor in FLOORS[:1] if self._was_coarse else self._floors:
            try:
                self.step = step = self.route.propose(self.here, self._damping, floor)
                break
            except (InfeasibleError, ConvergenceError, Unbounded) as fault:
                self.fault = self.fault or fault
        else:
            self.stalled = True
            return
        if isinstance(self.fault, InfeasibleError):  # overruled once; if it comes back, it is real
            self._floors = FLOORS[:1]
        self.fault, self._is_inside = None, step.subproblem.allows(self.here.values)
        moved = step.measure(step.target - self.here.z) * (1 + self._damping)
        self._was_coarse = floor != FLOORS[0]
        if self._is_inside and not self._was_coarse:
            self.gap = moved @ moved
            # With nothing left to gain, a step that no longer shrinks is along a flat valley.
            is_flat = abs(step.promised) * (1 + self._damping) < _RESOLUTION
            if is_flat and self.gap > _STEADY * before:
                self.gap = 0.0
        if self.gap < _NEARLY_DONE and not self._meets_equations():
            self.gap, self.stalled = np.inf, True
            self.fault = ConvergenceError(
                "the fit did not converge: the exact equations are too ill-conditioned for cvxpy. "
                'Give them a small equation_sigma, or use solver="newton" if it applies.'
            )

    def confirm(self) -> None:
        """Withdraw the claim to have converged at a saddle, or if the subproblem fails an audit."""
        assert self.step is not None
        if cause := objection(self.step.subproblem, self.route.solver):
            self.gap, self.stalled = np.inf, True
            self.fault = inaccurate(self.route.solver, cause)
        elif (lower := self._way_down(self.step)) is not None:
            self.resume(lower[0])

    def resume(self, phi: np.ndarray) -> None:
        """Go on from another point, with at least one step."""
        self.here, self._recent = self.route.start(phi), []
        self.examine()
        self.gap = np.inf

    def _way_down(self, step: Proposal) -> np.ndarray | None:
        """A subproblem is convex even where the objective is not, so it sees no saddle."""
        route, here = self.route, self.here
        if type(route) is Joint:
            return None

        def merit(phi: np.ndarray) -> float:
            there = route.at(phi[0])
            is_allowed = step.subproblem.allows(there.values, _TIGHT_SLACK)
            return there.value + there.penalty if is_allowed or phi is start else np.inf

        start, normals = here.z[None], route.active_set(here, step).normals
        normals = np.pad(normals[normals.any(1)], [(0, 0), (0, route.objective.plan.levels)])
        return way_down(route.objective, start, route.local(here), merit, normals)

    def _meets_equations(self) -> bool:
        """Whether the true values are near some that satisfy the exact equations."""
        problem, u = self.route.objective.problem, self.route.standardised(self.here)
        if not (u and problem.exact_equations and problem.kernel.linear_in_data):
            return True
        linearisation = Linearisation(problem, self.phi[None])
        sizes = linearisation.term_sizes()
        variances = linearisation.row_variances()
        data = dot(sizes, {row: size / variances[row] for row, size in sizes.items()})
        least = InnerSolution(linearisation).cost
        allowed = _OF_LEAST * least + _OF_PRESENT * dot(u, u) + _OF_DATA * data
        return not InnerSolution(linearisation, linearisation.whitened(u)).cost[0] > allowed[0]

    def advance(self) -> None:
        here, step = self.here, self.step
        assert step is not None
        is_tested = self._is_inside and step.promised > 10 * _RESOLUTION
        for length in _LENGTHS:
            there = self.route.at(here.z + length * (step.target - here.z))
            ratio = step.gain(there) / (length * step.promised) if is_tested else 1.0
            if np.isfinite(there.value) and ratio > _ACCEPTED:
                break
        else:
            self.stalled = True
            return
        self.here = self._extrapolated(step, there) or there
        if is_tested and self.here is there and (length < 1 or ratio < _POOR):
            self._damping = max(_DAMPING_FACTOR * self._damping, _FIRST_DAMPING / length)
            self._recent = []
        elif is_tested and ratio > _GOOD and self._damping:
            self._damping *= (self._damping > _LEAST_DAMPING) / _DAMPING_FACTOR
            self._recent = []
        self.examine()

    def _extrapolated(self, step: Proposal, rival: Iterate) -> Iterate | None:
        """The mixture of the recent targets whose steps cancel best, if it is the better point."""
        self._recent = [*self._recent[1 - _MIXED :], (step.target, step.target - self.here.z)]
        if len(self._recent) < 2 or not self._is_inside:
            return None
        targets = np.array([target for target, _ in self._recent])
        moves = np.array([step.measure(move) for _, move in self._recent])
        shares = np.linalg.lstsq((moves[-1] - moves[:-1]).T, moves[-1], rcond=_MIXING_RCOND)[0]
        there = self.route.at(targets[-1] - shares @ (targets[-1] - targets[:-1]))
        is_better = step.gain(there) > step.gain(rival) - 0.01 * _RESOLUTION
        return there if is_better and step.subproblem.allows(there.values, _TIGHT_SLACK) else None

    def outcome(self, is_converged: bool) -> Outcome:
        route, here, step = self.route, self.here, self.step
        count = route.objective.plan.count
        active_set = ActiveSet([], 0, np.zeros((count, count)), np.zeros(count, bool))
        if step is not None and is_converged:
            last = route.at(route.snapped(step.target, step.units))
            is_sound = np.isfinite(last.value) and step.gain(last) > -_SNAPPING_LOSS
            here = last if is_sound and step.subproblem.allows(last.values) else here
        if step is not None:
            active_set = route.active_set(here, step)
        value, cost = np.array([[here.value], [here.cost]]) + here.penalty
        local = route.local(here)._replace(value=value, cost=cost, warm=())
        details = Details(
            route.standardised(here),
            route.determined(here, is_converged and bool(local.deficient[0])),
            np.array([here.penalty]),
            boxed(active_set.active),
            np.array([active_set.ties]),
            active_set.normals[None],
            active_set.pressed[None],
            boxed(self.fault),
        )
        return Outcome(here.z[None, : route.size], local, details)
