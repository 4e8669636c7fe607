"""A panel for each variable, with its readings and the model's lines, over one of residuals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xlsmodel.linalg.stencil import Stencil
from xlsmodel.results.canvas import MEASURED, dots, guide_lines, label, legend, panels, thinned
from xlsmodel.results.checks.at_readings import innovations_of
from xlsmodel.results.pictures.arrangement import Axis, Groups
from xlsmodel.results.pictures.marks import BARS, MOST_PANELS, Palette, Trace, parts_of
from xlsmodel.results.pictures.scales import (
    keep_in_view,
    make_logarithmic,
    mark_axis,
    spans_decades,
)
from xlsmodel.results.pictures.sheet import Sheet
from xlsmodel.results.pictures.traces import places_of
from xlsmodel.results.reports.words import subject
from xlsmodel.results.samples import by_source, standard_deviations

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from xlsmodel.arguments import AxesLike

# More error bars than these would hide the data.
_MOST_BARS = 500
# A logarithmic y axis distorts errors of one size, so it takes more decades than x does.
_DECADES_OF_Y = 3


class View(NamedTuple):
    """What the user asked of a picture. See ``Fit.plot``."""

    ax: AxesLike | None = None
    x: object = None
    y: object = None
    by: object = None
    logx: bool | None = None


class Frame(NamedTuple):
    """How the samples are spread along x, and grouped."""

    axis: Axis
    groups: Groups
    is_log: bool = False


def draw_stack(
    sheet: Sheet, frame: Frame, traces: Mapping[str, Sequence[Trace]], ax: AxesLike | None
) -> list[Axes]:
    """``traces`` has those of each variable that is to have a panel."""
    shown = [(name, *part) for name in traces for part in parts_of(sheet.columns[name])]
    shown, palette = shown[:MOST_PANELS], Palette(frame.groups)
    # A factor is presumed from the residuals, which would show a false trend along it.
    task = sheet.fit.task
    has_residuals = bool(task.problem.layout.series) and frame.axis.variable not in task.spec.latent
    height = {1: 3.0, 2: 2.0}.get(len(shown), 1.5)
    axes = panels(ax, [height] * len(shown) + [1.0] * has_residuals)
    for panel, (name, form, take) in zip(axes, shown, strict=False):
        y, lines = take(sheet.columns[name]), [trace.part(take) for trace in traces[name]]
        draw_readings(panel, sheet, frame, name, y, lines)
        for number, trace in enumerate(lines):
            palette.trace(panel, trace, is_second=number > 0)
        if not (y <= 0).any() and spans_decades(y, _DECADES_OF_Y):
            make_logarithmic(panel, "y", y)
        keep_in_view(panel, y)
        label(panel, y=form.format(sheet.title(name)))
    palette.legend(axes[0], axes[1 : len(shown)])
    if len(axes) > len(shown):
        draw_residuals(axes[-1], sheet, frame)
    mark_axis(axes, frame.axis, frame.is_log)
    return axes


def draw_readings(
    axes: Axes, sheet: Sheet, frame: Frame, name: str, y: np.ndarray, lines: Sequence[Trace] = ()
) -> None:
    """Those of one variable, or of one part of it, with their errors if they are few."""
    fit, x = sheet.fit, frame.axis.values
    if not np.isfinite(y).any():
        return
    if len(y) <= _MOST_BARS and fit.task.spec.is_static:
        _draw_errors(axes, sheet, frame.axis, name, y)
    sides = by_source(fit, fit.task.problem.limits).get(name, [np.zeros(len(y))])
    misfits = y
    if frame.axis.variable and lines and len(y) > _MOST_BARS:
        order = np.argsort(lines[0].x)
        misfits = y - np.interp(x, lines[0].x[order], lines[0].y[order])
    Palette(frame.groups).readings(axes, x, y, np.hstack(sides), misfits)


def _draw_errors(axes: Axes, sheet: Sheet, axis: Axis, name: str, y: np.ndarray) -> None:
    """Bars of one sigma, or where the errors are correlated, ellipses of one sigma."""
    fit, x, across = sheet.fit, axis.values, str(axis.variable)
    scale, noise = fit.uncertainty.scale[0], fit.task.problem.noise
    sigmas = by_source(fit, standard_deviations(fit), in_quadrature=True)
    for number, equation in enumerate(fit.task.spec.equations):
        # Sigmas that were given for a formula are those of its output.
        is_given = not isinstance(fit.equation_sigma_stderr.get(number), float)
        is_formula = equation.output and equation.left == equation.output.symbol
        if is_given and is_formula and equation.output and number in sigmas:
            sigmas.setdefault(equation.output.variable, sigmas[number])
    share = scale / len(parts_of(sheet.columns[name]))
    sx, sy = (
        np.sqrt(variance) * sheet.flat(sigmas[n]) if n in sigmas else None
        for n, variance in ((across, scale), (name, share))
    )
    root = fit.truth.inner.linearisation.root.columns_in(noise.blocks)
    cross = root.rows_in([across]) @ root.rows_in([name]).T
    aligned = Stencil([piece._replace(column=piece.row) for piece in cross.pieces], cross.sizes)
    if sx is not None and sy is not None and (covariances := aligned.diagonal_of([across])):
        rho = scale * sheet.flat(by_source(fit, covariances)[across]) / sx / sy
        angle = np.linspace(0, 2 * np.pi, 41)[:, None]
        phase = np.arccos(np.nan_to_num(rho).clip(-1, 1))
        ring = x + sx * np.cos(angle), y + sy * np.cos(angle - phase)
        broken = (np.vstack([side, np.full_like(x, np.nan)]).T.ravel() for side in ring)
        axes.plot(*broken, color=BARS, linewidth=0.8)
    elif sx is not None or sy is not None:
        axes.errorbar(x, y, sy, sx, fmt="none", ecolor=BARS, elinewidth=0.8, zorder=1.5)


def draw_residuals(axes: Axes, sheet: Sheet, frame: Frame) -> None:
    """The innovations, in a colour for each group; or else for each equation, or complex part."""
    fit, palette = sheet.fit, Palette(frame.groups)
    guide_lines(axes)
    found = by_source(fit, innovations_of(fit).at_estimate)
    series = []
    for number in found if sheet.spec.dynamics else sheet.along_rows or sheet.spec.written:
        values = np.hstack(found[number])
        if np.isfinite(values).any():
            at = places_of(sheet, number)
            series += [(number, form, take(values), at) for form, take in parts_of(values)]
    is_keyed = 1 < len(series) <= MOST_PANELS and not palette.is_coloured
    for place, (number, form, values, at) in enumerate(series):
        kept = thinned(values)
        x, z = frame.axis.values[at[kept]], values[kept]
        if is_keyed:
            text = form.format(subject(fit, number))
            dots(axes, x, z, (MEASURED, "C3", "C2", "C4", "C5", "C9")[place], text)
        else:
            palette.dots(axes, x, z, at[kept], "")
    if is_keyed:
        legend(axes, is_small=True)
    label(axes, y="residual / σ")
