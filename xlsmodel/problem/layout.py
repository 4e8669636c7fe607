"""Where each sample is stored, and which samples each row of each equation reads.

Every variable is one array. Records lie end to end in it, each after ``padding`` places for the
samples that precede the record.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from xlsmodel.blocks import Key, error_key
from xlsmodel.caching import cached
from xlsmodel.errors import DataError, listed
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.tables import Origin
from xlsmodel.symbolic.listing import Listing
from xlsmodel.symbolic.spec import EVERY_ROW, Equation, Slot, Spec, label_variable

# The length of a variable in each record, or None for a scalar, which is one entry a record.
Lengths = tuple[int, ...] | None

# The entries of a variable that one slot reads, row by row.
Read = slice | np.ndarray


class Rows(NamedTuple):
    """The rows of one equation.

    ``reads`` has an index into its variable for each slot; a slice of length one is shared by all
    rows. ``times`` is t for each row, and ``record`` its record, or -1 if it spans a join; they
    are a range and None where there is a single record. ``diagonals`` may narrow a slot to the run
    of rows in which it has any effect, with the run of entries that those read.
    """

    size: int
    reads: tuple[Read, ...]
    times: range | np.ndarray
    record: np.ndarray | None
    diagonals: tuple[tuple[slice, slice] | None, ...] = ()


class OutputRead(NamedTuple):
    """The variable that an equation generates, and the entry of it for each row."""

    variable: str
    entries: Read

    @property
    def first(self) -> int:
        return self.entries.start if isinstance(self.entries, slice) else int(self.entries[0])


@dataclass(frozen=True, eq=False)
class Layout:
    """The storage of a model's variables, and the rows of its equations.

    There are ``origins``, one for each record or else for each member of a batch, if ``time=`` or
    ``by=`` moved the user's rows. A variable of a group has an entry for each label, which all the
    records share, and ``codes`` has the values of each ``label_variable``.
    """

    spec: Spec
    lengths: Mapping[Key, Lengths]
    records: int
    preceded: frozenset[str]
    origins: tuple[Origin, ...] = ()
    codes: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached
    def padding(self) -> int:
        return max((self.spec.depths[name] for name in self.preceded), default=0)

    @cached
    def series(self) -> tuple[str, ...]:
        """The variables that run along the index."""
        return tuple(n for n in self.spec.variables if n in self.spec.series and self.lengths[n])

    @cached
    def samples(self) -> tuple[int, ...]:
        """The length of each record's series."""
        lengths = {self.lengths[name] for name in self.series}
        if len(lengths) > 1:
            record = next(r for r in range(self.records) if len({n[r] for n in lengths if n}) > 1)
            counts = (f"{name} has {(self.lengths[name] or ())[record]}" for name in self.series)
            where = f" in record {record}" if self.records > 1 else ""
            raise DataError(f"the columns have unequal lengths{where}: {listed(counts)} rows.")
        return next(iter(lengths), None) or (1,) * self.records

    def spans(self, name: Key) -> tuple[slice, ...]:
        """The place of each record's samples in a variable's array."""
        return self._spans[name]

    def starts(self, name: Key) -> np.ndarray:
        """The place of each record's first sample."""
        return np.array([span.start for span in self.spans(name)])

    @cached
    def _spans(self) -> dict[Key, tuple[slice, ...]]:
        @cache  # most variables have the same lengths, and there may be thousands of records
        def spans(lengths: tuple[int, ...], padding: int) -> tuple[slice, ...]:
            stops = accumulate(padding + length for length in lengths)
            return tuple(slice(stop - n, stop) for n, stop in zip(lengths, stops, strict=True))

        return {
            name: spans(lengths or (1,) * self.records, self.padding * (name in self.series))
            for name, lengths in self.lengths.items()
        }

    @cached
    def rows(self) -> tuple[Rows, ...]:
        return tuple(self._rows(equation) for equation in self.spec.equations)

    @cached
    def row_count(self) -> int:
        return sum(rows.size for rows in self.rows)

    @cached
    def reads(self) -> tuple[tuple[tuple[str, Read], ...], ...]:
        """For each equation, the variable and the entries that each slot reads."""
        return tuple(
            tuple(zip((slot.variable for slot in equation.slots), rows.reads, strict=True))
            for equation, rows in zip(self.spec.equations, self.rows, strict=True)
        )

    @cached
    def output_reads(self) -> Mapping[int, OutputRead]:
        """By the number of each equation that has an output."""
        return {
            number: OutputRead(*self.reads[number][equation.slots.index(equation.output)])
            for number, equation in enumerate(self.spec.equations)
            if equation.output
        }

    @cached
    def joins(self) -> Vector:
        """For each equation that has any, the rows that span two records."""
        spanning = {n: r.record < 0 for n, r in enumerate(self.rows) if r.record is not None}
        return {number: mask[None] for number, mask in spanning.items() if mask.any()}

    @cached
    def idle_equation(self) -> Equation | None:
        """The first equation that has no row inside a record."""
        for equation, rows in zip(self.spec.equations, self.rows, strict=True):
            if rows.size == 0 or (rows.record is not None and rows.record.max() < 0):
                return equation
        return None

    @cached
    def sizes(self) -> dict[Key, int]:
        """The length of each block: variables by name, equations by number, and their errors."""
        sizes: dict[Key, int] = {n: self.spans(n)[-1].stop for n in self.spec.variables}
        for number, rows in enumerate(self.rows):
            sizes[number] = sizes[error_key(number)] = rows.size
        return sizes

    @cached
    def errors(self) -> dict[Key, int]:
        """The number of the equation that each ``error_key`` stands for."""
        return {error_key(number): number for number in range(len(self.spec.equations))}

    def measured(self, key: Key) -> np.ndarray:
        """Which places of a variable or of an equation's errors belong to a record."""
        if key in self.errors:
            record = self.rows[self.errors[key]].record
            return np.ones(self.sizes[key], bool) if record is None else record >= 0
        inside = np.zeros(self.sizes[key], bool)
        for span in self.spans(key):
            inside[span] = True
        return inside

    def with_origins(self, origins: Sequence[Origin]) -> Layout:
        moved = copy(self)  # which, unlike `replace`, keeps all that has been worked out
        vars(moved)["origins"] = tuple(origins)
        return moved

    def row_name(self, key: Key, place: int) -> str:
        """A place in a variable or in an equation's errors, as the user counts it."""
        if (grouping := self.by_label.get(key)) == EVERY_ROW:
            return f"draw {place}"
        if grouping:
            return f"{grouping} {[*self.spec.groups.labels[grouping]][place]}"
        if key in self.errors:
            rows = self.rows[self.errors[key]]
            record, row = 0 if rows.record is None else rows.record[place], int(rows.times[place])
        else:
            record, span = next((r, s) for r, s in enumerate(self.spans(key)) if place < s.stop)
            row = place - span.start
        name, count = f"row {row}", self.records
        if len(self.origins) == self.records:
            tables = [*dict.fromkeys(origin.table for origin in self.origins)]
            origin = self.origins[record]
            name, record, count = origin.name(row), tables.index(origin.table), len(tables)
        return name + (f" of record {record}" if count > 1 else "")

    @cached
    def by_label(self) -> dict[Key, str]:
        """The grouping of each variable, equation and ``error_key`` that runs over labels."""
        found = dict[Key, str](self.spec.by_label.items())
        for name, number in self.spec.noise_numbers.items():
            if name in found:
                found[number] = found[error_key(number)] = found[name]
        return found

    def _rows(self, equation: Equation) -> Rows:
        if self.spec.listing:
            return self._listed(equation, self.spec.listing)
        if equation.output and equation.output.grouping:
            size = self.spans(equation.output.variable)[0].stop
            return Rows(size, (slice(0, size),) * len(equation.slots), range(size), None)
        rows = self._rows_of_samples(equation)
        reads = dict(zip(equation.slots, rows.reads, strict=True))
        for slot in (slot for slot in equation.slots if slot.grouping):
            if slot.grouping == EVERY_ROW:
                reads[slot] = slice(slot.offset, slot.offset + 1)
            else:
                labels = Slot(label_variable(slot.grouping), slot.offset)
                reads[slot] = np.broadcast_to(self.codes[labels.variable][reads[labels]], rows.size)
        return rows._replace(reads=tuple(reads.values()))

    def _rows_of_samples(self, equation: Equation) -> Rows:
        moving = [s for s in equation.slots if not s.fixed and self.lengths[s.variable]]
        if not moving:
            each = np.arange(self.records) if self.records > 1 else None
            reads = tuple(self._shared(slot, each) for slot in equation.slots)
            return Rows(self.records, reads, np.zeros(self.records), each)
        newest = max(slot.offset for slot in moving)
        oldest = (
            -s.offset - self.spec.depths[s.variable] * (s.variable in self.preceded) for s in moving
        )
        first = max(-newest, *oldest)
        size = max(sum(self.samples) + self.padding * (self.records - 1) - newest - first, 0)
        index: range | np.ndarray = range(first, first + size)
        record = owner = None
        if self.records > 1:
            strides = np.array(self.samples) + self.padding
            starts = np.cumsum(strides) - strides
            owner = np.searchsorted(starts, np.arange(size), side="right") - 1
            index = np.arange(size) + first - starts[owner]
            record = np.where(index + newest < np.array(self.samples)[owner], owner, -1)
        start = self.padding + first
        reads = tuple(
            slice(start + slot.offset, start + slot.offset + size)
            if slot in moving
            else self._shared(slot, owner)
            for slot in equation.slots
        )
        return Rows(size, reads, index, record)

    def _listed(self, equation: Equation, listing: Listing) -> Rows:
        """The rows of a model that came as matrices."""
        (count, height, _), records = listing.shape, self.records
        self._shared(equation.slots[0]._replace(offset=count - 2), None)  # refuses a short x
        if records == 1:
            offsets = [slot.offset for slot in equation.slots]
            diagonals = tuple(listing.diagonals[offset] for offset in offsets)
            return Rows(height, tuple(map(listing.read, offsets)), range(height), None, diagonals)
        owner, times = np.divmod(np.arange(records * height), height)
        reads = tuple(
            self.starts(slot.variable)[owner] + listing.picks[slot.offset][times]
            for slot in equation.slots
        )
        return Rows(records * height, reads, times, owner)

    def _shared(self, slot: Slot, owner: np.ndarray | None) -> Read:
        """The entry that a fixed sample or a scalar reads in each row's record."""
        if slot.grouping:
            return slice(0)
        spans = self.spans(slot.variable)
        sample = slot.offset if slot.fixed else 0
        shortest = min(span.stop - span.start for span in spans)
        if sample >= shortest:
            raise DataError(
                f"the model reads {slot.variable}[{sample}], but {slot.variable} has only "
                f"{shortest} samples, counted from 0."
            )
        if owner is None:
            return slice(spans[0].start + sample, spans[0].start + sample + 1)
        return np.array([span.start + sample for span in spans])[owner]


@lru_cache(maxsize=32)
def build_layout(
    spec: Spec,
    measured: tuple[tuple[str, Lengths], ...],
    records: int = 1,
    preceded: frozenset[str] = frozenset(),
) -> Layout:
    """Lay out the measured variables; the others get the length that the equations need.

    ``preceded`` names the variables whose samples before the record are given.
    """
    lengths: dict[Key, Lengths] = {**dict(measured)}
    samples = next((n for name, n in measured if n and name in spec.series), None)
    needed: dict[str, int] = {}
    for equation in spec.equations:
        for slot in equation.slots:
            if slot.variable not in lengths:
                needed[slot.variable] = max(needed.get(slot.variable, 1), slot.offset + 1)
    if spec.listing:
        needed = dict.fromkeys(needed, spec.listing.shape[0] - 1)
    for name, length in needed.items():
        if grouping := spec.by_label.get(name):
            lengths[name] = (len(spec.groups.labels.get(grouping, ())) or length,)
        else:
            lengths[name] = samples if name in spec.series else (length,) * records
    return Layout(spec, lengths, records, preceded)
