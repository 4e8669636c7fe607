"""A robust loss where θ multiplies noisy or missing values."""

from __future__ import annotations

from dataclasses import dataclass

from xlsmodel.estimation.criteria import CRITERIA, debiased
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.reviews.sizes import NEGLIGIBLE, in_errors, with_levels
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.starts.sampling import sample_of
from xlsmodel.estimation.task import Finding, Refit, Remedy, Review, Task
from xlsmodel.estimation.terms.losses import LossBias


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


def _by_simulation(task: Task, run: Run, _: None) -> Refit:
    criterion = task.objective.criterion
    terms = CRITERIA["debiased"].terms if criterion.is_likelihood else criterion.terms
    return Refit(task.by(debiased(*terms, LossBias())), with_levels(task, run))
