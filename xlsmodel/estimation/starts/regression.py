"""Starting points for a model that is linear in its parameters, and for noise levels.

Every start is unchanged by a change of units or of origin. Functions that give several return
an array (starts, members, parameters).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.region import Region
from xlsmodel.estimation.whitening import normal_equations, regression_sums
from xlsmodel.linalg import small
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, dot, gram, select
from xlsmodel.problem.costs import robust_sigma
from xlsmodel.problem.problem import Problem

# The metric is one along what the data see, and zero along what they do not.
_SEEN = 0.5
# A direction with less than this share of the strongest in some frequencies is not in them.
_UNSEEN = 1e-10
# It keeps the metric invertible where the data fit exactly.
_RIDGE = 1e-12
# A misfit of zero must still give a variance that can be inverted, and multiplied by others.
_LEAST_VARIANCE = 1e-200


class Regression:
    """Weighted least squares at the measurements, from φ, with the weights that φ gives.

    ``theta`` is its answer, ``cost`` its sum of squares, and ``basis`` makes its columns
    orthonormal.
    """

    def __init__(self, problem: Problem, phi: np.ndarray, region: Region | None = None) -> None:
        linearisation = Linearisation(problem, phi, problem.values | problem.first_guesses)
        weights = {row: 1 / variance for row, variance in linearisation.row_variances().items()}
        self._linearisation, self._weights = linearisation, weights
        self._jacobian, self._changes, _ = linearisation.derivatives(linearisation.entries)
        multipliers = {row: weights[row] * miss for row, miss in linearisation.residual.items()}

        def weigh(columns: Vector) -> np.ndarray:
            return gram(columns, {row: block * weights[row] for row, block in columns.items()})

        theta = phi[:, : linearisation.count]
        normals = region.normals(theta) if region and region.sphere else None
        self.basis, self.metric, gradient = normal_equations(
            regression_sums(self._jacobian, weigh, multipliers), linearisation.count, normals
        )
        if normals is None and (small.diagonal(self.metric) < _SEEN).any():
            seen = self.metric @ self.metric  # make no move along what the data do not see
            self.basis, gradient = self.basis @ seen, small.apply(seen, gradient)
        self.theta = theta - small.apply(self.basis, gradient)
        self.cost = np.maximum(
            dot(linearisation.residual, multipliers) - np.vecdot(gradient, gradient), 0.0
        )

    def weighted_columns(self) -> Iterator[np.ndarray]:
        """[g, J] at φ for each equation, in standard deviations: (members, rows, 1 + θ)."""
        for row, residual in self._linearisation.residual.items():
            columns = np.concatenate([residual[None], self._jacobian[row]])
            yield np.moveaxis(columns * np.sqrt(self._weights[row]), 0, -1)

    def noise_gram(self, data_jacobian: Stencil | None) -> np.ndarray:
        """What the errors add to the Gram matrix of [g, J], in the coordinates of ``basis``.

        ``data_jacobian`` is that of g, unless g is left out.
        """
        linearisation, measured = self._linearisation, self._linearisation.measured_root
        parts = [data_jacobian or Stencil([], measured.sizes), *self._changes]
        alike: dict[Hashable, list[tuple[int, Piece]]] = defaultdict(list)
        for k, part in enumerate(parts):
            for piece in (part @ measured).pieces:
                alike[_place(piece)].append((k, piece))
        members, size = len(linearisation.phi), len(parts)
        total, basis = np.zeros((2, members, size, size))
        for group in alike.values():
            for k, a in group:
                weighted = select(self._weights[a.row], a.rows) * a.values
                for other, b in group:
                    total[:, k, other] += (weighted * b.values).mean(-1) * a.size
        basis[:, 0, 0], basis[:, 1:, 1:] = 1.0, self.basis
        return small.congruent(total, basis)


def _place(piece: Piece) -> Hashable:
    """What two pieces share if they cover the same entries."""
    i, j = (at.tobytes() if isinstance(at, np.ndarray) else at for at in (piece.i, piece.j))
    return piece.row, piece.column, i, j, piece.size


def least_squares(problem: Problem, levels: int) -> np.ndarray:
    """θ as if the measurements were exact. ``levels`` counts the variances in φ."""
    count = len(problem.kernel.free)
    phi = np.zeros((problem.members, count + levels))
    phi[:, count:] = 1.0
    return Regression(problem, phi).theta if count else phi[:, :0]


def total_least_squares(problem: Problem, phi: np.ndarray) -> np.ndarray:
    """Generalised TLS about the least-squares point φ: the least ratio of misfit to noise."""
    regression = Regression(problem, phi)
    count = regression.theta.shape[1]
    # In coordinates about the regression's answer, the Gram matrix of [g, J] is diagonal.
    centre = Linearisation(problem, np.concatenate([regression.theta, phi[:, count:]], axis=1))
    scale = np.ones((len(phi), count + 1))
    scale[:, 0] = 1 / np.sqrt(regression.cost + 1e-300)
    noise = small.congruent(regression.noise_gram(centre.data_jacobian), small.embed(scale))
    direction = np.linalg.eigh(small.tamed(noise))[1][:, :, -1] * scale
    theta = regression.theta + small.apply(regression.basis, direction[:, 1:] / direction[:, :1])
    return np.where(np.isfinite(theta), theta, regression.theta)


def prefiltered(problem: Problem, phi: np.ndarray) -> np.ndarray:
    """Least squares on rows that φ has whitened: a step of Steiglitz and McBride's iteration."""
    linearisation = Linearisation(problem, phi)
    inner, count = InnerSolution(linearisation), linearisation.count
    jacobian = linearisation.derivatives(linearisation.entries).jacobian
    basis, _, gradient = normal_equations(
        regression_sums(jacobian, inner.system.factor.gram, inner.multipliers), count, None
    )
    theta = phi[:, :count] - small.apply(basis, gradient)
    return np.where(np.isfinite(theta).all(-1, keepdims=True), theta, phi[:, :count])


def scattered(problem: Problem, phi: np.ndarray, count: int) -> np.ndarray:
    """Starts distributed evenly over all the directions of [1, θ], as the data measure them."""
    regression = Regression(problem, phi)
    draws = np.random.default_rng(0).normal(size=(count, 1, regression.theta.shape[1] + 1))
    steps = draws[..., 1:] / draws[..., :1] * np.sqrt(regression.cost)[:, None]
    return regression.theta + np.einsum("bkl,sbl->sbk", regression.basis, steps)


def spectral(problem: Problem, phi: np.ndarray) -> np.ndarray:
    """Least squares on the strongest frequencies alone, as many as there are parameters.

    Any combination of rows is an equation too, and in these a wave stands far above the noise.
    """
    regression = Regression(problem, phi)
    count, kept = regression.theta.shape[1], []
    for columns in regression.weighted_columns():
        # The mean depends on the origin, and untapered ends would leak noise into every frequency.
        taper = np.sin(np.linspace(0, np.pi, columns.shape[1] + 2)[1:-1, None])
        spectrum = np.fft.rfft(taper * (columns - columns.mean(1, keepdims=True)), axis=1)
        output = spectrum[:, :, :1] - spectrum[:, :, 1:] @ phi[:, :count, None]  # g at θ = 0
        strongest = np.argsort(-np.abs(output), axis=1)[:, :count]
        band = np.take_along_axis(spectrum, strongest, axis=1)
        kept += [band.real, band.imag]
    rows = np.hstack(kept)
    left = rows[:, :, 0] + small.apply(rows[:, :, 1:], regression.theta - phi[:, :count])
    inverse = np.linalg.pinv(small.tamed(rows[:, :, 1:] @ regression.basis), _UNSEEN)
    return regression.theta - small.apply(regression.basis @ inverse, left)


def on_sphere(problem: Problem, region: Region, levels: int, draws: int = 0) -> np.ndarray:
    """For a homogeneous model, the θ with the least misfit for its noise, or else for its norm.

    With ``draws``, so many directions instead, distributed evenly as the data measure them.
    """
    count, sphere = len(problem.kernel.free), list(region.sphere)
    phi = np.zeros((problem.members, count + levels))
    phi[:, sphere[0]], phi[:, count:] = 1.0, 1.0
    regression = Regression(problem, phi, region)
    basis = regression.basis
    root = small.inverse_root(regression.metric + _RIDGE * np.eye(count))
    if draws:
        directions = np.random.default_rng(0).normal(size=(draws, 1, count))
    else:
        noise, norm = regression.noise_gram(None)[:, 1:, 1:], basis[:, sphere].mT @ basis[:, sphere]
        size = np.where(noise.any((1, 2), keepdims=True), noise, norm)
        directions = np.linalg.eigh(small.tamed(small.congruent(size, root)))[1][None, :, :, -1]
    thetas = (basis @ root @ directions[..., None])[..., 0]
    return thetas / np.linalg.norm(thetas[..., sphere], axis=-1, keepdims=True)


def initial_variances(problem: Problem, theta: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Variances that give each level its share of the misfit at θ."""
    levels = len(shares)
    linearisation = Linearisation(problem, np.hstack([theta, np.ones((len(theta), levels))]))
    squares = [jacobian.row_squares() for jacobian in linearisation.level_jacobians]
    variances = np.full((len(theta), levels), np.inf)
    for row, residual in linearisation.residual.items():
        misfit = np.square(residual).mean(-1)
        if problem.noise.losses:  # outliers must not set the level that is to discount them
            misfit = np.fmin(misfit, [robust_sigma(member) ** 2 or np.inf for member in residual])
        rivals = sum(share for share, sums in zip(shares, squares, strict=True) if row in sums)
        for level, sums in enumerate(squares):
            if row in sums:
                explained = shares[level] / rivals * misfit / sums[row].mean(-1)
                variances[:, level] = np.fmin(variances[:, level], explained)
    return np.where(np.isfinite(variances), np.maximum(variances, _LEAST_VARIANCE), 1.0)
