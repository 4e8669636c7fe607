"""What a correction to second order leaves of a bias, found by simulation at the estimate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xlsmodel.estimation.generate import generate
from xlsmodel.estimation.inner.draws import seeded_draws
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.iteration import TOLERANCE
from xlsmodel.estimation.inner.sums import Warm
from xlsmodel.estimation.objective import LocalModel, Objective, Slope
from xlsmodel.estimation.reviews.curvature import left_by_second_order
from xlsmodel.estimation.solvers.loop import Run
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.starts.race import is_sound
from xlsmodel.estimation.task import Finding, Refit, Remedy, Review, Task
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, combine

# In standard errors. The simulation's own noise is not worth a smaller gain.
_WORTHWHILE = 0.5
# So many rows are drawn, in up to so many records.
_ROWS, _MOST_RECORDS = 20_000, 16
# With errors of this share of their size, the second order leaves next to nothing.
_FAINT = 0.1


@dataclass(frozen=True)
class Remainder(Review[None]):
    cause = "the equations bend so much within the noise that the second order is not enough"

    def finds(self, task: Task, run: Run) -> Finding[None]:
        return Finding(is_sound(run) & (left_by_second_order(task, run) > _WORTHWHILE), None)

    @property
    def remedies(self) -> tuple[Remedy[None], ...]:
        return (_by_simulation,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Tilted(Objective):
    """Its equations less ``tilt`` (members or 1, len(φ)), which is too small to change with φ."""

    tilt: np.ndarray

    def take(self, members: np.ndarray) -> Self:
        taken = super().take(members)
        return replace(taken, tilt=self.tilt[members]) if len(self.tilt) > 1 else taken

    def _pull(self, phi: np.ndarray) -> np.ndarray:
        return self.tilt[:, : phi.shape[1]] * self.rows

    def __call__(
        self, phi: np.ndarray, warm: Warm = (), basis: np.ndarray | None = None
    ) -> LocalModel:
        local = super().__call__(phi, warm, basis)
        pull = small.apply((local.basis @ local.tangent).mT, self._pull(phi))
        return local._replace(gradient=local.gradient - pull)

    def gradient(self, phi: np.ndarray, warm: Warm, tolerance: float) -> Slope:
        slope = super().gradient(phi, warm, tolerance)
        return slope._replace(gradient=slope.gradient - self._pull(phi))


def _by_simulation(task: Task, run: Run, _: None) -> Refit | None:
    objective, problem = task.objective, task.objective.problem
    has_errors = problem.noise.noisy & problem.layout.errors.keys()
    if not isinstance(task.solver, Newton) or (has_errors and problem.spec.doubt):
        return None
    members = np.arange(len(run.phi))[:, None]
    tilt = np.array([_mean_gradient(objective.take(member), run.phi[member]) for member in members])
    tilted = Tilted.extending(objective, tilt=tilt / objective.rows)
    return Refit(replace(task, objective=tilted), run.phi + 0 * tilt)


def _mean_gradient(objective: Objective, phi: np.ndarray) -> np.ndarray:
    """That of one member's equations, were φ and its presumed inputs the truth.

    Each draw comes with its negative, which cancels the noise of odd order; and with a faint copy,
    which has no bias but most of the other noise.
    """
    problem, count = objective.problem, objective.plan.count
    records = min(-(-_ROWS // problem.rows), _MOST_RECORDS)
    presumed, noise = eliminate(problem, phi).entries(problem.kernel.roles.uncertain), problem.noise
    blocks, draws = noise.error_blocks, seeded_draws(problem, records, 1)
    shifts = noise.at(phi[:, count:])(
        {block: np.r_[draws[block], -draws[block]] for block in blocks}
    )
    means = []
    for share in (1.0, _FAINT):
        scaled = combine({}, shifts, share)
        errors: Vector = {n: scaled[k] for k, n in problem.layout.errors.items() if k in scaled}
        true = generate(problem, phi[:, :count], presumed, errors) if errors else presumed
        values = combine(true, {name: scaled[name] for name in true if name in scaled}, -1)
        root = noise.root.scaled({}, dict.fromkeys(blocks, share))
        drawn = replace(
            problem, values=values, noise=replace(noise, root=root), members=2 * records
        )
        alone = replace(objective.on(drawn), evidence=())
        means.append(alone.gradient(phi.repeat(2 * records, 0), (), TOLERANCE).gradient.mean(0))
    return np.asarray(means[0] - means[1])
