"""The result of a comparison: a ranking, and tests between the models that are nested."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.comparison.nesting import is_nested
from xlsmodel.errors import ModelError, listed, suggestion
from xlsmodel.results.estimates import quietly
from xlsmodel.results.fit import Fit
from xlsmodel.results.named import Named
from xlsmodel.results.reports.latex import tabular
from xlsmodel.results.reports.report import aligned, captioned
from xlsmodel.symbolic.printing import Prose


class NestedTest(NamedTuple):
    """Whether a model fits better than the smaller one that it is tested ``against``.

    ``kind`` is ``"F"``, or ``"chi-square"`` for the likelihood ratio, and ``dof`` has the degrees
    of freedom of that law. A small ``pvalue`` speaks for the larger model.
    """

    against: Hashable
    kind: str
    statistic: float
    dof: tuple[int, ...]
    pvalue: float


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models in the order of their rank, under their names or their positions in the list.

    Attributes
    ----------
    fits, aic, bic, unknowns
        name → its fit to the shared rows, its two criteria, and how many numbers it estimates.
    by
        ``"aic"`` or ``"bic"``, whichever decides the order.
    measure
        What stands for the misfit in both: ``"-2 log-likelihood"``, ``"cost"`` or
        ``"rows * log(cost)"``.
    rows
        The number of independent rows that all the models explain.
    costs
        name → its least cost, for the fits by least squares with one unknown level.
    """

    fits: Named[Fit]
    aic: Named[float]
    bic: Named[float]
    unknowns: Named[int]
    by: str
    measure: str
    rows: int
    costs: Named[float]

    @property
    def best(self) -> Hashable:
        """The name or position of the first model."""
        return next(iter(self.fits))

    @property
    def _title(self) -> str:
        return f"Ranked by {self.by.upper()}, from {self.measure} on {self.rows} shared rows"

    def _table(self) -> list[tuple[str, ...]]:
        scores = getattr(self, self.by)
        cells: list[tuple[str, ...]] = [("model", "unknowns", "AIC", "BIC", f"d{self.by.upper()}")]
        for name in self.fits:
            numbers = self.aic[name], self.bic[name], scores[name] - scores[self.best]
            cells.append((str(name), str(self.unknowns[name]), *(f"{n:.2f}" for n in numbers)))
        return cells

    @cached
    def tests(self) -> Named[NestedTest]:
        """name → its test against the largest of the other models that is nested in it, if any."""
        by_size = sorted(self.fits, key=self.unknowns.__getitem__, reverse=True)
        found: dict[Hashable, NestedTest] = {}
        for larger in reversed(by_size):
            for smaller in by_size:
                if self._is_nested(smaller, larger):
                    found[larger] = self._tested(smaller, larger)
                    break
        return Named(found)

    def test(self, first: Hashable, second: Hashable) -> NestedTest:
        """The test of any two of the models, one of which must be a special case of the other."""
        for name in (first, second):
            if not isinstance(name, Hashable) or name not in self.fits:
                raise ModelError(f"there is no model {name!r}. {suggestion(name, self.fits)}")
        smaller, larger = sorted((first, second), key=self.unknowns.__getitem__)
        if not self._is_nested(smaller, larger):
            raise ModelError(
                f"there is no test of {smaller!r} against {larger!r}: it needs one model to be a "
                "special case of the other, with fewer unknowns, and no prior. Use AIC or BIC."
            )
        return self._tested(smaller, larger)

    def _is_nested(self, smaller: Hashable, larger: Hashable) -> bool:
        is_smaller = self.unknowns[smaller] < self.unknowns[larger]
        return is_smaller and is_nested(self.fits[smaller], self.fits[larger])

    @quietly
    def _tested(self, smaller: Hashable, larger: Hashable) -> NestedTest:
        from scipy.special import chdtrc, fdtrc

        added = self.unknowns[larger] - self.unknowns[smaller]
        if smaller in self.costs and larger in self.costs:
            spare = self.fits[larger].dof
            gain = np.divide(self.costs[smaller], self.costs[larger]) - 1
            ratio = float(np.maximum(gain, 0) * spare / added)
            return NestedTest(
                smaller, "F", ratio, (added, spare), float(fdtrc(added, spare, ratio))
            )
        fall = max(self.aic[smaller] - self.aic[larger] + 2.0 * added, 0.0)
        return NestedTest(smaller, "chi-square", fall, (added,), float(chdtrc(added, fall)))

    def _tables(self) -> list[tuple[str, list[tuple[str, ...]]]]:
        tests: list[tuple[str, ...]] = [("model", "against", "statistic", "p")]
        for name, (against, kind, statistic, dof, pvalue) in self.tests.items():
            law = f"{kind}({', '.join(map(str, dof))})"
            chance = f"{pvalue:.4g}" if pvalue else "< 1e-300"
            tests.append((str(name), str(against), f"{law} = {statistic:.3f}", chance))
        kinds = {"F" if test.kind == "F" else "likelihood-ratio" for test in self.tests.values()}
        title = f"Nested models, by {listed(sorted(kinds))} tests"
        return [(self._title, self._table()), *[(title, tests)] * bool(self.tests)]

    def __repr__(self) -> str:
        return "\n\n".join("\n".join([title, *aligned(table)]) for title, table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(captioned(*each) for each in self._tables())

    def latex(self) -> str:
        """The ranking, and any tests, as a LaTeX ``tabular`` each."""
        return Prose("\n\n".join(tabular(table) for _, table in self._tables()))
