"""The picture of a model with no lags: its outputs against an input, and their curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.problem.samples import require_names
from xlsmodel.results.canvas import FITTED, label, panels
from xlsmodel.results.pictures.arrangement import Axis, Groups, varying, widest
from xlsmodel.results.pictures.marks import MOST_PANELS, Palette, Trace, at_samples, parts_of
from xlsmodel.results.pictures.scales import (
    is_logarithmic,
    make_logarithmic,
    mark_axis,
    spans_decades,
)
from xlsmodel.results.pictures.sheet import Sheet, factors
from xlsmodel.results.pictures.stacks import Frame, View, draw_readings, draw_residuals, draw_stack
from xlsmodel.results.pictures.traces import at_rows, curves, inputs, populations
from xlsmodel.symbolic.outputs import is_monotone
from xlsmodel.symbolic.spec import Equation

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def has_formulas(sheet: Sheet) -> bool:
    """Whether each row gives one value of each output, from that row alone."""
    spec = sheet.spec

    def is_formula(equation: Equation) -> bool:
        if not (output := equation.output) or not np.ndim(sheet.records[output.variable][0]):
            return False
        return equation.left == output.symbol if spec.doubt else is_monotone(equation, output)

    equations = [each for number, each in sheet.along_rows.items() if number in spec.written]
    return (
        spec.is_static and all(map(is_formula, equations)) and bool(outputs_to_show(sheet, View()))
    )


def outputs_to_show(sheet: Sheet, view: View) -> Sequence[str]:
    spec = sheet.spec
    names = [
        e.output.variable for n, e in sheet.along_rows.items() if e.output and n in spec.written
    ]
    if view.y is not None:
        return require_names(view.y, names, "y", "output")[:MOST_PANELS]
    return [name for name in names if name in spec.sensors][:MOST_PANELS]


def arranged(sheet: Sheet, view: View) -> tuple[Frame, np.ndarray | None] | None:
    """The frame, and if curves can be drawn, the number of each sample's curve.

    None if several inputs vary freely, and the user has chosen none of them.
    """
    spec, moving = sheet.spec, varying(inputs(sheet))
    groups = sheet.groups(view.by)
    axis = _default_axis(sheet, moving, groups) if view.x is None else sheet.axis(view.x)
    others = {sheet.title(n): column for n, column in moving.items() if n != axis.variable}
    settings = None
    if axis.variable in moving and not (spec.needs_order or factors(spec)):
        groups, settings = sheet.settings(groups, others, view.by is None)
    if settings is None and moving and view.x is None and not spec.needs_order:
        return None
    are_apart = axis.title == groups.title or (axis is sheet.along and not sheet.clocks)
    groups = sheet.as_one if are_apart and view.by is None else groups
    return Frame(axis, groups, is_logarithmic(spec, axis, view.logx)), settings


def _default_axis(sheet: Sheet, moving: dict[str, np.ndarray], groups: Groups) -> Axis:
    spec = sheet.spec
    if spec.needs_order:
        return sheet.along
    if not moving and sheet.groupings:
        return sheet.natural.side_by_side()
    if not moving:
        is_lone = len(factors(spec)) == 1 and not sheet.clocks
        is_lone = is_lone and not np.iscomplexobj(sheet.columns[factors(spec)[0]])
        return sheet.axis(factors(spec)[0]) if is_lone else sheet.along
    clock = isinstance(sheet.reading.time, str) and sheet.variable(sheet.reading.time)
    name = clock if clock in moving else widest(moving, groups)
    if name is None:
        return sheet.along
    return Axis(moving[str(name)], sheet.title(str(name)), str(name))


def plot_outputs(sheet: Sheet, view: View) -> list[Axes]:
    names, found = outputs_to_show(sheet, view), arranged(sheet, view)
    if found is None:
        return _plot_parity(sheet, view, names)
    frame, settings = found
    traces = {name: [trace] for name, trace in model_traces(sheet, names, *found).items()}
    if settings is not None:
        for name, trace in populations(sheet, names, frame.axis, frame.groups).items():
            traces[name].append(trace)
    return draw_stack(sheet, frame, traces, view.ax)


def model_traces(
    sheet: Sheet, names: Sequence[str], frame: Frame, settings: np.ndarray | None
) -> dict[str, Trace]:
    """Curves where they can be drawn, and otherwise the model's value for each sample."""
    axis, groups, _ = frame
    if settings is not None:
        return curves(sheet, names, axis, settings, groups)
    spec, traces = sheet.spec, {}
    is_function = not (varying(inputs(sheet)) or sheet.groupings or spec.needs_order)
    is_function &= factors(spec) in ([], [axis.variable])
    for name, (values, reach) in at_rows(sheet, names).items():
        traces[name] = at_samples("fit", axis, values, reach, groups)
        if is_function:
            at = np.argsort(axis.values)
            at = at[np.isfinite(axis.values[at]) & np.isfinite(values[at])]
            half = None if reach is None else reach[at]
            traces[name] = Trace("fit", axis.values[at], values[at], half)
    return traces


def _plot_parity(sheet: Sheet, view: View, names: Sequence[str]) -> list[Axes]:
    """Each output against what the model makes of its many inputs."""
    groups = sheet.groups(view.by)
    said = at_rows(sheet, names)
    shown = [(name, *part) for name in names for part in parts_of(said[name][0])][:MOST_PANELS]
    is_lone = len(shown) == 1
    heights = [3.0, 1.0] if is_lone else [1.0] * (len(shown) + 1)
    axes = panels(view.ax, heights, stacked=is_lone)
    for panel, (name, form, take) in zip(axes, shown, strict=False):
        title, model = form.format(sheet.title(name)), take(said[name][0])
        data = take(sheet.columns[name])
        is_log = spans_decades(model) and not (data <= 0).any() if view.logx is None else view.logx
        frame = Frame(Axis(model, f"{title} by the model"), groups, is_log)
        ends = np.unique(model[np.isfinite(model)])[[0, -1]]
        draw_readings(panel, sheet, frame, name, data)
        panel.plot(ends, ends, color=FITTED, label="fit")
        label(panel, y=f"measured {title}")
        if is_log:
            make_logarithmic(panel, "y", data)
        if is_lone and len(axes) > 1:
            draw_residuals(axes[1], sheet, frame)
        mark_axis(axes if is_lone else [panel], frame.axis, is_log)
    if not is_lone and len(axes) > len(shown):
        draw_residuals(axes[-1], sheet, Frame(sheet.along, groups))
        mark_axis(axes[-1:], sheet.along)
    Palette(groups).legend(axes[0])
    return axes
