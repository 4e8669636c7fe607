"""The tables of many independent fits, sorted into stacks that can be fitted as one batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np

from xlsmodel.errors import DataError, ModelError, XLSError
from xlsmodel.problem.input.foreign import as_array
from xlsmodel.problem.input.groups import group_headers, row_labels
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.tables import Origin, Table, read_table
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import PerRecord, given_headers, read_columns, uses_pi
from xlsmodel.problem.uncertainties import Relative
from xlsmodel.symbolic.spec import Spec

_SHAPE, _TYPE = attrgetter("shape"), attrgetter("dtype")
MANY = "a list of tables, a mapping of them, or a mapping of 2-D arrays with a row for each fit"


@dataclass(frozen=True, eq=False)
class Stack:
    """The columns of some ``members``: a row each in ``separate``, one for all in ``shared``."""

    members: np.ndarray
    separate: Mapping[str, np.ndarray]
    shared: Mapping[str, np.ndarray]
    origins: Mapping[int, Origin] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        """The length of the longest column."""
        columns = (*self.separate.values(), *self.shared.values())
        return max(max(column.shape[-1:], default=1) for column in columns)

    def take(self, places: np.ndarray | slice) -> Stack:
        separate = {name: rows[places] for name, rows in self.separate.items()}
        members = self.members[places]
        origins = {m: self.origins[m] for m in members.tolist()} if self.origins else {}
        return Stack(members, separate, self.shared, origins)

    def table(self) -> Table:
        """A lone member is an ordinary table, so that its errors are worded as those of a fit."""
        if len(self.members) == 1:
            separate = {
                n: rows[0, 0] if rows.shape[1:] == (1,) else rows[0]
                for n, rows in self.separate.items()
            }
            table = read_table({**self.shared, **separate})
        else:
            columns = {**self.shared, **self.separate}
            table = Table([(name, name) for name in columns], columns.__getitem__, batched=True)
        if self.origins:
            table.origins = tuple(self.origins[member] for member in self.members.tolist())
        table.is_ordered = True  # as was checked while each member still had its clock
        return table


class Stacks:
    """``count`` members, each in one of the ``stacks`` or else among the ``failures``.

    In ``options``, each array that differs between members has become the name of a column.
    """

    def __init__(self, spec: Spec, tables: object, options: Options) -> None:
        self._spec, self.failures = spec, dict[int, XLSError]()
        self._error_columns: list[str] = []
        self._arguments: dict[str, Any] = {}
        self._origins: dict[int, Origin] = {}
        self.options = options.with_errors(self._lift)
        for name, guess in options.start.items() if isinstance(options.start, Mapping) else ():
            if str(name) in spec.variable_set and differs(guess):
                raise ModelError(f"start[{name!r}] is shared by all fits, so it must be 1-D.")
        headers = given_headers([spec], options.columns)
        measured = [str(headers.get(n, n)) for n in spec.variables if n in spec.measured]
        self._names = list(dict.fromkeys(measured + self._error_columns))
        self._groups = [group_headers(name, headers)[0] for name in spec.groups.columns]
        # The members of a stack share their columns of labels.
        self._labels: dict[int, tuple[tuple[Hashable, ...], ...]] = {}
        shaped = self._from_list(tables) if isinstance(tables, list) else self._from_arrays(tables)
        self.stacks = [stack for each in shaped for stack in self._by_kind(each)]

    def _lift(self, given: object, what: str) -> object:
        if isinstance(given, Mapping):
            return {key: self._lift(value, f"{what}[{key!r}]") for key, value in given.items()}
        if isinstance(given, Relative):
            return Relative(self._lift(given.cv, what))
        if isinstance(given, str):
            self._error_columns.append(given)
        elif differs(given):
            self._arguments[what] = (
                given if isinstance(given, list | tuple) else np.asanyarray(given)
            )
            return what
        return given

    def _count(self, columns: Mapping[str, Sized]) -> None:
        counts = {name: len(rows) for name, rows in {**columns, **self._arguments}.items()}
        if len(set(counts.values())) > 1:
            found = ", ".join(f"{count} in {name}" for name, count in counts.items())
            raise DataError(f"the numbers of fits differ: {found}.")
        self.count = max(counts.values(), default=0)
        if not self.count:
            raise DataError(f"there is nothing to fit. Give {MANY}.")

    def _from_arrays(self, data: object) -> list[Stack]:
        if not (isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names)):
            raise DataError(f"fit_many takes {MANY}, not a {type(data).__name__}.")
        table = read_table(data)
        given = table.raw_columns() | {n: table.raw(n) for n in self._names if n in table}
        separate: dict[str, Any] = {
            name: rows if isinstance(rows, list | tuple) else np.asanyarray(rows)
            for name, rows in given.items()
            if name in self._names and differs(rows)
        }
        # What all members have in common is checked once, and is no one member's failure.
        common = read_table(given | dict.fromkeys(separate, 0.0))
        labels = {name: given[name] for name in self._groups if name in given}
        read_columns(self._spec, [common], self.options.columns)
        shared = {name: common.column(name).copy() for name in self._names if name not in separate}
        self._count(separate)
        columns = separate | self._arguments
        varying = {name: rows for name, rows in labels.items() if differs(rows)}
        is_plain = {*map(type, columns.values())} == {np.ndarray} and _are_numbers(columns.values())
        if is_plain and not varying:
            return [Stack(np.arange(self.count), columns, labels | shared)]
        separate |= varying
        tables = [{name: rows[k] for name, rows in separate.items()} for k in range(self.count)]
        return self._from_list([labels | shared | table for table in tables])

    def _from_list(self, tables: Sequence[object]) -> list[Stack]:
        self._count({"the list": tables})
        columns = self._plain_columns(tables)
        if columns is None:
            read = [self._read(table, member) for member, table in enumerate(tables)]
            columns = list(zip(*read, strict=True))
        # A column of one shape and type throughout needs no look at each member.
        varied = [[*map(f, c)] for c in columns for f in (_SHAPE, _TYPE) if len({*map(f, c)}) > 1]
        groups = defaultdict(list)
        for member, form in enumerate(zip(repeat(None, self.count), *varied, strict=True)):
            if member not in self.failures:
                groups[form, self._labels.get(member)].append(member)
        stacks = []
        for members in groups.values():
            arrays = (np.array([column[member] for member in members]) for column in columns)
            separate = [rows if rows.ndim > 1 else rows[:, None] for rows in arrays]
            names = (*self._names, *self._arguments)
            named = dict(zip(names, separate, strict=True))
            labels = zip(self._groups, map(as_array, self._labels.get(members[0], ())), strict=True)
            shared = {name: column for name, column in labels if name not in named}
            stacks.append(Stack(np.array(members), named, shared, self._origins))
        return stacks

    def _plain_columns(self, tables: Sequence[Any]) -> Sequence[Sequence[np.ndarray]] | None:
        """Each column of each table, if all are plain arrays: a plan checks those by the stack."""
        spec = self._spec
        if spec.needs_order or self._groups or uses_pi(spec) or {*map(type, tables)} != {dict}:
            return None
        columns = [[table.get(name) for table in tables] for name in self._names]
        columns += map(list, self._arguments.values())
        for column in columns:
            if set(map(type, column)) != {np.ndarray} or not _are_numbers(column):
                return None
        return columns

    def _read(self, given: object, member: int) -> list[np.ndarray]:
        try:
            if isinstance(given, XLSError):
                raise given
            table = read_table(given, f"Table {member}")
            read_columns(self._spec, [table], self.options.columns)
            self._labels[member] = tuple(row_labels(table, name) for name in self._groups)
            if table.origins:
                (self._origins[member],) = table.origins
            arguments = [as_numbers(rows[member], what) for what, rows in self._arguments.items()]
            columns = [
                table.numbers(name, name) if name in self._error_columns else table.column(name)
                for name in self._names
            ]
            return [*columns, *arguments]
        except XLSError as error:
            self.failures[member] = error.with_traceback(None)
            return [np.empty(0)] * (len(self._names) + len(self._arguments))

    def _by_kind(self, stack: Stack) -> list[Stack]:
        """Apart, the members for which a plan would differ. The stacks are our own copies.

        Gaps and sigmas of zero decide which variables are uncertain, and so what "auto" means.
        """
        marks = []
        for name, rows in stack.separate.items():
            rows = rows.reshape(len(rows), -1)
            if not np.isfinite(rows).all():  # far quicker than a look at each row
                marks += [np.isnan(rows).any(1), np.isinf(rows).any(1)]
            if (name in self._error_columns or name in self._arguments) and not (rows > 0).all():
                marks += [(rows > 0).any(1), (rows == 0).any(1)]
        kinds = np.zeros(len(stack.members), int)
        for mark in marks:
            if mark.any() and not mark.all():
                kinds = np.unique(2 * kinds + mark, return_inverse=True)[1]
        return [stack.take(np.flatnonzero(kinds == kind)) for kind in range(kinds.max() + 1)]


def differs(given: object) -> bool:
    """Whether this holds an array for each member."""
    if isinstance(given, PerRecord):
        return True
    if isinstance(given, list | tuple):
        return any(isinstance(row, list | tuple) or np.ndim(row) for row in given)
    return getattr(given, "ndim", 0) > 1


def _are_numbers(arrays: Iterable[np.ndarray]) -> bool:
    return all(dtype.kind in "biufc" for dtype in set(map(_TYPE, arrays)))
