"""Which picture suits a fit, and those of series, of many inputs and of single values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from xlsmodel.errors import ModelError, suggestion
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.linalg.vectors import Vector
from xlsmodel.results.canvas import (
    BAND,
    BAND_LEVEL,
    FITTED,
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
from xlsmodel.results.derived import quantile
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.pictures.checkups import (
    draw_residuals,
    label_samples,
    plot_convergence,
    plot_profiles,
    plot_residuals,
)
from xlsmodel.results.pictures.curves import has_row_by_row_output, is_curve, plot_curve
from xlsmodel.results.samples import (
    as_records,
    by_source,
    measured,
    standard_deviations,
    time_axis,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from xlsmodel.arguments import AxesLike

_MOST_PANELS = 4

Picture: TypeAlias = "Callable[[Estimates, AxesLike | None], list[Axes]]"


def plot(fit: Estimates, kind: str = "auto", ax: AxesLike | None = None) -> Any:
    """Draw one kind of picture on the given axes, or on a new figure, and return the axes."""
    if not isinstance(kind, str) or kind not in ("auto", *_KINDS):
        raise ModelError(f"there is no plot {kind!r}. {suggestion(kind, ['auto', *_KINDS])}")
    return handed_back((_suited(fit) if kind == "auto" else _KINDS[kind])(fit, ax))


def _suited(fit: Estimates) -> Picture:
    spec = fit.task.spec
    if all(np.size(records[0]) == 1 for records in measured(fit).values()) and not fit.listed:
        return _plot_values
    if is_curve(fit):
        return plot_curve
    equation, *others = spec.equations
    is_explicit = equation.output and equation.left == equation.output.symbol
    is_static = spec.is_static and not (spec.latent or others)
    is_regression = is_explicit and is_static and len(spec.variables) > 1
    return _plot_parity if is_regression and has_row_by_row_output(fit) else _plot_series


def _parts(values: np.ndarray) -> list[tuple[str, Callable[[np.ndarray], np.ndarray]]]:
    if np.iscomplexobj(values):
        return [(" (real)", np.real), (" (imaginary)", np.imag)]
    return [("", np.asarray)]


def _plot_series(fit: Estimates, ax: AxesLike | None) -> list[Axes]:
    """Measured and presumed values along the samples, outputs first, with records end to end."""
    spec, given = fit.task.spec, measured(fit)
    names = [n for n in spec.variables if np.size(given[n][0]) > 1] or list(spec.variables)
    names.sort(key=lambda name: (name not in spec.outputs, name in spec.known, name in spec.latent))
    shown = [(name, *part) for name in names for part in _parts(given[name][0])][:_MOST_PANELS]
    times, _ = time_axis(fit)
    has_residuals = bool(fit.task.problem.layout.series)
    axes = panels(ax, [3.0 if len(shown) == 1 else 2.0] * len(shown) + [1.0] * has_residuals)
    for panel, (name, suffix, take) in zip(axes, shown, strict=False):
        data, line = take(np.hstack(given[name])), take(np.hstack(as_records(fit.presumed[name])))
        errors = np.hstack(as_records(fit.presumed_stderr[name]))
        reach = quantile(fit, BAND_LEVEL) * errors / np.sqrt(1 + bool(suffix))
        across = np.arange(len(data)) if times is None else times[: len(data)]
        at = thinned(data)
        if np.isfinite(data).any():
            dots(panel, across[at], data[at], label="measured")
        joins = np.cumsum([np.size(record) for record in given[name]])[:-1]
        at = thinned(line)
        breaks = np.searchsorted(at, joins)
        x = np.insert(across[at], breaks, across[joins])
        y, half = (np.insert(values[at], breaks, np.nan) for values in (line, reach))
        panel.plot(x, y, color=FITTED, linewidth=1.2, label="presumed")
        if (reach > 0).any():
            panel.fill_between(x, y - half, y + half, **BAND)
        if len(joins) < MOST_LABELS:
            for join in joins:
                panel.axvline(join - 0.5, color="0.6", linewidth=0.8, linestyle=":")
        label(panel, y=name + suffix)
    legend(axes[0])
    if len(axes) > len(shown):
        draw_residuals(axes[-1], fit)
    label_samples(axes[-1], fit)
    return axes


def _plot_parity(fit: Estimates, ax: AxesLike | None) -> list[Axes]:
    """The output of a regression against what the model makes of the measured inputs."""
    (name,), problem = fit.task.spec.outputs, fit.task.problem
    residual = Linearisation(problem, fit.run.phi).residual
    is_blind = np.any([*problem.gaps.values()], axis=0) if problem.gaps else False
    misfit: Vector = {
        key: np.where(is_blind, np.nan, residual[n]) for key, n in problem.layout.errors.items()
    }
    data = np.hstack(measured(fit)[name])
    model = data - np.hstack(by_source(fit, misfit)[0])
    axes = panels(ax, [3.0, 1.0])
    for (suffix, take), colour in zip(_parts(data), (MEASURED, "C1"), strict=False):
        at = thinned(take(data - model))
        dots(axes[0], take(model)[at], take(data)[at], color=colour, label=suffix.strip(" ()"))
    centre = float(np.nanmean(model).real)
    axes[0].axline((centre, centre), slope=1, color=FITTED)
    if np.iscomplexobj(data):
        legend(axes[0])
    label(axes[0], y=f"measured {name}")
    if len(axes) > 1:
        draw_residuals(axes[1], fit, model)
    axes[-1].set_xlabel(f"{name} by the model", parse_math=False)
    return axes


def _plot_values(fit: Estimates, ax: AxesLike | None) -> list[Axes]:
    """Single values side by side, as measured and as reconciled, and how far each one moved."""
    given, sigmas = measured(fit), by_source(fit, standard_deviations(fit), in_quadrature=True)
    scale, names, rows = np.sqrt(fit.uncertainty.scale[0]), [], []
    for name in fit.task.spec.variables:
        for suffix, take in _parts(given[name][0]):
            names.append(name + suffix)
            sizes = np.hstack([scale * sigmas.get(name, [0.0])[0], fit.presumed_stderr[name]])
            values = take(np.hstack([given[name][0], fit.presumed[name]]))
            rows.append([*values, *sizes / np.sqrt(1 + bool(suffix))])
    data, presumed, sigma, error = np.transpose(rows)
    axes, at = panels(ax, [3.0, 1.0]), np.arange(len(names))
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


_KINDS: dict[str, Picture] = {
    "curve": plot_curve,
    "series": _plot_series,
    "residuals": plot_residuals,
    "convergence": plot_convergence,
    "profile": plot_profiles,
}
