"""The equations of two fits at one random point: the same readings, latent values and noise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from scipy import sparse

from xlsmodel.arrays import Numbers
from xlsmodel.blocks import error_key
from xlsmodel.linalg.vectors import Vector
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.unpack import at_rows

# An equation goes by its output, or by its number if it has none.
Output: TypeAlias = str | int


class Probe:
    """One fit's equations, as a function of θ and then of the entries of its inner parameters.

    ``terms`` has the grouping of each noise term. The errors of an equation are one as well, under
    its output. Those that ``assign`` has not given values are zero.
    """

    def __init__(self, fit: Estimates) -> None:
        self.fit, self.problem = fit, fit.task.objective.problem.original
        spec, sizes, count = self.problem.spec, self.problem.sizes, fit.task.objective.plan.count
        outputs = (spec.equations[number].output for number in spec.written)
        self.numbers: dict[Output, int] = {
            slot.variable if slot and not slot.fixed else n: n for n, slot in enumerate(outputs)
        }
        noisy = self.problem.noise.noisy
        self.terms: dict[Output, str] = {n: spec.by_label.get(n, "") for n in sorted(spec.noise)}
        self.terms |= {key: "" for key, n in self.numbers.items() if error_key(n) in noisy}
        inner = sorted(spec.by_label.keys() - spec.noise)
        ends = count + np.cumsum([sizes[name] for name in inner], dtype=int)
        self.spans = {n: slice(end - sizes[n], end) for n, end in zip(inner, ends, strict=True)}
        fitted = (np.nan_to_num(fit.truth.values[name][0]) for name in inner)
        self.estimate = np.hstack([fit.run.phi[0, :count], *fitted])
        self._values = at_rows(fit.task.problem, fit.truth.values)[1]
        self._entries: Vector = {}
        self._errors: dict[int, np.ndarray] = {}

    def variables(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The measured ones as they are, and the latent ones near their estimates, by sample."""
        spec, found = self.problem.spec, {}
        for name in sorted(spec.variable_set - spec.noise - self.spans.keys()):
            inside = self.problem.layout.measured(name)
            found[name] = self.problem.values[name][0, inside]
            if name in spec.latent:
                near = np.nan_to_num(self._values.get(name, 1.0 + inside[None])[0, inside])
                found[name] = near + _draws(near, len(near), rng)
        return found

    def draws(self, term: Output, rng: np.random.Generator) -> np.ndarray:
        """Values for a noise term, by label or by sample."""
        layout, values = self.problem.layout, self._values
        if term in self.problem.spec.noise:
            return _draws(values[term], int(layout.measured(term).sum()), rng)
        number = self.numbers[term]
        return _draws(values[error_key(number)], self.samples(number).max() + 1, rng)

    def is_estimated(self, term: Output) -> bool:
        """Whether the level of a noise term is, so that it may be zero."""
        number = self.problem.spec.noise_numbers.get(str(term), self.numbers.get(term, 0))
        return any(error_key(number) in keys for keys in self.problem.noise.levels)

    def assign(
        self, variables: Mapping[str, np.ndarray], terms: Mapping[Output, np.ndarray]
    ) -> None:
        """Rows that read a sample before the record get no value, and so do not count."""
        problem, given = self.problem, dict(variables)
        self._entries = {name: np.zeros((1, problem.sizes[name])) for name in problem.spec.noise}
        self._errors = {}
        for term, values in terms.items():
            if term in problem.spec.noise:
                given[str(term)] = values
            else:
                self._errors[self.numbers[term]] = values
        for name in given.keys() & problem.spec.variable_set:
            inside = problem.layout.measured(name)
            self._entries[name] = np.full((1, len(inside)), np.nan)
            if len(given[name]) == inside.sum():
                self._entries[name][0, inside] = given[name]

    def samples(self, number: int) -> np.ndarray:
        """The sample of each row, or a negative number of its own if the row does not count."""
        layout, size = self.problem.layout, self.problem.sizes[number]
        found = np.arange(size)
        if layout.series and size > layout.records:
            found = (np.cumsum(layout.measured(layout.series[0])) - 1)[-size:]
        is_masked = self.problem.masked.get(number, np.zeros((1, 1), bool))[0]
        return np.where(is_masked, -1 - np.arange(size), found)

    def values(self, number: int, point: np.ndarray) -> np.ndarray:
        """Left less right side, less the equation's error."""
        found = self.problem.kernel.bindings[number].in_data(*self._arguments(number, point)).value
        if number in self._errors:
            found = found - self._errors[number].take(self.samples(number), mode="clip")
        return self._by_row(number, found)

    def slopes(self, number: int, point: np.ndarray) -> sparse.csr_array:
        problem, arguments = self.problem, self._arguments(number, point)
        binding, rows = problem.kernel.bindings[number], np.arange(problem.sizes[number])
        parts = [(k + 0 * rows, v) for k, v in binding.in_parameters(*arguments).jacobian.items()]
        for slot, slope in binding.in_data(*arguments).data_jacobian.items():
            name, read = problem.layout.reads[number][slot]
            if name in self.spans:
                parts.append((self.spans[name].start + np.r_[read] + 0 * rows, slope))
        found = sparse.csr_array((len(rows), len(point)))
        for columns, slope in parts:
            finite = np.nan_to_num(self._by_row(number, slope), posinf=0, neginf=0)
            found += sparse.csr_array((finite, (rows, columns)), found.shape)
        return found

    def _arguments(
        self, number: int, point: np.ndarray
    ) -> tuple[list[Numbers], list[Numbers], np.ndarray | None]:
        problem = self.problem
        entries = self._entries | {name: point[None, span] for name, span in self.spans.items()}
        theta = problem.parameters(point[None, : len(problem.kernel.free)])
        return problem.slots(number, entries), theta, problem.times.get(number)

    def _by_row(self, number: int, values: Numbers) -> np.ndarray:
        return np.broadcast_to(np.asarray(values, float), (1, self.problem.sizes[number]))[0]


def _draws(like: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(0, np.nan_to_num(like).std() or 1.0, count) / 10
