"""Least squares on a few rows, with the data held exact, for many values of θ at once.

Parameters that enter linearly are solved for, which is variable projection. θ has the shape
(members or 1, candidates, parameters). This only ranks and improves starts, so it ignores
correlations and takes the normal equations as they come.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import error_key
from xlsmodel.caching import cached
from xlsmodel.estimation.criteria import CRITERIA
from xlsmodel.estimation.inner.sums import Evaluator, Measure, Sums, Warm, gauss_newton
from xlsmodel.estimation.objective import EPSILON, Objective
from xlsmodel.estimation.region import Region
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, select
from xlsmodel.problem.problem import Problem, uneven
from xlsmodel.symbolic.kernel import Binding

# An excerpt has so many rows of each equation, and so many more for each parameter.
_ROWS, _ROWS_EACH = 200, 10
# Added to scaled normal equations, so that dependent columns still have a solution.
_RIDGE = 1e-14
# Rounds of reweighting that stand for a robust loss. Each cuts the pull of outliers about tenfold.
_REWEIGHTINGS = 5
# Residuals beyond so many times the median rank alike, or outliers would drown all differences.
_FAR = 30.0
# How little a trust region holds back the parameters that are solved for anyway.
_LOOSE = 1e-4
# Columns beyond this length, or below its inverse, are scaled before they are squared.
_LONGEST = 1e140


@dataclass(frozen=True)
class SomeRows:
    """Some of the ``size`` rows of one equation. Arrays are (members or 1, 1, rows or 1).

    ``variances`` has each uncertain slot of an implicit equation, and is empty for any other.
    """

    binding: Binding
    size: int
    data: list[np.ndarray]
    index: np.ndarray
    weights: np.ndarray
    variances: dict[int, np.ndarray]

    def take(self, members: np.ndarray) -> SomeRows:
        def taken(array: np.ndarray) -> np.ndarray:
            return array[members] if len(array) > 1 else array

        variances = {slot: taken(variance) for slot, variance in self.variances.items()}
        data, weights = [*map(taken, self.data)], taken(self.weights)
        return SomeRows(self.binding, self.size, data, taken(self.index), weights, variances)

    def scatter(self, theta: list[Numbers]) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """The standard deviation that the errors give g, and each slope times its variance."""
        slopes = self.binding.in_data(self.data, theta, self.index).data_jacobian
        shifts = {slot: slopes[slot] * variance for slot, variance in self.variances.items()}
        total = sum((shift * slopes[slot] for slot, shift in shifts.items()), 0 * self.weights)
        total = np.where(total > 0, total, np.mean(total, -1, keepdims=True))
        return np.sqrt(np.where(np.isfinite(total), total, np.nan)), shifts

    def standardise(self, theta: list[Numbers], stack: np.ndarray) -> None:
        """Turn g and its derivatives into Sampson's distance and its derivatives, in place."""
        scatter, shifts = self.scatter(theta)
        mixed = self.binding.in_parameters(self.data, theta, self.index).mixed
        for (slot, k), change in mixed.items():
            stack[1 + k] -= stack[0] * shifts[slot] * change / scatter**2
        stack /= scatter


@dataclass(frozen=True)
class Excerpt(Evaluator):
    """Some rows of each equation. ``linear`` lists the parameters that are solved for.

    ``parameters`` turns θ into a list of all the model's. If ``is_robust``, absolute values take
    the place of squares. ``cycles`` are those that waves are known to make across the rows.
    """

    equations: list[SomeRows]
    parameters: Callable[[np.ndarray], list[Numbers]]
    members: int
    region: Region
    linear: list[int]
    is_robust: bool
    cycles: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @cached
    def spans(self) -> list[tuple[SomeRows, slice]]:
        spans, stop = [], 0
        for rows in self.equations:
            spans.append((rows, slice(stop, stop := stop + rows.weights.shape[-1])))
        return spans

    @cached
    def rows(self) -> int:
        return self.spans[-1][1].stop

    def take(self, members: np.ndarray) -> Excerpt:
        equations, region = (
            [rows.take(members) for rows in self.equations],
            self.region.take(members),
        )
        return replace(self, equations=equations, members=len(members), region=region)

    def abscissae(self, problem: Problem) -> Iterator[np.ndarray | None]:
        """For each equation, the input along which its rows are neighbours, if not as they come."""
        spec = problem.spec
        for rows, equation in zip(self.equations, spec.equations, strict=True):
            slots = zip(equation.slots, rows.data, strict=True)
            inputs = (v for slot, v in slots if slot.variable in spec.inputs and v.shape[-1] > 1)
            yield next(inputs, None) if spec.is_static else None

    def slopes(self, theta: np.ndarray) -> np.ndarray:
        """Those of the weighted g: (parameters, members, candidates, rows)."""
        return self._evaluate(theta, list(range(theta.shape[-1])))[1:]

    def project(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest allowed θ, with the best linear parameters; and its residuals."""
        theta, linear = self._nearest(theta), self.linear
        theta[..., linear] = 0.0
        stack = self._evaluate(theta, linear)
        residual, theta = stack[0], theta.repeat(self.members // len(theta), 0)
        for reweighting in range(1 + _REWEIGHTINGS * self.is_robust if linear else 0):
            theta = self._solved(theta, _reweighted(stack, residual) if reweighting else stack)
            residual = _combined(stack, theta[..., linear])
        for rows, span in self.spans:
            if rows.variances:  # terms that cancel to the last digit are no perfect fit
                lost = EPSILON * np.abs(stack[0, ..., span])
                residual[..., span] += np.copysign(lost, residual[..., span])
                residual[..., span] /= rows.scatter(self.parameters(theta))[0]
        if not self.is_robust:
            return theta, residual
        sizes = np.abs(residual)
        return theta, np.sign(residual) * np.minimum(sizes, _FAR * _median(sizes)) ** 0.5

    def _solved(self, theta: np.ndarray, stack: np.ndarray) -> np.ndarray:
        """θ with its linear parameters from a stack that was taken with those at zero."""
        theta[..., self.linear] = wanted = _regressed(stack)
        if self.region.bounds is None:
            return theta
        # Those that went past a bound stay on it, and the others make up for them.
        held = self._nearest(theta)[..., self.linear]
        is_inside = np.moveaxis(held == wanted, -1, 0)[..., None]
        rest = np.concatenate([_combined(stack, held)[None], stack[1:] * is_inside])
        theta[..., self.linear] = held + _regressed(rest)
        return self._nearest(theta)

    def at(self, phi: np.ndarray, warm: Warm) -> Measure:
        """The Gauss-Newton model, for one θ of each member."""
        stack = self._evaluate(phi[:, None], list(range(phi.shape[1])))
        for rows, span in self.spans:
            if rows.variances:
                rows.standardise(self.parameters(phi[:, None]), stack[..., span])
        cost = np.abs(stack[0, :, 0]).sum(-1) if self.is_robust else None
        if self.is_robust:  # the squares that touch the absolute values, and lie above them
            stack = _reweighted(stack, stack[0]) / np.sqrt(2)
        return partial(_sums, stack[:, :, 0].transpose(1, 2, 0), cost)

    def _nearest(self, theta: np.ndarray) -> np.ndarray:
        region, bounds = self.region, self.region.bounds
        if region.sphere:
            flat = replace(region, bounds=None).nearest(theta.reshape(-1, theta.shape[-1]))
            theta = flat.reshape(theta.shape)
        return (
            theta.copy() if bounds is None else theta.clip(bounds[:, None, 0], bounds[:, None, 1])
        )

    def _evaluate(self, theta: np.ndarray, columns: list[int]) -> np.ndarray:
        """Weighted g, then its derivatives in these parameters: (1 + columns, ..., rows)."""
        stack = np.empty((1 + len(columns), self.members, theta.shape[1], self.rows))
        parameters = self.parameters(theta)
        for rows, span in self.spans:
            arguments = rows.binding.arguments(rows.data, parameters, rows.index)
            rows.binding.with_columns(columns).fill(stack[..., span], *arguments)
            if not small.every(rows.weights == 1):
                stack[..., span] *= rows.weights
        return stack


def _sums(stack: np.ndarray, cost: np.ndarray | None, basis: np.ndarray | None) -> Sums:
    sums = gauss_newton(stack[..., 0], stack[..., 1:], basis)
    return sums._replace(
        cost=sums.cost if cost is None else cost, second_order=small.zeros(sums.metric.shape)
    )


@dataclass(frozen=True, eq=False)
class Projected(Objective):
    """An excerpt as an objective for Newton's method. Each step lands on its valley's floor."""

    excerpt: Excerpt = field(kw_only=True)

    @classmethod
    def of(cls, problem: Problem, excerpt: Excerpt) -> Projected:
        return cls(problem, CRITERIA["xls"], excerpt.region, excerpt=excerpt)

    @cached
    def evaluator(self) -> Evaluator:
        return self.excerpt

    @cached
    def rows(self) -> int:
        return self.excerpt.rows

    def take(self, members: np.ndarray) -> Self:
        excerpt = self.excerpt.take(members)
        return replace(self, excerpt=excerpt, region=excerpt.region)

    def nearest(self, phi: np.ndarray) -> np.ndarray:
        return self.excerpt.project(phi[:, None])[0][:, 0]

    def trust_units(self, before: np.ndarray, norms: np.ndarray) -> np.ndarray:
        units = np.maximum(before, norms)
        units[:, self.excerpt.linear] = _LOOSE * norms[:, self.excerpt.linear]
        return units


def excerpt_size(parameters: int) -> int:
    return _ROWS + _ROWS_EACH * parameters


def excerpt_of(
    problem: Problem,
    region: Region,
    entries: Vector,
    given: np.ndarray,
    chosen: Sequence[slice | np.ndarray] = (),
) -> Excerpt:
    """The ``chosen`` rows of each equation, or else a few hundred from all along."""
    variances = problem.noise.unit_root.columns_in(set(problem.noise.blocks)).row_squares()
    most = excerpt_size(len(given))
    picks = chosen or [_spread(problem, number, entries, most) for number in problem.equations]
    equations = [_rows(problem, n, entries, variances, picks[n]) for n in problem.equations]
    linear = problem.kernel.linear_parameters(region.sphere, np.flatnonzero(~np.isnan(given)))
    is_robust = problem.structure.is_robust
    return Excerpt(equations, problem.parameters, problem.members, region, linear, is_robust)


def _spread(problem: Problem, number: int, entries: Vector, most: int) -> slice | np.ndarray:
    equation, binding = problem.spec.equations[number], problem.kernel.bindings[number]
    size, reads = problem.layout.rows[number][:2]
    chosen: slice | np.ndarray = slice(None)
    if size > most:
        chosen = uneven(size, most)
        # An edge of the domain is first met where an input is least or greatest.
        for each, read in zip(equation.slots, reads, strict=True) if binding.template.edges else ():
            if each != equation.output:
                values = np.ravel(select(entries[each.variable][0], read))
                chosen = np.union1d(chosen, [values.argmin(), values.argmax()])
    return chosen


def _rows(
    problem: Problem, number: int, entries: Vector, variances: Vector, chosen: slice | np.ndarray
) -> SomeRows:
    equation, binding = problem.spec.equations[number], problem.kernel.bindings[number]
    size, reads = problem.layout.rows[number][:2]

    def cut(values: Numbers, read: slice | np.ndarray = slice(None)) -> np.ndarray:
        return select(select(np.array(values, ndmin=2, copy=None), read), chosen)[:, None]

    def by_slot(vector: Vector) -> list[np.ndarray]:
        pairs = zip(equation.slots, reads, strict=True)
        return [cut(vector.get(slot.variable, 0.0), read) for slot, read in pairs]

    data = [*by_slot(entries), cut(problem.times.get(number, 0.0))]
    weights = np.ones((1, 1, size if isinstance(chosen, slice) else len(chosen)))
    if problem.gaps or problem.masked:
        gaps: Vector = {n: mask for n, mask in problem.gaps.items() if n in problem.spec.measured}
        masked = cut(problem.masked.get(number, False)) | (weights == 0)
        guessed = masked | (sum(by_slot(gaps)) > 0)
        has_enough = (~guessed).sum(-1, keepdims=True) > 2 * len(binding.columns)
        weights = 1.0 * ~(unused := np.where(has_enough, guessed, masked))
        # A row that does not count takes the place of one that does, where g is sure of a value.
        source = np.where(unused, unused.argmin(-1, keepdims=True), np.arange(unused.shape[-1]))
        data = [np.take_along_axis(v, source, -1) if v.shape[-1] > 1 else v for v in data]
    rows = SomeRows(binding, size, data[:-1], data[-1], weights, {})

    # Errors whose effect depends on θ are left out: a steep curve would make any misfit small.
    by_slots, steady = by_slot(variances), cut(variances.get(error_key(number), 0.0))
    coupled = {slot for slot, _ in binding.template.mixed}
    if binding.template.data_jacobian.keys() - coupled:
        theta = problem.parameters(np.ones((1, len(problem.kernel.free))))
        for slot, slope in binding.in_data(rows.data, theta, rows.index).data_jacobian.items():
            if slot not in coupled:
                steady = steady + slope**2 * by_slots[slot]
    is_implicit = equation.output in (None, *(equation.slots[slot] for slot in coupled))
    if (is_implicit or problem.kernel.scalable) and not steady.any() and any(map(np.any, by_slots)):
        # With none left, g could shrink to nothing, so it is measured against its own scatter.
        return replace(
            rows, variances={slot: by_slots[slot] for slot in binding.template.data_jacobian}
        )
    if steady.size == 1 == len(problem.equations):  # one weight for all changes no ranking
        return rows
    typical = np.nan_to_num(steady).mean(-1, keepdims=True)
    steady = np.where(steady > 0, steady, np.where(typical > 0, typical, 1.0))
    return replace(rows, weights=weights / np.sqrt(steady))


def _combined(stack: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """The first of a stack, plus these multiples of the others."""
    return stack[0] + (coefficients[..., None, :] @ stack[1:].transpose(1, 2, 0, 3))[..., 0, :]


def _reweighted(stack: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """The stack, weighted so that the larger of these residuals count by their absolute value."""
    sizes = np.abs(residual)
    return stack / np.sqrt(np.maximum(sizes, 0.2 * _median(sizes)) + 1e-300)


def _median(sizes: np.ndarray) -> np.ndarray:
    """Along the rows, but no less than the rounding of the largest."""
    ordered, middle = np.sort(sizes), sizes.shape[-1] // 2
    return np.maximum(ordered[..., middle, None], EPSILON * ordered[..., -1:])


def _regressed(stack: np.ndarray) -> np.ndarray:
    """The multiples of the later entries of a stack that best cancel its first."""
    columns, count = stack[1:], len(stack) - 1
    products = np.vecdot(columns[:, None], stack)
    lengths = np.sqrt(products[:, 1:].diagonal().transpose(2, 0, 1))
    units: Numbers = 1.0
    if not small.every((lengths < _LONGEST) & (lengths > 1 / _LONGEST)):
        units = np.abs(columns).max(-1)
        units = np.where(units > 0, units, np.inf)
        columns = columns / units[..., None]
        products = np.vecdot(columns[:, None], np.concatenate([stack[:1], columns]))
        lengths = np.sqrt(products[:, 1:].diagonal().transpose(2, 0, 1))
        lengths = np.where(lengths > 0, lengths, np.inf)
    # Gauss-Jordan across all candidates at once, where LAPACK would take them one by one.
    system = products / lengths[:, None]
    system[:, 1:] /= lengths
    for k in range(count):
        system[k, 1 + k] += _RIDGE
        pivot_row = system[k] / system[k, 1 + k]
        system -= system[:, 1 + k, None] * pivot_row
        system[k] = pivot_row
    return (-system[:, 0] / lengths / units).transpose(1, 2, 0)
