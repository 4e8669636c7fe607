"""The check that a lagged model gets consecutive samples, where ``time=`` has not said which."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.clocks import Clock, field_of
from xlsmodel.problem.input.grids import find_grid, off_grid
from xlsmodel.problem.input.selections import Selection
from xlsmodel.problem.input.survey import Survey, is_steady, label_column, survey
from xlsmodel.problem.input.tables import Table, folded

# The lengths of the cycles after which a field of the calendar starts again.
CYCLES = {
    "year": (),
    "quarter": (4,),
    "month": (12,),
    "week": (52, 53),
    "day": (5, 7, 28, 29, 30, 31, 365, 366),
    "hour": (24,),
    "minute": (60,),
    "second": (60,),
}
_HALF_DAY = np.timedelta64(12, "h")
# All the records that are cut from one table share its survey.
_SURVEYS: WeakKeyDictionary[Table, dict[tuple[str, ...], Survey]] = WeakKeyDictionary()


class Fault(NamedTuple):
    """What is wrong with a clock, and at which of its rows; ``before`` is the last with a time."""

    kind: str
    row: int
    before: int = 0


BLANK, BACKWARDS, REPEATS = "lacks a time", "runs backwards", "repeats"
UNEVEN = "has a hole or an uneven step"


def require_consecutive(
    table: Table, measured: Collection[str] = (), differenced: Collection[str] = ()
) -> None:
    """Refuse rows whose times have holes, repeat or run backwards.

    ``measured`` are the headers of the model's variables. Those in ``differenced`` are read at
    several shifts, so the model allows for their steps. An index of times decides; else the
    columns that are clocks; else an index of numbers, which shows where a filter or sort has been.
    """
    source = table.source if isinstance(table, Selection) else table
    surveys, key = _SURVEYS.setdefault(source, {}), tuple(measured)
    if key not in surveys:
        surveys[key] = survey(source, measured)
    clocks = surveys[key]
    for name, entry in clocks.unread.items():
        raise DataError(
            f"Column {name!r} is named as a clock, but its text, such as {entry!r}, is in no form "
            "that is known, so the order of the rows cannot be checked. A lagged model needs "
            "consecutive samples. Convert it to dates, as with pandas.to_datetime(column, "
            "format=...). If the rows are consecutive as they stand, oldest first, pass time=False."
        )
    if not (clocks.dated_indexes or clocks.columns or clocks.numbered_indexes):
        return
    rows = table.rows if isinstance(table, Selection) else np.arange(clocks.size)
    uneven_allowed = {folded(header) for header in differenced}

    def fault_of(whole: Clock, rows: np.ndarray = rows) -> Fault | None:
        clock = whole.take(rows)
        known = clock.known
        empty = ~known if known.all() else source.empty_rows(measured, clocks.size)[rows]
        fault = _fault(clock, empty)
        for ticks in clock.rivals:  # of several readings, the one that holds longest
            rival = fault and _fault(replace(clock, ticks=ticks), empty)
            fault = fault and rival and max(fault, rival, key=lambda each: each.row)
        is_allowed = fault and fault.kind == UNEVEN and folded(str(clock.name)) in uneven_allowed
        return None if is_allowed else fault

    labels = source if source is table else None
    columns = [
        clock for clock in clocks.columns if not _is_mute(clock.take(rows), labels, measured)
    ]
    suspects = clocks.dated_indexes or _unvouched([(c, fault_of(c)) for c in columns], rows)
    if not clocks.dated_indexes and not columns:
        suspects = [c for c in clocks.numbered_indexes if fault_of(c, np.arange(clocks.size))]
    for clock in suspects:
        if fault := fault_of(clock):
            raise DataError(_refusal(clock.take(rows), fault, rows, labels, measured))


def _is_mute(clock: Clock, table: Table | None, measured: Collection[str]) -> bool:
    """Whether it says nothing of the order: it stands still, or is one field of a finer clock."""
    ticks = clock.ticks[clock.known]
    steps, field = np.diff(ticks), field_of(str(clock.name))
    back = np.flatnonzero(steps.astype(float) < 0)
    if not steps.any():
        return True
    if ticks.dtype.kind == "m":  # the time of day
        return bool(len(back)) and (steps[back] < -_HALF_DAY).all() and ticks.max() < 2 * _HALF_DAY
    if clock.is_dated or field not in CYCLES:
        return False
    forwards = steps[steps > 0]
    stride = forwards.min() if len(forwards) > len(back) else 0
    wraps = np.isin(stride - steps[back], CYCLES[field])
    is_field = wraps.all() and (len(back) > 0 or np.mean(steps == 0) >= 0.5)
    return bool(is_field) and label_column(clock, table, measured) is None


def _unvouched(verdicts: list[tuple[Clock, Fault | None]], rows: np.ndarray) -> list[Clock]:
    """The faulty clocks that count, the likeliest first.

    Beside regular dates, others are of no account unless they run backwards throughout. Regular
    numbers may merely count the rows, so they excuse only what does not tick steadily.
    """
    sound = [clock for clock, fault in verdicts if not fault]
    faulty = [clock for clock, fault in verdicts if fault]
    if any(clock.is_dated for clock in sound):
        return [c for c in faulty if c.is_dated and (c.take(rows).steps < 0).all()]
    if sound:
        return [clock for clock in faulty if is_steady(clock.take(rows))]
    return sorted(faulty, key=lambda c: (not is_steady(c.take(rows)), not c.is_dated))


def _fault(clock: Clock, empty: np.ndarray) -> Fault | None:
    """A row with no time passes if it is empty, or stands just where a sample is missing."""
    rows = np.flatnonzero(clock.known)
    outside = ~empty
    outside[rows.min(initial=len(empty)) : rows.max(initial=-1) + 1] = False
    if outside.any():
        return Fault(BLANK, int(outside.argmax()))
    timed = clock.take(rows)
    steps = timed.steps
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


def repeat_advice(clock: Clock, table: Table | None, measured: Collection[str]) -> str:
    """What to do about times that occur more than once in a table, or in one of its records."""
    if label := label_column(clock, table, measured):
        return f"The table seems to hold one record for each {label!r}: pass by={label!r}."
    if table is None:
        return "Drop or average the repeated rows."
    return "Drop or average the repeated rows, or name the column that labels each record in by=."


def blank_row(clock: Clock, place: int, row: int) -> str:
    entry = clock.entries[place]
    found = f", which holds {entry!r}" if isinstance(entry, str) and entry.strip() else ""
    return (
        f"{clock.what} {BLANK} at row {row}{found}. Drop that row if it is a total, a "
        "note or blank, or else give its time."
    )


def _refusal(
    clock: Clock, fault: Fault, rows: np.ndarray, table: Table | None, measured: Collection[str]
) -> str:
    otherwise = "If the rows are consecutive as they stand, pass time=False."
    if fault.kind == BLANK:
        return f"{blank_row(clock, fault.row, rows[fault.row])} {otherwise}"
    if clock.has_repeats:
        cure = repeat_advice(clock, table, measured)
    else:
        effect = "put the rows in order" if fault.kind == BACKWARDS else "make each hole a gap"
        cure = f"Pass time={clock.name!r} to {effect}."
    return (
        f"{clock.what} {fault.kind} at row {rows[fault.row]}: {clock.shown(fault.row)} follows "
        f"{clock.shown(fault.before)}. A lagged model needs consecutive samples. {cure} {otherwise}"
    )
