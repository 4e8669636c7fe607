"""Which of a table's columns and indexes are plainly clocks, and which labels its records."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.clocks import Clock, calendar_clock, field_of, read_clock
from xlsmodel.problem.input.foreign import as_array, as_objects, index_of, is_instance, length_of
from xlsmodel.problem.input.grids import UNEVENNESS
from xlsmodel.problem.input.labels import read_labels, rows_by_label
from xlsmodel.problem.input.tables import Table, folded

if TYPE_CHECKING:
    import pandas as pd

# Rows that show whether a column holds times, so that long columns of text are not read.
_GLANCE = 12
# A clock moves one way at this share of its steps, even in a panel of records of three rows. A
# temperature that is called t does not.
_STEADY_SHARE = 0.65
# Headers that may name a clock, but as well a quantity: fiscal_year, but also reaction_time.
_HINT = re.compile(
    r"(time|date|year|stamp|period|season|step|epoch|(year|month|week|day|hour|minute|second)s"
    r"|(^|[_ ])((?-i:ts|TS)|ticks?|secs?|millis|frame))$",  # Ts is a temperature
    re.IGNORECASE,
)
_ENDS_AS_CLOCK = re.compile(r"[\W_](date|time|timestamp)$", re.IGNORECASE)
_COARSE_TO_FINE = ("year", "quarter", "month", "week", "day", "hour", "minute", "second", "time")
_WITHIN_A_DAY = _COARSE_TO_FINE[5:]


@dataclass(frozen=True)
class Survey:
    """The clocks of a table of ``size`` rows.

    ``unread`` has an entry of each column that is named as a clock, but whose text has no meaning.
    """

    size: int
    dated_indexes: list[Clock]
    columns: list[Clock]
    numbered_indexes: list[Clock]
    unread: dict[str, str]


def survey(table: Table, measured: Collection[str]) -> Survey:
    """``measured`` are the headers of the model's variables, whose length a clock must have."""
    raw = table.raw_columns()
    lengths = {name: length_of(column) for name, column in raw.items()}
    variables = {table.header(header) for header in measured if header in table}
    size = max((lengths[name] or 0 for name in variables), default=0)
    size = size or max(filter(None, lengths.values()), default=0)
    raw = {name: column for name, column in raw.items() if lengths[name] == size > 1}
    indexes = {id(index): index for index in map(index_of, raw.values()) if index is not None}
    levels = [clock for index in indexes.values() if (clock := _index_clock(index))]
    found = {name: read_clock(name, raw[name]) for name in raw if _may_be_clock(name, raw[name])}

    def is_plain(clock: Clock) -> bool:
        if clock.is_dated:
            return True
        if field_of(str(clock.name)):
            return clock.name not in variables or _behaves_as_clock(clock)
        is_single = not clock.has_repeats or label_column(clock, table, measured) is not None
        return is_single and (is_steady(clock) or is_steady(_sorted(clock)))

    clocks = {name: clock for name, clock in found.items() if clock}
    calendar = _calendar({name: raw[name] for name in found if field_of(name)}, clocks)
    parts = calendar.name if calendar else _nested_pair(clocks, table, measured)
    columns = [clock for name, clock in clocks.items() if name not in parts and is_plain(clock)]
    levels = [clock for clock in levels if clock.name not in parts]
    is_dated = calendar or any(clock.is_dated for clock in (*levels, *columns))
    strange = () if is_dated else (name for name in found if name not in clocks)
    return Survey(
        size,
        [clock for clock in levels if clock.is_dated],
        [calendar, *columns] if calendar else columns,
        [clock for clock in levels if not clock.is_dated],
        {name: text for name in strange if (text := _unread_time(name, raw[name]))},
    )


def _unread_time(name: str, column: object) -> str | None:
    """An entry, if the header promises times and the text, unlike "morning", may spell them."""
    if not (field_of(name) or _ENDS_AS_CLOCK.search(name.strip())):
        return None
    entries = as_objects(as_array(column))
    texts = [e for e in entries if isinstance(e, str) and any(map(str.isdigit, e))]
    return texts[0] if 2 * len(texts) > len(entries) and len(set(texts)) > 1 else None


def is_steady(clock: Clock) -> bool:
    """Whether most of its steps are of one size, forwards or back."""
    steps = clock.steps
    usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 0.0
    is_usual = abs(steps - usual) <= UNEVENNESS * abs(usual)
    return bool(usual != 0 and is_usual.mean() >= _STEADY_SHARE)


def label_column(clock: Clock, table: Table | None, measured: Collection[str]) -> str | None:
    """The column whose labels part the rows into the fewest records in which no time repeats."""
    if table is None or not clock.has_repeats:
        return None
    size, taken, counts = len(clock.ticks), {folded(header) for header in measured}, {}
    for name, column in table.raw_columns().items():
        is_about_time = field_of(name) or _HINT.search(name.strip())
        if length_of(column) == size and folded(name) not in taken and not is_about_time:
            with suppress(ValueError, TypeError):  # an unread column may hold anything
                records = rows_by_label(read_labels([column])).values()
                if 2 * len(records) <= size and not any(clock.take(r).has_repeats for r in records):
                    counts[name] = len(records)
    return min(counts, key=counts.__getitem__, default=None)


def _sorted(clock: Clock) -> Clock:
    return replace(clock, ticks=np.sort(clock.ticks))


def _behaves_as_clock(clock: Clock) -> bool:
    """Whether a variable mostly moves one way, or is a shuffled count."""
    steps = clock.steps
    one_way = max(np.sum(steps > 0), np.sum(steps < 0))
    return bool(one_way >= _STEADY_SHARE * len(steps)) or is_steady(_sorted(clock))


def _calendar(fields: Mapping[str, object], clocks: Mapping[str, Clock]) -> Clock | None:
    """The coarsest field with the finer ones that it takes to tell the rows apart, if any does."""
    headers = {field_of(name): name for name in reversed([*fields])}
    order = ("date", *_WITHIN_A_DAY) if "date" in headers else _COARSE_TO_FINE
    names = [headers[field] for field in order if field in headers]
    clock, taken = clocks.get(names[0]) if names else None, names[:1]
    for name in names[1:]:
        if clock and clock.has_repeats:
            with suppress(DataError):  # such as a time that is a whole clock itself
                clock = calendar_clock({each: fields[each] for each in (*taken, name)})
                taken.append(name)
    return clock if len(taken) > 1 else None


def _nested_pair(clocks: Mapping[str, Clock], table: Table, measured: Collection[str]) -> list[str]:
    """Two columns in order, of which one starts again wherever the other moves on.

    That is a day and a time in some unit that is not known, so only their order can be checked.
    """
    complete = [name for name, clock in clocks.items() if clock.known.all()]
    for first, second in permutations(complete, 2):
        coarse, fine = clocks[first], clocks[second]
        stays, rises = coarse.steps == 0, fine.steps > 0
        is_nested = 0 < stays.mean() < 1 and (coarse.steps >= 0).all() and (stays == rises).all()
        # The date of each run, with the time since it began, is a panel.
        is_calendar = field_of(first) and second != "t"
        if is_nested and is_calendar and label_column(fine, table, measured) is None:
            return [first, second]
    return []


def _may_be_clock(name: str, column: object) -> bool:
    return bool(field_of(name) or _HINT.search(name.strip())) or _holds_times(column)


def _holds_times(column: Any) -> bool:
    kind = getattr(getattr(column, "dtype", None), "kind", "O")
    if kind in "mMbiufc":
        return kind in "mM"
    glance = column.iloc[:_GLANCE] if is_instance(column, "pandas", "Series") else column[:_GLANCE]
    with suppress(ValueError, TypeError):  # an unread column may hold anything
        clock = None if as_array(glance).dtype.kind in "biufc" else read_clock("t", glance)
        return clock is not None and clock.is_dated
    return False


def _index_clock(index: pd.Index) -> Clock | None:
    """The level of dates, else the last."""
    clocks = []
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        is_numbered = values.dtype.kind in "iuf" or values.inferred_type == "mixed-integer"
        clock = (
            read_clock(str(name), values)
            if is_numbered or _may_be_clock(str(name), values)
            else None
        )
        header = "index" if name is None else str(name)
        clocks.append(clock and replace(clock, name=header, is_index=True))
    return next((clock for clock in clocks if clock and clock.is_dated), clocks[-1])
