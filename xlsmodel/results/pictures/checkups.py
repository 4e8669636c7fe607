"""Pictures that check a fit: its residuals, its diagnosis, its convergence and its profiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from xlsmodel.errors import ModelError
from xlsmodel.results.canvas import (
    BAND_LEVEL,
    FITTED,
    FLAGGED,
    MEASURED,
    MOST_LABELS,
    dots,
    guide_lines,
    handed_back,
    label,
    legend,
    name_ticks,
    panels,
    thinned,
)
from xlsmodel.results.checks.innovations import Innovations
from xlsmodel.results.confidence.intervals import profile
from xlsmodel.results.derived import quantile
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.named import Named
from xlsmodel.results.samples import (
    BySource,
    as_records,
    by_source,
    measured,
    pooled,
    rows_of,
    source_name,
    time_axis,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from xlsmodel.arguments import AxesLike

# Beyond these, a figure's panels, legend or labels would be too crowded to read.
_MOST_PROFILES = 12
_MOST_SOURCES = 6
_MOST_SINGLE_VALUES = 30


def residuals(fit: Estimates) -> BySource:
    """equation → its innovations in each record."""
    return by_source(fit, Innovations(fit).at_estimate)


def draw_residuals(axes: Axes, fit: Estimates, x: np.ndarray | None = None) -> None:
    """The innovations of every equation, against ``x`` or else the time or the sample."""
    guide_lines(axes)
    lengths = np.max(
        [[np.size(record) for record in series] for series in measured(fit).values()], 0
    )
    found, (times, _) = residuals(fit), time_axis(fit)
    for number, records in found.items():
        values = np.hstack(records)
        starts = np.cumsum(lengths) - lengths
        places = np.hstack([*map(np.add, rows_of(fit, number), starts)]) if x is None else x
        if x is None and times is not None:
            places = times[places]
        colour = MEASURED if len(found) == 1 else f"C{number}"
        for take in (np.real, np.imag)[: 1 + np.iscomplexobj(values)]:
            at = thinned(take(values))
            across = take(places) if np.iscomplexobj(places) else places
            dots(axes, across[at], take(values)[at], color=colour)
    label(axes, y="residual / σ")


def plot_residuals(fit: Estimates, ax: AxesLike | None) -> list[Axes]:
    axes = panels(ax, [2.0])
    draw_residuals(axes[0], fit)
    label_samples(axes[0], fit)
    return axes


def label_samples(axes: Axes, fit: Estimates) -> None:
    """Name the axis along the samples, and mark it with their dates or their records' labels."""
    (times, name), labels = time_axis(fit), fit.reading.labels
    axes.set_xlabel(name, parse_math=False)
    if times is not None and times.dtype.kind == "M":
        from matplotlib.dates import ConciseDateFormatter

        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    elif labels and 1 < len(labels) <= MOST_LABELS:
        lengths = np.array(fit.task.problem.original.layout.samples)
        name_ticks(axes, np.cumsum(lengths) - (lengths + 1) / 2, list(map(str, labels)))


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


def plot_profiles(fit: Estimates, ax: AxesLike | None) -> list[Axes]:
    """Each parameter's profile, beside the parabola that its standard error implies."""
    names = fit.task.objective.problem.kernel.free[:_MOST_PROFILES]
    if not names:
        raise ModelError("there is no free parameter to profile.")
    count = len(names) if ax is None else np.array(ax, object).size
    profiles = [profile(fit, name) for name in names[:count]]
    axes = panels(ax, [1.0] * len(names), stacked=False)
    for k, (panel, (values, rise)) in enumerate(zip(axes, profiles, strict=True)):
        fine = np.linspace(values[0], values[-1], 100)
        parabola = ((fine - fit.run.phi[0, k]) / fit.uncertainty.errors[0, k]) ** 2
        panel.plot(values, rise, ".-", color=FITTED, label="profile")
        panel.plot(fine, parabola, "--", color="0.5", linewidth=1, label="std. error", scaley=False)
        panel.axhline(quantile(fit, BAND_LEVEL) ** 2, color=FLAGGED, linewidth=0.8, label="95%")
        panel.locator_params(axis="x", nbins=4)
        label(panel, names[k], "rise in χ²")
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
