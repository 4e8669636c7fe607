"""Alternating coordinates minimisation, as Yeredor and Weinstein give it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import Outcome, Solver, State, unconstrained
from xlsmodel.estimation.solvers.step import newton_step
from xlsmodel.estimation.whitening import normal_equations, regression_sums
from xlsmodel.linalg import small
from xlsmodel.linalg.factors.base import Factor
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector

# Exact equations get the weight Γ⁻¹ over this. Unlike a diagonal weight, that one lets their
# multipliers converge at a rate that does not depend on the condition of Γ.
_RELAXATION = 0.5
# A step below this share of θ is rounding error.
_STILL = 1e-14
# A test is dear, so the next waits until sweeps have shrunk by a factor in this range.
NEXT_TEST = (1e-4, 0.7)
# A row whose error is known from the measurements' gets this share of a typical variance.
_DEFICIENT_SHARE = 1e-8


class _Sweep(NamedTuple):
    """``step`` leads to the next θ, and the test is due when its size falls to ``due``.

    With exact equations, the multipliers and true values of the last sweep are kept too.
    """

    step: np.ndarray
    due: np.ndarray
    multipliers: Vector
    entries: Vector


@dataclass(frozen=True)
class ACM(Solver):
    """Minimise over θ with the true values held, then over the true values, and repeat.

    Each half-step is exact, so the cost never rises. Exact equations would stop the alternation
    at once; they get a finite weight and a multiplier, and the cost may then rise on its way.

    Parameters
    ----------
    max_iter
        The most sweeps.
    tol
        The fit has converged when Newton's step would change the weighted residuals by less than
        this share of their size. A small sweep alone is no proof.
    backend
        ``"native"``, or ``"cvxpy"`` to solve both half-steps with cvxpy.
    solver
        The solver that cvxpy uses.
    """

    max_iter: int = 20_000
    tol: float = 1e-7
    backend: str = "native"
    solver: str = "CLARABEL"

    name: ClassVar[str] = "acm"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.backend, str) or self.backend not in ("native", "cvxpy"):
            raise ModelError(f'backend must be "native" or "cvxpy", not {self.backend!r}.')

    def own_start(self, objective: Objective) -> np.ndarray | None:
        """The first half-step, from the measurements themselves."""
        problem = objective.problem
        if problem.exact_equations or problem.noise.free or objective.region.sphere:
            return None
        linearisation = Linearisation(problem, np.zeros((problem.members, objective.plan.count)))
        weight = _equation_weight(linearisation)
        multipliers = weight.solve(linearisation.residual)
        return _theta_step(objective, linearisation, problem.values, multipliers, weight)[0]

    def begin(self, objective: Objective, phi: np.ndarray) -> State:
        return self._sweep(objective, phi, _Sweep(phi, np.full(len(phi), self.tol**2), {}, {}))

    def advance(self, objective: Objective, state: State) -> State:
        phi = objective.region.nearest(state.phi + state.memory.step)
        return self._sweep(objective, phi, state.memory)

    def _sweep(self, objective: Objective, phi: np.ndarray, memory: _Sweep) -> State:
        """The x̃-step at φ, and the θ-step that follows from it."""
        problem, due = objective.problem, memory.due
        inner = InnerSolution(Linearisation(problem, phi))
        multipliers, entries = inner.multipliers, inner.entries(problem.kernel.coupled)
        if problem.exact_equations:
            # Under that weight, the x̃-step is a mean of the exact one and the last.
            before = memory.multipliers or multipliers
            coupled: Vector = {name: entries[name] for name in problem.kernel.coupled}
            multipliers = _mean(multipliers, before)
            coupled = _mean(coupled, memory.entries or coupled)
            memory = memory._replace(multipliers=multipliers, entries=coupled)
            # The multiplier gains g, and the θ-step sees g plus the new one.
            seen = {row: _RELAXATION * (2 * now - before[row]) for row, now in multipliers.items()}
            entries, multipliers, weight = entries | coupled, seen, inner.system.factor
        else:
            weight = _equation_weight(inner.linearisation)
        step, gained = _theta_step(objective, inner.linearisation, entries, multipliers, weight)
        size, gap = gained / (inner.cost + 1e-300), np.full(len(phi), np.inf)
        # Rounding may keep a sweep from ever being small, so a step of no effect is tested too.
        if (tested := (size <= due) | (np.abs(step) <= _STILL * np.abs(phi)).all(-1)).any():
            gap = np.where(tested, newton_step(objective, phi, objective(phi)).gap, np.inf)
            due = np.where(tested, size * np.clip(self.tol**2 / gap, *NEXT_TEST), due)
        stalled = (phi + step == phi).all(-1) & (not problem.exact_equations)
        value = inner.cost + (objective.evidence_sums(phi).cost if objective.evidence else 0.0)
        return State(phi, value, gap, stalled, memory._replace(step=step, due=due))

    def finish(self, objective: Objective, state: State) -> Outcome:
        return Outcome(
            state.phi, objective(state.phi)._replace(warm=()), unconstrained(*state.phi.shape)
        )


def _mean(new: Vector, old: Vector) -> Vector:
    share = _RELAXATION / (1 + _RELAXATION)
    return {key: now + share * (old[key] - now) for key, now in new.items()}


def _equation_weight(linearisation: Linearisation) -> Factor:
    """Wg: the inverse of the covariance of the equation errors, given the measurement errors."""
    problem = linearisation.problem
    errors = linearisation.equation_root
    shared = linearisation.root.columns_in({piece.column for piece in errors.pieces})
    both = errors + shared.rows_in(problem.spec.variable_set)
    idle = Stencil.diagonal(
        {row: 1.0 * masked for row, masked in problem.masked.items()}, problem.sizes
    )
    return factorise(both.outer(both) + idle, pin=_DEFICIENT_SHARE)


def _theta_step(
    objective: Objective,
    linearisation: Linearisation,
    entries: Vector,
    multipliers: Vector,
    weight: Factor,
) -> tuple[np.ndarray, np.ndarray]:
    """−B⁻¹b of the paper, as a change of θ, and the fall in cost that it brings."""
    normals = objective.region.normals(linearisation.phi) if objective.region.sphere else None
    jacobian = linearisation.derivatives(entries).jacobian
    # Exact equations weigh more than Γ⁻¹, and the evidence must keep its share beside them.
    stiffness = 1 / _RELAXATION if objective.problem.exact_equations else 1.0
    scaled = {row: stiffness * multiplier for row, multiplier in multipliers.items()}
    measure = regression_sums(jacobian, lambda columns: stiffness * weight.gram(columns), scaled)
    if objective.evidence:
        measure = objective.with_evidence(measure, linearisation.phi)
    basis, _, gradient = normal_equations(measure, objective.plan.count, normals)
    if normals is not None:
        gradient = small.apply(small.projector(normals @ basis), gradient)
    return -small.apply(basis, gradient), np.vecdot(gradient, gradient) / stiffness
