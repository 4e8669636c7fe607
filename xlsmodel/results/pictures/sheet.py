"""The samples of a table with its records end to end, as a picture needs them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.errors import ModelError, suggestion
from xlsmodel.problem.input.clocks import Clock, read_clock
from xlsmodel.problem.input.groups import group_headers, label_text
from xlsmodel.problem.input.records import Reading
from xlsmodel.problem.samples import given_headers
from xlsmodel.results.clusters import SourceTables
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.pictures.arrangement import (
    MOST_COLOURS,
    Axis,
    Groups,
    axis_of,
    combined,
    conditions,
    crossed,
    labelled,
    numbered,
)
from xlsmodel.results.samples import as_records, measured, titles, with_gaps
from xlsmodel.symbolic.names import name_of
from xlsmodel.symbolic.spec import Equation, Spec, label_variable

# With fewer samples than these to a curve, the other inputs are no settings but variables too.
_FEWEST_SAMPLES = 3


@dataclass(frozen=True, eq=False)
class Sheet:
    """The data of a fit, or new data for it. ``spec`` has the labels of their groups."""

    fit: Estimates
    spec: Spec
    arrays: Mapping[str, list[np.ndarray]]
    reading: Reading
    tables: SourceTables

    @classmethod
    def of(cls, fit: Estimates) -> Sheet:
        spec, problem = fit.task.spec, fit.task.problem.original
        hidden = spec.noise.difference(factors(spec))
        arrays = {str(name): each for name, each in measured(fit).items() if name not in hidden}
        for name in spec.groups.variables:
            codes = with_gaps(problem)[name][0]
            arrays[name] = [codes[span] for span in problem.layout.spans(name)]
        return cls(fit, spec, arrays, fit.reading, fit.tables)

    @cached
    def records(self) -> dict[str, list[np.ndarray]]:
        """variable → its array in each record."""
        return {n: each for n, each in self.arrays.items() if n not in self.spec.groups.variables}

    @cached
    def groupings(self) -> dict[str, Groups]:
        """Those of the model."""
        found, headers = {}, given_headers([self.spec], self.fit.task.options.columns)
        for by, labels in self.spec.groups.labels.items():
            numbers, texts = self.flat(self.arrays[label_variable(by)]), [*labels]
            codes, firsts = combined([numbers])  # new data may lack some labels
            names = [texts[int(number)] for number in numbers[firsts]]
            found[by] = Groups(codes, names, ", ".join(group_headers(by, headers)))
        return found

    @cached
    def natural(self) -> Groups:
        """The finest of them, or else the records."""
        return max(
            self.groupings.values(), key=lambda each: len(each.names), default=self.by_record
        )

    @cached
    def lengths(self) -> np.ndarray:
        """The samples in each record."""
        names = self.spec.series & self.arrays.keys() or self.arrays.keys()
        return np.max([[*map(np.size, self.arrays[name])] for name in names], 0)

    @cached
    def size(self) -> int:
        return int(self.lengths.sum())

    def flat(self, values: np.ndarray | list[np.ndarray]) -> np.ndarray:
        """A result end to end, with a record's single value repeated for each of its samples."""
        records = as_records(values)
        whole = np.hstack(records)
        return whole if np.ndim(records[0]) else np.repeat(whole, self.lengths)

    @cached
    def along_rows(self) -> dict[int, Equation]:
        """The equations that hold at each sample, unlike a prior or the draws of a group."""
        series = self.fit.task.problem.original.layout.series
        return {
            number: equation
            for number, equation in enumerate(self.spec.equations)
            if any(self.fit.task.pairing.of(s.variable)[0] in series for s in equation.slots)
        }

    @cached
    def columns(self) -> dict[str, np.ndarray]:
        return {name: self.flat(records) for name, records in self.records.items()}

    def title(self, name: str) -> str:
        """A variable by its header, and with its unit."""
        unit = self.reading.units and self.reading.units.variables.get(name)
        return self._titles[name] + (f" ({unit.name})" if unit and unit.name else "")

    @cached
    def _titles(self) -> dict[str, str]:
        return titles(self.fit)

    def variable(self, given: object) -> str | None:
        """The variable that has this name, or is read from this column."""
        name = given if isinstance(given, str) and given in self.records else name_of(given)
        owners = (n for n in self.records if self._titles[n] == given)
        return name if name in self.records else next(owners, None)

    def axis(self, given: object) -> Axis:
        """Along a variable, the clock or any other column. A latent variable is as presumed."""
        if name := self.variable(given):
            is_latent = name in self.spec.latent
            values = self.flat(self.fit.presumed[name]) if is_latent else self.columns[name]
            if np.iscomplexobj(values) or len(values) != self.size:
                raise ModelError(f"x={name!r} must have one real number for each sample.")
            return Axis(values, self.title(name) + " (presumed)" * is_latent, name)
        if str(given) in (self.along.title, self.reading.time, self.spec.index):
            return self.along
        if (groups := self._grouping(given)) and str(given) not in self.tables:
            return groups.side_by_side()
        labels = self._labels("x", given)
        if clock := read_clock(str(given), np.array(labels, object)):
            return axis_of(clock, clock.wall)
        return labelled(labels, str(given)).side_by_side()

    def groups(self, given: object) -> Groups:
        """By the values of a variable, the labels in any other column, or else the natural way."""
        if given is None:
            return self.natural
        if isinstance(given, list | tuple) and given:
            return crossed([*map(self.groups, given)])
        if name := self.variable(given):
            return conditions({self.title(name): self.columns[name]})
        if str(given) == self.reading.by:
            return self.by_record
        return self._grouping(given) or labelled(self._labels("by", given), str(given))

    def _grouping(self, given: object) -> Groups | None:
        return next((g for by, g in self.groupings.items() if str(given) in (by, g.title)), None)

    def settings(
        self, groups: Groups, others: Mapping[str, np.ndarray], may_regroup: bool
    ) -> tuple[Groups, np.ndarray | None]:
        """The groups, and the number of each sample's curve, along which the ``others`` are fixed.

        If they vary too freely, there are no curves. If they split the groups, they are the groups.
        """
        columns = [*others.values(), *(each.numbers for each in self.groupings.values())]
        if not columns:
            return groups, np.zeros(self.size, int)
        settings, firsts = combined([groups.numbers, *columns])
        if 0 < len(firsts) <= max(len(groups.names), len(self.natural.names)) <= self.size / 2:
            return groups, settings
        if not 0 < len(firsts) <= min(MOST_COLOURS, self.size / _FEWEST_SAMPLES):
            return groups, None
        return (conditions(others) if may_regroup and not self.groupings else groups), settings

    def _labels(self, argument: str, given: object) -> list[Hashable]:
        if str(given) not in self.tables:
            raise ModelError(
                f"{argument}= names {str(given)!r}, which is neither a variable nor a column that "
                f"the fit has kept. {suggestion(given, [*self.records, *self.tables.names])}"
            )
        return self.tables.labels(str(given), self.lengths.tolist())

    @cached
    def by_record(self) -> Groups:
        count, by = len(self.lengths), self.reading.by
        names = [label_text(label) for label in self.reading.labels or range(count)]
        title = ", ".join(by) if isinstance(by, list) else by or "record"
        return Groups(np.repeat(range(count), self.lengths), names, title)

    @cached
    def as_one(self) -> Groups:
        return Groups(np.zeros(self.size, int))

    @cached
    def clocks(self) -> Sequence[Clock] | None:
        """Those that ``time=`` named; or else a column or an index that is plainly one."""
        headers = [self._titles[name] for name in self.spec.measured]
        clocks = self.reading.clocks or self.tables.plain_clocks(headers)
        return clocks if clocks and [len(c.ticks) for c in clocks] == [*self.lengths] else None

    @cached
    def along(self) -> Axis:
        """The time, or else the number of the sample."""
        if self.clocks:
            axis = axis_of(self.clocks[0], np.hstack([clock.wall for clock in self.clocks]))
            return axis._replace(joins=self.lengths.cumsum()[:-1].tolist())
        return numbered(self.lengths, self.reading.labels)


def factors(spec: Spec) -> list[str]:
    """The latent variables that no other explains; of noise terms, those that equations share."""
    written = spec.equations[: len(spec.written)]
    explained = {e.output.variable for e in written if e.output and len(e.slots) > 1}
    readers = Counter(name for e in written for name in {slot.variable for slot in e.slots})
    own = {name for name in spec.noise if readers[name] < 2}
    return sorted(spec.latent - explained - own - spec.by_label.keys())
