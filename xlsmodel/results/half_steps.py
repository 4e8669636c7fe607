"""The two half-steps of ACM as cvxpy problems, to study, change and solve."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from xlsmodel.errors import ModelError, suggestion
from xlsmodel.estimation.solvers.convex.alternation import relaxed_route
from xlsmodel.estimation.solvers.convex.descent import FLOORS
from xlsmodel.estimation.solvers.convex.joint import Joint
from xlsmodel.estimation.solvers.convex.route import Iterate
from xlsmodel.problem.input.tables import as_numbers
from xlsmodel.problem.samples import items_of, per_record, place
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.results.unpack import given_parameters
from xlsmodel.symbolic.linearity import require_pseudo_linear
from xlsmodel.symbolic.names import name_of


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

    problem: Any
    symbols: dict[str, Any]
    weight: float


@quietly
def theta_step(fit: Estimates, presumed: Any = None) -> HalfStep:
    """Minimise the cost over the parameters, with the true values held.

    ``presumed`` maps variables to true values; those left out keep the fit's. Exact equations
    are given errors as large as their measurements', since otherwise nothing could move.
    """
    require_pseudo_linear(fit.task.problem.kernel, "Only then is theta_step a convex problem.")
    if not fit.task.objective.count:
        raise ModelError("there is no theta_step, as no parameter is free. Use x_step.")
    task, layout = fit.task, fit.task.problem.layout
    route, here = _point(fit, {}, soft=True)
    given = {}
    for key, values in items_of(presumed, "presumed", '{"y": values}'):
        if (name := name_of(key)) not in task.spec.variables:
            advice = suggestion(name, task.spec.variables)
            raise ModelError(f"presumed names {name!r}, which is not a variable. {advice}")
        records = [
            as_numbers(own, f"presumed[{name!r}]") for own in per_record(values, layout.records)
        ]
        for part, own in task.pairing.split({name: records}).items():
            if part in route.roots:
                given[part] = place(layout, part, own, f"presumed[{name!r}]")
    return _half_step(route, route.with_true_values(here, given), "theta")


@quietly
def x_step(fit: Estimates, params: Any = None) -> HalfStep:
    """Minimise the cost over the true values, with the parameters held.

    ``params`` maps parameters to values; those left out keep their estimates. Equations that are
    nonlinear in the true values are linearised at those of the fit.
    """
    given = given_parameters(fit.task, params)
    if any(given.get(name, value) != value for name, value in fit.task.problem.fixed.items()):
        raise ModelError("params changes a parameter that is fixed. Fit again with its new value.")
    return _half_step(*_point(fit, given, soft=False), "x")


def _point(fit: Estimates, params: dict[str, Any], soft: bool) -> tuple[Joint, Iterate]:
    """The fit's own errors, at its noise levels and these parameters."""
    solution = fit.solution
    objective = fit.task.objective.frozen(solution.phi)
    objective = objective.on(replace(objective.problem, precision=np.float64))  # as cvxpy needs
    estimate = solution.phi[0, : objective.count]
    route = Joint(objective, "")
    u = solution.details.standardised or route.standardised(route.start(estimate))
    if soft:
        route = relaxed_route(objective, estimate, "")
    free = objective.problem.kernel.free
    theta = np.array([params.get(name, own) for name, own in zip(free, estimate, strict=True)])
    return route, route.at(route.joined(theta, u))


def _half_step(route: Joint, here: Iterate, moving: Literal["theta", "x"]) -> HalfStep:
    here = here._replace(state=here.state._replace(pull=0 * here.state.pull))
    subproblem = route.linearised(here, FLOORS[0], moving=moving).subproblem
    symbols = {
        name: [*map(subproblem.rescaling, own)]
        if isinstance(own, list)
        else subproblem.rescaling(own)
        for name, own in route.terms.symbols().items()
    }
    return HalfStep(subproblem.problem, symbols, subproblem.weight)
