"""Least squares on a few rows, with the data held exact, for many values of θ at once.

Parameters that enter linearly are solved for, which is variable projection. θ has the shape
(members, candidates, parameters). This only ranks and improves starts, so it ignores correlations
and takes the normal equations as they come.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from xlsmodel.estimation.region import Region
from xlsmodel.linalg import small
from xlsmodel.linalg.vectors import Vector, select
from xlsmodel.problem.layout import error_key
from xlsmodel.problem.problem import Problem
from xlsmodel.symbolic.kernel import Binding, Kernel, Template

# Each step tries all of these, as (damping, share of the step), and takes the best.
_DAMPINGS, _SHARES = np.array([(0, 1), (0, 0.3), (1e-5, 1), (1e-3, 1), (0.03, 1), (1, 1)]).T


@dataclass(frozen=True)
class Rows:
    """Some of the ``size`` rows of one equation. Arrays are (members or 1, 1, rows or 1).

    ``data`` has each slot and then the index. ``variances`` has each uncertain slot of an implicit
    equation, and is empty for any other.
    """

    binding: Binding
    size: int
    fixed: list[Any]
    data: list[np.ndarray]
    weights: np.ndarray
    variances: list[np.ndarray]

    def arguments(self, theta: np.ndarray) -> list[Any]:
        own = zip(self.binding.columns, self.fixed, strict=True)
        parameters = [theta[..., column, None] if column >= 0 else held for column, held in own]
        return [*self.data[:-1], *parameters, self.data[-1]]

    def take(self, members: np.ndarray) -> Rows:
        def each(arrays: list[np.ndarray]) -> list[np.ndarray]:
            return [array[members] if len(array) > 1 else array for array in arrays]

        data, weights = each(self.data), each([self.weights])[0]
        return replace(self, data=data, weights=weights, variances=each(self.variances))

    def scatter(self, theta: np.ndarray) -> tuple[np.ndarray, Vector]:
        """The standard deviation that the errors give g, and each slope times its variance."""
        template = self.binding.template
        slopes = template.in_data(*self.arguments(theta))[1 : 1 + len(self.variances)]
        pulls = [slope * own for slope, own in zip(slopes, self.variances, strict=True)]
        total = sum(map(np.multiply, pulls, slopes))
        total = np.where(total > 0, total, np.mean(total, -1, keepdims=True))
        scatter = np.sqrt(np.where(np.isfinite(total), total, np.nan))
        return scatter, dict(zip(template.slopes, pulls, strict=True))

    def standardise(self, theta: np.ndarray, stack: np.ndarray) -> None:
        """Turn g and its derivatives into Sampson's distance and its derivatives, in place."""
        (scatter, pulls), (template, _, columns) = self.scatter(theta), self.binding
        mixed = template.in_parameters(*self.arguments(theta))[len(template.jacobian) :]
        for (slot, k), change in zip(template.mixed, mixed, strict=False):
            stack[..., 1 + columns[k], :] -= stack[..., 0, :] * pulls[slot] * change / scatter**2
        stack /= scatter[..., None, :]


@dataclass(frozen=True)
class Excerpt:
    """Some rows of each equation. ``linear`` lists the parameters that are solved for.

    If ``is_robust``, absolute values take the place of squares.
    """

    equations: list[Rows]
    members: int
    region: Region
    linear: list[int]
    is_robust: bool

    @property
    def rows(self) -> int:
        return sum(rows.weights.shape[-1] for rows in self.equations)

    def take(self, members: np.ndarray) -> Excerpt:
        own = [rows.take(members) for rows in self.equations]
        return replace(self, equations=own, members=len(members), region=self.region.take(members))

    def project(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest allowed θ, with the best linear parameters; and its residuals."""
        theta, linear = self._nearest(theta), self.linear
        theta[..., linear] = 0.0
        stack = self._evaluate(theta, linear)
        residual = stack[..., 0, :]
        for reweighting in range(1 + 3 * self.is_robust if linear else 0):
            theta = self._solved(theta, _reweighted(stack, residual) if reweighting else stack)
            residual = stack[..., 0, :] + (theta[..., None, linear] @ stack[..., 1:, :])[..., 0, :]
        for rows, span in self._spans():
            if rows.variances:
                residual[..., span] /= rows.scatter(theta)[0]
        return theta, np.sign(residual) * np.abs(residual) ** 0.5 if self.is_robust else residual

    def _solved(self, theta: np.ndarray, stack: np.ndarray) -> np.ndarray:
        """θ with its linear parameters from a stack that was taken with those at zero."""
        linear, columns = self.linear, stack[..., 1:, :]
        theta[..., linear] = wanted = _step(stack)[..., 0, :]
        if self.region.bounds is None:
            return theta
        # Those that went past a bound stay on it, and the others make up for them.
        held = self._nearest(theta)[..., linear]
        left = stack[..., :1, :] + held[..., None, :] @ columns
        rest = np.concatenate([left, columns * (held == wanted)[..., None]], axis=-2)
        theta[..., linear] = held + _step(rest)[..., 0, :]
        return self._nearest(theta)

    def trials(self, theta: np.ndarray) -> np.ndarray:
        """From one θ for each member, Gauss-Newton steps with several dampings."""
        count = theta.shape[-1]
        stack = self._evaluate(theta, list(range(count)))
        for rows, span in self._spans():
            if rows.variances:
                rows.standardise(theta, stack[..., span])
        if self.is_robust:
            stack = _reweighted(stack, stack[..., 0, :])
        if self.region.sphere:
            normals = self.region.normals(theta[:, 0])[:, None]
            stack[..., 1:, :] -= normals.mT @ (normals @ stack[..., 1:, :])
        is_damped = np.ones(count)
        is_damped[self.linear] = 0.0
        return theta + _SHARES[:, None] * _step(stack, _DAMPINGS[:, None] * is_damped)[:, 0]

    def _nearest(self, theta: np.ndarray) -> np.ndarray:
        region, flat = self.region, theta.reshape(-1, theta.shape[-1]).copy()
        theta = replace(region, bounds=None).nearest(flat).reshape(theta.shape)
        bounds = region.bounds
        return theta if bounds is None else theta.clip(bounds[:, None, 0], bounds[:, None, 1])

    def _spans(self) -> list[tuple[Rows, slice]]:
        spans, stop = [], 0
        for rows in self.equations:
            spans.append((rows, slice(stop, stop := stop + rows.weights.shape[-1])))
        return spans

    def _evaluate(self, theta: np.ndarray, columns: list[int]) -> np.ndarray:
        """Weighted g, then its derivatives in these parameters: (..., 1 + columns, rows)."""
        stack = np.zeros((*theta.shape[:-1], 1 + len(columns), self.rows))
        for rows, span in self._spans():
            template, _, own = rows.binding
            wanted = tuple(k for k in template.jacobian if own[k] in columns)
            values = _with_derivatives(template, wanted)(*rows.arguments(theta))
            places = [0, *(1 + columns.index(own[k]) for k in wanted)]
            for place, value in zip(places, values, strict=True):
                np.multiply(value, rows.weights, out=stack[..., place, span])
        return stack


def excerpt_of(problem: Problem, region: Region, entries: Vector, given: np.ndarray) -> Excerpt:
    """A few hundred rows, unevenly spaced so that a wave has no aliases among them."""
    variances = problem.noise.unit_root.columns_in(set(problem.noise.blocks)).map(np.square)
    sums, most = variances.row_sums(), 200 + 10 * len(given)
    equations = [_rows(problem, number, entries, sums, most) for number in problem.equations]
    linear = linear_parameters(
        problem.kernel, region.sphere, tuple(np.flatnonzero(~np.isnan(given)))
    )
    return Excerpt(equations, problem.members, region, linear, bool(problem.noise.losses))


def _rows(problem: Problem, number: int, entries: Vector, variances: Vector, most: int) -> Rows:
    equation, binding = problem.spec.equations[number], problem.kernel.bindings[number]
    size, reads, _, _ = problem.layout.rows[number]
    chosen: Any = slice(None)
    if size > most:
        chosen = ((np.arange(most) + np.random.default_rng(0).random(most)) * size / most).astype(
            int
        )

    def cut(values: Any, read: Any = slice(None)) -> np.ndarray:
        return select(select(np.atleast_2d(values), read), chosen)[:, None]

    def by_slot(vector: Vector) -> list[np.ndarray]:
        pairs = zip(equation.slots, reads, strict=True)
        return [cut(vector.get(slot.variable, 0.0), read) for slot, read in pairs]

    gaps = {name: mask for name, mask in problem.gaps.items() if name not in problem.spec.latent}
    dead = cut(problem.dead.get(number, False)) | np.zeros(min(size, most), bool)
    guessed = dead | (sum(by_slot(gaps)) > 0)
    unused = np.where((~guessed).sum(-1, keepdims=True) > 2 * len(binding.columns), guessed, dead)
    # A row that does not count takes the place of one that does, where g is sure to have a value.
    source = np.where(unused, unused.argmin(-1, keepdims=True), np.arange(unused.shape[-1]))
    data = [*by_slot(entries), cut(problem.times.get(number, 0.0))]
    if unused.any():
        data = [np.take_along_axis(v, source, -1) if v.shape[-1] > 1 else v for v in data]
    fixed = [problem.fixed.get(problem.spec.parameters[place]) for place in binding.parameters]
    rows = Rows(binding, size, fixed, data, 1.0 * ~unused, [])

    # Errors whose effect depends on θ are left out: a steep curve would make any misfit small.
    template, own = binding.template, by_slot(variances)
    slopes = template.in_data(*rows.arguments(np.ones((1, 1, len(problem.kernel.free)))))[1:]
    steady = cut(variances.get(error_key(number), 0.0))
    coupled = {equation.slots[slot] for slot, _ in template.mixed}
    for slot, slope in zip(template.slopes, slopes, strict=False):
        if equation.slots[slot] not in coupled:
            steady = steady + slope**2 * own[slot]
    is_implicit = equation.output in (None, *coupled) or problem.kernel.scalable
    if is_implicit and not steady.any() and any(map(np.any, own)):
        # With none left, g could shrink to nothing, so it is measured against its own scatter.
        return replace(rows, variances=[own[slot] for slot in template.slopes])
    typical = np.nan_to_num(steady).mean(-1, keepdims=True)
    steady = np.where(steady > 0, steady, np.where(typical > 0, typical, 1.0))
    return replace(rows, weights=rows.weights / np.sqrt(steady))


@lru_cache(maxsize=256)
def linear_parameters(
    kernel: Kernel, barred: tuple[int, ...] = (), last: tuple[int, ...] = ()
) -> list[int]:
    """A large set in which the equations are jointly linear, with ``last`` the least wanted."""
    rivals = defaultdict(set)
    for template, _, columns in kernel.bindings:
        for k, other in template.parameter_bends:
            rivals[columns[k]].add(columns[other])
            rivals[columns[other]].add(columns[k])
    linear: list[int] = []
    for k in sorted(range(len(kernel.free)), key=lambda k: (k in last, len(rivals[k]))):
        if k not in barred and rivals[k].isdisjoint([k, *linear]):
            linear.append(k)
    return sorted(linear)


@lru_cache(maxsize=256)
def _with_derivatives(template: Template, parameters: tuple[int, ...]) -> Any:
    derivatives = [template.jacobian[k] for k in parameters]
    return template.program([template.value, *derivatives])


def _reweighted(stack: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """The stack, weighted so that the larger of these residuals count by their absolute value."""
    sizes = np.abs(residual)[..., None, :]
    return stack / np.sqrt(np.maximum(sizes, 0.1 * sizes.mean(-1, keepdims=True)) + 1e-300)


def _step(stack: np.ndarray, dampings: Any = None) -> np.ndarray:
    """The least-squares step for a residual and its columns, with each row of dampings."""
    count = stack.shape[-2] - 1
    products = np.vecdot(stack[..., 1:, None, :], stack[..., None, :, :])
    lengths = np.sqrt(small.diagonal(products[..., 1:]))
    scales = np.where(lengths > 0, 1 / lengths, 0.0)
    products = products * scales[..., None]
    ridges = 1e-14 + (np.zeros((1, count)) if dampings is None else dampings)
    normal = (products[..., 1:] * scales[..., None, :])[..., None, :, :] + small.embed(ridges)
    step = np.linalg.solve(small.tamed(normal), products[..., None, :, :1])[..., 0]
    return -step * scales[..., None, :]
