"""When each row was sampled, from a column, an index, or the columns of a calendar."""

from __future__ import annotations

import calendar
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.errors import DataError, listed
from xlsmodel.problem.input.dates import as_ticks, from_digits, from_numbered, from_plain_iso, parse
from xlsmodel.problem.input.foreign import as_array, as_objects, is_instance

if TYPE_CHECKING:
    import pandas as pd

# What a header may call each field of a calendar, or a whole clock.
_NAMES = {
    "time": "t time timestamp datetime timestep elapsed zeit unix unixtime utc jd mjd hjd bjd",
    "date": "date dates datum fecha",
    "year": "year yr",
    "quarter": "quarter qtr",
    "month": "month mon",
    "week": "week",
    "day": "day doy dayofyear",
    "hour": "hour",
    "minute": "minute",
    "second": "second",
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names.split()}
_UNIT_SUFFIX = re.compile(r"\s*[(\[].*[)\]]$|[_ /](s|ms|us|ns|sec|min|h|hr|d|days|utc)$", re.I)
_SECONDS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_MONTHS = {name.casefold(): number for number, name in enumerate(calendar.month_abbr) if name}


@dataclass(frozen=True)
class Clock:
    """``ticks`` are numbers, durations or dates, which are in UTC if there are ``offsets``.

    ``name`` is what ``time=`` would call it, and ``entries`` are its rows as the user sees them.
    ``rivals`` are the ticks of other ways to read the same text. ``frequency`` is pandas' own.
    """

    name: str | list[str]
    ticks: np.ndarray
    entries: np.ndarray
    offsets: np.ndarray | None = None
    rivals: tuple[np.ndarray, ...] = ()
    frequency: pd.DateOffset | None = None
    is_index: bool = False

    @property
    def is_dated(self) -> bool:
        return self.ticks.dtype.kind in "mM"

    @property
    def known(self) -> np.ndarray:
        return np.isfinite(self.ticks)

    @property
    def steps(self) -> np.ndarray:
        """From each known time to the next, in the ticks' unit."""
        return np.diff(self.ticks[self.known]).astype(float)

    @property
    def has_repeats(self) -> bool:
        return bool(len(np.unique(self.ticks[self.known])) < self.known.sum())

    @property
    def wall(self) -> np.ndarray:
        """The times on the local clock."""
        return self.ticks if self.offsets is None else self.ticks + self.offsets

    @property
    def what(self) -> str:
        if isinstance(self.name, list):
            return f"The time in {listed(map(repr, self.name))}"
        return "The index" if self.is_index else f"Column {self.name!r}"

    def shown(self, row: int) -> str:
        entry = self.entries[row]
        if isinstance(entry, np.datetime64):
            return str(np.datetime_as_string(entry, "auto"))
        return str(entry.astype("m8[us]").item() if isinstance(entry, np.timedelta64) else entry)

    def take(self, rows: np.ndarray) -> Clock:
        return Clock(
            self.name,
            self.ticks[rows],
            self.entries[rows],
            None if self.offsets is None else self.offsets[rows],
            tuple(ticks[rows] for ticks in self.rivals),
            self.frequency if self.frequency and (abs(np.diff(rows)) == 1).all() else None,
            self.is_index,
        )


def field_of(header: str) -> str | None:
    """The field of the calendar, or "time", that a header such as ``Time (s)`` names."""
    name = re.sub(r"[\s_\ufeff]", "", _UNIT_SUFFIX.sub("", header.strip()))
    return _FIELDS.get(name.casefold() if len(name) > 1 else name)


def read_clock(name: str, column: Any) -> Clock | None:
    """A column or a pandas index as a clock; None if most of its entries are not times."""
    if is_instance(column, "xarray", "DataArray") and column.ndim == 1:
        column = column.to_index()  # which keeps any zone
    if is_instance(getattr(column, "dtype", None), "pandas", "PeriodDtype"):
        column = column.array.to_timestamp()
    frequency = column.freq if is_instance(column, "pandas", "DatetimeIndex") else None
    clock = _zoned(name, column) or _from_entries(name, as_array(column))
    if clock is None or 2 * clock.known.sum() < len(clock.ticks):
        return None
    field = field_of(name)
    may_spell_dates = not clock.is_dated and name != "t"
    if may_spell_dates and (dates := from_digits(clock.ticks, field == "date")) is not None:
        return replace(clock, ticks=dates)
    return replace(clock, frequency=frequency)


def _zoned(name: str, column: Any) -> Clock | None:
    kind = getattr(column, "dtype", None) or getattr(column, "type", None)
    kind = getattr(kind, "pyarrow_dtype", kind)
    if not (getattr(kind, "tz", None) or getattr(kind, "time_zone", None)):
        return None
    import narwhals as nw

    if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        column = column.array.__arrow_array__()  # whose wall time pandas 2 would take for UTC
    elif is_instance(column, "pandas", "Index"):
        column = column.to_series()
    elif is_instance(column, "pyarrow", "Array"):
        column = sys.modules["pyarrow"].chunked_array([column])
    series = nw.from_native(column, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series):
        return _from_entries(name, np.array(list(column), object))
    utc, wall = (
        as_array(each.dt.replace_time_zone(None).to_native())
        for each in (series.dt.convert_time_zone("UTC"), series)
    )
    return Clock(name, utc, wall, wall - utc)


def _from_entries(name: str, entries: np.ndarray) -> Clock | None:
    kind = entries.dtype.kind
    if entries.ndim != 1 or kind in "bcV":
        return None
    if not isinstance(entries, np.ma.MaskedArray) and kind in "iufmM":
        is_coarse = kind in "mM" and np.datetime_data(entries.dtype)[0] in ("Y", "M", "W")
        common = {"u": np.int64, "i": np.int64, "f": float}.get(kind, entries.dtype)
        return Clock(name, entries.astype(f"{kind}8[D]" if is_coarse else common), entries)
    objects = [e.decode("latin-1") if isinstance(e, bytes) else e for e in as_objects(entries)]
    if (dates := from_plain_iso(objects)) is not None:
        return Clock(name, dates, np.array(objects, object))
    readings = [ticks for ticks in map(as_ticks, parse(objects)) if ticks is not None]
    if not readings and field_of(name) and (numbers := from_numbered(objects)) is not None:
        readings = [(numbers, None)]
    if not readings:
        return None
    (ticks, offsets), *others = readings
    shown = np.fromiter(objects, object, len(objects))
    return Clock(name, ticks, shown, offsets, tuple(other for other, _ in others))


def calendar_clock(columns: Mapping[str, object]) -> Clock:
    """One clock from columns such as year and month, or date and time."""
    fields = {field_of(header): header for header in columns}
    if None in fields or len(fields) < len(columns):
        raise DataError(
            f"{listed(map(repr, columns))} do not make up one clock. Its columns are named for "
            f"different fields among {listed(_NAMES)}."
        )
    parts = {str(field): _field(header, columns[header]) for field, header in fields.items()}
    if len({len(part.ticks) for part in parts.values()}) > 1:
        raise DataError(f"The columns {listed(map(repr, columns))} have unequal lengths.")
    ticks = {field: part.ticks for field, part in parts.items()}
    start = ticks.pop("date") if "date" in ticks else _start_of_period(ticks)
    elapsed = [ticks.pop("time")] if "time" in ticks else []
    if ticks.keys() - _SECONDS.keys() or any(each.dtype.kind in "mM" for each in ticks.values()):
        raise DataError(f"{listed(map(repr, columns))} do not make up one clock.")
    elapsed += [np.rint(1e6 * _SECONDS[f] * counts).astype("m8[us]") for f, counts in ticks.items()]
    if start.dtype.kind not in "mM" or any(each.dtype.kind != "m" for each in elapsed):
        raise DataError(f"{listed(map(repr, columns))} do not make up one clock.")
    times = sum(elapsed, start)
    rivals = parts["date"].rivals if "date" in parts else ()
    return Clock([*columns], times, times, rivals=tuple(sum(elapsed, each) for each in rivals))


def _field(header: str, column: object) -> Clock:
    clock = read_clock(header, column)
    if clock is None and field_of(header) in ("month", "quarter"):
        names = _MONTHS if field_of(header) == "month" else {f"q{k}": k for k in range(1, 5)}
        words = (str(entry).strip()[:3].casefold() for entry in as_objects(as_array(column)))
        clock = read_clock(header, [names.get(word) for word in words])
    if clock is None:
        raise DataError(f"Column {header!r} holds neither numbers nor times.")
    return clock


def _start_of_period(ticks: dict[str, np.ndarray]) -> np.ndarray:
    """The day that the year and the fields below it name. It takes those out of ``ticks``."""
    if "year" not in ticks or any(
        ticks[field].dtype.kind in "mM" for field in ticks.keys() - {"time"}
    ):
        return np.zeros(1, "m8[D]")
    quarter = ticks.pop("quarter", 1)
    month = ticks.pop("month", 3 * quarter - 2)
    days = (12 * (ticks.pop("year") - 1970) + month - 1).astype("M8[M]").astype("M8[D]")
    week = ticks.pop("week", None)
    if week is not None and "day" not in ticks:  # ISO's first week holds the 4th of January
        monday = np.busday_offset(
            days.astype("M8[Y]") + np.timedelta64(3, "D"), 0, "backward", "Mon"
        )
        return monday + (7 * (week - 1)).astype("m8[D]")
    return days + np.asarray(ticks.pop("day", 1) - 1).astype("m8[D]")
