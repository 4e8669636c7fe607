"""Bode and Nyquist plots of a linear recursion, from its state-space form."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import schur, solve_triangular

from xlsmodel.errors import ModelError
from xlsmodel.results.canvas import BAND_LEVEL, FLAGGED, label, panels
from xlsmodel.results.derived import quantile
from xlsmodel.results.pictures.arrangement import MOST_COLOURS, Axis, Groups
from xlsmodel.results.pictures.marks import Palette, Trace
from xlsmodel.results.pictures.scales import keep_in_view, mark_axis
from xlsmodel.results.pictures.sheet import Sheet
from xlsmodel.results.pictures.spectra import PHASE, mark_decades, unwrapped
from xlsmodel.results.pictures.stacks import View
from xlsmodel.results.reports.words import subject
from xlsmodel.results.systems import channels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The step, in standard errors, over which the matrices' response to the parameters is taken.
_STEP = 1e-3
# The frequencies of the even grids, and the further ones about each resonance.
_POINTS, _AT_A_PEAK = 300, 20
# The lowest frequency lies between these, a decade below the slowest pole.
_LOWEST = (1e-6, 1e-2)
_DECIBELS = 20 / np.log(10)


def _response(sheet: Sheet, view: View) -> tuple[Groups, Trace]:
    """A complex line for each input and output. Its reach is that of its logarithm."""
    fit = sheet.fit
    inputs, outputs = channels(fit, view.x, view.y)
    if view.by is not None:
        raise ModelError("the response of a recursion has no samples for by= to group.")
    if (count := len(inputs) * len(outputs)) > MOST_COLOURS:
        raise ModelError(
            f"{count} responses are too many for one picture. Name inputs with x=, and outputs "
            f"with y=, for at most {MOST_COLOURS}."
        )
    whole = _moved(fit, np.zeros(0)).system(view.x, view.y)
    triangle, basis = schur(whole.A, "complex")
    poles, is_complex = np.diagonal(triangle), np.iscomplexobj(whole.A + whole.B.sum())
    frequencies = _frequencies(poles, is_complex) if whole.dt else _rates(poles)
    # With R = (z − A)⁻¹, the response is C R B + D.
    drive, sensors, forwards, backwards = basis.conj().T @ whole.B, (whole.C @ basis).T, [], []
    for z in np.exp(1j * frequencies) if whole.dt else 1j * frequencies:
        shifted = np.diag(np.full(len(triangle), z)) - triangle
        forwards.append(basis @ solve_triangular(shifted, drive))
        backwards.append(solve_triangular(shifted, sensors, "T").T @ basis.conj().T)
    rb, cr = np.array(forwards), np.array(backwards)
    gain = whole.C @ rb + whole.D
    variances = np.zeros_like(gain)
    for step in _STEP * fit.uncertainty.root.T if np.isfinite(fit.uncertainty.root).all() else ():
        up, down = (_moved(fit, side * step).system(view.x, view.y) for side in (1, -1))
        a, b, c, d = ((getattr(up, m) - getattr(down, m)) / (2 * _STEP) for m in "ABCD")
        share = (cr @ (a @ rb + b) + c @ rb + d) / gain
        variances += share.real**2 + 1j * share.imag**2
    reach = quantile(fit, BAND_LEVEL) * (np.sqrt(variances.real) + 1j * np.sqrt(variances.imag))

    terms = fit.task.spec.noise_numbers.values()
    sources = ["error of " * (type(s) is int and s not in terms) + subject(fit, s) for s in inputs]
    names = [f"{source} to {subject(fit, name)}" for name, source in product(outputs, sources)]
    codes = np.repeat(range(count), len(frequencies))
    y, half = (np.moveaxis(each, 0, -1).ravel() for each in (gain, reach))
    x = np.tile(frequencies, count)
    return Groups(codes, names), Trace(names[0] if count == 1 else "fit", x, y, half, codes)


def _moved(fit: Any, step: np.ndarray) -> Any:
    phi = fit.run.phi + np.pad(step, (0, fit.run.phi.shape[1] - len(step)))
    return replace(fit, run=fit.run._replace(phi=phi))


def _frequencies(poles: np.ndarray, is_complex: bool) -> np.ndarray:
    """In radians a sample. A complex system answers the negative ones in its own way."""
    rates = np.log(poles[np.abs(poles) > 0.5])
    corners = np.abs(rates)[np.abs(rates) > _LOWEST[0]]
    lowest = np.clip(corners.min(initial=np.inf) / 10, *_LOWEST)
    damped = rates[np.abs(rates.real) > _LOWEST[0]]
    near = damped.imag + damped.real * np.tan(np.linspace(-1.4, 1.4, _AT_A_PEAK))[:, None]
    even = np.linspace(-np.pi, np.pi, 2 * max(_POINTS, 4 * len(poles)))
    found = np.unique(
        np.r_[even, np.geomspace(lowest, np.pi, _POINTS), near[:, :_AT_A_PEAK].ravel()]
    )
    undamped = np.abs(rates.imag[np.abs(rates.real) <= _LOWEST[0]])
    found = found[(np.abs(np.abs(found)[:, None] - undamped) > _LOWEST[0] / 2).all(1)]
    return found[(found >= (-np.pi if is_complex else lowest)) & (found <= np.pi)]


def _rates(poles: np.ndarray) -> np.ndarray:
    """In continuous time: to two decades beyond the poles, and about each resonance."""
    corners = np.abs(poles)[np.abs(poles) > _LOWEST[0] * np.abs(poles).max()]
    low, high = (corners.min() / 100, corners.max() * 100) if len(corners) else (0.01, 100)
    near = poles.imag + poles.real * np.tan(np.linspace(-1.4, 1.4, _AT_A_PEAK))[:, None]
    found = np.unique(np.r_[np.geomspace(low, high, _POINTS), near[near > low]])
    return found[(np.abs(1j * found[:, None] - poles) > _LOWEST[0] * found[:, None]).all(1)]


def plot_bode_of_system(sheet: Sheet, view: View) -> list[Axes]:
    groups, trace = _response(sheet, view)
    assert trace.reach is not None
    axes, palette = panels(view.ax, [2.0, 2.0]), Palette(groups, has_dots=False)
    phase = np.hstack([*map(unwrapped, np.split(trace.y, len(groups.names)))])
    gain = np.where(trace.y == 0, np.nan, _DECIBELS * np.log(np.abs(trace.y)))
    parts = (
        (gain, _DECIBELS * trace.reach.real, "gain (dB)"),
        (phase + 0 * gain, np.degrees(trace.reach.imag), PHASE),
    )
    for panel, (y, reach, text) in zip(axes, parts, strict=False):
        palette.trace(panel, trace._replace(y=y, reach=reach))
        keep_in_view(panel, y)
        panel.grid(color="0.92")
        panel.set_axisbelow(True)
        label(panel, y=text)
    palette.legend(axes[0])
    unit = "unit of time" if sheet.spec.dynamics else "sample"
    is_log = (trace.x > 0).all() if view.logx is None else view.logx
    mark_axis(axes, Axis(trace.x, f"frequency (rad/{unit})"), bool(is_log))
    return axes


def plot_nyquist_of_system(sheet: Sheet, view: View) -> list[Axes]:
    """With the point −1, which a loop's response must keep clear of."""
    groups, trace = _response(sheet, view)
    (axes,), palette = panels(view.ax, [4.0]), Palette(groups, has_dots=False)
    palette.trace(axes, trace._replace(x=trace.y.real, y=trace.y.imag, reach=None))
    axes.plot(-1, 0, "+", color=FLAGGED)
    if len(groups.names) == 1:
        mark_decades(axes, trace.x, trace.y, "\N{GREEK SMALL LETTER OMEGA}")
    axes.set_aspect("equal", adjustable="datalim")
    axes.grid(color="0.92")
    label(axes, "real part", "imaginary part")
    palette.legend(axes)
    return [axes]
