"""The trajectories of a fit between its readings, hidden states included, with their bands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.continuous.estimates import ContinuousEstimates
from xlsmodel.continuous.states import along_records
from xlsmodel.results.canvas import BAND_LEVEL
from xlsmodel.results.derived import quantile
from xlsmodel.results.pictures.marks import Trace, at_samples, drawn_among
from xlsmodel.results.pictures.responses import plot_bode_of_system, plot_nyquist_of_system
from xlsmodel.results.pictures.scales import grid, spans_decades
from xlsmodel.results.pictures.series import frame_along, variables_to_show
from xlsmodel.results.pictures.sheet import Sheet
from xlsmodel.results.pictures.stacks import Frame, View, draw_stack
from xlsmodel.symbolic.spec import Slot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The points of all the records together, and the fewest in one of them.
_MOST_POINTS, _FEWEST_POINTS = 1000, 50
# The error of an input's sample ties all the points beside it together, which widens the band.
_PER_NOISY_SAMPLE = 4
# Times that span so many get a logarithmic axis.
_DECADES = 3


def _plot_trajectories(sheet: Sheet, view: View) -> list[Axes]:
    names, frame = variables_to_show(sheet, view), frame_along(sheet, view)
    if view.y is None:  # a column that only gives an initial value has nothing to show
        names = [n for n in names if n in sheet.spec.outputs or _is_read(sheet, n)]
        names = [name for name in names if name != frame.axis.variable] or names
    if view.logx is None and view.x is None:
        frame = frame._replace(is_log=spans_decades(frame.axis.values, _DECADES))
    return draw_stack(sheet, frame, _trajectories(sheet, names, frame), view.ax)


def _is_read(sheet: Sheet, name: str) -> bool:
    return any(e.output and Slot(name) in e.slots for e in sheet.spec.equations)


def _trajectories(sheet: Sheet, names: Sequence[str], frame: Frame) -> dict[str, list[Trace]]:
    """Along the clock, or along a state as in a phase portrait."""
    fit = sheet.fit
    assert isinstance(fit, ContinuousEstimates)
    schedule, mesh = fit.embedding.schedule, fit.embedding.course.mesh
    unknowns, axis, drawn = schedule.system.unknowns, frame.axis, drawn_among(len(mesh.firsts))
    most = max(_MOST_POINTS // len(drawn), _FEWEST_POINTS)
    if not schedule.problem.noise.noisy.isdisjoint(schedule.system.inputs):
        most = min(most, _PER_NOISY_SAMPLE * len(schedule.times) // len(mesh.firsts))
    grids = [_times(mesh.times[mesh.record(k)], most, frame.is_log) for k in drawn]
    records, times = drawn.repeat([*map(len, grids)]), np.concatenate(grids)
    found, firsts = along_records(fit, records, times), np.searchsorted(schedule.records, records)
    if axis.variable in unknowns:
        x, height = found.values[:, unknowns.index(axis.variable)], np.nan
    elif axis.title == sheet.along.title:
        x, height = times - schedule.times[firsts], quantile(fit, BAND_LEVEL)
        x = axis.values[firsts] + (
            (1e6 * x).astype("m8[us]") if axis.values.dtype.kind == "M" else x
        )
    else:
        return {
            name: [at_samples("presumed", axis, sheet.flat(fit.presumed[name]), None, frame.groups)]
            for name in names
        }
    rows = (
        np.searchsorted(schedule.records + 1j * schedule.times, records + 1j * times, "right") - 1
    )
    codes, joins = (
        frame.groups.codes[np.maximum(rows, firsts)],
        np.cumsum([*map(len, grids)])[:-1].tolist(),
    )
    traces: dict[str, list[Trace]] = {name: [] for name in names}
    for name in traces.keys() & {*unknowns}:
        values, variances = (each[:, unknowns.index(name)] for each in found[:2])
        traces[name].append(Trace("fit", x, values, height * np.sqrt(variances), codes, joins))
    return traces


def _times(nodes: np.ndarray, most: int, is_log: bool) -> np.ndarray:
    """Even ones, and more where the mesh has more."""
    if is_log and (nodes > 0).any():
        return grid(nodes[nodes > 0], most // 2)
    places = np.linspace(0, len(nodes) - 1, max(min(4 * len(nodes), 4 * most), most // 2))
    return np.union1d(
        np.linspace(nodes[0], nodes[-1], most // 2), np.interp(places, np.arange(len(nodes)), nodes)
    )


PICTURES = dict.fromkeys(("auto", "curve", "series"), _plot_trajectories) | {
    "bode": plot_bode_of_system,
    "nyquist": plot_nyquist_of_system,
}
