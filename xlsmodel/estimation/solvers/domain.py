"""A minimum on the edge of the equations' domain, such as c = min(x) in (x - c)**b.

Newton's method shortens each step that leaves the domain, and so stalls against its edge. The run
then goes on along that edge, which holds the estimate as a bound would.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.estimation import batch
from xlsmodel.estimation.inner.sums import Warm
from xlsmodel.estimation.objective import EPSILON, LocalModel, Objective, along
from xlsmodel.estimation.solvers.loop import Run, Solver, Status, boxed, estimate, preceded
from xlsmodel.estimation.solvers.saddles import past_saddles
from xlsmodel.estimation.solvers.step import holding, resting
from xlsmodel.linalg import small
from xlsmodel.problem.problem import Problem

# How far inside an edge to look for a lower cost, as shares of the terms that cancel on it.
_INSETS = (1e-12, 1e-9, 1e-6)
# Steps of Newton's method that find an edge; those after the first few aim ever further inside.
_EXACT_STEPS, _MOST_STEPS = 5, 12
# An edge has been reached if its radicand is below this share of the terms that cancel on it.
_TOUCHING = 1e-7
# Shares too small to matter: of a rise in the cost or an approach to an edge, and of a gain.
_SLIGHT, _TIE = 1e-6, 1e-9
# Where a root's slope is infinite, a run crawls along the edge until its steps are used up.
_STUCK = (Status.STALLED, Status.OUT_OF_STEPS)


class Edge(NamedTuple):
    """Where one of an equation's radicands is zero in one row."""

    equation: int
    radicand: int
    row: int

    def described(self, problem: Problem) -> str:
        place = problem.layout.row_name(error_key(self.equation), self.row)
        return f"the edge of the model's domain in {place}"


def descend(objective: Objective, solver: Solver, start: np.ndarray) -> Run:
    """``estimate``, continued past any saddle, and along any edge that stops it."""
    run = past_saddles(objective, solver, estimate(objective, solver, start))
    if small.every(run.status == int(Status.CONVERGED)):
        return run
    if not any(binding.template.edges for binding in objective.problem.kernel.bindings):
        return run
    for member in np.flatnonzero(np.isin(run.status, _STUCK))[:, None]:
        found = _along_edges(objective.take(member), solver, batch.take(run, member))
        if found is not None:
            run = batch.updated(run, member, np.ones(1, bool), found)
    return run


def _along_edges(objective: Objective, solver: Solver, run: Run) -> Run | None:
    """Hold each edge that is met, and let go of all if the inside proves lower."""
    given = {field.name: getattr(objective, field.name) for field in fields(objective)}
    held, start = list[Edge](), run.start
    for _ in range(2 * objective.plan.count):
        if (edge := _first_met(objective, run, held)) is None:
            return None
        while edge is not None:  # moving to one edge may pass another
            held = [*held, edge]
            on_edges = OnEdges(**given, edges=tuple(held), units=run.local.norms[0])
            edge = _passed(objective.problem, on_edges.nearest(run.phi), held)
        run, before = preceded(estimate(on_edges, solver, run.phi), run.history), run
        if not run.local.value <= before.local.value + _SLIGHT * before.local.cost:
            return None
        if run.status == Status.CONVERGED:
            if (inside := on_edges.lower_inside(objective, run)) is None:
                return on_edges.reported(run)._replace(start=start)
            run, held = preceded(estimate(objective, solver, inside), run.history), []
            if run.status == Status.CONVERGED:
                return run._replace(start=start)
    return None


def _radicand(problem: Problem, phi: np.ndarray, number: int, radicand: int) -> np.ndarray:
    """In each row, its value and then its gradient in φ."""
    binding, found = (
        problem.kernel.bindings[number],
        np.zeros((problem.sizes[number], 1 + phi.size)),
    )
    arguments = problem.slots(number), problem.parameters(phi), problem.times.get(number)
    value, *slopes = binding.template.edges[radicand](*binding.arguments(*arguments))
    found[:, 0] = np.where(problem.masked.get(number, False), np.inf, value)
    for column, slope in zip(binding.columns, slopes, strict=True):
        if column >= 0:
            found[:, 1 + column] = slope
    return found


def _radicands(problem: Problem, phi: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    for number, binding in enumerate(problem.kernel.bindings):
        for radicand in range(len(binding.template.edges)):
            yield number, radicand, _radicand(problem, phi, number, radicand)


def nearest_edges(problem: Problem, phi: np.ndarray) -> dict[Edge, np.ndarray]:
    """For each radicand its least few rows, each with its value and then its gradient in φ."""
    return {
        Edge(number, radicand, int(row)): found[row]
        for number, radicand, found in _radicands(problem, phi)
        for row in found[:, 0].argsort()[: phi.size]
        if np.isfinite(found[row]).all() and found[row, 1:].any()
    }


def _first_met(objective: Objective, run: Run, held: list[Edge]) -> Edge | None:
    """An edge that the last iterate touches, or that its Gauss-Newton step would cross first."""
    local = run.local
    tangent = holding(local, resting(objective.region, run.phi))
    change, shares = -(local.basis @ tangent)[0] @ local.gradient[0], {}
    for number, radicand, found in _radicands(objective.problem, run.phi):
        approach = -found[:, 1:] @ change
        is_new = approach > _SLIGHT * np.abs(found[:, 1:]) @ np.abs(change)
        share = np.where(is_new & (run.status == Status.STALLED), found[:, 0] / approach, np.inf)
        share[found[:, 0] < _TOUCHING * np.abs(found[:, 1:]) @ np.abs(run.phi[0])] = 0.0
        share[[edge.row for edge in held if edge[:2] == (number, radicand)]] = np.inf
        shares[Edge(number, radicand, int(share.argmin()))] = share.min()
    met = [edge for edge, share in shares.items() if share < 1]
    return min(met, key=shares.__getitem__, default=None)


def _passed(problem: Problem, phi: np.ndarray, held: list[Edge]) -> Edge | None:
    """An edge beyond which φ lies, while the parameters could still meet one more."""
    for number, radicand, found in _radicands(problem, phi) if len(held) < phi.size else ():
        edge = Edge(number, radicand, int(found[:, 0].argmin()))
        if found[edge.row, 0] < 0 and edge not in held:
            return edge
    return None


@dataclass(frozen=True, eq=False, kw_only=True)
class OnEdges(Objective):
    """One member, held on some edges. ``units`` say how far each entry of φ moves to reach them."""

    edges: tuple[Edge, ...]
    units: np.ndarray

    def _at(self, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = np.array([_radicand(self.problem, phi, *edge[:2])[edge.row] for edge in self.edges])
        return found[:, 0], found[:, 1:]

    def nearest(self, phi: np.ndarray, insets: np.ndarray | float = 0.0) -> np.ndarray:
        phi = super().nearest(phi)
        reach = np.where(resting(self.region, phi)[0], 0.0, 1 / self.units)
        for step in range(_MOST_STEPS):
            values, normals = self._at(phi)
            sizes = np.abs(normals) @ np.abs(phi[0])
            misses = insets * np.where(sizes > 0, sizes, np.abs(normals) @ reach) - values
            rounding = EPSILON * sizes * 2.0 ** (step - _EXACT_STEPS) * (step >= _EXACT_STEPS)
            if ((misses <= 0) & (misses >= -4 * rounding)).all() or not np.isfinite(normals).all():
                break
            phi = phi + reach * (np.linalg.pinv(normals * reach) @ (misses + rounding))
        return phi

    def __call__(
        self, phi: np.ndarray, warm: Warm = (), basis: np.ndarray | None = None
    ) -> LocalModel:
        local = super().__call__(phi, warm, basis)
        if local.second_order is not None:  # across a root's edge it is infinite
            local = local._replace(second_order=np.zeros_like(local.metric))
        normals = self._at(phi)[1] @ local.basis @ local.tangent
        return along(local, local.tangent @ small.projector(normals))

    def lower_inside(self, objective: Objective, run: Run) -> np.ndarray | None:
        """A point just inside an edge at which the objective is lower, if there is one."""
        least = run.local.value - _TIE * run.local.cost
        for inset in _INSETS:
            for insets in inset * np.eye(len(self.edges)):
                if objective(phi := self.nearest(run.phi, insets)).value < least:
                    return phi
        return None

    def reported(self, run: Run) -> Run:
        """The run, with the edges among its active constraints."""
        count = self.plan.count
        normals = np.zeros((1, count, count))
        normals[0, : len(self.edges)] = self._at(run.phi)[1][:count, :count]
        active = boxed([edge.described(self.problem) for edge in self.edges])
        pressed = np.abs(normals).sum(1) > 0
        details = run.details._replace(active=active, normals=normals, pressed=pressed)
        return run._replace(details=details)
