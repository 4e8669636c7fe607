"""Bode and Nyquist plots: of complex readings against a frequency, or of a linear recursion."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.problem.input.clocks import field_of
from xlsmodel.results.canvas import MEASURED, label, panels, thinned
from xlsmodel.results.pictures.curves import arranged, has_formulas, model_traces, outputs_to_show
from xlsmodel.results.pictures.marks import Palette, Trace
from xlsmodel.results.pictures.scales import make_logarithmic, mark_axis, spans_decades
from xlsmodel.results.pictures.sheet import Sheet
from xlsmodel.results.pictures.stacks import Frame, View, draw_residuals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Frequencies are written along a curve only if they are this share of its size apart.
_ROOM = 0.1
PHASE = "phase (\N{DEGREE SIGN})"


def is_spectrum(sheet: Sheet, view: View) -> bool:
    """Whether there is one complex output, on curves along a real input that is no time."""
    outputs = [*sheet.spec.sensors]
    if len(outputs) != 1 or not np.iscomplexobj(sheet.columns[outputs[0]]):
        return False
    found = has_formulas(sheet) and arranged(sheet, view)
    return bool(found and found[1] is not None and not field_of(found[0].axis.title))


def _spectrum(sheet: Sheet, view: View) -> tuple[str, Frame, Trace]:
    names = outputs_to_show(sheet, view) if has_formulas(sheet) else []
    names = [name for name in names if np.iscomplexobj(sheet.columns[name])]
    if not (names and (found := arranged(sheet, view))):
        raise ModelError(
            "Bode and Nyquist plots are for a linear recursion, or for a complex output and its "
            "frequency, which x= may name."
        )
    return names[0], found[0], model_traces(sheet, names[:1], *found)[names[0]]._replace(reach=None)


def plot_nyquist(sheet: Sheet, view: View) -> list[Axes]:
    """An impedance has its capacitive side up, as its field draws it."""
    name, frame, trace = _spectrum(sheet, view)
    title, palette = sheet.title(name), Palette(frame.groups)
    is_impedance = name.startswith("Z") or "impedance" in title.casefold()
    data, line = (z.conj() if is_impedance else z for z in (sheet.columns[name], trace.y))
    axes = panels(view.ax, [3.0, 1.0], shares_x=False)
    palette.readings(axes[0], data.real, data.imag, np.zeros(len(data)), np.abs(data))
    palette.trace(axes[0], trace._replace(x=line.real, y=line.imag))
    if frame.is_log and trace.codes is None:
        mark_decades(axes[0], trace.x, line, frame.axis.title)
    axes[0].set_aspect("equal", adjustable="datalim")
    label(axes[0], f"Re {title}", f"{'−' * is_impedance}Im {title}")
    palette.legend(axes[0])
    if len(axes) > 1:
        draw_residuals(axes[1], sheet, frame)
        mark_axis(axes[1:], frame.axis, frame.is_log)
    return axes


def mark_decades(axes: Axes, frequencies: np.ndarray, curve: np.ndarray, title: str) -> None:
    """Write the powers of ten beside a curve in the complex plane, where there is room."""
    known = (frequencies > 0) & np.isfinite(curve)
    logs, curve = np.log10(frequencies[known]), curve[known]
    room, taken = _ROOM * max(np.ptp(curve.real), np.ptp(curve.imag)), list[complex]()
    for power in np.arange(np.ceil(logs[0]), np.floor(logs[-1]) + 1):
        point, ahead = np.interp([power, power + 0.05], logs, curve)
        if all(abs(point - other) > room for other in taken):
            side = 1j * np.exp(1j * np.angle(ahead - point))
            side = side if (side * (point - curve.mean()).conj()).real > 0 else -side
            axes.annotate(
                f"{title} = " * (not taken) + f"{10**power:g}",
                (point.real, point.imag),
                (14 * side.real, 14 * side.imag),
                textcoords="offset points",
                ha=("right", "center", "left")[1 + round(side.real)],
                va="center",
                arrowprops={"arrowstyle": "-", "linewidth": 0.5, "color": MEASURED},
                fontsize="small",
                parse_math=False,
            )
            taken.append(point)
    axes.margins(0.18)


def plot_bode(sheet: Sheet, view: View) -> list[Axes]:
    name, frame, trace = _spectrum(sheet, view)
    x, data, title = frame.axis.values, sheet.columns[name], sheet.title(name)
    is_log = spans_decades(x, 1) if view.logx is None else view.logx
    axes, palette = panels(view.ax, [2.0, 2.0, 1.0]), Palette(frame.groups)
    phase = np.hstack([unwrapped(each) for each in np.split(trace.y, trace.joins)])
    at = thinned(np.abs(data))
    parts = [(np.abs(data), np.abs(trace.y)), (_phases_near(frame, data, trace, phase), phase)]
    for panel, (y, line), text in zip(axes, parts, (f"|{title}|", PHASE), strict=False):
        palette.dots(panel, x[at], y[at], at, "measured")
        palette.trace(panel, trace._replace(y=line))
        label(panel, y=text)
    make_logarithmic(axes[0], "y", np.abs(data))
    palette.legend(axes[0])
    if len(axes) > 2:
        draw_residuals(axes[2], sheet, frame)
    mark_axis(axes, frame.axis, is_log)
    return axes


def unwrapped(curve: np.ndarray) -> np.ndarray:
    """The phase in degrees, without jumps of a whole turn."""
    phase, known = np.angle(curve, deg=True), np.isfinite(curve)
    phase[known] = np.unwrap(phase[known], period=360)
    return phase


def _phases_near(frame: Frame, data: np.ndarray, trace: Trace, phase: np.ndarray) -> np.ndarray:
    """The phase of each reading, on the same turn as the curve of its group."""
    found = np.angle(data, deg=True)
    codes = np.zeros(len(phase), int) if trace.codes is None else trace.codes
    for code in np.unique(codes):
        own = np.flatnonzero((codes == code) & np.isfinite(phase))
        own = own[np.argsort(trace.x[own])]
        rows = (frame.groups.codes == code) | (trace.codes is None)
        if len(own):
            near = np.interp(frame.axis.values[rows], trace.x[own], phase[own])
            found[rows] += 360 * np.round((near - found[rows]) / 360)
    return found
