"""A criterion as a function of φ: its value, gradient and curvature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from xlsmodel.caching import cached, without_cached
from xlsmodel.estimation import batch
from xlsmodel.estimation.criteria import Criterion
from xlsmodel.estimation.inner.coupled import cost_and_gradient
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.reml import absorbed_shares
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.inner.sums import Evaluator, Measure, Sums, Warm, added_up, gauss_newton
from xlsmodel.estimation.plan import Covariance, Plan, make_plan
from xlsmodel.estimation.region import Region
from xlsmodel.estimation.terms.base import Evidence, Weighted, total
from xlsmodel.estimation.terms.bias import Bias
from xlsmodel.estimation.terms.differences import EXACT_STEP, differences, evaluated, with_curvature
from xlsmodel.estimation.terms.levels import kept_shares
from xlsmodel.estimation.whitening import whiten
from xlsmodel.linalg import small
from xlsmodel.problem.constraints import Constraints
from xlsmodel.problem.costs import GAUSSIAN, Cost
from xlsmodel.problem.problem import Problem

EPSILON = np.finfo(float).eps
# The step of a difference, as a share of the residuals, that stays clear of an iteration's error.
_ITERATED_STEP = 1e-4
# So many rows give the slope of a correction to about a percent.
_TYPICAL = 5000
# The metric is one in a direction that the data see, and zero in one that they do not.
LEAST_SEEN = 0.25


class LocalModel(NamedTuple):
    """The objective near φ, in coordinates d for which a step is ``basis`` d.

    ``gradient`` and ``curvature`` + ``second_order`` are half its derivatives, the last being the
    part from ∂²g/∂θ². ``metric`` is J'PJ, which is the identity in θ unless parameters cannot be
    told apart. ``tangent`` projects on the directions that are free to move. ``norms`` are those of
    the columns of J in the parameters' own units, and ``rounding_floor`` is the cost of rounding
    the parameters. ``deficient`` counts dependent rows and undetermined entries.
    """

    value: np.ndarray
    cost: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    second_order: np.ndarray | None
    metric: np.ndarray
    basis: np.ndarray
    tangent: np.ndarray
    norms: np.ndarray
    rounding_floor: np.ndarray
    deficient: np.ndarray
    warm: Warm

    @property
    def whole_curvature(self) -> np.ndarray:
        return self.curvature if self.second_order is None else self.curvature + self.second_order

    def is_blind(self, count: int) -> np.ndarray:
        """Whether the data leave some direction of the first ``count`` entries of φ unseen."""
        if self.metric is small.identities(*self.gradient.shape):
            return small.zeros(len(self.metric), bool)
        return np.asarray((small.diagonal(self.metric)[:, :count] < 2 * LEAST_SEEN).any(-1))


class Slope(NamedTuple):
    """The objective, half its gradient in φ itself, and where to resume the true values from."""

    value: np.ndarray
    gradient: np.ndarray
    warm: Warm


@dataclass(frozen=True, eq=False)
class Objective:
    """φ holds the free parameters and then, if ``has_levels``, the unknown variances.

    Calling it ignores ``constraints``, whose simple bounds are also in ``region``. ``warm`` is
    where the search for the true values begins, unless a call says otherwise. ``suggested`` has
    some θs for each member, from simpler fits, to be the first starts.
    """

    problem: Problem
    criterion: Criterion
    region: Region = Region()  # noqa: RUF009
    has_levels: bool = False
    constraints: Constraints = Constraints()  # noqa: RUF009
    evidence: tuple[Evidence, ...] = ()
    warm: Warm = ()
    suggested: np.ndarray | None = None

    @cached
    def plan(self) -> Plan:
        return make_plan(self.problem.structure, self.criterion, self.has_levels)

    @cached
    def evaluator(self) -> Evaluator:
        return self.plan.evaluator(self.problem)

    @cached
    def rows(self) -> int:
        return self.problem.rows

    @cached
    def bias_share(self) -> float:
        """The share of the rows that θ leaves, where a static model's bias must count only those.

        Its levels do, and a θ that scales the errors would gain from any difference. Its estimate
        would then depend on the units of the output.
        """
        plan, problem = self.plan, self.problem
        if not (plan.is_reml and problem.spec.is_static and Bias() in plan.terms):
            return 1.0
        return 1 - plan.count / max(int(problem.surplus.max()), plan.count + 1)

    __getstate__ = without_cached

    @classmethod
    def extending(cls, objective: Objective, **more: Any) -> Self:
        """The same objective as one of this class, which has ``more`` fields."""
        shared = {field.name: getattr(objective, field.name) for field in fields(Objective)}
        return cls(**shared, **more)

    def take(self, members: np.ndarray) -> Self:
        problem, region = self.problem.take(members), self.region.take(members)
        if problem is self.problem and region is self.region and not self.warm:
            return self
        evidence = tuple(each.take(members) for each in self.evidence)
        warm = batch.take(self.warm, members)
        suggested = (
            None if self.suggested is None else self.suggested[members % len(self.suggested)]
        )
        return replace(
            self, problem=problem, region=region, evidence=evidence, warm=warm, suggested=suggested
        )

    def on(self, problem: Problem) -> Self:
        return replace(self, problem=problem, warm=())

    def frozen(self, phi: np.ndarray) -> Self:
        """The objective in θ alone, with the variances held at those in φ."""
        if not self.plan.levels:
            return self
        noise = self.problem.noise.frozen(phi[:, self.plan.count :])
        problem = replace(self.problem, noise=noise, members=len(phi))
        region = self.region.resized(self.plan.count, 0)
        return replace(self, problem=problem, region=region, has_levels=False)

    def with_losses(self, substitute: Callable[[Cost], Cost]) -> Self:
        """The same, with another cost for each robust loss."""
        problem = self.problem.with_losses(substitute)
        return self if problem is self.problem else self.on(problem)

    @property
    def smoothed(self) -> Objective:
        """The objective with squares in place of any loss that Newton's method cannot take."""
        return self.with_losses(lambda loss: loss if loss.is_smooth else GAUSSIAN)

    @property
    def needs_cvxpy(self) -> bool:
        """Whether it has a constraint, penalty or loss that Newton's method cannot take."""
        return self.constraints.need_cvxpy or self.smoothed is not self

    @property
    def is_joint(self) -> bool:
        """Whether the true values cannot be eliminated, and are unknowns of a convex subproblem."""
        return bool(self.constraints.signals) or self.smoothed is not self

    def nearest(self, phi: np.ndarray) -> np.ndarray:
        """Where a solver lands that aims at φ."""
        return self.region.nearest(phi)

    def trust_units(self, before: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """The scales of φ in a trust region: the longest that each column of J has been.

        What enters linearly cannot run off, and has its present length.
        """
        return np.maximum(before * self.plan.is_nonlinear, norms)

    def __call__(
        self, phi: np.ndarray, warm: Warm = (), basis: np.ndarray | None = None
    ) -> LocalModel:
        """``warm`` and ``basis`` are those of a local model nearby."""
        plan, measure = self.plan, self.evaluator.at(phi, warm or self.warm)
        if self.evidence:
            measure = self.with_evidence(measure, phi)
        normals = self.region.normals(phi) if self.region.sphere else None
        sums, turn, basis, norms, is_regular = whiten(measure, plan.count, normals, basis)
        del measure  # it holds a factor as large as any that the terms will need
        identity, rounding = small.identities(*phi.shape), phi * norms
        metric = identity if is_regular else small.congruent(sums.metric, turn)
        if (second_order := sums.second_order) is not None:
            second_order = small.congruent(second_order, basis)
            if not is_regular:  # that of a tiny parameter may have overflowed
                second_order[~np.isfinite(second_order).all((1, 2))] = 0.0
        local = LocalModel(
            sums.cost,
            sums.cost,
            small.apply(turn.mT, sums.gradient),
            metric if sums.curvature is None else small.congruent(sums.curvature, turn),
            second_order,
            metric,
            basis,
            identity,
            norms,
            EPSILON**2 * np.vecdot(rounding, rounding),
            small.zeros(len(phi)) if sums.deficient is None else sums.deficient,
            sums.warm,
        )
        if not plan.is_plain and plan.covariance is not Covariance.SCORES:
            local = self._with_terms(local, phi, *absorbed_shares(sums.leverage, turn, plan.count))
        if not is_regular and (normals is not None or local.is_blind(plan.count).any()):
            local = self._on_tangent(local, phi, normals)
        return local

    def gradient(self, phi: np.ndarray, warm: Warm, tolerance: float) -> Slope:
        """The first derivatives alone, at a fraction of the cost of a local model.

        The true values converge only to ``tolerance``. For noise levels, the degrees of freedom
        that θ takes are left out.
        """
        found, warm = self.evaluator.slope(phi, warm, tolerance)
        if not (self.plan.is_plain or self.plan.reads_solution):
            found += evaluated(self.plan.all_terms, self.problem, phi)
        if self.evidence:
            sums = self.evidence_sums(phi)
            found += np.column_stack([sums.cost, sums.gradient])
        return Slope(found[:, 0], found[:, 1:], warm)

    def added(self, inner: InnerSolution) -> np.ndarray:
        """For each member, what the terms add to the cost and then to half its gradient."""
        return total(self.plan.terms, inner)

    def evidence_residuals(self, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of all the evidence, and their Jacobian in φ. Without any, they have no rows."""
        members, size = phi.shape
        residuals, jacobians = [np.zeros((members, 0))], [np.zeros((members, 0, size))]
        for evidence in self.evidence:
            residual, jacobian = evidence.residuals(phi[:, : self.plan.count])
            residuals.append(residual)
            jacobians.append(small.padded(jacobian, self.plan.levels))
        return np.hstack(residuals), np.hstack(jacobians)

    def evidence_sums(self, phi: np.ndarray, basis: np.ndarray | None = None) -> Sums:
        return gauss_newton(*self.evidence_residuals(phi), basis)

    def with_evidence(self, measure: Measure, phi: np.ndarray) -> Measure:
        return lambda basis: added_up([measure(basis), self.evidence_sums(phi, basis)])

    @cached
    def _typical_rows(self) -> Problem | None:
        """Of a long, smooth problem whose terms only correct a bias."""
        problem, plan = self.problem, self.plan
        is_smooth = not (problem.noise.losses or problem.kernel.cornered)
        if plan.levels or plan.has_value or problem.kernel.linear_in_data or not is_smooth:
            return None
        is_long = problem.is_separable and problem.length > 4 * _TYPICAL
        return problem.scattered(_TYPICAL) if is_long else None

    def _with_terms(
        self, local: LocalModel, phi: np.ndarray, absorbed: np.ndarray, absorbed_slopes: np.ndarray
    ) -> LocalModel:
        """Add the criterion's terms, and the expected part of each level's sum of squares."""
        plan, basis = self.plan, local.basis
        if small.every(np.isnan(local.cost)):  # each difference would seek those true values again
            return local._replace(gradient=np.nan * local.gradient)
        terms = plan.with_levels(absorbed)
        if (share := self.bias_share) < 1:
            terms = tuple(Weighted(t, share) if isinstance(t, Bias) else t for t in terms)
        if plan.reads_solution and (sample := self._typical_rows):
            # The cost's own curvature is exact, and some of the rows show what the terms add to it.
            pairs = zip(self.problem.chunks, local.warm, strict=True)
            added = np.sum(
                [self.added(eliminate(p, phi, w, has_rivals=False)) for p, w in pairs], 0
            )

            def part(problem: Problem, moved: np.ndarray, _: np.ndarray) -> np.ndarray:
                return self.added(eliminate(problem, moved, has_rivals=False))

            step = _ITERATED_STEP * np.sqrt(ratio := self.rows / sample.rows)
            slopes = ratio * differences(part, sample, phi, basis, step)[1]
            curvature = local.whole_curvature + basis.mT @ slopes[:, 1:]
            second_order = None if local.second_order is None else np.zeros_like(curvature)
        elif plan.reads_solution:

            def whole(problem: Problem, moved: np.ndarray, members: np.ndarray) -> np.ndarray:
                warm = batch.take(local.warm[0], members) if len(local.warm) == 1 else None
                inner = eliminate(problem, moved, warm, has_rivals=warm is None)
                return np.stack([total(terms, inner), cost_and_gradient(inner)], 1)

            step = EXACT_STEP if self.problem.is_stationary else _ITERATED_STEP
            both, slopes = differences(whole, self.problem, phi, basis, step)
            added, curvature = both[:, 0], basis.mT @ slopes.sum(1)[:, 1:]
            curvature += self.evidence_sums(phi, basis).metric
            second_order = None if local.second_order is None else np.zeros_like(curvature)
        else:
            # Where θ multiplies nothing uncertain, the levels' own term does not change with it.
            first = 0 if plan.terms or self.problem.kernel.coupled else plan.count
            added, slopes = with_curvature(terms, self.problem, phi, basis[:, :, first:])
            slopes = np.pad(slopes, [(0, 0), (0, 0), (first, 0)]) if first else slopes
            curvature, second_order = local.curvature + basis.mT @ slopes, local.second_order
        if plan.levels:
            if plan.reads_solution and plan.is_robust:
                shares = kept_shares(Linearisation(self.problem, phi))
                absorbed_slopes = absorbed_slopes * shares[:, :, None]
            curvature = curvature - small.congruent(absorbed_slopes, basis[:, plan.count :]) / 2
        value = np.where(np.isfinite(curvature).all((1, 2)), local.cost + added[:, 0], np.nan)
        gradient = local.gradient + small.apply(basis.mT, added[:, 1:])
        return local._replace(
            value=value, gradient=gradient, curvature=curvature, second_order=second_order
        )

    def _on_tangent(
        self, local: LocalModel, phi: np.ndarray, normals: np.ndarray | None
    ) -> LocalModel:
        """Rule out steps off the sphere, and along directions that the data do not see."""
        count, basis, curvature = self.plan.count, local.basis, local.curvature
        seen, barred = local.metric[:, :count, :count], []
        if normals is not None:
            spherical = basis[:, self.region.sphere]
            radial = small.apply(small.inverse(basis), normals[:, 0])
            pressure = np.vecdot(radial, local.gradient)[:, None, None]
            curvature = curvature - pressure * (spherical.mT @ spherical)
            barred.append(normals @ basis)
            across = small.projector(barred[0])[:, :count, :count]
            seen = small.confined(seen, across)
        strengths, directions = np.linalg.eigh(small.tamed(seen))
        unseen = directions.mT * (strengths < LEAST_SEEN)[:, :, None]
        barred.append(small.padded(unseen, self.plan.levels))
        tangent = small.projector(np.concatenate(barred, axis=1))
        return along(local._replace(curvature=curvature), tangent)


def along(local: LocalModel, tangent: np.ndarray) -> LocalModel:
    """The same, for the directions that this projector keeps."""
    return local._replace(
        gradient=small.apply(tangent, local.gradient),
        curvature=small.confined(local.curvature, tangent),
        second_order=None
        if local.second_order is None
        else small.congruent(local.second_order, tangent),
        tangent=tangent,
    )
