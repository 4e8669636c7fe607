"""A fit that is ready to run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xlsmodel.estimation.objective import Objective
from xlsmodel.estimation.solvers.loop import Solver
from xlsmodel.estimation.terms.diffuse import in_use
from xlsmodel.problem.options import Options
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.spec import Spec


@dataclass(frozen=True, eq=False)
class Task:
    """A fit that is ready to run.

    ``spec`` is the model as declared. ``problem`` has every row, as the criterion sees them;
    the objective's own has only those that inform the parameters.
    """

    spec: Spec
    pairing: Pairing
    options: Options
    problem: Problem
    objective: Objective
    solver: Solver
    start: dict[str, float]

    def on(self, problem: Problem) -> Task:
        """The same fit, for other measurements or noise."""
        objective = self.objective
        used = in_use(problem, objective.constraints.signals, objective.criterion.is_likelihood)
        return replace(self, problem=problem, objective=objective.on(used))
