"""Corners that true values meet, blurred over a share of the doubt about where those lie.

Many true values would come to rest on a sharp corner. They are then hard to find, and the fit has
neither a likelihood nor a slope that tells its errors. Simulation removes what the blur changes.
"""

from __future__ import annotations

import numpy as np

from xlsmodel.estimation.consistency import is_left_to_us
from xlsmodel.estimation.curves.grid import is_curve
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.starts.candidates import first_starts
from xlsmodel.estimation.task import Task
from xlsmodel.estimation.terms.bias import Bias
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Blur

# A corner's width, in standard deviations of the true value of its argument.
SHARE = 0.8


def first_blur(task: Task) -> Blur:
    """That at the first start, if the fit is to allow for errors that reach the corners.

    A curve has a better remedy, and the plain cost of a criterion that is named stays as it is.
    """
    objective, options = task.by(task.objective.criterion).objective, task.options
    problem = objective.problem
    is_corrected = is_left_to_us(options, task.solver) or options.criterion == "debiased"
    inputs = problem.kernel.cornered & problem.noise.noisy & problem.spec.inputs
    is_met = is_corrected and inputs and not is_curve(objective)
    if not (is_met or Bias() in objective.criterion.terms):
        return ()
    return blur_at(problem, first_starts(objective.smoothed, task.given)[0])


def blur_at(problem: Problem, phi: np.ndarray) -> Blur:
    """One for all members. Each unknown level must be in φ."""
    here = Linearisation(problem, phi, problem.values | problem.first_guesses)
    variances = InnerSolution(here).system.variances(here.root.rows_in(problem.kernel.cornered))
    variances = {name: variances.get(name, 0 * each) for name, each in problem.values.items()}
    found = zip(problem.spec.equations, problem.equations, strict=True)
    return tuple((e.residual, w) for e, n in found if any(w := _widths(here, variances, n)))


def _widths(here: Linearisation, variances: Vector, number: int) -> tuple[float, ...]:
    """For each corner of one equation."""
    problem, binding = here.problem, here.problem.kernel.bindings[number]
    if binding.template.has_noisy_edge:  # a root would turn the blur's far tail into a slope
        return ()
    data, theta = problem.slots(number, here.entries), problem.parameters(here.phi)
    arguments = binding.arguments(data, theta, problem.times.get(number))
    doubts = problem.slots(number, variances)
    squares = (
        sum(slope**2 * doubt for slope, doubt in zip(slopes(*arguments), doubts, strict=True))
        for slopes in binding.template.corner_slopes
    )
    # A few gaps among exact readings need the whole of their own width.
    typical = (np.nan_to_num(np.mean(np.square(each)) / np.mean(each)) for each in squares)
    return tuple(SHARE * float(np.sqrt(each)) for each in typical)
