"""The regular grid on which a clock's times lie: so many months, working days or plain steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from xlsmodel.problem.input.clocks import Clock

# Clock changes and a logger's jitter stay within this share of the step, while a lost sample
# doubles it.
UNEVENNESS = 0.2
# The step is sought among the shortest tenth: holes may be common, but stray samples are rare.
_SHORT_SHARE = 0.1
# Monthly dates wander by up to this many days, as the last working day or the first Monday does.
_WANDER = 6
_SHORTEST_MONTH = 28
_DAY = np.timedelta64(1, "D")

Scale = Literal["plain", "months", "month ends", "working days"]


@dataclass(frozen=True)
class Grid:
    """``step`` is in months, working days, nanoseconds, or the clock's own numbers."""

    scale: Scale
    step: float

    def counts(self, clock: Clock) -> np.ndarray:
        """How many steps, not always whole, lie between each time and the next."""
        counts = _distances(clock, self.scale) / self.step
        is_declared = clock.frequency is not None and (counts != counts[:1]).any()
        return np.ones(len(counts)) if is_declared else counts  # such as business hours

    def after(self, clock: Clock, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The times that lie so many steps after those of these rows."""
        ticks, distances = clock.ticks[rows], counts * self.step
        if self.scale == "plain":
            if clock.is_dated:
                return ticks + np.rint(distances / _nanoseconds(ticks)).astype(np.int64)
            return ticks + (
                distances if ticks.dtype.kind == "f" else np.rint(distances).astype(int)
            )
        days, whole = clock.wall[rows].astype("M8[D]"), np.rint(distances).astype(int)
        if self.scale == "working days":
            return ticks + (np.busday_offset(days, whole, "backward") - days)
        months = days.astype("M8[M]")
        last = (months + whole + 1).astype("M8[D]") - 1
        if self.scale == "month ends":
            return ticks + (last - days)
        return ticks + (np.minimum(months + whole + (days - months), last) - days)


def find_grid(clocks: Sequence[Clock]) -> Grid:
    """The grid that the records of one system share. Each clock is known and rises strictly."""
    scale = _scale(clocks)
    distances = np.concatenate([_distances(clock, scale) for clock in clocks])
    if not len(distances):
        return Grid(scale, np.nan)
    short = np.quantile(distances, _SHORT_SHARE, method="higher" if len(distances) > 9 else "lower")
    single = distances[distances < 1.5 * short]  # nearer to one step than to two
    usual = np.quantile(single, 0.5, method="lower")
    near = single[abs(single - usual) <= UNEVENNESS * usual]
    # An exact step is the usual one. Where times are rounded or jitter, their mean is nearer.
    is_exact = scale != "plain" or np.mean(near == usual) > 1 - _SHORT_SHARE
    return Grid(scale, float(usual if is_exact else near.mean()))


def off_grid(counts: np.ndarray) -> np.ndarray:
    whole = np.rint(counts)
    return (whole < 1) | (abs(counts - whole) > UNEVENNESS)


def following(grid: Grid, clock: Clock, steps: int) -> np.ndarray:
    """The times of the samples after a clock's last."""
    counts = np.arange(1, steps + 1)
    if clock.frequency is None or clock.ticks.dtype.kind != "M":
        return grid.after(clock, np.full(steps, -1), counts)
    import pandas  # which made the frequency

    step = clock.frequency * np.sign(clock.frequency.n)
    walls = pandas.date_range(clock.wall[-1], periods=steps + 1, freq=step).to_numpy()
    return clock.ticks[-1] + (walls[1:] - walls[0])


def _distances(clock: Clock, scale: Scale) -> np.ndarray:
    if scale == "plain":
        steps = np.diff(clock.ticks)  # before any rounding to floats
        return steps.astype(float) * (_nanoseconds(steps) if clock.is_dated else 1.0)
    if scale == "working days":
        days = clock.wall.astype("M8[D]")
        return np.busday_count(days[:-1], days[1:]).astype(float)
    return np.diff(clock.wall.astype("M8[M]")).astype(float)


def _nanoseconds(times: np.ndarray) -> float:
    """How many there are in one tick of these dates or durations."""
    return np.ones(1, times.dtype.str.replace("M8", "m8"))[0] / np.timedelta64(1, "ns")


def _scale(clocks: Sequence[Clock]) -> Scale:
    if clocks[0].ticks.dtype.kind != "M":
        return "plain"
    records = [clock.wall.astype("M8[D]") for clock in clocks]
    apart = np.concatenate([np.diff(days) / _DAY for days in records])
    days = np.concatenate(records)
    if not len(apart) or apart.min() < 1:
        return "plain"
    if apart.min() >= _SHORTEST_MONTH - _WANDER:
        months = days.astype("M8[M]")
        since, until = (days - months) / _DAY, (months + 1 - days) / _DAY
        wander = min(np.ptp(since), np.ptp(until))
        if wander == 0 or (wander <= _WANDER and (apart % apart.min()).any()):
            return "month ends" if np.ptp(until) < np.ptp(since) or until.max() == 1 else "months"
    if apart.min() == 1 and np.is_busday(days).all():
        working = np.concatenate([np.busday_count(each[:-1], each[1:]) for each in records])
        if (working != apart).any():
            return "working days"
    return "plain"
