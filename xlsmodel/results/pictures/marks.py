"""Readings and the model's lines on a panel, in a colour for each group."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xlsmodel.problem.limits import SIDES
from xlsmodel.results.canvas import BAND, FITTED, MEASURED, dots, legend, pyplot, thinned
from xlsmodel.results.pictures.arrangement import MOST_COLOURS, Axis, Groups, combined

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# So many panels can be read, so many lines followed, and so many bands may overlap.
MOST_PANELS, MOST_LINES, MOST_BANDS = 6, 50, 4
_MARKERS, _EXTRA_COLOURS = "os^Dv<>PXph*", ("#393b79", "#843c39")
BARS, SECOND = "0.6", "C1"

# How a real number is taken from a value: itself, or a part of a complex one.
Take = Callable[[np.ndarray], np.ndarray]


class Trace(NamedTuple):
    """A line of the model's, or dashes unless it ``is_joined``. ``reach`` is half its band.

    ``codes`` has the group of each point. The line breaks before each of the ``joins``.
    """

    label: str
    x: np.ndarray
    y: np.ndarray
    reach: np.ndarray | None = None
    codes: np.ndarray | None = None
    joins: Sequence[int] = ()
    is_joined: bool = True
    colour: str = FITTED

    def part(self, take: Take) -> Trace:
        reach = None if self.reach is None else take(self.reach)
        return self._replace(y=take(self.y), reach=reach)


def parts_of(values: np.ndarray) -> list[tuple[str, Take]]:
    if np.iscomplexobj(values):
        return [("Re {}", np.real), ("Im {}", np.imag)]
    return [("{}", np.asarray)]


def drawn_among(count: int) -> np.ndarray:
    """The numbers of the lines to draw: all, or an even sample of too many."""
    return np.unique(np.linspace(0, count - 1, min(count, MOST_LINES)).round().astype(int))


class Palette:
    """A few groups have a colour and a marker each. Many are alike, and have thin lines."""

    def __init__(self, groups: Groups, has_dots: bool = True) -> None:
        self.groups, self._count, self._has_dots = groups, len(groups.names), has_dots
        self.is_coloured = 1 < self._count <= MOST_COLOURS

    def _style(self, code: int) -> dict[str, str]:
        colours = [*(f"C{number}" for number in range(10)), *_EXTRA_COLOURS]
        return {"color": colours[code], "marker": _MARKERS[code]}

    def colour(self, code: int, otherwise: str = FITTED) -> str:
        return self._style(code)["color"] if code >= 0 and self.is_coloured else otherwise

    def dots(self, axes: Axes, x: np.ndarray, y: np.ndarray, at: np.ndarray, label: str) -> None:
        """``x`` and ``y`` belong to the samples ``at``."""
        codes = self.groups.codes[at] if self.is_coloured else np.full(len(y), -1)
        for code in np.unique(codes):
            style = self._style(code) if code >= 0 else {}
            style = style or {"color": BARS if self._count > 1 else MEASURED}
            dots(axes, x[codes == code], y[codes == code], label=label, crowd=len(y), **style)

    def readings(
        self, axes: Axes, x: np.ndarray, y: np.ndarray, sides: np.ndarray, misfits: np.ndarray
    ) -> None:
        """``sides`` marks those that are limits. Of too many, the extreme ``misfits`` are kept."""
        at = thinned(misfits)
        share = f" ({len(at):,} of {len(y):,})" * (len(at) < len(y))
        exact = at[sides[at] == 0]
        self.dots(axes, x[exact], y[exact], exact, f"measured{share}")
        for word, side in SIDES.items():
            if len(beyond := at[sides[at] == side]):
                style: dict[str, Any] = {"color": MEASURED, "fillstyle": "none", "markersize": 5}
                axes.plot(x[beyond], y[beyond], "v^"[side > 0], label=f"{word} a limit", **style)

    def trace(
        self, axes: Axes, trace: Trace, is_second: bool = False, band: Mapping[str, Any] = BAND
    ) -> None:
        """A second trace is thinner, and has no band. One with no label has nothing else."""
        lines = max(self._count, len(trace.joins)) if self._count > 1 else 1
        is_crowd = trace.codes is not None and lines > MOST_COLOURS
        for code, at in self._members(trace):
            colour = self.colour(code, trace.colour)
            if not trace.is_joined:
                _draw_apart(axes, trace, at, colour, band)
                continue
            breaks = np.flatnonzero(np.diff(np.searchsorted(trace.joins, at, "right"))) + 1
            x, y = np.insert(trace.x[at], breaks, trace.x[at][breaks]), _broken(trace.y, at, breaks)
            style: dict[str, Any] = {"linewidth": 0.8 if is_second or is_crowd else 1.4}
            style["alpha"] = 0.6 if is_crowd else 1
            if trace.colour == MEASURED:  # the line that stands for all the others
                style = {"linewidth": 2.4, "zorder": 2.2}
            elif is_second:
                style |= {"zorder": 1.9, "linestyle": "--" if self.is_coloured else "-"}
            if trace.label:
                axes.plot(x, y, color=colour, label=trace.label, **style)
            has_room = (code < 0 or self._count <= MOST_BANDS) and not (is_second or is_crowd)
            if has_room and trace.reach is not None and (trace.reach > 0).any():
                half = _broken(trace.reach, at, breaks)
                axes.fill_between(x, y - half, y + half, **{**BAND, **band, "color": colour})

    def intervals(self, axes: Axes, trace: Trace, reaches: Mapping[str, np.ndarray]) -> None:
        """A point for each sample, with a thick bar and then a thin one, by their labels."""
        kept = thinned(trace.y)
        codes = self.groups.codes[kept] * self.is_coloured
        for code in np.unique(codes):
            at, colour = kept[codes == code], self.colour(code)
            x, y = trace.x[at], trace.y[at]
            axes.plot(x, y, "o", color=colour, markerfacecolor="white", label=trace.label, zorder=3)
            for (text, reach), width in zip(reaches.items(), (2.5, 0.8), strict=False):
                axes.vlines(x, y - reach[at], y + reach[at], colour, linewidth=width, label=text)

    def _members(self, trace: Trace) -> Iterator[tuple[int, np.ndarray]]:
        if trace.codes is None or self._count == 1:
            yield -1, thinned(trace.y)
            return
        present = np.unique(trace.codes)
        for code in present[drawn_among(len(present))]:
            at = np.flatnonzero(trace.codes == code)
            yield code, at[thinned(trace.y[at])]

    def legend(self, axes: Axes, others: Sequence[Axes] = ()) -> None:
        """One entry for each kind of mark in these panels, and one for each group."""
        found = (zip(*each.get_legend_handles_labels(), strict=True) for each in (axes, *others))
        entries: dict[str, Any] = {}
        for handle, text in (pair for pairs in found for pair in pairs):
            entries.setdefault(text, handle)
        groups, line = self.groups, pyplot().Line2D
        if not self.is_coloured:
            title = f"{groups.title}: {self._count:,} groups"
            title += f", of which {MOST_LINES} have a line" * (self._count > MOST_LINES)
            legend(axes, [*entries.items()], title * (self._count > 1))
            return
        look = {"linestyle": "", "markersize": 4} if self._has_dots else {"marker": ""}
        keys = [(n, line([], [], **self._style(k) | look)) for k, n in enumerate(groups.names)]
        for text, handle in entries.items():
            if not isinstance(handle, line):
                shade = BAND | {"color": MEASURED, "alpha": handle.get_alpha()}
                keys.append((text, pyplot().Rectangle((0, 0), 0, 0, **shade)))
            elif self._has_dots and not text.startswith("measured"):
                key = line([], [])
                key.update_from(handle)
                key.set_color(MEASURED)
                keys.append((text, key))
        legend(axes, keys, groups.title, is_beside=self._count > MOST_BANDS)


def _draw_apart(
    axes: Axes, trace: Trace, at: np.ndarray, colour: str, band: Mapping[str, Any]
) -> None:
    """A dash for each value, and its interval if they are few."""
    at = at[np.sort(combined([trace.x[at], trace.y[at]])[1])]
    x, y = trace.x[at], trace.y[at]
    width = float(np.clip(150 / (len(at) or 1), 4, 24))
    axes.plot(x, y, "_", color=colour, label=trace.label, markersize=width, markeredgewidth=1.4)
    if trace.reach is not None and len(at) <= MOST_LINES and (trace.reach[at] > 0).any():
        style = {**BAND, **band, "color": colour, "linewidth": width}
        axes.vlines(x, y - trace.reach[at], y + trace.reach[at], **style)


def _broken(values: np.ndarray, at: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    return np.insert(values[at].astype(float), breaks, np.nan)


def at_samples(label: str, axis: Axis, y: np.ndarray, reach: Any, groups: Groups) -> Trace:
    """A value for each sample, joined if the samples of each record and group are in order."""
    order = np.argsort(groups.codes, kind="stable")
    records = np.searchsorted(axis.joins, order, "right")
    is_same = (np.diff(groups.codes[order]) == 0) & (np.diff(records) == 0)
    steps = np.diff(axis.values[order]).astype(float)[is_same]
    is_joined = bool(len(steps) and ((steps > 0).all() or (steps < 0).all()))
    is_joined &= bool(axis.joins or not axis.ticks)  # labels have nothing between them
    return Trace(label, axis.values, y, reach, groups.codes, axis.joins, is_joined)
