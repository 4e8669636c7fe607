"""The joint confidence regions of pairs of parameters."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.results.canvas import FITTED, MEASURED, label, legend, panels, pyplot
from xlsmodel.results.confidence.regions import profiled_objective, radius, surface, unit_ring
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.pictures.checkups import chosen_parameters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from xlsmodel.arguments import AxesLike

_LEVELS, _SHADES = (0.68, 0.95), (0.45, 0.2)
# The parameters to show unasked, and the most that may be named.
_USUAL, _MOST = 4, 8


def plot_contours(fit: Estimates, names: object, ax: AxesLike | None) -> list[Axes]:
    """Shaded by the profile where there is one, and dashed as the covariance implies."""
    free, errors = fit.task.objective.problem.kernel.free, fit.uncertainty.errors[0]
    entries = [free.index(name) for name in chosen_parameters(fit, names)]
    entries = [k for k in entries if errors[k] > 0][: _USUAL if names is None else None]
    if not 2 <= len(entries) <= _MOST:
        raise ModelError(
            f"contours need from 2 to {_MOST} free parameters that have standard errors, but "
            f'there are {len(entries)}. For a single one, use kind="profile".'
        )
    pairs = [[across, up] for row, up in enumerate(entries) for across in entries[:row]]
    axes = _corner(len(entries) - 1) if ax is None else panels(ax, [1.0] * len(pairs))
    objective, radii = profiled_objective(fit), [radius(fit, level) for level in _LEVELS]
    for panel, pair in zip(axes, pairs, strict=False):
        centre, ring = fit.run.phi[0, pair], unit_ring(fit, pair)[:, pair]
        if objective:
            points, roots = surface(fit, objective, pair, radii[-1])
        else:
            roots = np.multiply.outer([0, *radii, 1.01 * radii[-1]], np.ones(len(ring)))
            points = centre + roots[..., None] * ring
        colours = [(FITTED, shade) for shade in _SHADES]
        shaded = panel.contourf(*np.moveaxis(points, -1, 0), roots, [-1, *radii], colors=colours)
        edges = [(centre + size * ring).T for size in radii]
        for edge in edges if objective else ():
            panel.plot(*edge, "--", color=MEASURED, linewidth=0.8, label="by the covariance")
        panel.plot(*centre, "+", color=MEASURED)
        _include(panel, np.vstack([edges[-1].T, *(path.vertices for path in shaded.get_paths())]))
        panel.locator_params(nbins=5)
        label(panel, free[pair[0]], free[pair[1]])
    keys = [(f"{p:.0%}", key) for p, key in zip(_LEVELS, shaded.legend_elements()[0], strict=True)]
    keys += [(str(line.get_label()), line) for line in axes[0].lines[: bool(objective)]]
    for panel in axes if ax is None else ():
        panel.label_outer()
    has_corner = ax is None and len(axes) > 1
    legend(axes[0], keys, is_beside=has_corner).set_in_layout(not has_corner)
    return axes


def _corner(side: int) -> list[Axes]:
    """The lower triangle of a grid, in which each row and each column has one parameter."""
    size = 2.4 + 1.6 * side
    _, grid = pyplot().subplots(
        side, side, sharex="col", sharey="row", squeeze=False, figsize=(size + 0.4, size),
        layout="constrained",
    )  # fmt: skip
    for spare in grid[np.triu_indices(side, 1)]:
        spare.remove()
    return list(grid[np.tril_indices(side)])


def _include(axes: Axes, points: np.ndarray) -> None:
    """Frame the regions, and not the wider grid on which they were found."""
    axes.use_sticky_edges, axes.ignore_existing_data_limits = False, True
    axes.update_datalim(points)
    axes.autoscale_view()
