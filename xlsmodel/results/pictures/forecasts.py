"""Pictures of predictions: against the new data's input or time, or after the fitted record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.problem.input.grids import find_grid, following
from xlsmodel.results.canvas import BAND, dots, handed_back, label, panels, thinned
from xlsmodel.results.derived import quantile
from xlsmodel.results.new_data.backdrop import Backdrop, Future
from xlsmodel.results.pictures.arrangement import Axis, Groups, axis_of, combined, varying, widest
from xlsmodel.results.pictures.marks import BARS, MOST_PANELS, Palette, Trace, at_samples, parts_of
from xlsmodel.results.pictures.scales import is_logarithmic, mark_axis
from xlsmodel.results.pictures.sheet import Sheet
from xlsmodel.results.samples import as_records

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from xlsmodel.arguments import AxesLike

# Fewer predictions than these are no curve, and a line between them would not be the model's.
_FEWEST_POINTS = 10
# A forecast shows so many times its own length of the past, and at least so many samples.
_HISTORY, _LEAST_HISTORY = 5, 100


class _Scene(NamedTuple):
    """Where predictions go, the order to join them in if they form lines, and what was read."""

    axis: Axis
    groups: Groups
    order: np.ndarray | None
    readings: dict[str, tuple[np.ndarray, np.ndarray]]
    label: str = "predicted"


def plot_predictions(
    backdrop: Backdrop | None,
    names: Sequence[str],
    ax: AxesLike | None,
    x: object,
    by: object,
    logx: bool | None,
    level: float,
) -> Any:
    """See ``Prediction.plot``."""
    if backdrop is None:
        raise ModelError("a pickle leaves the data of a prediction behind. Plot it before that.")
    fit, setting = backdrop.fit, backdrop.setting
    own, height = Sheet.of(fit), quantile(fit, level)
    found = {n: [np.hstack(as_records(each)) for each in backdrop.found[n]] for n in names}
    size = len(found[names[0]][0])
    if isinstance(setting, Future):
        if x is not None or by is not None:
            raise ModelError("a forecast is one record along its time, and takes neither x nor by.")
        scene = _after(own, setting, names, size)
    else:
        scene = _among(Sheet(fit, *setting), own, names, size, x, by)
    names = sorted(names, key=fit.task.spec.latent.__contains__)
    shown = [(name, *part) for name in names for part in parts_of(found[name][0])][:MOST_PANELS]
    axes = panels(ax, [3.0 if len(shown) == 1 else 1.7] * len(shown))
    palette = Palette(scene.groups, has_dots=bool(scene.readings) or scene.order is None)
    for panel, (name, form, take) in zip(axes, shown, strict=False):
        if name in scene.readings:
            places, values = scene.readings[name]
            at = thinned(take(values))
            if isinstance(setting, Future):
                panel.plot(places[at], take(values)[at], color=BARS, linewidth=0.8)
            if places is scene.axis.values:
                palette.dots(panel, places[at], take(values)[at], at, "measured")
            elif name in fit.task.spec.measured:
                dots(panel, places[at], take(values)[at], label="measured")
        value, true, read = map(take, found[name])
        _draw(panel, palette, scene, value, (height * true, height * read), f"{100 * level:.10g}%")
        label(panel, y=form.format(own.title(name)))
    palette.legend(axes[0])
    mark_axis(axes, scene.axis, is_logarithmic(fit.task.spec, scene.axis, logx))
    return handed_back(axes)


def _draw(
    axes: Axes,
    palette: Palette,
    scene: _Scene,
    value: np.ndarray,
    reaches: tuple[np.ndarray, np.ndarray],
    level: str,
) -> None:
    """The band of a new reading lies about that of the true value, if it is any wider."""
    (true, read), x, at = reaches, scene.axis.values, scene.order
    has_two = bool((read > 1.001 * true).any())
    ends = ["for the true value", "for a reading"] if has_two else ["interval"]
    texts = [f"{level} {end}" for end in ends]
    if at is None:
        bars = dict(zip(texts, reaches, strict=False))
        return palette.intervals(axes, Trace(scene.label, x, value), bars)
    line = Trace(scene.label, x[at], value[at], true[at], scene.groups.codes[at], scene.axis.joins)
    palette.trace(axes, line, band={"label": texts[0]})
    if has_two and not palette.is_coloured:
        outer = {"label": texts[1], "alpha": BAND["alpha"] / 2}
        palette.trace(axes, line._replace(label="", reach=read[at]), band=outer)


def _after(own: Sheet, future: Future, names: Sequence[str], steps: int) -> _Scene:
    length, times = own.lengths[future.record], future.times
    title, places = "sample", np.arange(length + steps)
    if own.clocks:
        clock = own.clocks[future.record]
        times = following(find_grid([clock]), clock, steps) if times is None else times
        shift = 0 if clock.offsets is None else clock.offsets[-1]
        places, title, *_ = axis_of(clock, np.r_[clock.wall, times + shift])
    past = slice(max(length - max(_HISTORY * steps, _LEAST_HISTORY), 0), length)
    hidden = own.spec.latent.intersection(names)
    records = own.records | {name: as_records(own.fit.presumed[name]) for name in hidden}
    readings = {name: (places[past], records[name][future.record][past]) for name in names}
    order = np.arange(steps) if steps > 1 else None
    one = Groups(np.zeros(steps, int))
    return _Scene(Axis(places[length:], title), one, order, readings, "forecast")


def _among(
    new: Sheet, own: Sheet, names: Sequence[str], size: int, x: object, by: object
) -> _Scene:
    spec = new.spec
    if size != new.size:  # such as one x for many readings
        return _Scene(Axis(np.arange(size), "entry"), Groups(np.zeros(size, int)), None, {})
    given = {n: c for n, c in new.columns.items() if n not in names and len(c) == size}
    given = {n: c for n, c in given.items() if n not in spec.outputs or spec.inputs & {*names}}
    moving = {} if spec.runs_in_time else varying(given) or given
    groups = new.groups(by)
    if x is None and (name := widest(moving, groups)):
        x = name
    axis = new.along if x is None else new.axis(x)
    if x is None and new.groupings and not spec.runs_in_time:
        axis = new.natural.side_by_side()
    readings = {n: (axis.values, new.columns[n]) for n in names if n in new.columns}
    readings = {n: pair for n, pair in readings.items() if not np.isnan(pair[1]).all()}
    if spec.runs_in_time:
        groups = groups if by is not None else new.by_record if new.clocks else new.as_one
        is_joined = at_samples("", axis, np.zeros(size), None, groups).is_joined
        return _Scene(axis, groups, np.arange(size) if is_joined else None, readings)
    others = {new.title(n): c for n, c in varying(given).items() if n != axis.variable}
    groups, settings = new.settings(groups, others, by is None)
    if axis.variable and not (others or new.groupings):
        fitted = (n for n in names if n not in readings and len(own.columns[n]) == own.size)
        if not varying({n: own.columns[n] for n in given if n != axis.variable}):
            readings |= {n: (own.columns[axis.variable], own.columns[n]) for n in fitted}
    if settings is None or not axis.variable:
        return _Scene(axis, groups, None, readings)
    order = np.lexsort((axis.values, settings))
    joins = np.flatnonzero(np.diff(settings[order])) + 1
    is_dense = len(combined([settings, axis.values])[1]) >= _FEWEST_POINTS * (len(joins) + 1)
    return _Scene(
        axis._replace(joins=joins.tolist()), groups, order if is_dense else None, readings
    )
