"""The joint confidence regions of pairs of parameters."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.results.canvas import FITTED, MEASURED, label, legend, panels, pyplot
from xlsmodel.results.confidence.regions import edge, ellipse, profiled_objective, radius
from xlsmodel.results.estimates import Estimates
from xlsmodel.results.pictures.checkups import chosen_parameters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from xlsmodel.arguments import AxesLike

_LEVELS, _SHADES = (0.68, 0.95), (0.35, 0.2)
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
    radii = [radius(fit, level) for level in _LEVELS]
    edges, remark = _edges(fit, pairs[: len(axes)], radii)
    for panel, pair in zip(axes, pairs, strict=False):
        for level, size, shade in zip(_LEVELS, radii, _SHADES, strict=True):
            plain = ellipse(fit, pair, size)
            region = edges.get((*pair, size), plain)
            panel.fill(*region, color=FITTED, alpha=shade, linewidth=0, label=f"{level:.0%}")
            if edges:
                panel.plot(*plain, "--", color=MEASURED, linewidth=0.8, label="by the covariance")
        panel.plot(*fit.run.phi[0, pair], "+", color=MEASURED)
        panel.locator_params("x", nbins=4, steps=[1, 2, 5, 10])
        label(panel, free[pair[0]], free[pair[1]])
    keys = [(str(key.get_label()), key) for key in (*axes[0].patches, *axes[0].lines[:-2])]
    for panel in axes if ax is None else ():
        panel.label_outer()
    has_corner = ax is None and len(axes) > 1
    legend(axes[0], keys, remark, is_beside=has_corner).set_in_layout(not has_corner)
    return axes


def _edges(
    fit: Estimates, pairs: list[list[int]], radii: list[float]
) -> tuple[dict[tuple[float, ...], np.ndarray], str]:
    """Those of the profile, by pair and radius; or none, and the words for the legend."""
    objective, found = profiled_objective(fit), {}
    if objective is None:
        return {}, "by the covariance"
    for size, pair in product(reversed(radii), pairs):
        if (points := edge(fit, objective, pair, size)) is None:
            return {}, "by the covariance;\na better minimum is near"
        found[*pair, size] = points
    return found, ""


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
