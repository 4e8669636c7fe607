"""A robust loss where θ multiplies noisy or missing values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.estimation.criteria import CRITERIA, debiased
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.reviews.sizes import NEGLIGIBLE, in_errors, with_levels
from xlsmodel.estimation.reviews.tails import thresholds
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.starts.sampling import sample_of
from xlsmodel.estimation.task import Finding, Refit, Remedy, Review, Task
from xlsmodel.estimation.terms.losses import LossBias

# The share of a correction that tails like those of t(4) change, by their shape alone or with their
# scale too.
_OF_SHAPE, _OF_SCALE = 0.2, 0.7


@dataclass(frozen=True)
class Losses(Review[None]):
    """A bias below ``least`` standard errors is left alone."""

    least: float = NEGLIGIBLE

    cause = "a robust loss meets noisy or missing values"

    def finds(self, task: Task, run: Run) -> Finding[None]:
        problem = sample_of(task.objective) or task.objective.problem
        found = LossBias()(InnerSolution(Linearisation(problem, run.phi)))
        bias = in_errors(task, run, found[:, 1:], problem)
        return Finding((bias > self.least) & is_sound(run), None)

    @property
    def remedies(self) -> tuple[Remedy[None], ...]:
        return (_by_simulation,)


def resting_on_law(task: Task, run: Run) -> np.ndarray:
    """Roughly the bias, in standard errors, if the errors under a loss have heavy tails."""
    objective, noise = task.objective, task.objective.problem.noise
    if not (objective.plan.is_robust and objective.plan.terms):
        return np.zeros(len(run.phi))
    problem = sample_of(objective) or objective.problem
    correction = objective.added(eliminate(problem, run.phi))[:, 1 : 1 + objective.plan.count]
    is_scaled = {noise.level_of.get(block) for block in noise.losses} <= thresholds(noise)
    return in_errors(task, run, correction, problem) * (_OF_SHAPE if is_scaled else _OF_SCALE)


def _by_simulation(task: Task, run: Run, _: None) -> Refit:
    criterion = task.objective.criterion
    terms = CRITERIA["debiased"].terms if criterion.is_likelihood else criterion.terms
    return Refit(task.by(debiased(*terms, LossBias())), with_levels(task, run))
