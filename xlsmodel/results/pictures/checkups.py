"""Pictures that check a fit: its diagnosis, its convergence and its profiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from xlsmodel.errors import ModelError
from xlsmodel.problem.build import parameter_names
from xlsmodel.results.canvas import (
    BAND_LEVEL,
    FITTED,
    FLAGGED,
    MEASURED,
    dots,
    guide_lines,
    handed_back,
    label,
    legend,
    panels,
    thinned,
)
from xlsmodel.results.confidence.intervals import profile
from xlsmodel.results.derived import quantile
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.named import Named
from xlsmodel.results.samples import (
    as_records,
    pooled,
    source_name,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from xlsmodel.arguments import AxesLike

# Beyond these, a figure's panels, legend or labels would be too crowded to read.
_MOST_PROFILES = 12
_MOST_SOURCES = 6
_MOST_SINGLE_VALUES = 30


def plot_convergence(fit: Estimates, ax: AxesLike | None) -> list[Axes]:
    """How far the objective is from its last value, on a logarithmic scale."""
    axes, history = panels(ax, [2.5]), fit.history
    distance = np.abs(history - history[-1])
    if (distance > 0).any():
        axes[0].semilogy(
            np.where(distance > 0, distance, np.nan), ".-", label=f"{fit.criterion} by {fit.solver}"
        )
        axes[0].legend(frameon=False)
        label(axes[0], "iteration", "distance from the last objective")
    else:
        axes[0].plot(history, "o")
        label(axes[0], "iteration", "objective")
    axes[0].locator_params(axis="x", integer=True, min_n_ticks=1)
    return axes


def chosen_parameters(fit: Estimates, given: object) -> list[str]:
    """The free parameters, or those that ``x=`` names. A complex one is its two parts."""
    task, free = fit.task, fit.task.objective.problem.kernel.free
    if given is None:
        return [*free]
    names = (
        part for name in parameter_names(task.spec, given, "x") for part in task.pairing.of(name)
    )
    return [name for name in names if name in free]


def plot_profiles(fit: Estimates, given: object, ax: AxesLike | None) -> list[Axes]:
    """Each parameter's profile, beside the parabola that its standard error implies."""
    free = fit.task.objective.problem.kernel.free
    names = chosen_parameters(fit, given)[:_MOST_PROFILES]
    if not names:
        raise ModelError("there is no free parameter to profile.")
    count = len(names) if ax is None else np.array(ax, object).size
    profiles = [profile(fit, name) for name in names[:count]]
    axes = panels(ax, [1.0] * len(names), stacked=False)
    for panel, name, (values, rise) in zip(axes, names, profiles, strict=False):
        fine, k = np.linspace(values[0], values[-1], 100), free.index(name)
        parabola = ((fine - fit.run.phi[0, k]) / fit.uncertainty.errors[0, k]) ** 2
        panel.plot(values, rise, ".-", color=FITTED, label="profile")
        panel.plot(fine, parabola, "--", color="0.5", linewidth=1, label="std. error", scaley=False)
        panel.axhline(quantile(fit, BAND_LEVEL) ** 2, color=FLAGGED, linewidth=0.8, label="95%")
        panel.locator_params(axis="x", nbins=4)
        label(panel, name, "rise in χ²")
    axes[0].legend(loc="upper center", frameon=False)
    return axes


def plot_diagnosis(
    z: Named[np.ndarray], white: Named[np.ndarray], correlations: np.ndarray, ax: AxesLike | None
) -> Any:
    """z; then, if there are residuals, their correlations and quantiles."""
    values = np.sort(pooled(white))
    axes = panels(ax, [1.0] * (3 if correlations.size else 1), stacked=False)
    _draw_tests(axes[0], z)
    if len(axes) > 1:
        guide_lines(axes[1])
        for row in correlations:
            lags = np.arange(1, len(row) + 1)
            axes[1].vlines(lags, 0, row, color=MEASURED, linewidth=0.8)
            dots(axes[1], lags, row)
        axes[1].locator_params(axis="x", integer=True)
        label(axes[1], "lag", "autocorrelation / σ")
    if len(axes) > 2:
        at = thinned(values)
        dots(axes[2], ndtri((at + 0.5) / len(values)), values[at])
        axes[2].axline((0, 0), slope=1, color=FITTED, linewidth=1)
        label(axes[2], "normal quantile", "residual / σ")
    return handed_back(axes)


def _draw_tests(axes: Axes, z: Named[np.ndarray]) -> None:
    guide_lines(axes)
    sources = {s: as_records(tests) for s, tests in z.items()}
    are_single = all(sum(map(np.size, tests)) == 1 for tests in sources.values())
    if are_single:
        sources = {"": [np.hstack([tests[0] for tests in sources.values()])]}
    for number, (source, records) in enumerate(sources.items()):
        values = np.hstack(records)
        if np.iscomplexobj(values):
            values = np.where(abs(values.real) > abs(values.imag), values.real, values.imag)
        at = thinned(values)
        dots(axes, at, values[at], color=f"C{number}", label=source_name(source, z.aliases))
    if are_single and len(z) <= _MOST_SINGLE_VALUES:
        names = [source_name(source, z.aliases) for source in z]
        axes.set_xticks(range(len(names)), names, parse_math=False, rotation=90)
    elif 1 < len(sources) <= _MOST_SOURCES:
        legend(axes)
    label(axes, "" if are_single else "entry", "z")
