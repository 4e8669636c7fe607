"""A criterion as a function of φ: its value, gradient and curvature."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.estimation import batch
from xlsmodel.estimation.basis import rotated, whiten
from xlsmodel.estimation.corrections import Corrections, differences, evaluated, with_slopes
from xlsmodel.estimation.criteria import Criterion
from xlsmodel.estimation.eliminate import eliminate
from xlsmodel.estimation.point import Point
from xlsmodel.estimation.region import Region
from xlsmodel.estimation.restricted import leverage, restriction
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, gram, inner, stack
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.restrictions import Restrictions

EPSILON = np.finfo(float).eps


class Score(NamedTuple):
    """The objective near φ, in coordinates d for which a step is ``basis`` d.

    ``gradient`` and ``curvature`` + ``bend`` are half its derivatives; ``bend`` holds the part
    from ∂²g/∂θ². ``metric`` is J'PJ, which is the identity in θ unless parameters cannot be told
    apart. ``tangent`` projects on the directions that are free to move. ``lengths`` is the
    diagonal of J'PJ in the parameters' own units, and ``floor`` the cost of rounding them.
    ``pinned`` counts dependent rows and undetermined entries.
    """

    value: np.ndarray
    cost: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    bend: np.ndarray | None
    metric: np.ndarray
    basis: np.ndarray
    tangent: np.ndarray
    lengths: np.ndarray
    floor: np.ndarray
    pinned: np.ndarray
    warm: tuple[Vector, ...]


class Slope(NamedTuple):
    """The objective, half its gradient in φ itself, and where to resume the true values from."""

    value: np.ndarray
    gradient: np.ndarray
    warm: tuple[Vector, ...]


class _Sums(NamedTuple):
    """The parts of a Score that add up over independent stretches of the data."""

    cost: Any
    gradient: Any
    curvature: Any
    bend: Any
    metric: Any
    absorbed: Any
    pinned: Any


@dataclass(frozen=True, eq=False)
class Objective:
    """φ holds the free parameters and then, if ``has_levels``, the unknown variances.

    Calling it ignores ``restrictions``, whose simple bounds are also in ``region``. ``warm`` is
    where the search for the true values begins, unless a call says otherwise.
    """

    problem: Problem
    criterion: Criterion
    region: Region = Region()  # noqa: RUF009
    has_levels: bool = False
    restrictions: Restrictions = Restrictions()  # noqa: RUF009
    warm: tuple[Vector, ...] = ()

    @cached_property
    def count(self) -> int:
        """The number of free parameters."""
        return len(self.problem.kernel.free)

    @cached_property
    def levels(self) -> int:
        return len(self.problem.noise.levels) * self.has_levels

    @cached_property
    def is_plain(self) -> bool:
        """Whether the objective is the cost and nothing more."""
        return not (self.criterion.terms or self.levels)

    @cached_property
    def has_value(self) -> bool:
        """Whether the gradient is that of the value, or else only a set of equations."""
        in_levels = self.criterion.is_likelihood and not self.problem.noise.losses
        frozen = self.is_plain or self.problem.kernel.linear_in_data
        return self.criterion.has_value and frozen and (in_levels or not self.levels)

    @cached_property
    def _has_local_terms(self) -> bool:
        """Whether the terms need the true values or the losses, and so each Point's own frame."""
        is_clipped = bool(self.problem.noise.losses and self.levels)
        return not self.is_plain and (is_clipped or not self.problem.kernel.linear_in_data)

    def take(self, members: np.ndarray) -> Objective:
        problem, region = self.problem.take(members), self.region.take(members)
        if problem is self.problem and region is self.region and not self.warm:
            return self
        return replace(self, problem=problem, region=region, warm=batch.take(self.warm, members))

    def on(self, problem: Problem) -> Objective:
        return replace(self, problem=problem, warm=())

    def frozen(self, phi: np.ndarray) -> Objective:
        """The objective in θ alone, with the variances held at those in φ."""
        if not self.levels:
            return self
        noise = self.problem.noise.frozen(phi[:, self.count :])
        problem = replace(self.problem, noise=noise, members=len(phi))
        region = self.region.resized(self.count, 0)
        return replace(self, problem=problem, region=region, has_levels=False)

    def __call__(
        self, phi: np.ndarray, warm: tuple[Vector, ...] = (), basis: np.ndarray | None = None
    ) -> Score:
        """``warm`` and ``basis`` are those of a Score nearby."""
        chunks, count = self.problem.chunks, self.count
        warms = [*(warm or self.warm)] or [{}] * len(chunks)
        kept: list[Point] = []

        def measure(basis: np.ndarray | None) -> _Sums:
            parts = []
            for position, chunk in enumerate(chunks):
                point = kept.pop() if kept else eliminate(chunk, phi, warms[position])
                if len(chunks) == 1:  # a second basis changes nothing in it
                    kept.append(point)
                warms[position] = point.warm
                parts.append(self._sums(point, basis))
            return parts[0] if len(parts) == 1 else _Sums(*map(sum, zip(*parts, strict=True)))

        normals = self.region.normals(phi) if self.region.sphere else None
        sums, turn, basis, lengths = whiten(measure, count, normals, basis)
        linear = self.problem.kernel.linear_in_parameters
        score = Score(
            value=sums.cost,
            cost=sums.cost,
            gradient=small.apply(turn.mT, sums.gradient),
            curvature=small.congruent(sums.curvature, turn),
            bend=None if linear else small.congruent(sums.bend, basis),
            metric=small.congruent(sums.metric, turn),
            basis=basis,
            tangent=small.identities(*phi.shape),
            lengths=lengths,
            floor=EPSILON**2 * np.vecdot(phi * phi, lengths),
            pinned=sums.pinned,
            warm=tuple(warms),
        )
        if not self.is_plain:
            score = self._corrected(score, phi, *restriction(sums.absorbed, turn, count))
        if normals is not None or (small.diagonal(score.metric)[:, :count] < 0.5).any():
            score = self._on_tangent(score, phi, normals)
        return score

    def gradient(self, phi: np.ndarray, warm: tuple[Vector, ...], tolerance: float) -> Slope:
        """The first derivatives alone, at a fraction of the cost of a Score.

        The true values settle only to ``tolerance``. For noise levels, the degrees of freedom that
        θ takes are left out.
        """
        problem, members, warms = self.problem, np.arange(len(phi)), []
        total = np.zeros((len(phi), 1 + phi.shape[1]))
        terms = Corrections(self.criterion, np.zeros((len(phi), self.levels)))
        for chunk, own in zip(problem.chunks, warm or repeat({}), strict=False):
            point = eliminate(chunk, phi, own, tolerance)
            total += _cost_and_gradient(point)
            warms.append(point.warm)
            if self._has_local_terms:
                total += terms(point.frame, members)
        if not (self.is_plain or self._has_local_terms):
            total += terms.finish(evaluated(terms, problem, phi), members)
        return Slope(total[:, 0], total[:, 1:], tuple(warms))

    def _sums(self, point: Point, basis: np.ndarray | None) -> _Sums:
        """With J at the true values and S = [T₁'λ ...], the gradient is J'λ."""
        frame, multipliers, count = point.frame, point.multipliers, self.count
        members, size = frame.phi.shape
        entries = point.entries(self.problem.kernel.coupled)
        jacobian, changes, bends = frame.derivatives(entries, self.levels)
        mixed = stack([change.T(multipliers) for change in changes], size)
        shifts: list[Vector] = [{}] * count
        for level in range(self.levels):
            # More variance moves the true values as a shift of the data would.
            pulls = frame.level_slopes[level].T(multipliers)
            shifts.append(point.problem.noise.unit_root({b: -pull for b, pull in pulls.items()}))
            for row, values in frame.slopes(shifts[-1]).items():
                jacobian[row][count + level] = values
        jacobian, mixed = rotated(jacobian, basis), rotated(mixed, basis)

        gradient = inner(jacobian, multipliers).T
        gradient[:, count:] /= 2
        curvature = metric = point.system.factor.gram(jacobian)
        if mixed or point.curved is not point.system:
            curvature = point.curved.curvature(jacobian, frame.root.T(mixed))
        if self.levels:
            direct = gram(mixed, rotated(stack(shifts, size), basis)) + np.zeros_like(metric)
            curvature = curvature + direct + direct.mT
        is_restricted = self.levels and count and not self.criterion.is_likelihood
        absorbed = leverage(point, jacobian) if is_restricted else 0.0
        bend = np.zeros((members, size, size))
        for row, k, other, values in bends:
            bend[:, k, other] += (multipliers[row] * values).sum(-1)
            bend[:, other, k] = bend[:, k, other]
        pinned = np.zeros(members)
        for mask in point.system.factor.pinned.values():
            pinned += mask.sum(-1)
        return _Sums(point.cost, gradient, curvature, bend, metric, absorbed, pinned)

    def _corrected(
        self, score: Score, phi: np.ndarray, absorbed: np.ndarray, absorbed_slopes: np.ndarray
    ) -> Score:
        """Add the criterion's terms, and the expected part of each level's sum of squares."""
        problem, basis = self.problem, score.basis
        corrections = Corrections(self.criterion, absorbed)
        if not self._has_local_terms:
            value, gradient, slopes = with_slopes(corrections, problem, phi, basis)
            curvature, bend = score.curvature + basis.mT @ slopes, score.bend
        else:
            # Here the terms depend on the true values, so the whole gradient is differenced.
            def whole(own: Problem, moved: np.ndarray, members: np.ndarray) -> np.ndarray:
                warm = batch.take(score.warm[0], members) if len(score.warm) == 1 else {}
                point = eliminate(own, moved, warm)
                return np.stack([corrections(point.frame, members), _cost_and_gradient(point)], 1)

            base, slopes = differences(whole, problem, phi, basis, 1e-4)
            value, gradient = base[:, 0, 0], base[:, 0, 1:]
            curvature, bend = basis.mT @ slopes.sum(1)[:, 1:], None
        if self.levels:
            own = basis[:, self.count :]
            curvature = curvature - small.congruent(absorbed_slopes, own) / 2
        value = np.where(np.isfinite(curvature).all((1, 2)), score.cost + value, np.nan)
        gradient = score.gradient + small.apply(basis.mT, gradient)
        if score.bend is not None and bend is None:
            bend = np.zeros_like(curvature)
        return score._replace(value=value, gradient=gradient, curvature=curvature, bend=bend)

    def _on_tangent(self, score: Score, phi: np.ndarray, normals: np.ndarray | None) -> Score:
        """Rule out steps off the sphere, and along directions that the data do not see."""
        count, basis, curvature = self.count, score.basis, score.curvature
        seen, barred = score.metric[:, :count, :count], []
        if normals is not None:
            own = basis[:, self.region.sphere]
            radial = small.apply(small.inverse(basis), normals[:, 0])
            curvature = curvature - np.vecdot(radial, score.gradient)[:, None, None] * (
                own.mT @ own
            )
            barred.append(normals @ basis)
            across = small.projector(barred[0])[:, :count, :count]
            seen = small.congruent(seen, across) + np.eye(count) - across
        strengths, directions = np.linalg.eigh(small.tamed(seen))
        unseen = directions.mT * (strengths < 0.25)[:, :, None]
        barred.append(np.pad(unseen, [(0, 0), (0, 0), (0, self.levels)]))
        tangent = small.projector(np.concatenate(barred, axis=1))
        return score._replace(
            gradient=small.apply(tangent, score.gradient),
            curvature=small.confined(curvature, tangent),
            bend=None if score.bend is None else small.congruent(score.bend, tangent),
            tangent=tangent,
        )


def _cost_and_gradient(point: Point) -> np.ndarray:
    """For each member, the cost and then half its gradient in φ."""
    frame, multipliers = point.frame, point.multipliers
    jacobian = point.jacobian()
    levels = frame.level_slopes if frame.phi.shape[1] > frame.count else ()
    pulls = (slopes.T(multipliers) for slopes in levels)
    parts = point.cost, *inner(jacobian, multipliers), *(-inner(own, own) / 2 for own in pulls)
    return np.array(parts).T
