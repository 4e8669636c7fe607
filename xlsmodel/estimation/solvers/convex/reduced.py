"""The subproblem with the true values eliminated: Newton's model in φ, which is small at any n."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from xlsmodel.estimation.objective import LocalModel
from xlsmodel.estimation.solvers.convex.rescaling import Axis, Rescaling, solved
from xlsmodel.estimation.solvers.convex.route import Iterate, Proposal, Route
from xlsmodel.estimation.solvers.convex.subproblem import Subproblem

# It keeps a step finite along directions that nothing determines.
_LEAST_CURVATURE = 1e-10


class Reduced(Route[LocalModel]):
    def start(self, phi: np.ndarray) -> Iterate[LocalModel]:
        return self.at(phi)

    def at(self, z: np.ndarray) -> Iterate[LocalModel]:
        phi = self.objective.region.nearest(z[None])
        local, values = self.objective(phi), self.placed(phi[0])
        value = local.value[0] + 0 * (local.gradient.sum() + local.curvature.sum())
        return Iterate(phi[0], values, local.cost[0], value, self.penalty(values), local)

    def local(self, here: Iterate[LocalModel]) -> LocalModel:
        return here.state

    def propose(
        self, here: Iterate[LocalModel], damping: float, floor: float
    ) -> Proposal[LocalModel]:
        objective, local = self.objective, here.state
        scale = here.cost if objective.plan.is_plain else max(here.cost, objective.problem.rows)
        scale += abs(np.nan_to_num(here.penalty, posinf=0.0))
        scale = max(scale, floor**2 * (np.square(here.z * local.norms[0]).sum())) or 1.0
        basis, gradient, strengths = _principal(local)
        basis, gradient = basis * np.sqrt(scale), gradient / np.sqrt(scale)

        step = cp.Variable(self.size)
        rescaling = Rescaling({self.terms.phi.id: Axis(here.z, basis, step)})
        model = (strengths + damping) @ cp.square(step) + 2 * gradient @ step
        subproblem = Subproblem(
            self.terms, rescaling, model, 1 / scale, self.inherent(here.z, basis, step)
        )
        subproblem.solve(self.solver)
        target, inverse = here.z + basis @ solved(step), np.linalg.inv(basis)

        def gain(there: Iterate[LocalModel]) -> float:
            fall = here.value - there.value
            # Without a value, it is the work done against the equations, by the trapezium rule.
            if not objective.plan.has_value:
                works = (_derivative(end.state, there.z - here.z) for end in (here, there))
                fall = 0 * fall - sum(works)
            return (fall + here.penalty - there.penalty) / scale

        promised = (here.penalty - self.penalty(self.placed(target))) / scale - float(solved(model))
        units = np.sqrt(scale) / local.norms[0]
        return Proposal(target, inverse.__matmul__, gain, promised, units, subproblem)


def _derivative(local: LocalModel, change: np.ndarray) -> float:
    return local.gradient[0] @ np.linalg.solve(local.basis[0], change)


def _principal(local: LocalModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A basis in which the model is diagonal and convex, with its gradient and curvatures.

    The LocalModel's own basis is immense along directions that the data do not see. A penalty or a
    constraint may determine those, so they are kept, at the size of the parameters' own columns.
    """
    gradient, curvature = local.gradient[0], local.curvature[0]
    is_seen, directions = np.linalg.eigh(local.tangent[0])
    seen, unseen = directions[:, is_seen > 0.5], directions[:, is_seen <= 0.5]
    strengths, turn = np.linalg.eigh(seen.T @ (curvature + curvature.T) @ seen / 2)
    lengths = local.norms[0][:, None]
    rest = np.linalg.qr(lengths * (local.basis[0] @ unseen)).Q / lengths
    flat = (0, rest.shape[1])
    return (
        np.hstack([local.basis[0] @ seen @ turn, rest]),
        np.pad(gradient @ seen @ turn, flat),
        np.maximum(np.pad(np.abs(strengths), flat), _LEAST_CURVATURE),
    )
