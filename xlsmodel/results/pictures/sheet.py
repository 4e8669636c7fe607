"""The samples of a table with its records end to end, and the ways to spread and group them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.errors import ModelError, suggestion
from xlsmodel.problem.input.clocks import Clock, read_clock
from xlsmodel.problem.input.groups import group_headers, label_text
from xlsmodel.problem.input.labels import rows_by_label
from xlsmodel.problem.input.records import Reading
from xlsmodel.problem.samples import given_headers
from xlsmodel.results.clusters import SourceTables
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.samples import as_records, measured, titles, with_gaps
from xlsmodel.symbolic.names import name_of
from xlsmodel.symbolic.spec import Spec, label_variable

NO_GROUP = -1
# So many groups can be told apart.
MOST_COLOURS = 12
# With fewer samples than these to a curve, the other inputs are no settings but variables too.
_FEWEST_SAMPLES = 3


class Axis(NamedTuple):
    """A place for each sample. ``variable`` names the model's variable that it is, if any.

    ``ticks`` are names for some places, and ``joins`` the samples at which a record starts anew.
    """

    values: np.ndarray
    title: str
    variable: str | None = None
    ticks: Mapping[float, str] = {}
    joins: Sequence[int] = ()


class Groups(NamedTuple):
    """The number of each sample's group, and the name of each group."""

    codes: np.ndarray
    names: Sequence[str] = ("",)
    title: str = ""

    @property
    def numbers(self) -> np.ndarray:
        """The codes, with NaN for a sample in no group."""
        return np.where(self.codes == NO_GROUP, np.nan, self.codes)

    def side_by_side(self) -> Axis:
        return Axis(self.numbers, self.title, ticks=dict(enumerate(self.names)))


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
        arrays = {str(name): each for name, each in measured(fit).items() if name not in spec.noise}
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
            codes = np.nan_to_num(self.flat(self.arrays[label_variable(by)]), nan=NO_GROUP)
            found[by] = Groups(codes.astype(int), [*labels], ", ".join(group_headers(by, headers)))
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
        return _grouped(labels, str(given)).side_by_side()

    def groups(self, given: object) -> Groups:
        """By the values of a variable, the labels in any other column, or else the natural way."""
        if given is None:
            return self.natural
        if name := self.variable(given):
            return conditions({self.title(name): self.columns[name]})
        if str(given) == self.reading.by:
            return self.by_record
        return self._grouping(given) or _grouped(self._labels("by", given), str(given))

    def _grouping(self, given: object) -> Groups | None:
        name = ", ".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
        return next((each for by, each in self.groupings.items() if name in (by, each.title)), None)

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


def numbered(lengths: Sequence[int] | np.ndarray, labels: Sequence[Hashable] | None = None) -> Axis:
    """The samples of records end to end, with the label of each record at its middle."""
    ends, is_one = np.cumsum(lengths), len(lengths) == 1
    middles = (ends - np.add(lengths, 1) / 2).tolist()
    ticks = {} if is_one else dict(zip(middles, map(label_text, labels or ()), strict=False))
    title = "sample" if is_one else "sample, records end to end"
    return Axis(np.arange(ends[-1]), title, None, ticks, ends[:-1].tolist())


def axis_of(clock: Clock, times: np.ndarray) -> Axis:
    title = clock.name if isinstance(clock.name, str) and clock.name != "index" else "time"
    if times.dtype.kind == "m":
        return Axis(times / np.timedelta64(1, "s"), f"{title} (s)")
    return Axis(times, title)


def _grouped(labels: Sequence[Hashable], title: str) -> Groups:
    found, codes = rows_by_label(labels), np.full(len(labels), NO_GROUP)
    found.pop(None, None)
    if all(isinstance(label, int | float) for label in found):
        found = {label: found[label] for label in sorted(found)}  # type: ignore[type-var]
    for code, rows in enumerate(found.values()):
        codes[rows] = code
    return Groups(codes, [*map(label_text, found)], title)


def conditions(columns: Mapping[str, np.ndarray]) -> Groups:
    """A group for each combination of values, in rising order."""
    codes, firsts = combined([*columns.values()])
    names = [", ".join(f"{column[row]:g}" for column in columns.values()) for row in firsts]
    return Groups(codes, names, ", ".join(columns))


def combined(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The number of each complete row's combination of values, and the first row with each."""
    rows = np.flatnonzero(np.logical_and.reduce([column == column for column in columns]))
    found, firsts = np.zeros(len(rows), int), rows
    for column in columns:
        values, places = np.unique(column[rows], return_inverse=True)
        _, firsts, found = np.unique(found * len(values) + places, True, True)
    codes = np.full(len(columns[0]), NO_GROUP)
    codes[rows] = found
    return codes, rows[firsts]


def varying(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns that have more than one value."""
    known = {name: column[column == column] for name, column in columns.items()}
    return {name: columns[name] for name, values in known.items() if (values != values[:1]).any()}


def widest(columns: Mapping[str, np.ndarray], groups: Groups) -> str | None:
    """The real column that takes the most values within the groups."""
    names = [name for name, column in columns.items() if not np.iscomplexobj(column)]
    if len(names) == 1:
        return names[0]
    return max(names, key=lambda n: len(combined([groups.codes, columns[n]])[1]), default=None)
