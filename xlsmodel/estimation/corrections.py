"""The terms that a criterion adds to the cost, with the slopes of their exact gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xlsmodel.estimation.criteria import Criterion, traces
from xlsmodel.estimation.frame import Frame
from xlsmodel.problem.losses import SmoothLoss
from xlsmodel.problem.problem import Problem

# Up to this many rows in all, the points of a difference formula are one batch.
_BATCH_ROWS = 50_000
# How settled a short record must be to stand for a long one.
_VALUE_DRIFT, _SLOPE_DRIFT = 1e-10, 1e-5


class Corrections(NamedTuple):
    """``absorbed`` (members, levels) is the part of tr(P Γj) that fitting θ takes up."""

    criterion: Criterion
    absorbed: np.ndarray

    def __call__(self, frame: Frame, members: np.ndarray) -> np.ndarray:
        """For each member, the value and then half the gradient in φ."""
        found = self.finish(self.extensive(frame), members)
        if frame.problem.noise.losses and frame.level_covariances:
            found[:, 1 + frame.count :] *= _clipping(frame)
        return found

    def extensive(self, frame: Frame) -> np.ndarray:
        """The part that grows with the length of the record."""
        found = np.zeros((len(frame.phi), 1 + frame.phi.shape[1]))
        found[:, 0], found[:, 1 : 1 + frame.count] = self.criterion.added(frame)
        if frame.level_covariances:
            found[:, 1 + frame.count :] = (
                traces(frame.system.factor, frame.level_covariances, len(found)) / 2
            )
        return found

    def finish(self, found: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Allow for θ in the expected sums of squares."""
        if levels := self.absorbed.shape[1]:
            found[:, -levels:] -= self.absorbed[members] / 2
        return found


def _clipping(frame: Frame) -> np.ndarray:
    """The share of each level's expected sum of squares that the losses leave.

    A loss sees only its own part of a row's misfit, and what it clips is lost to every error in
    that row. This is exact for independent rows, and approximate for a recursion.
    """
    noise, variances = frame.problem.noise, frame.row_variances()
    left: dict[int, np.ndarray] = {}
    for block, loss in noise.losses.items():
        if isinstance(loss, SmoothLoss):
            for row, own in frame.whitened.columns_in([block]).row_squares().items():
                left[row] = np.minimum(left.get(row, 1.0), loss.normal_pull(own / variances[row]))
    shares = np.ones((len(frame.phi), len(frame.level_slopes)))
    for level, slopes in enumerate(frame.level_slopes):
        parts = {row: own / variances[row] for row, own in slopes.row_squares().items()}
        kept = sum((left.get(row, 1.0) * own).mean(-1) for row, own in parts.items())
        shares[:, level] = kept / sum(own.mean(-1) for own in parts.values())
    return shares


def differences(
    function: Callable[[Problem, np.ndarray, np.ndarray], np.ndarray],
    problem: Problem,
    phi: np.ndarray,
    basis: np.ndarray,
    share: float,
) -> tuple[np.ndarray, np.ndarray]:
    """``function(problem, φ, members)`` at φ, and its slopes along the basis in a last axis.

    The step changes the whitened residuals by about ``share`` of their size.
    """
    step = share * np.sqrt(problem.rows)
    points = np.concatenate([phi[None], phi + step * basis.transpose(2, 0, 1)])
    members = np.arange(len(phi))
    if points.shape[0] * len(phi) * problem.rows <= _BATCH_ROWS:
        members = np.tile(members, len(points))
        found = function(problem.take(members), points.reshape(len(members), -1), members)
        found = found.reshape(len(points), len(phi), *found.shape[1:])
    else:
        found = np.stack([function(problem, point, members) for point in points])
    return found[0], np.moveaxis(found[1:] - found[0], 0, -1) / step


def evaluated(corrections: Corrections, problem: Problem, phi: np.ndarray) -> np.ndarray:
    """``corrections.extensive`` for a model that is linear in its data."""

    def on(short: Problem) -> np.ndarray:
        return corrections.extensive(Frame(short, phi))[..., None]

    return _extrapolated(on, problem, phi, _VALUE_DRIFT)[0][..., 0]


def with_slopes(
    corrections: Corrections, problem: Problem, phi: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The value and gradient of the terms, and the slopes of the gradient along the basis."""

    def on(short: Problem) -> np.ndarray:
        share = 1e-6 * np.sqrt(problem.rows / short.rows)
        base, slopes = differences(
            lambda own, moved, _: corrections.extensive(Frame(own, moved)), short, phi, basis, share
        )
        return np.concatenate([base[..., None], slopes], axis=-1)

    found, drift = _extrapolated(on, problem, phi, _SLOPE_DRIFT)
    base = evaluated(corrections, problem, phi) if drift > _VALUE_DRIFT else found[..., 0]
    base = corrections.finish(base, np.arange(len(phi)))
    return base[:, 0], base[:, 1:], found[:, 1:, 1:]


def _extrapolated(
    terms: Callable[[Problem], np.ndarray], problem: Problem, phi: np.ndarray, allowed: float
) -> tuple[np.ndarray, float]:
    """The terms of a long record in which nothing changes, from three short ones; and their drift.

    Once the ends of the record no longer feel each other, every further sample adds the same
    amount. The drift is how much that amount still changes, in the first entry of the last axis.
    """
    length = 120 + 5 * max(problem.spec.depths.values(), default=0)
    while problem.length > 8 * length and _is_stationary(problem, phi):
        step = length // 4
        first, second, third = (terms(problem.window(0, length + k * step)) for k in range(3))
        growth = third - second
        change, size = (np.abs(each[..., 0]).max(-1) for each in (growth - second + first, growth))
        drift = float(np.fmax.reduce(change / size, initial=0.0))
        if drift <= allowed:
            return third + growth * ((problem.length - length) / step - 2), drift
        length *= 3
    return terms(problem), 0.0


def _is_stationary(problem: Problem, phi: np.ndarray) -> bool:
    if not problem.is_sequential or problem.dead or problem.noise.free or problem.times:
        return False
    short = replace(
        problem.window(0, problem.layout.padding + 2 + 2 * max(problem.spec.depths.values())),
        tracked=problem.spec.outputs,
    )
    frame = Frame(short, phi)
    pieces = frame.slopes.pieces + frame.root.pieces
    return all(piece.is_constant for piece in pieces)
