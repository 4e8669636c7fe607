"""Whether one model is a special case of another.

It is if some parameters of the larger give each row of each equation the value that it has in the
smaller. That is tried at a random point of the smaller, so it holds however the two are written.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from xlsmodel.blocks import error_key
from xlsmodel.linalg.vectors import Vector
from xlsmodel.results.estimates import Estimates, quietly

# Two models agree if they differ by less than this share of the residuals.
_AGREEMENT = 1e-6
_MOST_EVALUATIONS = 60
# A Jacobian with more entries than these stays sparse.
_MOST_DENSE = 2_000_000


class _Rows:
    """A fit's equations as a function of its parameters, by their outputs and their samples.

    ``values`` holds each variable by sample: the first model to read one enters it for both.
    """

    def __init__(self, fit: Estimates, values: dict[str, np.ndarray], rng: np.random.Generator):
        self.problem = problem = fit.task.objective.problem.original
        self._entries: Vector = {}
        for name in problem.spec.variables:
            inside, own = problem.layout.measured(name), problem.values[name][0]
            if name in problem.spec.latent:
                found = np.nan_to_num(fit.truth.values[name][0])
                own = found + (found.std() or 1.0) * rng.normal(size=len(found)) / 10
            shared = values.setdefault(name, own[inside])
            # Rows that read a sample before the record have no value, and so do not count.
            self._entries[name] = np.full((1, len(own)), np.nan)
            self._entries[name][0, inside] = shared if len(shared) == inside.sum() else np.nan
        self.numbers = {
            each.output.variable if each.output and not each.output.fixed else number: number
            for number, each in enumerate(problem.spec.equations)
        }

    def has_errors(self, number: int) -> bool:
        return error_key(number) in self.problem.noise.noisy

    def samples(self, number: int) -> np.ndarray:
        """The sample of each row, or a negative number of its own if the row does not count."""
        layout, size = self.problem.layout, self.problem.sizes[number]
        found = np.arange(size)
        if layout.series and size > layout.records:
            found = (np.cumsum(layout.measured(layout.series[0])) - 1)[-size:]
        is_masked = self.problem.masked.get(number, np.zeros((1, 1), bool))[0]
        return np.where(is_masked, -1 - np.arange(size), found)

    def values(self, number: int, theta: np.ndarray) -> np.ndarray:
        binding = self.problem.kernel.bindings[number]
        return self._by_row(number, binding.in_data(*self._arguments(number, theta)).value)

    def slopes(self, number: int, theta: np.ndarray) -> sparse.csr_array:
        binding, size = self.problem.kernel.bindings[number], self.problem.sizes[number]
        found = np.zeros((size, len(theta)))
        for column, slope in binding.in_parameters(
            *self._arguments(number, theta)
        ).jacobian.items():
            found[:, column] = self._by_row(number, slope)
        return sparse.csr_array(np.nan_to_num(found, posinf=0, neginf=0))

    def _arguments(self, number: int, theta: np.ndarray) -> tuple:
        problem = self.problem
        data = problem.slots(number, self._entries)
        return data, problem.parameters(theta[None]), problem.times.get(number)

    def _by_row(self, number: int, values: object) -> np.ndarray:
        return np.broadcast_to(np.asarray(values, float), (1, self.problem.sizes[number]))[0]


@quietly
def is_nested(smaller: Estimates, larger: Estimates) -> bool:
    """The errors are described alike for both, but each may have found its own correlations."""
    if smaller.task.objective.evidence or larger.task.objective.evidence:
        return False
    if smaller.correlation and smaller.correlation.keys() - larger.correlation.keys():
        return False
    rng, values = np.random.default_rng(0), dict[str, np.ndarray]()
    small, large = _Rows(smaller, values, rng), _Rows(larger, values, rng)
    root = np.nan_to_num(smaller.uncertainty.root)
    point = smaller.run.phi[0, : len(root)] + root @ rng.normal(size=root.shape[1])
    targets = []
    for output, number in small.numbers.items():
        other = large.numbers.get(output)
        if other is None or small.has_errors(number) != large.has_errors(other):
            return False
        _, own, rows = np.intersect1d(small.samples(number), large.samples(other), False, True)
        goal = small.values(number, point)[own]
        is_live = np.isfinite(goal + large.values(other, _theta(larger))[rows])
        is_live &= small.samples(number)[own] >= 0
        targets.append((other, rows[is_live], goal[is_live]))
    if sum(len(rows) for _, rows, _ in targets) <= len(_theta(larger)):
        return False
    return any(_reaches(large, targets, start) for start in _starts(smaller, point, larger))


def _theta(fit: Estimates) -> np.ndarray:
    return fit.run.phi[0, : fit.task.objective.plan.count]


def _starts(smaller: Estimates, point: np.ndarray, larger: Estimates) -> Iterator[np.ndarray]:
    """The values of the same names, with the rest at zero or as fitted; and all as fitted."""
    known: dict[Hashable, float] = defaultdict(lambda: np.nan)
    known |= zip(smaller.task.objective.problem.kernel.free, point, strict=True)
    named = np.array([known[name] for name in larger.task.objective.problem.kernel.free])
    yield np.nan_to_num(named)
    yield np.where(np.isnan(named), _theta(larger), named)
    yield _theta(larger)


def _reaches(
    large: _Rows, targets: list[tuple[int, np.ndarray, np.ndarray]], start: np.ndarray
) -> bool:
    sizes = [np.linalg.norm(goal) or 1.0 for *_, goal in targets]
    parts = [*zip(targets, sizes, strict=True)]

    def misses(theta: np.ndarray) -> np.ndarray:
        return np.hstack(
            [(large.values(n, theta)[at] - goal) / size for (n, at, goal), size in parts]
        )

    def slopes(theta: np.ndarray) -> sparse.csr_array | np.ndarray:
        whole = sparse.vstack([large.slopes(n, theta)[at] / size for (n, at, _), size in parts])
        return whole.toarray() if np.prod(whole.shape) <= _MOST_DENSE else whole

    distance = np.linalg.norm(misses(start))
    if _AGREEMENT < distance < np.inf and len(start):
        with suppress(np.linalg.LinAlgError):
            limits = {"ftol": 1e-4, "xtol": 1e-14, "gtol": None, "max_nfev": _MOST_EVALUATIONS}
            distance = np.linalg.norm(
                least_squares(misses, start, slopes, x_scale="jac", **limits).fun
            )
    return bool(distance <= _AGREEMENT)
