"""The likelihood of outputs and inputs together, with the controller's unknowns profiled out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.estimation.criteria import likelihood
from xlsmodel.estimation.inner.sums import Warm
from xlsmodel.estimation.objective import LocalModel, Objective, Slope
from xlsmodel.estimation.plan import Covariance, Plan, make_plan
from xlsmodel.estimation.solvers.loop import Status, estimate
from xlsmodel.estimation.solvers.newton import Newton
from xlsmodel.estimation.terms.diffuse import in_use
from xlsmodel.estimation.terms.prior import Prior
from xlsmodel.linalg import small
from xlsmodel.problem.feedback import SEEN, with_controllers

# A controller may read the same sensor, another one, or the true value. The data can hardly tell,
# and the parameters depend on it, so their errors must hold that doubt.
SEEN_MEAN, _SEEN_SIGMA = 0.5, 0.5
_INNER = Newton(50)


@dataclass(frozen=True, eq=False, kw_only=True)
class ClosedLoop(Objective):
    """``hidden`` (members or 1, ...) is where the unknowns of the controllers start from."""

    inputs: tuple[str, ...]
    hidden: np.ndarray

    @cached
    def plan(self) -> Plan:
        plan = make_plan(self.problem.structure, self.criterion, self.has_levels)
        return replace(plan, covariance=Covariance.INFORMATION, has_value=True)

    @cached
    def joint(self) -> Objective:
        """The objective in all the unknowns."""
        problem = in_use(with_controllers(self.problem, self.inputs), frozenset(), True)
        free, count = problem.kernel.free, self.plan.count
        own = self.region.box(count)
        gains = np.tile([[-np.inf], [np.inf]], (len(own), 1, len(free) - count))
        region = replace(self.region, bounds=np.concatenate([own, gains], -1))
        region = region.resized(len(free), len(problem.noise.levels))
        evidence = self.evidence
        if SEEN in free:
            mean, sigma = np.full((1, 1), SEEN_MEAN), np.full(1, _SEEN_SIGMA)
            evidence += (Prior(1, np.full(len(free), np.nan), [free.index(SEEN)], mean, sigma),)
        return Objective(problem, likelihood(problem), region, True, evidence=evidence)

    @cached
    def is_own(self) -> np.ndarray:
        """Which of those are in φ."""
        places, first = np.arange(self.joint.plan.size), self.joint.plan.count
        return (places < self.plan.count) | (places >= first) & (places < first + self.plan.levels)

    def take(self, members: np.ndarray) -> Self:
        taken = super().take(members)
        return replace(taken, hidden=self.hidden[members]) if len(self.hidden) > 1 else taken

    def whole(self, phi: np.ndarray) -> np.ndarray:
        """A start for ``joint``."""
        found = np.empty((len(phi), len(self.is_own)))
        found[:, self.is_own], found[:, ~self.is_own] = phi, self.hidden
        return found

    def __call__(
        self, phi: np.ndarray, warm: Warm = (), basis: np.ndarray | None = None
    ) -> LocalModel:
        start, joint = self.whole(phi), self.joint
        run = estimate(
            replace(joint, region=joint.region.holding(self.is_own, start)), _INNER, start
        )
        local, identity = run.local, small.identities(*phi.shape)
        across, upper = np.linalg.qr(small.tamed(local.basis)[:, self.is_own].mT)
        reach = across.mT @ small.inverse(local.whole_curvature)
        curvature = small.inverse(reach @ across)
        return local._replace(
            value=np.where(run.status == Status.CONVERGED, local.value, np.nan),
            gradient=small.apply(curvature @ reach, local.gradient),
            curvature=curvature,
            second_order=None,
            metric=identity,
            basis=upper.mT,
            tangent=identity,
            norms=local.norms[:, self.is_own],
        )

    def gradient(self, phi: np.ndarray, warm: Warm, tolerance: float) -> Slope:
        local = self(phi)
        return Slope(local.value, small.apply(small.inverse(local.basis).mT, local.gradient), ())
