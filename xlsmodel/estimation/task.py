"""A fit that is ready to run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from xlsmodel.estimation.criteria import Criterion
from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.rows import rows_for
from xlsmodel.estimation.solvers.loop import Run, Solver
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.spec import Spec


@dataclass(frozen=True, eq=False)
class Task:
    """A fit that is ready to run.

    ``spec`` is the model as declared. ``problem`` has every row, as the criterion sees them;
    the objective's own has only those that inform the parameters. ``reviews`` are still to look at
    the answer, and those in ``unmended`` found a bias that no refit could remove.
    """

    spec: Spec
    pairing: Pairing
    options: Options
    problem: Problem
    objective: Objective
    solver: Solver
    start: dict[str, float]
    reviews: tuple[Review[Any], ...] = ()
    unmended: tuple[Review[Any], ...] = ()

    @property
    def given(self) -> np.ndarray:
        """The user's start as θ, with NaN where there is none."""
        free = self.objective.problem.kernel.free
        return np.array([self.start.get(name, np.nan) for name in free])

    def on(self, problem: Problem) -> Task:
        """The same fit, for other measurements or noise."""
        objective = self.objective
        used = rows_for(problem, objective.constraints.signals, objective.criterion)
        return replace(self, problem=problem, objective=objective.on(used))

    def take(self, members: np.ndarray) -> Task:
        """Some members, which may repeat."""
        return replace(
            self, problem=self.problem.take(members), objective=self.objective.take(members)
        )

    def by(self, criterion: Criterion) -> Task:
        """The same fit by another criterion, with every unknown level in φ."""
        objective, noise = self.objective, self.objective.problem.noise
        if len(noise.levels) > objective.plan.levels:
            region = objective.region.resized(objective.plan.count, len(noise.levels))
            objective = replace(objective, region=region, has_levels=True)
        problem = replace(self.problem, precision=np.float64)  # only a plain cost takes any other
        return replace(self, objective=replace(objective, criterion=criterion)).on(problem)


Signs = TypeVar("Signs")


class Finding(NamedTuple, Generic[Signs]):
    """Whether each member has a bias, and the ``signs`` of it, by member, that remedies need."""

    is_biased: np.ndarray
    signs: Signs


class Review(ABC, Generic[Signs]):
    """A bias that only a fit can show to be there, or to matter. ``cause`` words it."""

    cause: ClassVar[str]

    @property
    def is_demanded(self) -> bool:
        """Whether the user asked for the remedy, so that its failure is the fit's."""
        return False

    @abstractmethod
    def finds(self, task: Task, run: Run) -> Finding[Signs]:
        """The runs of some members may have failed."""

    @property
    @abstractmethod
    def remedies(self) -> tuple[Remedy[Signs], ...]:
        """The ways to remove it, best first. Each is tried where the ones before it failed."""


class Refit(NamedTuple):
    """A better fit, and its φ to start from: NaN for a member that it does not suit.

    Where it ``is_needless``, it has proved to change too little to replace the simpler fit. If
    the start ``is_root`` of its equations already, nothing is searched for.
    """

    task: Task
    start: np.ndarray
    is_needless: np.ndarray | np.bool_ = np.False_
    is_root: bool = False


Remedy = Callable[[Task, Run, Signs], Refit | None]
