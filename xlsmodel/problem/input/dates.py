"""Times from text and from Python's objects. Where the day may be the month, both are read."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

# Entries that are tried before the whole column is. Enough to outvote a title and a total.
_SAMPLE = 9
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])|Q([1-4])[- /]?(\d{4})", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([AP]M)?", re.IGNORECASE)
_DATE_AND_TIME = re.compile(r"(.+?)(?:,? |T)(\d{1,2}:\d\d[\d:.]*(?: ?[AP]M)?)", re.IGNORECASE)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[,.]? ", re.IGNORECASE)
# The escapes stand for year, month and day in Chinese, Japanese and Korean.
_SEPARATORS = re.compile(r"[-/.,_ \u5e74\u6708\u65e5\ub144\uc6d4\uc77c]+")
# As in a file's name, 2024-01-31_12-30-00. ISO 8601 would take the minutes for a zone.
_STAMP = re.compile(r"^(\d{4})[-_]?(\d\d)[-_]?(\d\d)[-_ T](\d\d)[-_.](\d\d)(?:[-_.](\d\d))?$")
_YEAR_LAST = re.compile(r"( \d\d:\d\d:\d\d)(?: UTC| GMT)?( \d{4})$")  # as C's ctime writes it
_DAY_OF_YEAR = re.compile(r"\d{4}-\d{3}")
_TWO_YEARS = re.compile(r"(\d{4})[-/\N{EN DASH}](\d\d|\d{4})")
_ONE_NUMBER = re.compile(r"(\D*?)((?<![^\s=])-?\d+(?:\.\d+)?|\d+(?:\.\d+)?)(\D*)")
_DATE_PATTERNS = (
    *("%Y %m %d", "%Y %m", "%YM%m", "%m %Y"),
    *("%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
    *("%b %Y", "%B %Y", "%Y %b", "%b %y"),
    *("%d%b%Y", "%d%b%y"),
)
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?")
# Digits that spell a year outside these are some other number.
_SPELT_YEARS = 1600, 2200
_FIRST_YEAR_WITH_HOURS = 1900  # ten digits that spell an earlier one are Unix seconds
_FIRST_SHORT_YEAR = 69  # of the last century, as in strptime
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_NOT_A_TIME = np.iinfo(np.int64).min

Parser = Callable[[str], object]


def parse(entries: Sequence[object]) -> list[list[object]]:
    """Each way to read these entries that leaves the fewest unread, which become None.

    There is none if most of them are not times, and more than one if the text is ambiguous.
    """
    texts = [entry.strip() if isinstance(entry, str) else None for entry in entries]
    distinct = [text for text in dict.fromkeys(texts) if text]
    others = sum(e is not None and t is None for e, t in zip(entries, texts, strict=True))
    if not distinct or 2 * others > len(entries):
        return [[e if t is None else None for e, t in zip(entries, texts, strict=True)]]
    sample = distinct[:: max(len(distinct) // _SAMPLE, 1)]
    best: list[dict[str, object]] = []
    for parser in _PARSERS:
        if 2 * len(_parsed(parser, sample)) > len(sample):
            found = _parsed(parser, distinct)
            if parser is _YEAR_FIRST and best and _years(found) > _years(best[0]):
                continue  # in 30/01/24, 31/01/24 it is not the year that moves
            if parser is _two_years and best and len(found) == len(best[0]):
                continue  # 2011-12 is a month, unless other entries cannot be
            if not best or len(found) > len(best[0]):
                best = [found]
            elif len(found) == len(best[0]) and found not in best:
                best.append(found)
            if parser is _iso and len(found) == len(distinct):
                break
    return [
        [
            entry if text is None else found.get(text)
            for entry, text in zip(entries, texts, strict=True)
        ]
        for found in best
    ]


def as_ticks(times: Sequence[Any]) -> tuple[np.ndarray, np.ndarray | None] | None:
    """Dates in UTC with their offsets from it, durations, or numbers; None for anything else."""
    times = [time.to_timestamp() if hasattr(time, "to_timestamp") else time for time in times]
    times = [_as_python(time) if isinstance(time, np.generic) else time for time in times]
    if any(isinstance(time, datetime.date) for time in times):
        walls, offsets = (
            np.array(each, np.int64) for each in zip(*map(_wall_and_offset, times), strict=True)
        )
        shifts = offsets.view("m8[us]")
        return walls.view("M8[us]") - shifts, shifts if offsets.any() else None
    if any(isinstance(time, datetime.time | datetime.timedelta) for time in times):
        return np.array([_duration(time) for time in times], "m8[us]"), None
    try:
        return np.array([np.nan if time is None else float(time) for time in times]), None
    except (TypeError, ValueError, OverflowError):
        return None


def from_plain_iso(entries: Sequence[Any]) -> np.ndarray | None:
    """The usual column, all ISO 8601 of one length with no zone, which numpy reads at once."""
    if set(map(type, entries)) != {str} or len(set(map(len, entries))) > 1:
        return None
    try:
        return np.array(entries, "M8[us]") if _PLAIN_ISO.fullmatch(entries[0]) else None
    except ValueError:
        return None


def from_numbered(entries: Sequence[object]) -> np.ndarray | None:
    """The numbers in text such as "Day 3" or "20 s", where most entries have the same words."""
    matches = [_ONE_NUMBER.fullmatch(e.strip()) if isinstance(e, str) else None for e in entries]
    if len({(match[1], match[3]) for match in matches if match}) != 1:
        return None
    return np.array([float(match[2]) if match else np.nan for match in matches])


def from_digits(numbers: np.ndarray, is_date: bool) -> np.ndarray | None:
    """The dates that all these numbers spell; if ``is_date``, even as 240131.

    The forms are 202401, 2024.01, and 20240131 with or without its hour, minute and second.
    """
    known = np.isfinite(numbers)
    values = numbers[known]
    if not len(values) or not _SPELT_YEARS[0] < values.min() <= values.max() < 1e14:
        return None
    if values.max() < _SPELT_YEARS[1] and np.ptp(values % 1) > 0.005:
        values = np.round(100 * values, 6) if is_date or np.ptp(values // 1) else values
    if values.min() <= 1e4 or (values % 1).any():
        return None
    digits = values.astype(np.int64)
    if digits.max() >= 1e8:
        return _with_time_of_day(numbers, digits)
    centuries = np.where(digits < _FIRST_SHORT_YEAR * 10_000, 20_000_000, 19_000_000)
    is_short = is_date and digits.min() >= 100_000  # fewer digits are a spreadsheet's serial days
    for spelt in (digits, digits * 100 + 1, digits + centuries)[: 2 + is_short]:
        year, month, day = spelt // 10_000, spelt // 100 % 100, spelt % 100
        months = (12 * (year - 1970) + month - 1).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1)
        is_valid = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
        if is_valid.all() and _SPELT_YEARS[0] <= year.min() <= year.max() <= _SPELT_YEARS[1]:
            dates = np.full(len(numbers), "NaT", "M8[D]")
            dates[known] = days
            return dates
    return None


def _with_time_of_day(numbers: np.ndarray, digits: np.ndarray) -> np.ndarray | None:
    """``digits`` are the numbers that are known."""
    places = len(str(digits.max()))
    days, time = np.divmod(digits * 10 ** (14 - places), 1_000_000)
    hour, minute, second = time // 10_000, time // 100 % 100, time % 100
    if places % 2 or days.min() < _FIRST_YEAR_WITH_HOURS * 10_000:
        return None
    if hour.max() > 24 or max(minute.max(), second.max()) > 59:
        return None
    if (midnights := from_digits(days, False)) is None:
        return None
    dates = np.full(len(numbers), "NaT", "M8[s]")
    dates[np.isfinite(numbers)] = midnights + (3600 * hour + 60 * minute + second).astype("m8[s]")
    return dates


def _parsed(parser: Parser, texts: Sequence[str]) -> dict[str, object]:
    found = {}
    for text in texts:
        try:
            found[text] = parser(text)
        except ValueError:
            continue
    return found


def _years(found: dict[str, object]) -> int:
    return len({getattr(time, "year", None) for time in found.values()})


def _iso(text: str) -> datetime.datetime:
    if text.isdigit():  # a serial number, as likely as not
        raise ValueError(text)
    if _DAY_OF_YEAR.fullmatch(text):
        return datetime.datetime.strptime(text, "%Y-%j")
    if match := _STAMP.match(text):
        text = "{}-{}-{} {}:{}:{}".format(*match.groups("00"))
    return datetime.datetime.fromisoformat(text.replace(" UTC", "Z"))


def _two_years(text: str) -> datetime.datetime:
    """A season or a financial year, as 2019-20."""
    match = _TWO_YEARS.fullmatch(text)
    if not match or not str(int(match[1]) + 1).endswith(match[2]):
        raise ValueError(text)
    return datetime.datetime(int(match[1]), 1, 1)


def _quarter(text: str) -> datetime.datetime:
    if not (match := _QUARTER.fullmatch(text)):
        raise ValueError(text)
    return datetime.datetime(int(match[1] or match[4]), 3 * int(match[2] or match[3]) - 2, 1)


def _time_of_day(text: str) -> datetime.timedelta:
    if not (match := _TIME_OF_DAY.fullmatch(text)):
        raise ValueError(text)
    hours = int(match[1]) % 12 + 12 * (match[4].upper() == "PM") if match[4] else int(match[1])
    return datetime.timedelta(hours=hours, minutes=int(match[2]), seconds=float(match[3] or 0))


def _written(pattern: str, text: str) -> datetime.datetime:
    if text.replace(".", "", 1).isdigit():  # 2024.1 is a number
        raise ValueError(text)
    text = _YEAR_LAST.sub(r"\2\1", _WEEKDAY.sub("", text))
    match = _DATE_AND_TIME.fullmatch(text)
    day = _day(match[1] if match else text, pattern)
    return day + _time_of_day(match[2]) if match else day


@lru_cache(maxsize=256)  # the rows of one day come together
def _day(text: str, pattern: str) -> datetime.datetime:
    return datetime.datetime.strptime(_SEPARATORS.sub(" ", text).strip(), pattern)


def _as_python(time: np.generic) -> object:
    return time.astype(f"{time.dtype.kind}8[us]").item() if time.dtype.kind in "mM" else time.item()


def _wall_and_offset(time: object) -> tuple[int, int]:
    """Both in microseconds."""
    if isinstance(time, datetime.datetime):
        offset = time.utcoffset()
        wall = time if offset is None else time.replace(tzinfo=None)
        return (wall - _EPOCH) // _MICROSECOND, offset // _MICROSECOND if offset else 0
    if isinstance(time, datetime.date):
        return (time - _EPOCH.date()) // _MICROSECOND, 0
    return _NOT_A_TIME, 0


def _duration(time: object) -> datetime.timedelta | None:
    if isinstance(time, datetime.time):
        return datetime.datetime.combine(_EPOCH, time, tzinfo=None) - _EPOCH
    return time if isinstance(time, datetime.timedelta) else None


_YEAR_FIRST = partial(_written, "%y %m %d")
_PARSERS: tuple[Parser, ...] = (
    _iso,
    float,
    _quarter,
    _time_of_day,
    *(partial(_written, pattern) for pattern in _DATE_PATTERNS),
    _YEAR_FIRST,
    _two_years,
)
