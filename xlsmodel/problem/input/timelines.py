"""The rows of a record in the order of its clock, with a place for each sample that it lacks."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.clocks import Clock
from xlsmodel.problem.input.grids import Grid, off_grid
from xlsmodel.problem.input.order import blank_row, repeat_advice
from xlsmodel.problem.input.selections import HOLE
from xlsmodel.problem.input.tables import Table

# A record may gain this many gaps, or ten for each row if that is more. Beyond that a time is
# more likely mistyped than right, and the gaps would cost far more memory than the data.
MOST_GAPS = 100_000
MOST_GAPS_PER_ROW = 10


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
