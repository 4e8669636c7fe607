"""The two half-steps of ACM as cvxpy problems, to study, change and solve."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from xlsmodel.errors import ModelError, suggestion
from xlsmodel.estimation.solvers.convex.alternation import relaxed_route
from xlsmodel.estimation.solvers.convex.descent import FLOORS
from xlsmodel.estimation.solvers.convex.joint import Joint
from xlsmodel.estimation.solvers.convex.route import Iterate
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.aliases import by_entry
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.samples import items_of, per_record, place
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.results.unpack import given_parameters
from xlsmodel.symbolic.linearity import require_pseudo_linear
from xlsmodel.symbolic.names import name_of

if TYPE_CHECKING:
    import cvxpy

    from xlsmodel.arguments import Values


class HalfStep(NamedTuple):
    """A half-step, with the fit's own constraints, losses and penalty.

    Attributes
    ----------
    problem
        A ``cvxpy.Problem`` whose unknowns are scaled to be of order one.
    symbols
        parameter or variable → a cvxpy expression for it in your units; a constant if it is held.
    weight
        The objective is ``weight`` times the cost.
    """

    problem: cvxpy.Problem
    symbols: dict[str, cvxpy.Expression | list[cvxpy.Expression]]
    weight: float


@quietly
def theta_step(fit: Estimates, presumed: Values | None = None) -> HalfStep:
    """Minimise the cost over the parameters, with the true values held.

    ``presumed`` maps variables to true values; those left out keep the fit's. Exact equations
    are given errors as large as their measurements', since otherwise nothing could move.
    """
    require_pseudo_linear(fit.task.problem.kernel, "Only then is theta_step a convex problem.")
    if not fit.task.objective.plan.count:
        raise ModelError("there is no theta_step, as no parameter is free. Use x_step.")
    task, layout = fit.task, fit.task.problem.layout
    route, here = _iterate(fit, {}, relaxed=True)
    given: Vector = {}
    for key, values in items_of(by_entry(task.spec, presumed), "presumed", '{"y": values}'):
        if (name := name_of(key)) not in task.spec.variables:
            advice = suggestion(name, task.spec.variables)
            raise ModelError(f"presumed names {name!r}, which is not a variable. {advice}")
        records = [
            as_numbers(each, f"presumed[{name!r}]") for each in per_record(values, layout.records)
        ]
        for part, arrays in task.pairing.split({name: records}).items():
            if part in route.roots:
                given[part] = place(layout, part, arrays, f"presumed[{name!r}]")
    return _half_step(route, route.with_true_values(here, given), "theta")


@quietly
def x_step(fit: Estimates, params: Values | None = None) -> HalfStep:
    """Minimise the cost over the true values, with the parameters held.

    ``params`` maps parameters to values; those left out keep their estimates. Equations that are
    nonlinear in the true values are linearised at those of the fit.
    """
    given = given_parameters(fit.task, params)
    if any(given.get(name, value) != value for name, value in fit.task.problem.fixed.items()):
        raise ModelError("params changes a parameter that is fixed. Fit again with its new value.")
    return _half_step(*_iterate(fit, given, relaxed=False), "x")


def _iterate(fit: Estimates, params: dict[str, float], relaxed: bool) -> tuple[Joint, Iterate]:
    """The fit's own errors, at its noise levels and these parameters."""
    run = fit.run
    if fit.task.problem.is_stationary:
        raise ModelError('a half-step has no stationary start. Fit without initial="stationary".')
    objective = fit.task.objective.frozen(run.phi)
    objective = objective.on(replace(objective.problem, precision=np.float64))  # as cvxpy needs
    estimate = run.phi[0, : objective.plan.count]
    route = Joint(objective, "")
    u = run.details.standardised or route.standardised(route.start(estimate))
    if relaxed:
        route = relaxed_route(objective, estimate, "")
    free = objective.problem.kernel.free
    theta = np.array([params.get(name, value) for name, value in zip(free, estimate, strict=True)])
    return route, route.at(route.joined(theta, u))


def _half_step(route: Joint, here: Iterate, moving: Literal["theta", "x"]) -> HalfStep:
    here = here._replace(state=here.state._replace(gradient=0 * here.state.gradient))
    subproblem = route.linearised(here, FLOORS[0], moving=moving).subproblem
    symbols = {
        name: [*map(subproblem.rescaling, symbol)]
        if isinstance(symbol, list)
        else subproblem.rescaling(symbol)
        for name, symbol in route.terms.symbols().items()
    }
    return HalfStep(subproblem.problem, symbols, subproblem.weight)
