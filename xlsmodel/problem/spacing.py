"""Whether the labels on a table's rows are those of consecutive samples."""

from __future__ import annotations

import datetime
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlsmodel.errors import DataError

# Months, leap years, clock changes and a logger's jitter stay within this share of the usual
# step, while a lost sample doubles it.
_UNEVENNESS = 0.2


@dataclass(frozen=True)
class Clock:
    """When each row was sampled: ``ticks`` are integers, floats, datetime64 or timedelta64."""

    ticks: np.ndarray
    labels: Any  # the same as the user sees them, indexed by row
    dated: bool  # times, as opposed to numbers that may be no more than row labels
    local: np.ndarray | None = None  # the wall clock, where ticks are in UTC
    declared_regular: bool = False


def is_pandas(value: Any, kind: str) -> bool:
    """Whether ``value`` is a pandas object of that class, without importing pandas."""
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def column_clock(column: Any) -> Clock | None:
    """The clock of a column of dates or durations; None for any other column."""
    if is_pandas(column, "Series") or is_pandas(column, "Index"):
        clock = index_clock(sys.modules["pandas"].Index(column), text=False)
        return clock if clock and clock.dated else None
    if isinstance(column, list | tuple) and column and isinstance(column[0], datetime.date):
        wall, offsets = zip(*map(_wall_and_offset, column), strict=True)
        local = np.array(wall, "datetime64[us]")
        return Clock(local - np.array(offsets, "timedelta64[us]"), column, True, local)
    if isinstance(column, np.ndarray):
        dated = column.ndim == 1 and column.dtype.kind in "mM"
        return Clock(column, column, dated=True) if dated else None
    if not hasattr(column, "dtype") or np.isscalar(column):
        return None
    import narwhals as nw

    series = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series) or not series.dtype.is_temporal():
        return None
    ticks = (series.cast(nw.Int64) if series.dtype == nw.Time else series).to_numpy()
    zoned = getattr(series.dtype, "time_zone", None)
    unzoned = series.dt.replace_time_zone(None).to_numpy() if zoned else None
    return Clock(ticks.astype(float) if series.dtype == nw.Time else ticks, series, True, unzoned)


def _wall_and_offset(moment: Any) -> tuple[Any, Any]:
    if not isinstance(moment, datetime.date) or moment != moment:
        return None, 0
    if isinstance(moment, datetime.datetime):
        return moment.replace(tzinfo=None), moment.utcoffset() or 0
    return moment, 0


def index_clock(index: Any, text: bool = True) -> Clock | None:
    """The clock of a pandas index; None if its labels have no order in time."""
    pandas = sys.modules["pandas"]
    if index.nlevels > 1:
        clocks = [index_clock(index.get_level_values(k)) for k in range(index.nlevels)]
        return next((clock for clock in clocks if clock and clock.dated), clocks[-1])
    if isinstance(index, pandas.PeriodIndex):
        return Clock(np.where(index.isna(), np.nan, index.asi8), index, dated=True)
    if index.inferred_type in ("date", "datetime") or (text and index.inferred_type == "string"):
        times = pandas.to_datetime(index, format="ISO8601", errors="coerce", utc=True)
        return (
            None
            if times.isna().all()
            else Clock(times.tz_convert(None).to_numpy(), index, dated=True)
        )
    if index.dtype.kind in "mM":
        forwards = getattr(getattr(index, "freq", None), "n", 0) > 0
        if getattr(index, "tz", None) is None:
            return Clock(index.to_numpy(), index, True, None, forwards)
        utc, local = index.tz_convert(None), index.tz_localize(None)
        return Clock(utc.to_numpy(), index, True, local.to_numpy(), forwards)
    if index.dtype.kind in "iuf":
        return Clock(index.to_numpy(), index, dated=False)
    return None


def require_regular(clock: Clock, what: str) -> None:
    """Refuse a clock that has holes, repeats or runs backwards; ``what`` names it."""
    if clock.declared_regular or len(clock.ticks) < 2:
        return

    def refuse(fault: str, rows: np.ndarray, fix: str) -> None:
        if rows.any():
            row = int(rows.argmax()) + 1
            raise DataError(
                f"{what} {fault} at row {row}: {clock.labels[row]} follows "
                f"{clock.labels[row - 1]}. A lagged model needs consecutive samples. {fix} "
                "If the rows are consecutive as they stand, pass the columns as plain arrays."
            )

    steps = np.diff(clock.ticks.astype(np.int64) if clock.ticks.dtype.kind == "u" else clock.ticks)
    records = "pass separate records as a list of tables."
    refuse("lacks a time", ~np.isfinite(steps), "Fill in that time.")
    steps = steps.astype(float)
    refuse("runs backwards", steps < 0, f"Sort the rows by time, or {records}")
    refuse("repeats", steps == 0, f"Drop or average the repeated rows, or {records}")
    uneven = _uneven(steps, 0 if clock.ticks.dtype.kind in "iu" else _UNEVENNESS)
    if uneven.any() and clock.ticks.dtype.kind == "M":
        days = (clock.ticks if clock.local is None else clock.local).astype("datetime64[D]")
        working_steps = np.busday_count(days[:-1], days[1:])
        if np.is_busday(days).all() and np.median(working_steps) == 1:
            uneven = working_steps != 1
    fill = "Put in a row of NaN for each lost sample (reindex or asfreq in pandas, upsample in"
    refuse("has a hole or an uneven step", uneven, f"{fill} polars), or {records}")


def _uneven(steps: np.ndarray, tolerance: float) -> np.ndarray:
    usual = np.quantile(steps, 0.5, method="lower")
    return np.abs(steps - usual) > tolerance * usual
