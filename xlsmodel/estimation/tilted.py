"""A criterion's equations, less a mean that was found by simulation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.estimation import batch
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.inner.sums import Warm
from xlsmodel.estimation.objective import LocalModel, Objective, Slope
from xlsmodel.estimation.plan import Plan, make_plan
from xlsmodel.linalg import small


class Tilt(NamedTuple):
    """For each member, the ``mean`` of one row's equations at ``centre``, and its ``slope`` in φ.

    It may follow the sizes of the errors under a loss. ``gains`` holds, for each member, pairs of
    a ``Tails`` and the derivatives of the whole mean in its sizes.
    """

    centre: np.ndarray
    mean: np.ndarray
    slope: np.ndarray
    gains: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Tilted(Objective):
    tilt: Tilt

    @cached
    def plan(self) -> Plan:
        plan = make_plan(self.problem.structure, self.criterion, self.has_levels)
        return replace(plan, has_value=False)

    def take(self, members: np.ndarray) -> Self:
        taken, is_batch = super().take(members), len(self.tilt.mean) > 1
        return replace(taken, tilt=batch.take(self.tilt, members)) if is_batch else taken

    def _pull(self, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean over all rows, and its slope. Any levels that φ lacks are held."""
        (centre, mean, slope, _), size = self.tilt, phi.shape[1]
        slope = self.rows * slope[:, :size, :size]
        return self.rows * mean[:, :size] + small.apply(slope, phi - centre[:, :size]), slope

    def __call__(
        self, phi: np.ndarray, warm: Warm = (), basis: np.ndarray | None = None
    ) -> LocalModel:
        local, (mean, slope) = super().__call__(phi, warm, basis), self._pull(phi)
        steps = local.basis @ local.tangent
        return local._replace(
            gradient=local.gradient - small.apply(steps.mT, mean),
            curvature=local.curvature - small.congruent(slope, steps),
        )

    def gradient(self, phi: np.ndarray, warm: Warm, tolerance: float) -> Slope:
        found = super().gradient(phi, warm, tolerance)
        return found._replace(gradient=found.gradient - self._pull(phi)[0])

    @property
    def for_normal_errors(self) -> Objective:
        """Itself; or the untilted objective, if the mean was found for another law."""
        return Objective.extending(self) if any(self.tilt.gains) else self

    def row_parts(self, inner: InnerSolution) -> np.ndarray:
        """What chance adds to the mean through each row's errors: (φ, members, rows)."""
        members, size = inner.linearisation.phi.shape
        errors = inner.standardised(self.problem.noise.losses)
        parts = np.zeros((size, members, self.problem.sizes[0]))
        for member, pairs in enumerate(np.broadcast_to(self.tilt.gains, members)):
            for tails, gains in pairs:
                for own in tails.influences({block: u[member] for block, u in errors.items()}):
                    length = min(own.shape[1], parts.shape[2])
                    parts[:, member, -length:] += gains[:size] @ own[:, -length:]
        return parts
