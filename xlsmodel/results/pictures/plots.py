"""Which picture suits a fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from xlsmodel.errors import ModelError, suggestion
from xlsmodel.results.canvas import handed_back
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.pictures.checkups import plot_convergence, plot_profiles
from xlsmodel.results.pictures.contours import plot_contours
from xlsmodel.results.pictures.curves import has_formulas, plot_outputs
from xlsmodel.results.pictures.implicit import is_implicit, plot_implicit
from xlsmodel.results.pictures.responses import plot_bode_of_system, plot_nyquist_of_system
from xlsmodel.results.pictures.series import plot_residuals, plot_series, plot_values
from xlsmodel.results.pictures.sheet import Sheet
from xlsmodel.results.pictures.spectra import is_spectrum, plot_bode, plot_nyquist
from xlsmodel.results.pictures.stacks import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Picture: TypeAlias = "Callable[[Sheet, View], list[Axes]]"


def plot(fit: Estimates, kind: str, view: View, own: Mapping[str, Picture]) -> Any:
    """Draw one kind of picture on the given axes, or on a new figure, and return the axes.

    The fit's ``own`` pictures come before the usual ones.
    """
    if not isinstance(kind, str) or kind not in _KINDS:
        is_variable = isinstance(kind, str) and kind in fit.task.spec.variable_set
        advice = f"To draw against it, give x={kind!r}." if is_variable else ""
        raise ModelError(f"there is no plot {kind!r}. {advice or suggestion(kind, _KINDS)}")
    if not isinstance(view.logx, bool | np.bool_ | None):
        raise ModelError(f"logx is True, False or None, not {view.logx!r}.")
    for option in _UNUSED.get(kind, ()):
        if getattr(view, option) is not None:
            raise ModelError(f"the plot {kind!r} has no use for {option}=.")
    return handed_back(own.get(kind, _KINDS[kind])(Sheet.of(fit), view))


def _plot_suited(sheet: Sheet, view: View) -> list[Axes]:
    if all(np.size(each[0]) == 1 for each in sheet.records.values()) and not sheet.fit.listed:
        return plot_values(sheet, view)
    if view.x is None and is_spectrum(sheet, view):
        return plot_nyquist(sheet, view)
    return (_curve_for(sheet) or plot_series)(sheet, view)


def _curve_for(sheet: Sheet) -> Picture | None:
    return plot_outputs if has_formulas(sheet) else plot_implicit if is_implicit(sheet) else None


def _plot_curve(sheet: Sheet, view: View) -> list[Axes]:
    if not (picture := _curve_for(sheet)):
        raise ModelError(
            "a curve needs equations with no lags that give their outputs, or one equation "
            'between two real variables. Use kind="auto".'
        )
    return picture(sheet, view)


def _by_lags(lagged: Picture, static: Picture) -> Picture:
    return lambda sheet, view: (lagged if sheet.spec.is_lagged else static)(sheet, view)


_UNUSED = {
    "residuals": ("y",),
    "profile": ("y", "by", "logx"),
    "contour": ("y", "by", "logx"),
    "convergence": ("x", "y", "by", "logx"),
}
_KINDS: dict[str, Picture] = {
    "auto": _plot_suited,
    "curve": _plot_curve,
    "series": plot_series,
    "residuals": plot_residuals,
    "bode": _by_lags(plot_bode_of_system, plot_bode),
    "nyquist": _by_lags(plot_nyquist_of_system, plot_nyquist),
    "convergence": lambda sheet, view: plot_convergence(sheet.fit, view.ax),
    "profile": lambda sheet, view: plot_profiles(sheet.fit, view.x, view.ax),
    "contour": lambda sheet, view: plot_contours(sheet.fit, view.x, view.ax),
}
