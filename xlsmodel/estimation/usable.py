"""The version of a problem on which a criterion is evaluated."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.estimation.criteria import diffuse_determinant
from xlsmodel.estimation.frame import Frame
from xlsmodel.problem.gaps import informative
from xlsmodel.problem.opening import from_complete_start, opening, opening_alone
from xlsmodel.problem.problem import Problem


def usable(problem: Problem, spared: frozenset[str], is_likelihood: bool) -> Problem:
    """The rows that inform the parameters, and for a likelihood the opening of each record."""
    used = informative(problem, spared)
    if not is_likelihood:
        return used
    opened = with_opening(used)
    if not opened.opening or spared or problem.layout.preceded:
        return opened
    # With gaps in its opening, a likelihood has false peaks where an initial entry has no effect.
    later = from_complete_start(used)
    return opened if later is used else with_opening(later)


def with_opening(problem: Problem) -> Problem:
    """With the shortest openings that settle the initial entries, unless θ has no part in that."""
    spec = problem.spec
    sensors = spec.sensors
    is_recursion = spec.is_lagged and not spec.is_free_form and not spec.doubt
    if not (is_recursion and sensors and spec.outputs & problem.gaps.keys()):
        return problem
    if not spec.outputs <= {*problem.layout.series}:
        return problem
    theta = np.random.default_rng(0).uniform(0.1, 0.4, (1, len(spec.parameters)))
    theta = theta.repeat(problem.members, axis=0)
    for together in range(len(sensors), 0, -1):
        opened = replace(problem, opening=opening(problem, together))
        if not opened.opening:
            return opened
        frame = Frame(opening_alone(replace(opened, fixed={})), theta)
        if not frame.system.factor.pinned:
            slopes = diffuse_determinant(frame)[1]
            return problem if (np.abs(slopes) < 1e-9).all() else opened
    return opened
