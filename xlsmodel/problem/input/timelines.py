"""The rows of a record in the order of its clock, with a place for each sample that it lacks."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.clocks import Clock, field_of
from xlsmodel.problem.input.grids import Grid, off_grid
from xlsmodel.problem.input.order import CYCLES, blank_row, repeat_advice
from xlsmodel.problem.input.selections import HOLE
from xlsmodel.problem.input.tables import Table

# A record may gain this many gaps, or ten for each row if that is more. Beyond that a time is
# more likely mistyped than right, and the gaps would cost far more memory than the data.
MOST_GAPS = 100_000
MOST_GAPS_PER_ROW = 10
# The cycles that the last one, two or three digits of a number may count: 20244, 1259, 2024366.
_PACKED_CYCLES = {10: (4,), 100: (12, 24, 52, 53, 60), 1000: (365, 366)}


def require_unambiguous(clock: Clock) -> None:
    for rival in clock.rivals:
        row = int((clock.known & (clock.ticks != rival)).argmax())
        one, other = (np.datetime_as_string(each[row], "auto") for each in (clock.ticks, rival))
        raise DataError(
            f"{clock.what} is ambiguous: {clock.shown(row)} in row {row} may be {one} or {other}. "
            "Convert it to dates with its format, as in pandas.to_datetime(column, "
            "format='%d/%m/%Y'), or write it as year-month-day."
        )


def in_order(clock: Clock, rows: np.ndarray, table: Table, measured: Collection[str]) -> np.ndarray:
    """These rows by time. Those with neither a time nor a measurement are dropped."""
    known = np.isfinite(clock.ticks[rows])
    if not known.all():
        blank = rows[~known]
        if len(filled := blank[~table.empty_rows(measured, len(clock.ticks))[blank]]):
            raise DataError(blank_row(clock, filled[0], filled[0]))
        rows = rows[known]
    if not len(rows):
        raise DataError(f"{clock.what} has no time in any row of this record.")
    return rows[np.argsort(clock.ticks[rows], kind="stable")]


def require_one_cycle(clock: Clock, rows: np.ndarray) -> None:
    """Refuse a time of day, or a field such as the month, that starts again within these rows.

    They are as they stand in the table. Sorting would put the later cycle before the earlier.
    """
    rows = rows[np.isfinite(clock.ticks[rows])]
    ticks = clock.ticks[rows]
    is_time_of_day = ticks.dtype.kind == "m" and clock.entries.dtype == object
    if is_time_of_day:
        ticks = ticks / np.timedelta64(1, "h")
    elif clock.is_dated:
        return
    cycles = CYCLES.get("hour" if is_time_of_day else field_of(str(clock.name)) or "", ())
    cycle, steps = next((c for c in cycles if c >= ticks.max()), None), np.diff(ticks)
    if cycle is None or (steps >= 0).all() or (steps <= 0).all():
        return
    wraps = any((abs(steps[against]) > cycle / 2).all() for against in (steps < 0, steps > 0))
    # Shuffled rows show it only by lying closer together around midnight than around noon.
    straddles = is_time_of_day and np.diff(np.sort(ticks)).max() > 1.5 * (cycle - np.ptp(ticks))
    if wraps or straddles:
        before, row = rows[abs(steps).argmax() :][:2]
        raise DataError(
            f"{clock.what} seems to start again at row {row}, where {clock.shown(row)} follows "
            f"{clock.shown(before)}, so it cannot put the rows in order. Give the date as well, as "
            "in time=['date', 'time'], or pass time=False if the rows are consecutive as they "
            "stand."
        )


def _carry(ticks: np.ndarray, step: float) -> int | None:
    """The step at which these ordered numbers jump as digits of a calendar do: 1259 to 1300."""
    for scale in 1, 10, 100, 1000:
        digits = np.round(ticks * float(scale), 6)
        if not (digits % 1).any():
            break
    for base, cycles in _PACKED_CYCLES.items():
        high, low = np.divmod(digits, base)
        cycle = np.round(step * scale - np.diff(low), 3)
        carries = (np.diff(high) == 1) & np.isin(cycle, cycles) & (cycle >= low.max())
        if (carries := carries & (low[1:] <= step * scale + 1e-6)).any():
            return int(carries.argmax())
    return None


def require_distinct(
    clock: Clock, rows: np.ndarray, table: Table | None, measured: Collection[str]
) -> None:
    """``table`` is given if these rows are all of it, and so may be several records."""
    ticks = clock.ticks[rows]
    if len(same := np.flatnonzero(ticks[1:] == ticks[:-1])):
        first, second = rows[same[0] : same[0] + 2]
        raise DataError(
            f"{clock.what} repeats: rows {first} and {second} are both at {clock.shown(first)}. A "
            f"lagged model needs one row for each time. {repeat_advice(clock, table, measured)}"
        )


def on_grid(clock: Clock, rows: np.ndarray, grid: Grid) -> tuple[np.ndarray, Clock]:
    """The ordered rows with a `HOLE` for each lost sample, and the clock of them all."""
    timed = clock.take(rows)
    counts = grid.counts(timed)

    def between(step: int) -> str:
        ends = (f"{timed.shown(k)} (row {rows[k]})" for k in (step, step + 1))
        return " and ".join(ends)

    gaps, limit = counts.sum() - len(counts), max(MOST_GAPS, MOST_GAPS_PER_ROW * len(rows))
    if gaps > limit + 0.5:
        raise DataError(
            f"{clock.what} leaves {gaps:,.0f} gaps, and the limit for {len(rows):,} rows is "
            f"{limit:,}. The widest hole is between {between(int(counts.argmax()))}. Correct the "
            "time, or split the table there into records, with by= or as a list."
        )
    if gaps > 0.5 and not clock.is_dated and (carry := _carry(timed.ticks, grid.step)) is not None:
        raise DataError(
            f"{clock.what} seems to spell dates or times in its digits, since it jumps between "
            f"{between(carry)}. Convert it to dates, or pass time=False if the rows are "
            "consecutive as they stand. If samples were lost there, add an empty row for the last."
        )
    if (uneven := off_grid(counts)).any():
        step = int(uneven.argmax())
        raise DataError(
            f"{clock.what} has an uneven step: there are {counts[step]:.3g} of the usual ones "
            f"between {between(step)}. A lagged model needs a regular grid of times. Resample the "
            "table, or pass time=False if the rows are consecutive as they stand."
        )
    places = np.r_[0, np.cumsum(np.rint(counts).astype(int))]
    if places[-1] < len(rows):
        return rows, timed
    every = np.arange(places[-1] + 1)
    previous = np.searchsorted(places, every, side="right") - 1
    beyond = every - places[previous]
    ticks = np.where(beyond, grid.after(timed, previous, beyond), timed.ticks[previous])
    whole = replace(timed.take(previous), ticks=ticks, entries=ticks)
    return np.where(beyond, HOLE, rows[previous]), whole
