"""The check that a lagged model gets consecutive samples, where ``time=`` has not said which."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.clocks import Clock, calendar_clock, field_of, read_clock
from xlsmodel.problem.input.foreign import as_array, index_of, is_instance, length_of
from xlsmodel.problem.input.grids import UNEVENNESS, find_grid, off_grid
from xlsmodel.problem.input.labels import read_labels, rows_by_label
from xlsmodel.problem.input.selections import Selection
from xlsmodel.problem.input.tables import Table, folded

# Rows that show whether a column holds times, so that long columns of text are not read.
_GLANCE = 12
# A clock moves one way at this share of its steps, even in a panel of records of three rows. A
# temperature that is called t does not.
_STEADY_SHARE = 0.65
# The values after which a field of the calendar starts again, at 0 or 1.
_CYCLE_ENDS = {
    "quarter": (4,),
    "month": (11, 12),
    "week": (52, 53),
    "day": (5, 6, 7, 28, 29, 30, 31, 365, 366),
    "hour": (23, 24),
    "minute": (59,),
    "second": (59,),
}
_HALF_DAY = np.timedelta64(12, "h")


class Fault(NamedTuple):
    """What is wrong with a clock, and at which of its rows; ``before`` is the last with a time."""

    kind: str
    row: int
    before: int = 0


BLANK, BACKWARDS, REPEATS = "lacks a time", "runs backwards", "repeats"
UNEVEN = "has a hole or an uneven step"


@dataclass(frozen=True)
class _Survey:
    """The clocks of a table of ``size`` rows: dated indexes, columns, and numbered indexes."""

    size: int
    dated_indexes: list[Clock]
    columns: list[Clock]
    numbered_indexes: list[Clock]


def require_consecutive(
    table: Table, measured: Collection[str] = (), differenced: Collection[str] = ()
) -> None:
    """Refuse rows whose times have holes, repeat or run backwards.

    ``measured`` are the headers of the model's variables. Those in ``differenced`` are read at
    several shifts, so the model allows for their steps. An index of times decides; else the
    columns that are clocks; else an index of numbers, which shows where a filter or sort has been.
    """
    source = table.source if isinstance(table, Selection) else table
    key = "survey", tuple(measured)
    if key not in source.memo:
        source.memo[key] = _survey(source, measured)
    survey = source.memo[key]
    if not (survey.dated_indexes or survey.columns or survey.numbered_indexes):
        return
    rows = table.rows if isinstance(table, Selection) else np.arange(survey.size)
    uneven_allowed = {folded(header) for header in differenced}

    def fault_of(whole: Clock, rows: np.ndarray = rows) -> Fault | None:
        clock = whole.take(rows)
        known = clock.known
        empty = ~known if known.all() else source.empty_rows(measured, survey.size)[rows]
        fault = _fault(clock, empty)
        if fault and clock.rival is not None:
            rival = _fault(replace(clock, ticks=clock.rival), empty)
            fault = rival and max(fault, rival, key=lambda each: each.row)
        is_allowed = fault and fault.kind == UNEVEN and folded(str(clock.name)) in uneven_allowed
        return None if is_allowed else fault

    labels = source if source is table else None
    columns = [
        clock for clock in survey.columns if not _is_mute(clock.take(rows), labels, measured)
    ]
    suspects = survey.dated_indexes or _unvouched([(c, fault_of(c)) for c in columns], rows)
    if not survey.dated_indexes and not columns:
        suspects = [c for c in survey.numbered_indexes if fault_of(c, np.arange(survey.size))]
    for clock in suspects:
        if fault := fault_of(clock):
            raise DataError(_refusal(clock.take(rows), fault, rows, labels, measured))


def _survey(table: Table, measured: Collection[str]) -> _Survey:
    raw = table.raw_columns()
    lengths = {name: length_of(column) for name, column in raw.items()}
    variables = {table.header(header) for header in measured if header in table}
    size = max((lengths[name] or 0 for name in variables), default=0)
    size = size or max(filter(None, lengths.values()), default=0)
    raw = {name: column for name, column in raw.items() if lengths[name] == size > 1}
    indexes = {id(index): index for index in map(index_of, raw.values()) if index is not None}
    levels = [clock for index in indexes.values() if (clock := _index_clock(index))]
    found = {name: read_clock(name, raw[name]) for name in raw if _may_be_clock(name, raw[name])}
    clocks = [
        clock
        for name, clock in found.items()
        if clock
        and (clock.is_dated or (field_of(name) and (name not in variables or _ticks_on(clock))))
    ]
    fields = {name: raw[name] for name in found if field_of(name)}
    for names in _calendars(fields):
        with suppress(DataError):  # such as a date beside a time that is a whole clock itself
            clocks = [calendar_clock({n: raw[n] for n in names})] + [
                clock for clock in clocks if clock.name not in names
            ]
            levels = [clock for clock in levels if clock.name not in names]
            break
    dated = [clock for clock in levels if clock.is_dated]
    return _Survey(size, dated, clocks, [clock for clock in levels if not clock.is_dated])


def _calendars(fields: Mapping[str, Any]) -> Iterator[list[str]]:
    """The sets of columns that may together be one clock."""
    for left_out in (("year", "quarter", "month", "week", "day"), ("date",)):
        for counter in ((), ("time",)):
            names = [name for name in fields if field_of(name) not in (*left_out, *counter)]
            has_date = any(field_of(name) == "date" for name in fields)
            if len(names) > 1 and has_date == ("date" not in left_out):
                yield names


def _may_be_clock(name: str, column: Any) -> bool:
    if field_of(name):
        return True
    if getattr(getattr(column, "dtype", None), "kind", "O") in "biufc":
        return False
    glance = column.iloc[:_GLANCE] if is_instance(column, "pandas", "Series") else column[:_GLANCE]
    if as_array(glance).dtype.kind in "biufc":
        return False
    with suppress(ValueError, TypeError):  # a column that the model does not read may hold anything
        clock = read_clock("t", glance)
        return clock is not None and clock.is_dated
    return False


def _index_clock(index: Any) -> Clock | None:
    """The level of dates, else the last."""
    clocks = []
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        is_numeric = values.dtype.kind in "iuf"
        clock = read_clock(name, values) if is_numeric or _may_be_clock(str(name), values) else None
        clocks.append(
            clock and replace(clock, name="index" if name is None else name, is_index=True)
        )
    return next((clock for clock in clocks if clock and clock.is_dated), clocks[-1])


def _steps(clock: Clock) -> np.ndarray:
    return np.diff(clock.ticks[clock.known]).astype(float)


def _is_steady(clock: Clock) -> bool:
    """Whether most of its steps are of one size, forwards or back."""
    steps = _steps(clock)
    usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 0.0
    is_usual = abs(steps - usual) <= UNEVENNESS * abs(usual)
    return bool(usual != 0 and is_usual.mean() >= _STEADY_SHARE)


def _ticks_on(clock: Clock) -> bool:
    """Whether a variable behaves as a clock does, in order or shuffled."""
    steps, shuffled = _steps(clock), replace(clock, ticks=np.sort(clock.ticks))
    if not len(steps):
        return False
    return max(np.mean(steps > 0), np.mean(steps < 0)) >= _STEADY_SHARE or _is_steady(shuffled)


def _is_mute(clock: Clock, table: Table | None, measured: Collection[str]) -> bool:
    """Whether it says nothing of the order: it stands still, or is one field of a finer clock."""
    ticks = clock.ticks[clock.known]
    steps, field = np.diff(ticks), field_of(str(clock.name))
    back = np.flatnonzero(steps.astype(float) < 0)
    if not steps.any():
        return True
    if ticks.dtype.kind == "m":  # the time of day
        return bool(len(back)) and (steps[back] < -_HALF_DAY).all() and ticks.max() < 2 * _HALF_DAY
    if clock.is_dated or field not in ("year", *_CYCLE_ENDS):
        return False
    wraps = np.isin(ticks[back], _CYCLE_ENDS.get(field, ())) & (ticks[back + 1] <= 1)
    is_field = wraps.all() and (len(back) > 0 or np.mean(steps == 0) >= 0.5)
    return bool(is_field) and _label_column(clock, table, measured) is None


def _unvouched(verdicts: list[tuple[Clock, Fault | None]], rows: np.ndarray) -> list[Clock]:
    """The faulty clocks that count, the likeliest first.

    Beside regular dates, others are of no account unless they run backwards throughout. Regular
    numbers may merely count the rows, so they excuse only what does not tick steadily.
    """
    sound = [clock for clock, fault in verdicts if not fault]
    faulty = [clock for clock, fault in verdicts if fault]
    if any(clock.is_dated for clock in sound):
        return [c for c in faulty if c.is_dated and (_steps(c.take(rows)) < 0).all()]
    if sound:
        return [clock for clock in faulty if _is_steady(clock.take(rows))]
    return sorted(faulty, key=lambda c: (not _is_steady(c.take(rows)), not c.is_dated))


def _fault(clock: Clock, empty: np.ndarray) -> Fault | None:
    """A row with no time passes if it is empty, or stands just where a sample is missing."""
    rows = np.flatnonzero(clock.known)
    outside = ~empty
    outside[rows.min(initial=len(empty)) : rows.max(initial=-1) + 1] = False
    if outside.any():
        return Fault(BLANK, int(outside.argmax()))
    timed = clock.take(rows)
    steps = _steps(timed)
    wrong, kind = (steps < 0, BACKWARDS) if (steps < 0).any() else (steps == 0, REPEATS)
    if not wrong.any() and len(steps):
        counts, kind = find_grid([timed]).counts(timed), UNEVEN
        wrong = off_grid(counts) | (np.rint(counts) != np.diff(rows))
        if clock.is_index and clock.ticks.dtype.kind == "i":  # row numbers do not jitter
            wrong |= steps != np.quantile(steps, 0.5, method="lower")
    if not wrong.any():
        return None
    before, row = (int(rows[wrong.argmax() + k]) for k in (0, 1))
    return Fault(BLANK, before + 1) if row > before + 1 else Fault(kind, row, before)


def _label_column(clock: Clock, table: Table | None, measured: Collection[str]) -> str | None:
    """The column whose labels part the rows into records in which no time repeats."""
    size = len(clock.ticks)
    if table is None or len(np.unique(clock.ticks)) == size:
        return None
    taken, counts = {folded(header) for header in measured}, {}
    for name, column in table.raw_columns().items():
        if length_of(column) == size and folded(name) not in taken and not field_of(name):
            with suppress(ValueError, TypeError):
                records = rows_by_label(read_labels([column])).values()
                if 2 * len(records) <= size and all(
                    len(np.unique(clock.ticks[rows])) == len(rows) for rows in records
                ):
                    counts[name] = len(records)
    return min(counts, key=counts.__getitem__, default=None)


def repeat_advice(clock: Clock, table: Table | None, measured: Collection[str]) -> str:
    """What to do about times that occur more than once in a table, or in one of its records."""
    if label := _label_column(clock, table, measured):
        return f"The table seems to hold one record for each {label!r}: pass by={label!r}."
    if table is None:
        return "Drop or average the repeated rows."
    return "Drop or average the repeated rows, or name the column that labels each record in by=."


def blank_row(clock: Clock, place: int, row: int) -> str:
    entry = clock.entries[place]
    found = f", which holds {entry!r}" if isinstance(entry, str) and entry.strip() else ""
    return (
        f"{clock.what} {BLANK} at row {row}{found}. Drop that row if it is a total or a note, "
        "or else give its time."
    )


def _refusal(
    clock: Clock, fault: Fault, rows: np.ndarray, table: Table | None, measured: Collection[str]
) -> str:
    otherwise = "If the rows are consecutive as they stand, pass time=False."
    if fault.kind == BLANK:
        return f"{blank_row(clock, fault.row, rows[fault.row])} {otherwise}"
    if len(np.unique(clock.ticks[clock.known])) < clock.known.sum():
        cure = repeat_advice(clock, table, measured)
    else:
        effect = "put the rows in order" if fault.kind == BACKWARDS else "make each hole a gap"
        cure = f"Pass time={clock.name!r} to {effect}."
    return (
        f"{clock.what} {fault.kind} at row {rows[fault.row]}: {clock.shown(fault.row)} follows "
        f"{clock.shown(fault.before)}. A lagged model needs consecutive samples. {cure} {otherwise}"
    )
