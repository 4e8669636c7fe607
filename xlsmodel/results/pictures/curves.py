"""The picture of a relation between two variables: data with their errors, curve and band."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.problem.limits import SIDES
from xlsmodel.results.canvas import (
    BAND,
    BAND_LEVEL,
    FITTED,
    MEASURED,
    dots,
    label,
    legend,
    panels,
    thinned,
)
from xlsmodel.results.derived import quantile
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.pictures.checkups import draw_residuals, residuals
from xlsmodel.results.samples import by_source, measured, standard_deviations

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from xlsmodel.arguments import AxesLike

# More error bars than these would hide the data.
_MOST_BARS = 500
_GRID = 300
# Two variables whose ranges are within this factor probably share a unit.
_LIKE_RANGES = 5


def is_curve(fit: Estimates) -> bool:
    """Whether the model is one static equation between two real, measured series."""
    spec, problem = fit.task.spec, fit.task.problem
    return (
        len(spec.equations) == 1
        and len(spec.equations[0].slots) == len(spec.variables) == len(problem.layout.series) == 2
        and spec.is_static
        and not (spec.needs_order or spec.latent)
        and not fit.task.pairing.parts
    )


def has_row_by_row_output(fit: Estimates) -> bool:
    """Whether the output is a series, and no scalar needed to predict it is missing."""
    problem = fit.task.problem
    outputs = (part for name in fit.task.spec.outputs for part in fit.task.pairing.of(name))
    return {*outputs, *problem.gaps} <= set(problem.layout.series)


def plot_curve(fit: Estimates, ax: AxesLike | None) -> list[Axes]:
    """An explicit curve has its residuals below it. An implicit one is a contour."""
    if not is_curve(fit):
        raise ModelError(
            'a curve needs one equation between two real variables, with no lags. Use kind="auto".'
        )
    spec = fit.task.spec
    equation, output = spec.equations[0], spec.equations[0].output
    is_explicit = (
        output and equation.left == output.symbol and not equation.right.has(output.symbol)
    )
    across, up = sorted(spec.variables, key=lambda name: bool(is_explicit) and name in spec.outputs)
    x, y = (np.hstack(measured(fit)[name]) for name in (across, up))
    axes = panels(ax, [3.0, 1.0] if is_explicit else [4.0])
    _draw_data(axes[0], fit, (across, up), x, y)
    (_draw_curve if is_explicit else _draw_contour)(axes[0], fit, (across, up), x, y)
    legend(axes[0])
    label(axes[0], y=up)
    if len(axes) > 1:
        draw_residuals(axes[1], fit, x)
    axes[-1].set_xlabel(across, parse_math=False)
    return axes


def _draw_data(
    axes: Axes, fit: Estimates, names: tuple[str, str], x: np.ndarray, y: np.ndarray
) -> None:
    """Error bars of one sigma, or where the errors are correlated, ellipses of one sigma."""
    if len(x) > _MOST_BARS:
        at = thinned(np.hstack(residuals(fit)[0]))
        dots(
            axes,
            x[at],
            y[at],
            label="measured" + f" ({len(at):,} of {len(x):,})" * (len(at) < len(x)),
        )
        return
    scale, noise = fit.uncertainty.scale[0], fit.task.problem.noise
    sigmas = by_source(fit, standard_deviations(fit))
    sx, sy = (np.sqrt(scale) * np.hstack(sigmas[n]) if n in sigmas else None for n in names)
    root = fit.truth.inner.linearisation.root.columns_in(noise.blocks)
    cross = root.rows_in(names[:1]) @ root.rows_in(names[1:]).T
    covariances = Stencil(
        [p._replace(column=p.row) for p in cross.pieces], cross.sizes
    ).diagonal_of(names)
    if sx is None or sy is None or not covariances:
        axes.errorbar(x, y, sy, sx, fmt="none", ecolor="0.6", elinewidth=0.8)
    else:
        rho = np.nan_to_num(
            scale * np.hstack(by_source(fit, covariances)[names[0]]) / sx / sy
        ).clip(-1, 1)
        angle = np.linspace(0, 2 * np.pi, 41)[:, None]
        ring = x + sx * np.cos(angle), y + sy * np.cos(angle - np.arccos(rho))
        broken = (np.vstack([side, np.full_like(x, np.nan)]).T.ravel() for side in ring)
        axes.plot(*broken, color="0.6", linewidth=0.8)
    sides = np.hstack(by_source(fit, fit.task.problem.limits).get(names[1], [np.zeros(len(y))]))
    dots(axes, x[sides == 0], y[sides == 0], label="measured")
    for word, side in SIDES.items():
        if (at := sides == side).any():
            axes.plot(x[at], y[at], "v^"[side > 0], color=MEASURED, fillstyle="none", label=word)


def _misfit(fit: Estimates, points: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """g at exact points, and the half-width of the 95% interval that the parameters give it."""
    (binding,), root = fit.task.problem.kernel.bindings, fit.uncertainty.root
    slots, theta = fit.task.spec.equations[0].slots, list(fit.theta)
    data = np.broadcast_arrays(*(points[slot.variable] for slot in slots))
    effects = np.zeros((*data[0].shape, root.shape[1]))
    for column, derivative in binding.in_parameters(data, theta, None).jacobian.items():
        effects += np.multiply.outer(derivative, root[column])
    value = np.broadcast_to(binding.in_data(data, theta, None).value, data[0].shape)
    return value, quantile(fit, BAND_LEVEL) * np.linalg.norm(effects, axis=-1)


def _draw_curve(
    axes: Axes, fit: Estimates, names: tuple[str, str], x: np.ndarray, y: np.ndarray
) -> None:
    grid = np.linspace(np.nanmin(x), np.nanmax(x), _GRID)
    value, reach = _misfit(fit, {names[0]: grid, names[1]: np.zeros(1)})  # g is y − f(x)
    axes.plot(grid, -value, color=FITTED, label="fit")
    if (reach > 0).any():
        axes.fill_between(grid, -value - reach, reach - value, **BAND)


def _draw_contour(
    axes: Axes, fit: Estimates, names: tuple[str, str], x: np.ndarray, y: np.ndarray
) -> None:
    """The curve g = 0, and the band in which zero lies within the interval of g."""
    spans = [(np.nanmin(values), np.nanmax(values)) for values in (x, y)]
    grid = np.meshgrid(*(np.linspace(a - (b - a) / 7, b + (b - a) / 7, _GRID) for a, b in spans))
    value, reach = _misfit(fit, dict(zip(names, grid, strict=True)))
    axes.contour(*grid, value, [0.0], colors=FITTED)
    axes.plot([], [], color=FITTED, label="fit")
    if (reach > 0).any():
        axes.contourf(*grid, value / reach, [-1, 1], colors=FITTED, alpha=BAND["alpha"])
        axes.fill([], [], **BAND)
    if 1 / _LIKE_RANGES < np.ptp(spans[0]) / np.ptp(spans[1]) < _LIKE_RANGES:
        axes.set_aspect("equal", adjustable="box")
