"""The readings of a curve, and the grid of true points that stands for it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.recursion import with_outputs
from xlsmodel.estimation.objective import Objective
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.problem.problem import Problem

# In sigmas: the distance between points, and how far the grid reaches beyond the readings in x and
# in y. The end of a steep curve would otherwise pin the estimate.
_SPACING, _SPARE = 0.8, (6.0, 40.0)
# A reading is weighed against the points within so many sigmas of its nearest, up to a number.
_REACH, _MOST_NEIGHBOURS = 9.0, 64
# The length of the curve is taken from so many steps for each sigma of x, up to a number.
_STEPS, _MOST_STEPS = 16, 200_000
# A longer curve is all but straight within a sigma.
_MOST_POINTS = 5000
# Rows share a grid if the logarithms of their variances spread by less than this.
_ALIKE = 0.25
# So many classes of rows are always allowed, one more for each so many rows, and so many at most.
_FEW_CLASSES, _ROWS_EACH, _MOST_CLASSES = 4, 100, 40
# The working law is the readings' nearest points, smoothed over so many sigmas, above a floor.
_SMOOTHING, _FLOOR = 1.0, 1e-3
# Where the slope in sigmas is beyond the first, points follow the curve sideways. So do those that
# lie within some multiples of the second.
_STEEP, _DRAGGED = 3.0, 2.5


def is_curve(objective: Objective) -> bool:
    """Whether it is y = f(x), with independent normal errors of sizes that θ does not change."""
    problem, spec = objective.problem, objective.problem.spec
    equation, noise = spec.equations[0], problem.noise
    if len(spec.equations) > 1 or len(equation.slots) != 2 or spec.doubt or spec.counts_samples:
        return False
    kernel, pieces = with_outputs(problem).kernel, noise.root.pieces
    return (
        problem.is_separable
        and len(problem.layout.series) == 2
        and spec.outputs.isdisjoint(kernel.coupled | kernel.curved_in)
        and len(pieces) == len(noise.blocks)
        and not (noise.losses or noise.magnitudes or objective.region.sphere)
    )


@dataclass(frozen=True)
class Readings:
    """Those of one member: ``points`` is (2, rows), for x and y.

    Their variances are ``variances[0]``, plus each unknown level times a later entry.
    """

    problem: Problem
    points: np.ndarray
    variances: np.ndarray
    slope: float

    @classmethod
    def of(cls, problem: Problem, levels: int) -> Readings:
        noise, (x,), (y,) = problem.noise, problem.spec.inputs, problem.spec.outputs
        anywhere = Linearisation(with_outputs(problem), np.ones((1, len(problem.kernel.free))))
        slope = np.ravel(anywhere.data_jacobian.columns_in([y]).pieces[0].values)
        slope = slope[np.abs(slope).argmax()]
        counts = ~problem.masked.get(0, np.zeros((1, problem.rows), bool))[0]

        def variances(root: Stencil) -> np.ndarray:
            squares, none = root.row_squares(), np.zeros((1, problem.rows))
            across = squares.get(y, 0.0) + squares.get(error_key(0), 0.0) / slope**2
            return np.vstack([squares.get(x, 0.0) + none, across + none])[:, counts]

        level_of = noise.level_of if levels else {}
        roots = (
            noise.root.columns_in({b for b in noise.blocks if level_of.get(b, -1) == level})
            for level in range(-1, levels)
        )
        points = np.vstack([problem.values[x], problem.values[y]])[:, counts]
        return cls(problem, points, np.array([*map(variances, roots)]), slope)

    def at(self, phi: np.ndarray) -> np.ndarray:
        """The variances at φ."""
        return np.tensordot(np.r_[1.0, phi[len(self.problem.kernel.free) :]], self.variances, 1)

    def curve(self, x: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """f, its derivative in x, and then that in each free parameter."""
        problem, count = self.problem, len(self.problem.kernel.free)
        equation, binding = problem.spec.equations[0], problem.kernel.bindings[0]
        data = [0 * x if slot == equation.output else x for slot in equation.slots]
        found, theta = np.empty((2 + count, len(x))), problem.parameters(phi[None, :count])
        binding.with_columns(range(count)).fill(found[1:], *binding.arguments(data, theta, None))
        found[0] = found[1]
        slopes = binding.in_data(data, theta, None).data_jacobian
        found[1] = slopes.get(1 - equation.slots.index(equation.output), 0.0)
        return found / -self.slope


@dataclass(frozen=True, eq=False)
class Grid:
    """Points along the curve for each class of rows, laid end to end.

    It was laid at ``anchor``, a value of φ, where the points were ``points`` (2, size), and where
    ``basis`` whitened θ. ``centres`` (classes, 2) are the logarithms of each class's variances.
    ``flow`` (size, len(θ)) is how the x of each point moves with θ.
    """

    anchor: np.ndarray
    basis: np.ndarray
    centres: np.ndarray
    classes: np.ndarray
    points: np.ndarray
    flow: np.ndarray
    log_weights: np.ndarray
    neighbours: np.ndarray

    def nearest(self, readings: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """For each reading, the nearest point of its class."""
        labels, found = _labels(self.centres, np.log(variances)), np.empty(readings.shape[1], int)
        for label, centre in enumerate(self.centres):
            own, rows = np.flatnonzero(self.classes == label), labels == label
            found[rows] = own[_neighbours(self.points[:, own], readings[:, rows], centre, 1)[1]]
        return found


def grid_for(readings: Readings, phi: np.ndarray, basis: np.ndarray) -> Grid | None:
    """None if the sigmas vary too widely for so few rows, or the curve is too long."""
    logs = np.log(readings.at(phi))
    if not np.isfinite(logs).all() or (centres := _centres(logs)) is None:
        return None
    labels, lines = _labels(centres, logs), []
    for label, centre in enumerate(centres):
        own = readings.points[:, labels == label]
        lines.append((own, centre, _along(readings, own, np.exp(centre / 2), phi)))
    sizes = [line.shape[1] for *_, line in lines]
    if min(sizes) < 2 or sum(sizes) > _MOST_POINTS:
        return None
    firsts = np.cumsum([0, *sizes])
    most = min(_MOST_NEIGHBOURS, *sizes)
    found = [_neighbours(line, line, centre, most) for _, centre, line in lines]
    width = max((distances < _REACH).sum(-1).max() for distances, _ in found)
    neighbours = [first + near[:, :width] for first, (_, near) in zip(firsts, found, strict=False)]
    weights = np.concatenate([_working_law(*line) for line in lines])
    classes, points = np.repeat(range(len(sizes)), sizes), np.hstack([line for *_, line in lines])
    flow = np.vstack([_flow(readings.curve(line[0], phi), centre) for _, centre, line in lines])
    return Grid(
        phi.copy(), basis, centres, classes, points, flow, np.log(weights), np.vstack(neighbours)
    )


def _flow(curve: np.ndarray, log_variances: np.ndarray) -> np.ndarray:
    """The sideways motion of the steepest part of the curve near each point.

    At a fixed x, points would slide off a step or a cusp as it moves, and leave it bare.
    """
    from scipy.ndimage import gaussian_filter1d

    unit = np.exp((log_variances[0] - log_variances[1]) / 2) / _STEEP
    slopes = unit * curve[1]
    terms = np.vstack([slopes**4, -unit * slopes**3 * curve[2:]])
    weight, *pulls = gaussian_filter1d(terms, _DRAGGED / _SPACING, mode="nearest", truncate=8)
    return np.transpose(pulls / (1 + weight))


def _centres(logs: np.ndarray) -> np.ndarray | None:
    """Halve the class whose variances spread the most, until all are alike."""
    most, classes = min(_FEW_CLASSES + logs.shape[1] // _ROWS_EACH, _MOST_CLASSES), [logs]
    while (spreads := np.array([each.std(1) for each in classes])).max() > _ALIKE:
        if len(classes) == most:
            break
        squares = spreads**2 * np.array([each.shape[1] for each in classes])[:, None]
        widest, axis = np.unravel_index((squares * (spreads > _ALIKE)).argmax(), spreads.shape)
        whole = classes.pop(widest)
        is_low = whole[axis] < whole[axis].mean()
        classes += [whole[:, is_low], whole[:, ~is_low]]
    centres = np.array([each.mean(1) for each in classes])
    labels = _labels(centres, logs)
    return centres[np.unique(labels)] if (logs - centres[labels].T).std(1).max() < _ALIKE else None


def _labels(centres: np.ndarray, logs: np.ndarray) -> np.ndarray:
    return (np.vecdot(centres, centres)[:, None] - 2 * centres @ logs).argmin(0)


def _along(readings: Readings, own: np.ndarray, sigmas: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """Points that are evenly spaced in sigmas, wherever the curve passes these readings."""
    low, high = own.min(1) - _SPARE * sigmas, own.max(1) + _SPARE * sigmas
    steps = min(int(_STEPS * (high[0] - low[0]) / sigmas[0]), _MOST_STEPS)
    x = np.linspace(low[0], high[0], steps)
    y = readings.curve(x, phi)[0].clip(low[1], high[1])
    lengths = np.nan_to_num(np.hypot(np.diff(x) / sigmas[0], np.diff(y) / sigmas[1]))
    lengths[(y[1:] == y[:-1]) & np.isin(y[1:], [low[1], high[1]])] = 0.0
    arc = np.r_[0.0, lengths.cumsum()]
    count = min(int(arc[-1] / _SPACING), 2 * _MOST_POINTS)
    x = np.interp((np.arange(count) + 0.5) * _SPACING, arc, x)
    curve = readings.curve(x, phi)
    return np.array([x, curve[0]])[:, np.isfinite(curve).all(0)]


def _neighbours(
    line: np.ndarray, points: np.ndarray, log_variances: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The distances in sigmas from each point to its nearest few of the line, and their places."""
    from scipy.spatial import KDTree

    sigmas = np.exp(log_variances / 2)
    return KDTree(line.T / sigmas).query(points.T / sigmas, count)


def _working_law(own: np.ndarray, log_variances: np.ndarray, line: np.ndarray) -> np.ndarray:
    from scipy.ndimage import gaussian_filter1d

    some = own[:, :: 1 + own.shape[1] // (50 * line.shape[1])]
    counts = np.bincount(_neighbours(line, some, log_variances, 1)[1], minlength=line.shape[1])
    smooth = gaussian_filter1d(1.0 * counts, _SMOOTHING / _SPACING, mode="constant")
    return smooth + _FLOOR * smooth.max()
