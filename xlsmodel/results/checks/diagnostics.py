"""Whether the residuals are as the model says, and whether any measurement is grossly wrong."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.errors import ModelError, listed
from xlsmodel.problem.input.records import Reading
from xlsmodel.results.checks.as_normal import as_normal
from xlsmodel.results.checks.at_readings import innovations_of
from xlsmodel.results.checks.residual_tests import (
    Check,
    beyond_groups,
    correlations,
    normality,
    whiteness,
)
from xlsmodel.results.checks.snooping import Finding, Snooping
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.named import Named, frozen
from xlsmodel.results.reports.report import Report, chance, counted
from xlsmodel.results.samples import (
    BySource,
    Source,
    by_source,
    discounted,
    pooled,
    rows_of,
    source_name,
)

if TYPE_CHECKING:
    from xlsmodel.arguments import AxesLike

LEVEL = 0.05
_MOST_SUSPECTS = 20


class Suspect(NamedTuple):
    """A measurement, or a row of an equation, that appears to hold a gross error.

    ``source`` is a variable's name or an equation's number. ``size`` estimates the error, ``z``
    is its test with the suspects before it set aside, and ``pvalue`` allows for the number of
    tests. ``alike`` has the (source, row) of entries whose error would look exactly the same.
    """

    source: Source
    row: int
    record: int
    z: float
    size: complex
    pvalue: float
    alike: tuple[tuple[Source, int], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Tests of a fit. Mappings are by variable, and by number for the errors of equations.

    Attributes
    ----------
    whiteness, normality
        Tests of ``residuals``, each with ``name``, ``statistic`` and ``pvalue``. None where there
        are too few, or rounding errors would spoil them.
    residuals
        equation → its residuals, whitened in time order; NaN in rows that have none.
    correlations
        Their autocorrelations from lag 1 on, in standard deviations; a row for each real equation.
    z
        Baarda's test of each entry: standard normal without a gross error, and positive if the
        entry is too high. NaN where it cannot be checked.
    redundancy
        The share of each entry's error that shows in its adjustment. They add up to ``dof``.
    suspects
        The likely gross errors, worst first and at most 20. A sound record has any with a chance
        of at most 5%.
    discounted
        Under a robust loss, a mask of the entries that it discounted.
    """

    whiteness: Check | None
    normality: Check | None
    residuals: Named[Any]
    correlations: np.ndarray
    z: Named[Any]
    redundancy: Named[Any]
    suspects: tuple[Suspect, ...]
    discounted: Named[Any]
    _reading: Reading

    def plot(self, ax: AxesLike | None = None) -> Any:
        """Draw ``z``, the autocorrelations and a normal quantile plot, and return the axes."""
        from xlsmodel.results.pictures.checkups import plot_diagnosis

        return plot_diagnosis(self.z, self.residuals, self.correlations, ax)

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()

    def _report(self) -> Report:
        checks = {"Whiteness": self.whiteness, "Normality": self.normality}
        flaws = [
            f"the residuals are {flaw}"
            for check, flaw in zip(checks.values(), ("correlated", "not normal"), strict=True)
            if check and check.pvalue < LEVEL
        ]
        if count := len(self.suspects):
            flaws.append("at least " * (count == _MOST_SUSPECTS) + counted(count, "suspect"))
        facts = [
            (
                label,
                f"{chance(check.pvalue)} ({check.name})" if check else "cannot be tested",
            )
            for label, check in checks.items()
        ]
        tests = np.abs(pooled(self.z))
        tested = counted(len(tests), "entry", "entries")
        largest = f"{tested} tested, largest |z| {tests.max(initial=0):.2f}"
        rows = [
            (self._name(s.source, s.row, s.record), f"{s.z:.2f}", f"{s.size:.3g}", chance(s.pvalue))
            for s in self.suspects
        ]
        return Report(
            f"Doubtful: {'; '.join(flaws)}."
            if flaws
            else f"Nothing amiss at the {LEVEL:.0%} level.",
            [*facts, ("Gross errors", largest if len(tests) else "no entry can be checked")],
            [("suspect", "z", "error", ""), *rows] * bool(rows),
            notes=[*self._ambiguities()],
        )

    def _ambiguities(self) -> Iterator[str]:
        if vague := [suspect for suspect in self.suspects if suspect.alike]:
            first = vague[0]
            others = listed((self._name(*entry, first.record) for entry in first.alike), 4)
            more = f" The same doubt holds for {counted(len(vague) - 1, 'other')}." * (
                len(vague) > 1
            )
            yield f"An error in {self._name(*first[:3])} cannot be told from one in {others}.{more}"

    def _name(self, source: Source, row: int, record: int) -> str:
        tests, name = self.z[source], source_name(source, self.z.aliases)
        is_listed = isinstance(tests, list)
        is_series = np.size(tests[record] if is_listed else tests) > 1
        if is_series and self._reading.clocks:
            name = f"{name} at {self._reading.clocks[record].shown(row)}"
        elif is_series:
            name = f"{name}[{row}]" if isinstance(source, str) else f"{name} in row {row}"
        return name + f" of {self._reading.record_name(record)}" * is_listed


def diagnose(fit: Estimates) -> Diagnosis:
    """Run every test. The time is linear in the length of the record."""
    if fit.task.problem.origins:
        raise ModelError(
            'criterion="tls" gives a sample another error in each row that reads it, so it has no '
            'residuals to test. Fit with criterion="stls".'
        )

    fit = as_normal(fit)

    def shaped(sources: BySource) -> Named[Any]:
        return Named(
            {key: each if fit.listed else each[0] for key, each in sources.items()},
            fit.task.spec.equation_numbers,
        )

    white, found, is_white = {}, np.zeros((0, 0)), None
    if fit.task.problem.layout.series:
        innovations = innovations_of(fit)
        white = innovations.at_estimate
        found = beyond_groups(fit, innovations, correlations(fit, white))
        is_white = whiteness(fit, innovations, found)
    snooping = Snooping(fit)
    shares = {
        source: [(r.real + r.imag) / 2 if np.iscomplexobj(r) else r for r in records]
        for source, records in by_source(fit, snooping.redundancy).items()
    }
    return Diagnosis(
        is_white,
        normality(pooled(white)),
        shaped(by_source(fit, white)),
        frozen(found),
        shaped(by_source(fit, snooping.z)),
        shaped(shares),
        tuple(_suspect(fit, each) for each in islice(snooping.findings(LEVEL), _MOST_SUSPECTS)),
        shaped({s: [sizes > 0 for sizes in records] for s, records in discounted(fit).items()}),
        fit.reading,
    )


def _suspect(fit: Estimates, finding: Finding) -> Suspect:
    def located(key: Key, position: int) -> tuple[Source, int, int, complex]:
        """The source, the row, the record, and 1 or 1j for the part of a complex entry."""
        problem = fit.task.problem
        picks = problem.readings.picks.items() if problem.readings else ()
        own = next((original for original, (copy, _) in picks if copy == key), key)
        half = (
            own
            if isinstance(own, str)
            else (problem.original if picks else problem).layout.errors[own]
        )
        source = next((s for s, parts in fit.task.pairing.parts.items() if half in parts), half)
        marks = by_source(fit, {key: np.arange(problem.sizes[key]) == position})[source]
        record = next(number for number, mark in enumerate(marks) if mark.any())
        part = 1j if half in fit.task.pairing.parts.get(source, ())[1:] else 1
        return source, int(rows_of(fit, source)[record][marks[record].argmax()]), record, part

    source, row, record, part = located(*finding.places[0])
    alike = tuple(located(*place)[:2] for place in finding.places[1:_MOST_SUSPECTS])
    return Suspect(source, row, record, finding.z, finding.size * part, finding.pvalue, alike)
