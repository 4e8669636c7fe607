"""A true value with two likely places, for which Laplace's likelihood has no smooth maximum."""

from __future__ import annotations

from dataclasses import dataclass

from xlsmodel.estimation.criteria import TEMPERED_LAPLACE
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Finding, Refit, Remedy, Review, Task


@dataclass(frozen=True)
class Folds(Review[None]):
    cause = "some true values have two likely places"

    def finds(self, task: Task, run: Run) -> Finding[None]:
        return Finding(~is_sound(run), None)

    @property
    def remedies(self) -> tuple[Remedy[None], ...]:
        return (_tempered,)


def _tempered(task: Task, run: Run, _: None) -> Refit:
    return Refit(task.by(TEMPERED_LAPLACE), run.phi)
