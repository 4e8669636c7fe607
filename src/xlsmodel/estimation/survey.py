"""Starts for a model that is nonlinear in its parameters: a survey on the batch axis."""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.starts import Regression


def survey(objective: Objective, given: np.ndarray) -> np.ndarray:
    """Promising values of θ, best first: (starts, members, parameters).

    ``given`` holds the user's start, and NaN for the parameters that have none.
    """
    problem, found = objective.problem, []
    bent = {b.columns[k] for b in problem.kernel.bindings for _, k in b.template.parameter_bends}
    linear = [k for k in range(objective.count) if k not in bent and np.isnan(given[k])]
    draw = np.random.default_rng(0)
    shape = (500, objective.count)
    trials = np.where(
        np.isnan(given), draw.choice([-1, 1, 1], shape) * 10 ** draw.uniform(-3, 3, shape), given
    )
    for member in range(problem.members):
        regression = Regression(problem.take(np.array([member])), trials, columns=linear)
        theta = regression.theta if linear else trials
        found.append(theta[np.argsort(regression.cost)[:12]])
    return np.stack(found, axis=1)
