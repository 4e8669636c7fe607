"""What the two kinds of subproblem share, and what a solution says of the constraints."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import cvxpy as cp
import numpy as np

from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.solvers.convex.rescaling import Values, evaluate
from xlsmodel.estimation.solvers.convex.subproblem import SLACK, Subproblem
from xlsmodel.estimation.solvers.convex.terms import ConvexTerms
from xlsmodel.estimation.solvers.domain import nearest_edges
from xlsmodel.linalg.vectors import Vector

# A parameter below this share of its unit is a zero with rounding error.
_ROUNDING = 1e-14
# The step, in units, of the central difference that gives the normal of a curved constraint.
_TANGENT_STEP = 1e-3
# Normals closer than this are the same, given the error of that difference.
_DEPENDENT = 1e-7
# A parameter this near a bound or a zero, in its units, is on it.
_SNAP = 0.1 * SLACK

# A step stays this far inside an edge, for the solver's tolerance; and ignores one this far off.
_INSET, _FAR = 1e-9, 1e3

# What a route keeps at an iterate, to build the subproblem there.
Kept = TypeVar("Kept")


class Iterate(NamedTuple, Generic[Kept]):
    """``z`` is φ, and then u if the route has it. ``cost`` and ``value`` leave out the penalty."""

    z: np.ndarray
    values: Values
    cost: float
    value: float
    penalty: float
    state: Kept


class Proposal(NamedTuple, Generic[Kept]):
    """The solution of a subproblem.

    ``measure`` maps a change of z to a vector in shares of the residuals' size. ``gain`` gives the
    fall in merit on moving to an iterate, and ``promised`` its forecast for ``target``; both are
    shares of the cost. ``units`` are changes of θ that each move the residuals by their own size.
    """

    target: np.ndarray
    measure: Callable[[np.ndarray], np.ndarray]
    gain: Callable[[Iterate[Kept]], float]
    promised: float
    units: np.ndarray
    subproblem: Subproblem


class ActiveSet(NamedTuple):
    """The constraints that bind, in the fields of the same names in ``Details``."""

    active: list[str]
    ties: int
    normals: np.ndarray
    pressed: np.ndarray


class Route(ABC, Generic[Kept]):
    """A way to build the subproblems of one member."""

    def __init__(self, objective: Objective, solver: str) -> None:
        self.objective, self.solver = objective, solver
        self.size = objective.plan.size
        self.terms = ConvexTerms(objective.problem, objective.constraints, objective.region)

    @abstractmethod
    def start(self, phi: np.ndarray) -> Iterate[Kept]: ...

    @abstractmethod
    def at(self, z: np.ndarray) -> Iterate[Kept]: ...

    @abstractmethod
    def propose(self, here: Iterate[Kept], damping: float, floor: float) -> Proposal[Kept]:
        """``floor`` is the least size of the residuals, as a share of the size of the data."""

    @abstractmethod
    def local(self, here: Iterate[Kept]) -> LocalModel: ...

    def standardised(self, here: Iterate[Kept]) -> Vector:
        return {}

    def determined(self, here: Iterate[Kept], is_needed: bool) -> Vector:
        return {}

    def placed(self, phi: np.ndarray) -> dict[int, np.ndarray]:
        return {self.terms.phi.id: phi if len(phi) else np.zeros(1)}

    def penalty(self, values: Values) -> float:
        return float(evaluate(self.terms.penalty, values))

    def inherent(
        self, phi: np.ndarray, basis: np.ndarray, step: cp.Expression
    ) -> dict[str, cp.Constraint]:
        """What keeps a step tangent to the sphere, and just inside the model's domain."""
        found, problem = dict[str, cp.Constraint](), self.objective.problem
        if self.objective.region.sphere:
            normals = self.objective.region.normals(phi[None])[0] @ basis
            found["normalize="] = normals / np.linalg.norm(normals, axis=1)[:, None] @ step == 0
        for edge, radicand in nearest_edges(problem, phi[None]).items():
            length = np.linalg.norm(normal := radicand[1:] @ basis)
            if radicand[0] < _FAR * length:
                found[edge.described(problem)] = (radicand[0] + normal @ step) / length >= _INSET
        return found

    def snapped(self, z: np.ndarray, units: np.ndarray) -> np.ndarray:
        """An interior-point solver stops just short of a bound, or of the zero of a penalty."""
        z, bounds = z.copy(), self.objective.region.bounds
        phi, zero = z[: self.size], _SNAP if self.objective.constraints.penalties else _ROUNDING
        phi[np.abs(phi) < zero * units] = 0.0
        for wall in () if bounds is None else bounds[0]:
            np.copyto(phi, wall, where=np.abs(phi - wall) < _SNAP * units)
        return z

    def active_set(self, here: Iterate[Kept], step: Proposal[Kept]) -> ActiveSet:
        count, terms = self.objective.plan.count, self.terms
        theta, units = here.z[:count], step.units[:count]
        bound, rows = Counter[str](), Counter[str]()
        ties, pressed = 0, np.zeros(count, bool)
        normals = [np.diag(1.0 * (theta == 0) * bool(self.objective.constraints.penalties))]
        excesses = step.subproblem.excesses(here.values)
        for constraint, excess in zip(terms.constraints, excesses, strict=True):
            binds = excess > -SLACK
            if constraint.is_bound:
                continue
            bound[constraint.text] += int(binds.sum())
            rows[constraint.text] += len(binds)
            if terms.signals_in(constraint.excess):
                ties += int(binds.sum())
            elif binds.any():
                share = (
                    1 + np.abs(theta) / units if constraint.excess.is_affine() else _TANGENT_STEP
                )
                up, down = (
                    self._changes(constraint.excess, here, sign * share * units)[binds] / share
                    for sign in (1, -1)
                )
                normals += [(up - down).real, (up - down).imag]
                pressed |= ((up != 0) | (down != 0)).any(0) & (not constraint.is_equality)
        if self.objective.constraints.penalties and count:
            pressed |= bool(terms.signals_in(terms.penalty))
            for sign in (1, -1):
                pressed |= self._changes(terms.penalty, here, sign * units)[0] != 0
        active = [
            text + f" ({number} of {rows[text]})" * (rows[text] > 2)
            for text, number in bound.items()
            if number
        ]
        for edge, radicand in nearest_edges(
            self.objective.problem, here.z[None, : self.size]
        ).items():
            if radicand[0] < SLACK * np.linalg.norm(normal := radicand[1 : 1 + count] * units):
                active.append(edge.described(self.objective.problem))
                normals.append(normal[None])
                pressed |= normal != 0
        return ActiveSet(active, ties, _independent(np.vstack(normals)) / units, pressed)

    def _changes(
        self, expression: cp.Expression, here: Iterate[Kept], steps: np.ndarray
    ) -> np.ndarray:
        """The change in each row of an expression, for a step in each parameter."""
        phi = here.z[: self.size]
        moved = (phi + step for step in np.eye(len(steps), self.size) * steps[:, None])
        found = [
            np.ravel(evaluate(expression, {**here.values, **self.placed(point)}))
            for point in (phi, *moved)
        ]
        return np.nan_to_num(np.transpose(found[1:]) - found[0][:, None])


def _independent(rows: np.ndarray) -> np.ndarray:
    """A square matrix whose rows are zero, or an orthonormal basis for these."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    _, strengths, basis = np.linalg.svd(rows / np.where(lengths > 0, lengths, 1.0), False)
    return basis * (strengths > _DEPENDENT)[:, None]
