"""A true value with two likely places, for which Laplace's likelihood has no smooth maximum."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.estimation.criteria import TEMPERED_LAPLACE
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Refit, Remedy, Review, Task


@dataclass(frozen=True)
class Folds(Review):
    cause = "some true values have two likely places"

    def finds(self, task: Task, run: Run) -> np.ndarray:
        return ~is_sound(run)

    @property
    def remedies(self) -> tuple[Remedy, ...]:
        return (_tempered,)


def _tempered(task: Task, run: Run) -> Refit:
    return Refit(task.by(TEMPERED_LAPLACE), run.phi)
