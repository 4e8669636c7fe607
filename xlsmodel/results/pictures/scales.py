"""When an axis is logarithmic, how it is marked, and a grid that serves it either way."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import sympy

from xlsmodel.errors import ModelError
from xlsmodel.results.canvas import MOST_LABELS, name_ticks
from xlsmodel.results.pictures.arrangement import Axis
from xlsmodel.symbolic.spec import Spec

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Within these bounds a decade is written out, as 0.01 or 1000.
_PLAIN = (1e-4, 1e5)
_FEWEST_STEPS, _STEPS_A_READING = 200, 4


def spans_decades(values: np.ndarray, decades: float = 2.0) -> bool:
    """Whether they do, and their logarithms are spread the more evenly. Zeros are let pass."""
    if values.dtype.kind not in "iuf" or (values < 0).any():
        return False
    positive = np.unique(values[values > 0])
    if len(positive) < 3 or positive[-1] < 10**decades * positive[0]:
        return False
    even = np.linspace(0, 1, len(positive))
    on_log, on_line = (
        np.abs((each - each[0]) / np.ptp(each) - even).mean()
        for each in (np.log(positive), positive)
    )
    return bool(on_log < on_line)


def is_logarithmic(spec: Spec, axis: Axis, asked: bool | None) -> bool:
    """One decade is enough where the model takes the logarithm of x, or fits a power of it."""
    if asked is not None or axis.variable is None:
        return bool(asked)
    reads = [s.symbol for e in spec.equations for s in e.slots if s.variable == axis.variable]
    terms = (term for e in spec.equations for term in e.residual.atoms(sympy.log, sympy.Pow))
    bases = (term.args[0] for term in terms if not (term.is_Pow and term.exp.is_number))
    is_natural = any(b.has(*reads) and not b.has(sympy.Add) for b in bases)
    return spans_decades(axis.values, 1 if is_natural else 2)


def grid(values: np.ndarray, most: int) -> np.ndarray:
    """Points between the extremes that are close on a linear axis, and on a logarithmic one too."""
    distinct = np.unique(values[np.isfinite(values)])
    steps = min(max(_STEPS_A_READING * len(distinct), _FEWEST_STEPS), most)
    places = np.linspace(0, len(distinct) - 1, steps)
    points = [np.linspace(distinct[0], distinct[-1], steps), distinct[places.round().astype(int)]]
    if len(positive := distinct[distinct > 0]):
        least = positive[0] / (1 if distinct[0] > 0 else 100)
        points.append(np.geomspace(least, positive[-1], steps))
    return np.unique(np.hstack(points))


def make_logarithmic(axes: Axes, side: Literal["x", "y"], values: np.ndarray) -> None:
    """Zero, as of a control dose, gets a short linear stretch before the least reading."""
    if values.dtype.kind not in "iuf" or not (values > 0).any():
        raise ModelError("a logarithmic axis needs positive numbers, but this one has none.")
    sizes = np.abs(values[np.abs(values) > 0])
    axis, least, most = axes.xaxis if side == "x" else axes.yaxis, sizes.min(), sizes.max()
    set_scale = axes.set_xscale if side == "x" else axes.set_yscale
    if (values <= 0).any():
        set_scale("symlog", linthresh=least / 2, linscale=0.2 + np.log10(most / least) / 20)
        powers = np.arange(np.floor(np.log10(least / 2)), np.log10(most) + 1)
        for is_minor, steps in ((False, [1]), (True, range(2, 10))):
            ticks = np.outer(10**powers, steps).ravel()
            ticks = ticks[(least / 2 <= ticks) & (ticks <= 1.2 * most)]
            below = -ticks[ticks <= -np.nanmin(values)]
            axis.set_ticks(np.r_[below, [0.0] * (not is_minor), ticks], minor=is_minor)
    else:
        set_scale("log")
    if _PLAIN[0] < least and most < _PLAIN[1]:
        named = "123456789" if most < 4 * least else "25" if most < 100 * least else ""
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(lambda value, _: f"{value:g}" * (f"{abs(value):e}"[0] in named))


def mark_axis(stack: list[Axes], axis: Axis, is_log: bool = False) -> None:
    """Give panels their common x axis. The last shows its title, and its dates or names."""
    last = stack[-1]
    for axes in stack if is_log else ():
        make_logarithmic(axes, "x", axis.values)
    last.set_xlabel(axis.title, parse_math=False)
    if axis.values.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        last.xaxis.set_major_formatter(ConciseDateFormatter(last.xaxis.get_major_locator()))
    elif 0 < len(axis.ticks) <= MOST_LABELS:
        name_ticks(last, np.array([*axis.ticks]), [*axis.ticks.values()])
        if not axis.joins:
            last.set_xlim(-0.5, len(axis.ticks) - 0.5)
    elif last.get_xscale() == "linear" and (axis.values % 1 == 0).all():
        last.locator_params(axis="x", integer=True)


def keep_in_view(axes: Axes, values: np.ndarray) -> None:
    """Do not let a curve that runs off to a pole squeeze the readings into a line."""
    transform = axes.yaxis.get_transform()
    if len(known := values[np.isfinite(values)]) and np.ptp(known) > 0:
        low, high = transform.transform(np.array([known.min(), known.max()]))
        widest = transform.inverted().transform(np.array([2 * low - high, 2 * high - low]))
        if (axes.dataLim.intervaly != axes.dataLim.intervaly.clip(*widest)).any():
            axes.set_ylim(*np.clip(axes.get_ylim(), *widest))
