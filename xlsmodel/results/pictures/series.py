"""Pictures along the samples: of a lagged model, of residuals, and of single values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.problem.samples import require_names
from xlsmodel.results.canvas import (
    BAND,
    BAND_LEVEL,
    FITTED,
    MEASURED,
    MOST_LABELS,
    dots,
    guide_lines,
    label,
    legend,
    name_ticks,
    panels,
)
from xlsmodel.results.derived import quantile
from xlsmodel.results.pictures.arrangement import numbered, varying
from xlsmodel.results.pictures.marks import BARS, MOST_PANELS, Palette, parts_of
from xlsmodel.results.pictures.scales import is_logarithmic, mark_axis
from xlsmodel.results.pictures.sheet import Sheet
from xlsmodel.results.pictures.stacks import Frame, View, draw_residuals, draw_stack
from xlsmodel.results.pictures.traces import along_samples
from xlsmodel.results.samples import as_records, by_source, standard_deviations

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Exact inputs are only context, and take no panel beyond this one.
_LAST_INPUT = 4


def frame_along(sheet: Sheet, view: View) -> Frame:
    """Records that share an axis are groups, unless one follows another."""
    axis = sheet.along if view.x is None else sheet.axis(view.x)
    groups = sheet.as_one if view.by is None else sheet.groups(view.by)
    joins = sheet.lengths.cumsum()[:-1]
    if view.by is None and (axis.values[joins] <= axis.values[joins - 1]).any():
        groups = sheet.by_record
    is_log = is_logarithmic(sheet.spec, axis, view.logx)
    return Frame(axis._replace(joins=joins.tolist()), groups, is_log)


def plot_series(sheet: Sheet, view: View) -> list[Axes]:
    names, frame = variables_to_show(sheet, view), frame_along(sheet, view)
    if any(len(sheet.columns[name]) != sheet.size for name in names):
        return _plot_apart(sheet, view, names)
    axes = draw_stack(sheet, frame, along_samples(sheet, names, frame.axis, frame.groups), view.ax)
    if frame.axis.title == numbered([1, 1]).title and len(frame.axis.joins) < MOST_LABELS:
        for panel in axes[: len(names)]:
            for join in frame.axis.joins:
                panel.axvline(join - 0.5, color=BARS, linewidth=0.8, linestyle=":")
    return axes


def variables_to_show(sheet: Sheet, view: View) -> Sequence[str]:
    """Outputs, then latent variables, which keep up to half the panels, and then inputs."""
    spec = sheet.spec
    if view.y is not None:
        return require_names(view.y, [*sheet.records], "y", "variable")[:MOST_PANELS]
    names = [name for name, records in sheet.records.items() if np.size(records[0]) > 1]
    names = names or [*sheet.records]
    latent = [name for name in names if name in spec.latent]
    outputs = [name for name in names if name in spec.sensors]
    shown = outputs[: MOST_PANELS - min(len(latent), MOST_PANELS // 2)] + latent
    rest = {name: sheet.columns[name] for name in names if name in spec.inputs}
    clock = sheet.variable(sheet.along.title) if sheet.clocks else None
    others = sorted(varying(rest).keys() - {clock}, key=lambda name: (name in spec.known, name))
    return (shown + others[: max(_LAST_INPUT - len(shown), 0)])[:MOST_PANELS] or names[:1]


def _plot_apart(sheet: Sheet, view: View, names: Sequence[str]) -> list[Axes]:
    """Variables of different lengths, each along its own entries."""
    fit = sheet.fit
    shown = [(n, *part) for n in names for part in parts_of(sheet.columns[n])][:MOST_PANELS]
    axes = panels(view.ax, [2.0] * len(shown))
    for panel, (name, form, take) in zip(axes, shown, strict=False):
        found = (sheet.records[name], fit.presumed[name], fit.presumed_stderr[name])
        data, line, errors = (np.hstack(as_records(each)) for each in found)
        x, y = np.arange(len(data)), take(line)
        reach = quantile(fit, BAND_LEVEL) * errors / np.sqrt(len(parts_of(data)))
        dots(panel, x, take(data), label="measured")
        panel.plot(x, y, color=FITTED, linewidth=1.2, label="presumed")
        panel.fill_between(x, y - reach, y + reach, **BAND)
        label(panel, y=form.format(sheet.title(name)))
    legend(axes[0])
    axes[-1].set_xlabel("entry")
    axes[-1].locator_params(axis="x", integer=True)
    return axes


def plot_residuals(sheet: Sheet, view: View) -> list[Axes]:
    axes, frame = panels(view.ax, [2.0]), frame_along(sheet, view)
    draw_residuals(axes[0], sheet, frame)
    if (palette := Palette(frame.groups)).is_coloured:
        palette.legend(axes[0])
    mark_axis(axes, frame.axis, frame.is_log)
    return axes


def plot_values(sheet: Sheet, view: View) -> list[Axes]:
    """Single values side by side, as measured and as reconciled, and how far each one moved."""
    fit, given = sheet.fit, sheet.records
    sigmas = by_source(fit, standard_deviations(fit), in_quadrature=True)
    scale, names, rows = np.sqrt(fit.uncertainty.scale[0]), [], []
    for name in given if view.y is None else require_names(view.y, [*given], "y", "variable"):
        for form, take in (parts := parts_of(given[name][0])):
            names.append(form.format(sheet.title(name)))
            sizes = np.hstack([scale * sigmas.get(name, [0.0])[0], fit.presumed_stderr[name]])
            values = take(np.hstack([given[name][0], fit.presumed[name]]))
            rows.append([*values, *sizes / np.sqrt(len(parts))])
    data, presumed, sigma, error = np.transpose(rows)
    axes, at = panels(view.ax, [3.0, 1.0]), np.arange(len(names))
    axes[0].errorbar(at - 0.1, data, sigma, fmt="o", color=MEASURED, markersize=4, label="measured")
    axes[0].errorbar(
        at + 0.1, presumed, error, fmt="s", color=FITTED, markersize=4, label="presumed"
    )
    legend(axes[0])
    label(axes[0], y="value ± σ")
    if len(axes) > 1:
        guide_lines(axes[1])
        dots(axes[1], at, np.where(sigma > 0, (presumed - data) / sigma, np.nan))
        label(axes[1], y="adjustment / σ")
    if len(names) <= MOST_LABELS:
        name_ticks(axes[-1], at, names)
    return axes
