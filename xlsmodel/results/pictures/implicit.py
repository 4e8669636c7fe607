"""The picture of one implicit equation between two variables: the contour on which it holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.errors import ModelError, listed
from xlsmodel.results.canvas import BAND, BAND_LEVEL, label, panels
from xlsmodel.results.derived import quantile
from xlsmodel.results.pictures.arrangement import NO_GROUP, combined, varying
from xlsmodel.results.pictures.marks import MOST_BANDS, Palette, drawn_among
from xlsmodel.results.pictures.scales import make_logarithmic, mark_axis, spans_decades
from xlsmodel.results.pictures.sheet import Sheet
from xlsmodel.results.pictures.stacks import Frame, View, draw_readings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 300
# Two variables whose ranges are within this factor probably share a unit.
_LIKE_RANGES = 5


def is_implicit(sheet: Sheet) -> bool:
    """Whether the model is one static equation, in which two real, measured series vary."""
    task, spec = sheet.fit.task, sheet.spec
    if len(spec.written) > 1 or not spec.is_static or spec.needs_order:
        return False
    if spec.latent - spec.by_label.keys() or task.pairing.parts:
        return False
    moving = varying(sheet.columns).keys()
    is_exact = task.problem.noise.uncertain.isdisjoint(sheet.columns.keys() - moving)
    return len(moving) == 2 and moving <= {*task.problem.layout.series} and is_exact


def plot_implicit(sheet: Sheet, view: View) -> list[Axes]:
    """The curve g = 0, and the band in which zero lies within the interval of g."""
    names = [*varying(sheet.columns)]
    axis = sheet.axis(names[0] if view.x is None else view.x)
    if axis.variable not in names:
        raise ModelError(f"an implicit curve has only {listed(names)} for x.")
    (up,), x = {*names} - {axis.variable}, axis.values
    y, groups = sheet.columns[up], sheet.groups(view.by)
    is_log = spans_decades(x) if view.logx is None else view.logx
    is_log_y = is_log and spans_decades(y) and not (y <= 0).any()
    (axes,) = panels(view.ax, [4.0])
    draw_readings(axes, sheet, Frame(axis, groups), up, y)

    mesh = np.meshgrid(_beyond(x, is_log), _beyond(y, is_log_y))
    palette, points = Palette(groups), {str(axis.variable): mesh[0], up: mesh[1]}
    _, rows = combined([0 * (x + y), *(each.numbers for each in sheet.groupings.values())])
    for row in rows[drawn_among(len(rows))]:
        colour = palette.colour(groups.codes[row] if len(rows) > 1 else NO_GROUP)
        value, reach = _misfit(sheet, points, row)
        axes.contour(*mesh, value, [0.0], colors=colour)
        axes.plot([], [], color=colour, label="fit")
        if (reach > 0).any() and len(rows) <= MOST_BANDS and not sheet.spec.by_label:
            axes.contourf(*mesh, value / reach, [-1, 1], colors=colour, alpha=BAND["alpha"])
            axes.fill([], [], **BAND)
    if is_log_y:
        make_logarithmic(axes, "y", y)
    if not is_log and 1 / _LIKE_RANGES < np.ptp(mesh[0]) / np.ptp(mesh[1]) < _LIKE_RANGES:
        axes.set_aspect("equal", adjustable="box")
    palette.legend(axes)
    label(axes, y=sheet.title(up))
    mark_axis([axes], axis, is_log)
    return [axes]


def _beyond(values: np.ndarray, is_log: bool) -> np.ndarray:
    """A grid that reaches a little past the values."""
    if is_log and not (values <= 0).any():
        return np.exp(_beyond(np.log(values), False))
    low, high = np.nanmin(values), np.nanmax(values)
    return np.linspace(low - (high - low) / 7, high + (high - low) / 7, _GRID)


def _misfit(sheet: Sheet, points: dict[str, np.ndarray], row: int) -> tuple[np.ndarray, np.ndarray]:
    """g at exact points that are otherwise as this sample, and half the 95% interval of g."""
    fit, problem = sheet.fit, sheet.fit.task.problem.original
    binding, root = problem.kernel.bindings[0], fit.uncertainty.root
    theta = problem.parameters(fit.run.phi[:, : len(root)])
    entries = problem.values | {name: fit.truth.values[name] for name in sheet.spec.by_label}
    own = (np.broadcast_to(each, (1, sheet.size))[0, row] for each in problem.slots(0, entries))
    slots = zip(sheet.spec.equations[0].slots, own, strict=True)
    data = np.broadcast_arrays(*(points.get(slot.variable, value) for slot, value in slots))
    effects = np.zeros((*data[0].shape, root.shape[1]))
    for column, derivative in binding.in_parameters(data, theta, None).jacobian.items():
        effects += np.multiply.outer(derivative, root[column])
    value = np.broadcast_to(binding.in_data(data, theta, None).value, data[0].shape)
    return value, quantile(fit, BAND_LEVEL) * np.linalg.norm(effects, axis=-1)
