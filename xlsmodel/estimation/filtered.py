"""The likelihood of one equation with a moving average, on exact and complete readings.

A filter then gives the noise from the readings, but for the few entries that precede the record.
That is some twenty times quicker than the KKT system, and agrees with it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.caching import cached
from xlsmodel.estimation.inner.sums import Warm
from xlsmodel.estimation.objective import EPSILON, LocalModel, Objective, Slope
from xlsmodel.linalg import small
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.stationary import steady_state
from xlsmodel.problem.structure import Form
from xlsmodel.problem.transition import noiseless
from xlsmodel.symbolic.graph.nodes import Rank

# The step of a difference, in standard errors.
_STEP = 2e-3
# A filter may magnify rounding by the first, and has forgotten its start at the second.
_MOST_GROWTH, _FORGOTTEN = 1e3, 1e-20
# Parameters whose errors are so many times what they would be alone need the care of `whiten`.
_ENTANGLED = 1e4


def can_filter(objective: Objective) -> bool:
    problem, spec = objective.problem, objective.problem.spec
    if not (spec.is_lagged and len(spec.equations) == 2 and spec.latent == spec.noise != set()):
        return False
    (name,), equation, noise = spec.noise, spec.equations[0], problem.noise
    is_plain = (
        objective.criterion.is_likelihood
        and objective.plan.count
        and noise.noisy == {error_key(1)}
        and problem.kernel.roles.uncertain == {name}
        and (error_key(1), error_key(1), Form.CONSTANT) in problem.structure.sparsity
        and problem.layout.records == 1
        and problem.is_sequential
        and not (problem.masked or problem.limits or noise.losses or objective.region.sphere)
        and not (objective.evidence or objective.constraints.signals)
    )
    if not (
        is_plain and equation.output and equation.output._replace(variable=name) in equation.slots
    ):
        return False
    if name in problem.layout.preceded and not spec.outputs <= problem.layout.preceded:
        is_plain = bool(noise.starts)  # or else only some of the first entries are noise
    slopes = noiseless(problem, spec.outputs).kernel.bindings[0].template.data_jacobian.values()
    is_causal = equation.output.offset == max(equation.shifts)
    return bool(is_plain) and is_causal and all(slope.rank is not Rank.SAMPLE for slope in slopes)


class NoiseFilter:
    """g = r + C(B) e + M z = 0, where z are the standardised entries before the record."""

    def __init__(self, problem: Problem) -> None:
        (self._name,) = problem.spec.noise
        values = {self._name: problem.values[self._name] * ~problem.gaps[self._name]}
        self._problem = problem = replace(problem, values=problem.values | values)
        self._bare, equation = noiseless(problem, problem.spec.outputs), problem.spec.equations[0]
        assert equation.output
        self._outputs = equation.output.variable, self._name
        self._lags = [equation.output.offset - slot.offset for slot in equation.slots]
        self._depth = max(problem.spec.depths[name] for name in self._outputs)
        self.rows = problem.sizes[0]

    def variances(self, phi: np.ndarray) -> np.ndarray:
        """That of the noise, for each member."""
        root = self._problem.noise.at(phi[:, len(self._problem.kernel.free) :])
        return np.square(np.ravel(root.rows_in([error_key(1)]).pieces[0].values)) + np.zeros(
            len(phi)
        )

    def _polynomials(self, phi: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """r, and by lag the coefficients of the output and of the noise: (members, 2, lags)."""
        bare = self._bare.take(members)
        found = bare.kernel.bindings[0].in_data(
            bare.slots(0), bare.parameters(phi), bare.times.get(0)
        )
        coefficients, slots = np.zeros((len(phi), 2, 1 + self._depth)), bare.spec.equations[0].slots
        for slot, slope in found.data_jacobian.items():
            series = self._outputs.index(slots[slot].variable)
            coefficients[:, series, self._lags[slot], None] = slope
        return found.value + np.zeros((len(phi), self.rows)), coefficients

    def jacobian(self, phi: np.ndarray) -> tuple[np.ndarray, int] | None:
        """That of the noise in θ, but for the start; and the rows that the start reaches.

        None if some member's filter explodes.
        """
        residual, coefficients = self._polynomials(phi, np.arange(len(phi)))
        if not np.isfinite(monic := coefficients[:, 1] / coefficients[:, 1, :1]).all():
            return None
        decay = np.log(max(np.abs(np.roots(each)).max(initial=_FORGOTTEN) for each in monic))
        if decay * self.rows > np.log(_MOST_GROWTH):
            return None
        bare, name = self._bare, self._name
        noise = np.broadcast_to(bare.values[name], (len(phi), bare.length)).copy()
        noise[:, -self.rows :] = -_filtered(coefficients[:, 1], residual)
        data = bare.slots(0, bare.values | {name: noise})
        found = bare.kernel.bindings[0].in_parameters(data, bare.parameters(phi), bare.times.get(0))
        columns = np.zeros((len(phi), len(bare.kernel.free), self.rows))
        for k, values in found.jacobian.items():
            columns[:, k] = values
        reach = np.log(_FORGOTTEN) / decay + 2 * self._depth if decay < 0 else self.rows
        return _filtered(coefficients[:, 1], columns), min(int(reach) + 1, self.rows)

    def sums(self, phi: np.ndarray, members: np.ndarray, reach: int) -> np.ndarray:
        """The least sum of squares of the noise, and the determinants at unit level."""
        residual, coefficients = self._polynomials(phi, members)
        depth, problem = self._depth, self._problem.take(members)
        # The state has the output and the noise at each lag, newest first.
        ahead = small.padded(coefficients, depth)
        reads = ahead[:, :, np.add.outer(range(depth), range(1, depth + 1))]
        reads = reads.transpose(0, 2, 3, 1).reshape(len(phi), depth, -1)
        if problem.is_stationary:
            law = steady_state(problem, phi)
            before = [problem.values[name][:, :depth][:, ::-1] for name in self._outputs]
            offsets = law.level - np.stack(np.broadcast_arrays(*before), -1)
            residual[:, :depth] += small.apply(reads, offsets.reshape(len(phi), -1))
            sigmas = np.where(law.is_stable[:, 0], np.sqrt(self.variances(phi)), np.nan)
            start = reads @ law.root[:, 0] / sigmas[:, None, None]
        else:
            is_noise = self._name not in problem.layout.preceded or problem.noise.starts
            start = reads[:, :, 1::2] * bool(is_noise)
        noise = _filtered(coefficients[:, 1], residual)
        impulses = np.broadcast_to(np.eye(depth, reach), (len(phi), depth, reach))
        responses = start.mT @ _filtered(coefficients[:, 1], impulses)
        root = small.inverse_root(responses @ responses.mT + np.eye(start.shape[2]))
        explained = small.apply(root.mT, small.apply(responses, noise[:, :reach]))
        gains = np.log(np.abs(coefficients[:, 1, 0] / coefficients[:, 0, 0]))
        squares = np.vecdot(noise, noise) - np.vecdot(explained, explained)
        return np.array([squares, 2 * (self.rows * gains - np.log(small.diagonal(root)).sum(-1))])


def _filtered(polynomials: np.ndarray, series: np.ndarray) -> np.ndarray:
    from scipy.signal import lfilter

    return np.array([*map(lfilter, np.ones((len(series), 1)), polynomials, series)])


@dataclass(frozen=True, eq=False)
class Filtered(Objective):
    """Wherever the filter does not serve, it is the Objective that it extends."""

    @cached
    def filter(self) -> NoiseFilter | None:
        return NoiseFilter(self.problem) if can_filter(self) else None

    def variances(self, theta: np.ndarray) -> np.ndarray | None:
        """The best level for each θ of the members, if the filter can tell."""
        phi = np.pad(theta, [(0, 0), (0, 1)], constant_values=1.0)
        if not (self.filter and (found := self.filter.jacobian(phi))):
            return None
        squares = self.filter.sums(phi, np.arange(len(phi)), found[1])[0]
        levels = squares / self.filter.rows / self.filter.variances(phi)
        return levels[:, None] if np.isfinite(levels).all() else None

    def __call__(
        self, phi: np.ndarray, warm: Warm = (), basis: np.ndarray | None = None
    ) -> LocalModel:
        return self._local(phi) or super().__call__(phi, warm, basis)

    def gradient(self, phi: np.ndarray, warm: Warm, tolerance: float) -> Slope:
        if not (local := self._local(phi)):
            return super().gradient(phi, warm, tolerance)
        return Slope(local.value, small.apply(small.inverse(local.basis).mT, local.gradient), ())

    def _local(self, phi: np.ndarray) -> LocalModel | None:
        if not (self.filter and (found := self.filter.jacobian(phi))):
            return None
        (jacobian, reach), rows, count = found, self.filter.rows, self.plan.count
        variances = self.filter.variances(phi)[:, None]
        metric = jacobian @ jacobian.mT / variances[:, :, None]
        basis, norms = small.inverse_root(metric), np.sqrt(small.diagonal(metric))
        if not (small.norm(basis) * norms < _ENTANGLED).all():
            return None
        moves = small.padded(_STEP * _stencil(count) @ basis.mT, self.plan.levels)
        points, members = phi[:, None] + moves, np.arange(len(phi)).repeat(moves.shape[1])
        sums = self.filter.sums(points.reshape(len(members), -1), members, reach)
        costs, determinants = sums.reshape(2, len(phi), -1)
        costs = costs / variances
        value, gradient, curvature = _differences(costs + determinants, count)
        if (np.isfinite(value) & ~np.isfinite(curvature.sum((1, 2)))).any():
            return None
        cost = costs[:, 0]
        if self.plan.levels:  # in which the value is cost + rows·log v, and the cost goes as 1/v
            length = np.sqrt(cost[:, None])
            basis, curvature = (small.padded(each, 1, 1) for each in (basis, curvature))
            norms = np.hstack([norms, length / phi[:, count:]])
            basis[:, -1, -1], curvature[:, -1, -1] = 1 / norms[:, -1], 1 - rows / cost / 2
            curvature[:, -1, :-1] = curvature[:, :-1, -1] = -_differences(costs, count)[1] / length
            gradient = np.hstack([gradient, (rows - cost[:, None]) / length / 2])
        identity, rounding = small.identities(*phi.shape), phi * norms
        return LocalModel(
            value + rows * np.log(variances[:, 0]),
            cost,
            gradient,
            curvature,
            None if self.problem.kernel.linear_in_parameters else 0 * curvature,
            identity,
            basis,
            identity,
            norms,
            EPSILON**2 * np.vecdot(rounding, rounding),
            small.zeros(len(phi)),
            (),
        )


def is_filtered(objective: Objective) -> bool:
    return isinstance(objective, Filtered) and objective.filter is not None


@cache
def _pairs(count: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(count, 1)


@cache
def _stencil(count: int) -> np.ndarray:
    """The centre, a step each way along each axis, and one along each pair of them."""
    axes = np.eye(count)
    return np.vstack([np.zeros(count), axes, -axes, *(a + b for a, b in combinations(axes, 2))])


def _differences(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The value at the centre of that stencil, and half its first and second derivatives."""
    rises = values[:, 1:] - values[:, :1]
    up, down, pairs = rises[:, :count], rises[:, count : 2 * count], rises[:, 2 * count :]
    curvature, (i, j) = small.embed(up + down), _pairs(count)
    curvature[:, i, j] = curvature[:, j, i] = pairs - up[:, i] - up[:, j]
    return values[:, 0], (up - down) / (4 * _STEP), curvature / (2 * _STEP**2)
